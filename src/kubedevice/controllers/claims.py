"""The ResourceClaim controller."""

import contextlib
from collections import defaultdict

from msgspec.structs import replace

from kubedevice.controllers.context import WORKERS, ControllerContext, references
from kubedevice.controllers.pods import set_status
from kubedevice.kube import ApiError, NotFound, WorkQueue, record_event
from kubedevice.model.claims import (
    DELETE_PROTECTION,
    MAX_CONSUMERS,
    POD_CLAIM_ANNOTATION,
    ClaimStatus,
    Consumer,
    ResourceClaim,
    ResourceClaimTemplate,
)
from kubedevice.model.codec import to_json
from kubedevice.model.core import Pod, PodClaim, PodClaimStatus
from kubedevice.model.legacy.translation import is_immediate
from kubedevice.model.meta import NamespacedName, OwnerReference
from kubedevice.scheduling.claims import (
    MissingClaim,
    claim_from_template,
    consumer,
    generated_claim,
    outlives_consumers,
)
from kubedevice.system.tasks import Background


class ResourceClaimController:
    """Makes pods' claims from their templates, and frees and deletes claims when their pods are done."""

    def __init__(self, context: ControllerContext) -> None:
        self._context, self._client, self._informers = context, context.client, context.informers
        self._pods = WorkQueue(on_stuck=context.stuck_pods.__setitem__)
        self._claims = WorkQueue[NamespacedName]()
        self._expected = set(context.expected_pods)
        self._made: dict[str, dict[str, str]] = defaultdict(dict)
        """Claim names by pod uid and entry. Our own are noted at once, since the informer hears of them late."""
        context.informers.subscribe(Pod, self._pod_changed)
        context.informers.subscribe(ResourceClaim, self._claim_changed)
        context.informers.subscribe(ResourceClaimTemplate, self._template_changed)

    async def run(self) -> None:
        async with Background() as background:
            background.start(self._claims.run(self._sync_claim, WORKERS))
            await self._pods.run(self._sync_pod, WORKERS)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new:
            self._expected.discard(new.key)
        if new and not new.is_done:
            self._pods.add(new.key)
            for key in references(new) if new.spec.node_name else ():
                self._claims.add(key)
        elif pod := new or old:
            made = {(pod.namespace, name) for name in self._made.pop(pod.metadata.uid, {}).values()}
            for key in references(pod) | made:
                self._claims.add(key)

    def _claim_changed(self, old: ResourceClaim | None, new: ResourceClaim | None) -> None:
        if claim := new or old:
            owner, entry = _owning_pod(claim), claim.metadata.annotations.get(POD_CLAIM_ANNOTATION)
            if new:
                self._claims.add(new.key)
                if owner and entry and not old:
                    self._made[owner.uid][entry] = new.name
            elif owner and entry and self._made.get(owner.uid, {}).pop(entry, None):
                self._pods.add((claim.namespace, owner.name))

    def _template_changed(self, old: ResourceClaimTemplate | None, new: ResourceClaimTemplate | None) -> None:
        for key in self._informers.pods_naming(new.key) if new else ():
            self._pods.add(key)

    async def _sync_pod(self, key: NamespacedName) -> None:
        pod = self._informers.pods.objects.get(key)
        if pod is None or pod.is_done or pod.metadata.deletion_timestamp:
            return
        recorded = {status.name: status.resource_claim_name for status in pod.status.resource_claim_statuses}
        entries = [each for each in pod.spec.resource_claims if each.resource_claim_template_name]
        names = dict(recorded)
        for entry in (each for each in entries if recorded.get(each.name) != ""):
            try:
                names[entry.name] = await self._claim_for(pod, entry)
            except MissingClaim:
                name = f'"{entry.resource_claim_template_name}"'
                cause = f"resource claim template {name}: resourceclaimtemplate.resource.k8s.io {name} not found"
                await self._record_failure(pod, entry, cause)
                return
            except ApiError as error:
                await self._record_failure(pod, entry, f"create ResourceClaim: {error}")
                raise
        if names != recorded:
            statuses = to_json([PodClaimStatus(entry, name) for entry, name in names.items()])
            await set_status(self._client, pod, {"resourceClaimStatuses": statuses})

    async def _record_failure(self, pod: Pod, entry: PodClaim, cause: str) -> None:
        message = f"PodResourceClaim {entry.name}: {cause}"
        await record_event(self._client, pod, "Warning", "FailedResourceClaimCreation", message, "resource_claim")

    async def _claim_for(self, pod: Pod, entry: PodClaim) -> str:
        made = self._made[pod.metadata.uid]
        if entry.name not in made:
            claim = generated_claim(pod, entry, self._informers.claims.objects, self._informers.templates.objects)
            claim = claim or await self._client.create(self._new_claim(pod, entry))
            made[entry.name] = claim.name
        return made[entry.name]

    def _new_claim(self, pod: Pod, entry: PodClaim) -> ResourceClaim:
        """Makes a claim from the entry's template. It has the finalizer already, which saves the scheduler a write.

        As a rule the server picks the name, since long pod names share a prefix.
        """
        is_named = self._context.profile.names_claims
        taken = self._informers.claims.objects if is_named else {}
        claim = claim_from_template(pod, entry, self._informers.templates.objects, taken)
        finalizers = () if claim.spec.controller else (DELETE_PROTECTION,)
        return replace(claim, metadata=replace(claim.metadata, name=claim.name * is_named, finalizers=finalizers))

    async def _sync_claim(self, key: NamespacedName) -> None:
        claim = self._informers.claims.objects.get(key)
        if claim is None:
            return
        reserved = claim.status.reserved_for
        staying = tuple([each for each in reserved if each.resource != "pods" or await self._is_alive(claim, each)])
        staying = (*staying, *self._unreserved_users(claim))[:MAX_CONSUMERS]
        protected, deleting = DELETE_PROTECTION in claim.metadata.finalizers, claim.metadata.deletion_timestamp
        # A claim that was allocated and never reserved stays allocated.
        release = protected and not staying and bool(deleting or (reserved and not outlives_consumers(claim)))
        status = ClaimStatus() if release else replace(claim.status, reserved_for=staying)
        if reserved and not staying and _is_drivers_to_free(claim):
            status = replace(status, deallocation_requested=True)
        if status != claim.status:
            claim = await self._client.update_status(replace(claim, status=status))
        if release:
            finalizers = tuple(each for each in claim.metadata.finalizers if each != DELETE_PROTECTION)
            await self._client.update(replace(claim, metadata=replace(claim.metadata, finalizers=finalizers)))
        if not staying and not deleting and (owner := _owning_pod(claim)) and not await self._is_alive(claim, owner):
            with contextlib.suppress(NotFound):
                await self._client.delete(ResourceClaim, claim.name, claim.namespace, claim.metadata.uid)

    def _unreserved_users(self, claim: ResourceClaim) -> list[Consumer]:
        """Pods that were given a node by somebody other than the scheduler."""
        if not claim.status.allocation or claim.status.deallocation_requested or claim.metadata.deletion_timestamp:
            return []
        reserved = {each.uid for each in claim.status.reserved_for}
        pods = (self._informers.pods.objects.get(key) for key in sorted(self._informers.pods_naming(claim.key)))
        return [
            consumer(pod)
            for pod in pods
            if pod and pod.spec.node_name and pod.metadata.uid not in reserved
            if not pod.finished and not pod.metadata.deletion_timestamp
            if claim.name in map(pod.claim_name, pod.spec.resource_claims)
        ]

    async def _is_alive(self, claim: ResourceClaim, reference: Consumer | OwnerReference) -> bool:
        if (key := (claim.namespace, reference.name)) in self._expected:
            return True
        pod = self._informers.pods.objects.get(key)
        if pod is None or pod.metadata.uid != reference.uid:
            try:  # the pod may be newer than the informer knows
                pod = await self._client.get(Pod, reference.name, claim.namespace)
            except NotFound:
                return False
        return pod.metadata.uid == reference.uid and not pod.is_done


def _owning_pod(claim: ResourceClaim) -> OwnerReference | None:
    return next((each for each in claim.metadata.owner_references if each.kind == "Pod" and each.controller), None)


def _is_drivers_to_free(claim: ResourceClaim) -> bool:
    """Whether a classic DRA driver must deallocate it. One that 1.30 allocated without a pod stays allocated."""
    if not claim.status.allocation or not claim.status.allocation.controller:
        return False
    return not is_immediate(claim.metadata)
