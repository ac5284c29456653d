"""Binds pods to nodes, allocating their claims on the way. `placement` makes the decisions."""

from http import HTTPStatus

from msgspec.structs import replace

from kubedevice.allocator.inventory import Inventory
from kubedevice.controllers.cache import Cache, Key, OnStuck
from kubedevice.kube import ApiError, Client, WorkQueue, record_event
from kubedevice.model.claims import DELETE_PROTECTION, Allocation, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.codec import to_json
from kubedevice.model.core import ExtendedResourceClaimStatus, Node, Pod
from kubedevice.model.meta import Condition, Json, Object
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.placement.claims import EXTENDED_RESOURCES, MissingClaim, existing_claims
from kubedevice.placement.dumps import is_done, reserved
from kubedevice.placement.outcome import Outcome, Verdict
from kubedevice.placement.placer import Placer
from kubedevice.system.clock import timestamp

_REASONS = {Verdict.DOES_NOT_FIT: "Unschedulable", Verdict.ERROR: "SchedulerError", Verdict.UNDECIDED: "Undecided"}
_VERDICTS = {reason: verdict for verdict, reason in _REASONS.items()}


def refusal_of(pod: Pod) -> Outcome | None:
    """What the scheduler has recorded on a pod that it could not place."""
    failed = (each for each in pod.status.conditions if each.type == "PodScheduled" and each.status == "False")
    return next((Outcome(_VERDICTS.get(each.reason, Verdict.DOES_NOT_FIT), each.message) for each in failed), None)


class Scheduler:
    def __init__(self, client: Client, cache: Cache, budget: int, on_stuck: OnStuck | None) -> None:
        self._client = client
        self._cache = cache
        self._budget = budget
        self._queue = WorkQueue(on_stuck=on_stuck)
        self._refused: set[Key] = set()
        # These two run ahead of the cache, by our own writes: the next pod must not be given the same devices.
        self._claims: dict[Key, ResourceClaim] = {}
        self._bound: dict[Key, tuple[Pod, str]] = {}
        self._placer: Placer | None = None
        for kind in (Node, ResourceSlice, DeviceClass, DeviceTaintRule):
            cache.subscribe(kind, self._inventory_changed)
        cache.subscribe(ResourceClaimTemplate, self._reference_changed)
        cache.subscribe(ResourceClaim, self._claim_changed)
        cache.subscribe(Pod, self._pod_changed)

    async def run(self) -> None:
        await self._queue.run(self._schedule)

    def _inventory_changed(self, old: Object | None, new: Object | None) -> None:
        self._placer = None
        self._retry_refused()

    def _retry_refused(self) -> None:
        for key in sorted(self._refused):
            self._queue.add(key)
        self._refused.clear()

    def _reference_changed(self, old: Object | None, new: Object | None) -> None:
        for key in sorted(self._cache.pods_naming(new.key) - self._bound.keys()) if new else ():
            self._queue.add(key)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if new:
            self._note_claim(new)
        elif old:
            self._claims.pop(old.key, None)
            if self._placer:
                self._placer.set_allocation(old.key, None)
        if old and old.status.allocation and not (new and new.status.allocation):
            self._retry_refused()
        self._reference_changed(old, new)

    def _note_claim(self, claim: ResourceClaim) -> ResourceClaim:
        known = self._claims.get(claim.key)
        if known is None or int(known.metadata.resource_version) < int(claim.metadata.resource_version):
            self._claims[claim.key] = claim
            if self._placer:
                self._placer.set_allocation(claim.key, claim.status.allocation)
        return claim

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and not is_done(new):
            if new.spec.node_name:
                self._note_bound(new, new.spec.node_name)
            elif not old or (old.spec, old.status.resource_claim_statuses) != (
                new.spec,
                new.status.resource_claim_statuses,
            ):
                self._queue.add(new.key)
        elif old:
            self._refused.discard(old.key)
            if self._bound.pop(old.key, None):
                if self._placer:
                    self._placer.remove_pod(old.key)
                self._retry_refused()

    def _note_bound(self, pod: Pod, node_name: str) -> None:
        self._bound[pod.key] = pod, node_name
        if self._placer:
            self._placer.add_pod(pod, node_name)

    def _current_placer(self) -> Placer:
        if self._placer is None:
            cache = self._cache
            inventory = Inventory(
                cache.nodes.objects.values(),
                cache.slices.objects.values(),
                cache.classes.objects.values(),
                cache.rules.objects.values(),
            )
            self._placer = Placer(inventory, self._claims, self._budget)
            for key, claim in self._claims.items():
                self._placer.set_allocation(key, claim.status.allocation)
            for pod, node_name in self._bound.values():
                self._placer.add_pod(pod, node_name)
        return self._placer

    async def _schedule(self, key: Key) -> None:
        pod = self._cache.pods.objects.get(key)
        if pod is None or is_done(pod) or key in self._bound:
            return
        try:
            found = existing_claims(pod, self._claims, self._cache.templates.objects)
        except MissingClaim as missing:
            await self._refuse(pod, Outcome(Verdict.DOES_NOT_FIT, str(missing)))
            return
        claims = {name: claim for name, claim in found.items() if claim}
        if len(claims) < len(found):
            return  # the claim controller is about to make the rest
        outcome = self._current_placer().decide(pod, claims)
        if outcome.verdict is not Verdict.FITS:
            await self._refuse(pod, outcome)
            return
        try:
            await self._bind(pod, claims, outcome)
        except ApiError as error:
            if error.code != HTTPStatus.UNPROCESSABLE_ENTITY:
                raise
            await self._refuse(pod, Outcome(Verdict.ERROR, f"the API server refuses the allocation: {error}"))

    async def _bind(self, pod: Pod, claims: dict[str, ResourceClaim], outcome: Outcome) -> None:
        if extended := outcome.extended:
            claims[EXTENDED_RESOURCES] = claim = self._note_claim(await self._client.create(extended.claim))
            status = ExtendedResourceClaimStatus(extended.mappings, claim.name)
            await self._set_status(pod, {"extendedResourceClaimStatus": to_json(status)})
        for entry, claim in {claim.name: (entry, claim) for entry, claim in claims.items()}.values():
            await self._reserve(claim, outcome.allocations[entry], pod)
        await self._client.bind(pod, outcome.node)
        current = self._cache.pods.objects.get(pod.key)
        if current and current.metadata.uid == pod.metadata.uid and not is_done(current):
            self._note_bound(pod, outcome.node)

    async def _reserve(self, claim: ResourceClaim, allocation: Allocation, pod: Pod) -> None:
        if not claim.status.allocation and DELETE_PROTECTION not in claim.metadata.finalizers:
            metadata = replace(claim.metadata, finalizers=(*claim.metadata.finalizers, DELETE_PROTECTION))
            claim = self._note_claim(await self._client.update(replace(claim, metadata=metadata)))
        wanted = reserved(replace(claim, status=replace(claim.status, allocation=allocation)), pod)
        self._note_claim(await self._client.update_status(wanted))

    async def _refuse(self, pod: Pod, outcome: Outcome) -> None:
        self._refused.add(pod.key)
        if refusal_of(pod) != outcome:
            await record_event(self._client, pod, "Warning", "FailedScheduling", outcome.message, "default-scheduler")
            condition = Condition("PodScheduled", "False", 0, timestamp(), _REASONS[outcome.verdict], outcome.message)
            await self._set_status(pod, {"conditions": [to_json(condition)]})

    async def _set_status(self, pod: Pod, status: Json) -> None:
        patch = {"metadata": {"uid": pod.metadata.uid}, "status": status}
        await self._client.patch(Pod, pod.name, patch, pod.namespace, status=True)
