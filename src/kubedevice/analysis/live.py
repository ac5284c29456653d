"""Reads a running cluster, as far as the account may. It only ever lists."""

import asyncio
from collections.abc import Collection, Iterable
from contextlib import suppress
from pathlib import Path

from kubedevice.analysis import kueue_config
from kubedevice.analysis.listing import LISTED_KINDS, Listing, Scope
from kubedevice.analysis.stuck.kubelet import is_starting
from kubedevice.analysis.stuck.records import Records
from kubedevice.analysis.stuck.redaction import with_safe_messages
from kubedevice.analysis.stuck.workloads import StuckWorkloads, has_ended, lacks_claims
from kubedevice.cel import check_selector
from kubedevice.kube import ApiError, Client, Forbidden, NoResourceMatch, NotFound, NotServed, connect
from kubedevice.manifests.json_items import JsonItemReader
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import ConfigMap, Event, Node, Pod, ServiceAccount
from kubedevice.model.custom_kinds import CUSTOM_KINDS
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.problems import InputError
from kubedevice.model.releases import release_of
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.workloads import Job, ReplicaSet
from kubedevice.simulation.workloads import id_of

_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICY_KINDS = {
    "ValidatingAdmissionPolicy": "validatingadmissionpolicies",
    "ValidatingAdmissionPolicyBinding": "validatingadmissionpolicybindings",
}


def read_cluster(kubeconfig: Path | None, context: str | None, namespace: str, more: Collection[str] = ()) -> Listing:
    """What may not be listed everywhere is listed in `namespace`, and in `more` of them. Raises InputError."""

    async def read() -> Listing:
        async with connect(kubeconfig, context) as client:
            return await _Reading(client, namespace, more).listing()

    try:
        return asyncio.run(read())
    except ApiError as error:
        raise InputError(f"cannot read the cluster: {error}") from None


def _is_history(obj: Object) -> bool:
    """Whether it is one of the many old revisions of a Deployment or past runs of a CronJob."""
    if isinstance(obj, ReplicaSet):
        return obj.controller is not None and obj.spec.replicas == 0
    return isinstance(obj, Job) and obj.controller is not None and obj.controller.kind != "JobSet" and has_ended(obj)


def _troubled_namespaces(objects: Iterable[Object]) -> set[str]:
    """Those whose events may say why a pod or a workload is stuck."""
    records = Records(objects)
    short = filter(StuckWorkloads(records).lacks_pods, records.workloads.values())
    pods = (
        pod
        for pod in records.pods.values()
        if is_starting(pod) or lacks_claims(pod) or pod.status.phase == "Failed" or pod.metadata.deletion_timestamp
    )
    return {each.namespace for each in (*short, *pods)}


class _Reading:
    def __init__(self, client: Client, namespace: str, more: Collection[str]) -> None:
        self._client = client
        client.notes_unknown_fields = True
        client.quick_readers[Pod] = JsonItemReader(check_selector).read_listed_pod
        self._own_namespaces = sorted({namespace, *more})
        self._listing = Listing(namespace)

    async def listing(self) -> Listing:
        listing = self._listing
        objects = [each for kind in LISTED_KINDS for each in await self._everywhere(kind)]
        objects += await self._custom_objects()
        listing.service_accounts = [each.key for each in await self._everywhere(ServiceAccount)]
        listing.config_policies = await self._config_policies()
        listing.server_version = await self._client.version()
        if (release := release_of(listing.server_version)) and release.has_v1alpha2:
            from kubedevice.model.legacy.v1alpha2 import READ_FOR_PLANNING

            objects += [each for kind in READ_FOR_PLANNING for each in await self._everywhere(kind)]
        pods = sorted((each for each in objects if isinstance(each, Pod)), key=lambda p: p.metadata.creation_timestamp)
        owners = {(owner.kind, pod.namespace, owner.name) for pod in pods if (owner := pod.controller)}
        objects = [o for o in objects if not isinstance(o, Pod) and (id_of(o) in owners or not _is_history(o))]
        objects += pods
        objects = await self._with_new_allocations(objects)
        for namespace in sorted(_troubled_namespaces(objects)):
            objects += await self._list(Event, namespace) or []
        if Scope.of(Node) in listing.listed:
            # What a deleted node has left behind must not bring it back.
            nodes = {"", *(each.name for each in objects if isinstance(each, Node))}
            objects = [o for o in objects if not isinstance(o, ResourceSlice | Pod) or o.spec.node_name in nodes]
        listing.objects = list(with_safe_messages(objects))
        return listing

    async def _config_policies(self) -> list[Json]:
        """Those that `manifests` prints, with their bindings. Others are not read, since we cannot evaluate them."""
        found: list[Json] = []
        with suppress(Forbidden, NotServed, NotFound):
            for kind, plural in _POLICY_KINDS.items():
                for each in await self._client.list_whole(_ADMISSION, plural, "app.kubernetes.io/name=kubedevice"):
                    if (name := each["metadata"]["name"]).endswith(".config"):
                        spec = each.get("spec") or {}
                        found.append({"apiVersion": _ADMISSION, "kind": kind, "metadata": {"name": name}, "spec": spec})
        return found

    async def _custom_objects(self) -> list[Object]:
        """A kind that is not installed has no objects, and is neither asked for nor loaded."""
        objects: list[Object] = []
        try:
            served = await self._client.api_versions()
        except Forbidden:
            self._listing.forbidden += (Scope(each.resource) for each in CUSTOM_KINDS)
            return []
        for kind in CUSTOM_KINDS:
            if served.isdisjoint(f"{kind.group}/{version}" for version in kind.versions):
                self._listing.listed.append(Scope(kind.resource))
                continue
            try:
                objects += await self._everywhere(kind.load())
            except ApiError:  # a broken operator must not keep every other question from its answer
                self._listing.failed.append(Scope(kind.resource))
        if any(each.startswith("kueue.x-k8s.io/") for each in served):
            with suppress(Forbidden, InputError):  # the answer then warns that it assumes the defaults
                found = await self._client.list(ConfigMap, kueue_config.NAMESPACE, f"metadata.name={kueue_config.NAME}")
                objects += kueue_config.kueue_configurations({"data": each.data} for each in found)
        return objects

    async def _with_new_allocations(self, objects: list[Object]) -> list[Object]:
        """A pod that was bound after the claims were listed must not seem to have come past the allocator."""
        unallocated = {each.key for each in objects if isinstance(each, ResourceClaim) and not each.status.allocation}
        bound = (each for each in objects if isinstance(each, Pod) and each.spec.node_name and not each.finished)
        doubtful = unallocated.intersection(key for pod in bound for key in pod.claim_keys())
        fresh: dict[NamespacedName, Object] = {}
        for namespace in sorted({namespace for namespace, _ in doubtful}):
            claims = await self._list(ResourceClaim, namespace) or ()
            fresh |= {each.key: each for each in claims if each.key in doubtful}
        return [fresh.get(each.key, each) if isinstance(each, ResourceClaim) else each for each in objects]

    async def _everywhere(self, kind: type[Object]) -> list[Object]:
        found = await self._list(kind, "")
        if found is not None or not kind_of(kind).namespaced:
            return found or []
        return [each for namespace in self._own_namespaces for each in await self._list(kind, namespace) or ()]

    async def _list(self, kind: type[Object], namespace: str) -> list[Object] | None:
        try:
            found = await self._client.list(kind, namespace)
        except Forbidden:
            self._listing.forbidden.append(Scope.of(kind, namespace))
            return None
        except NoResourceMatch:
            found = []  # a kind that is not served has no objects
        self._listing.listed.append(Scope.of(kind, namespace))
        return found
