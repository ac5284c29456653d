"""Creates a test's manifests through the API."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from kubedevice.cel import check_selector
from kubedevice.kube import Client, Conflict
from kubedevice.manifests.loader import read_manifests
from kubedevice.manifests.sources import Source, files_of
from kubedevice.model.claims import ADMIN_ACCESS_LABEL
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.meta import Json, Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.workloads import Workload
from kubedevice.simulation.workloads import Expander


class Applier:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: dict[tuple[str, str], Pod] = {}
        """As they were written, before the server and the scheduler added to them."""

    async def apply(self, sources: Iterable[Source]) -> list[ResourceSlice]:
        """Returns the slices among them. A workload becomes the pods `<name>-0` and so on. Raises InputError."""
        manifests = read_manifests(files_of(sources), check_selector)
        manifests.raise_first_error()
        objects = [each.object for each in manifests.items]
        workloads = [each for each in objects if isinstance(each, Workload)]
        expander = Expander(workloads, [], await self._client.list(Node) if workloads else [])
        for name in (
            {each.namespace for each in objects} - {""} - {each.name for each in objects if isinstance(each, Namespace)}
        ):
            with suppress(Conflict):
                await self._client.create(Namespace(ObjectMeta(name, labels={ADMIN_ACCESS_LABEL: "true"})))
        # Pods come last, so that none is refused for want of what follows it.
        for each in sorted(
            objects, key=lambda each: (not isinstance(each, Namespace), isinstance(each, Pod | Workload))
        ):
            for made in expander.missing_pods(each) if isinstance(each, Workload) else [each]:
                await self._create_or_replace(made)
        return [each for each in objects if isinstance(each, ResourceSlice)]

    async def _create_or_replace(self, obj: Object) -> None:
        obj = replace(obj, metadata=replace(obj.metadata, resource_version="", uid=""))
        try:
            await self._client.create(obj)
        except Conflict:
            if not isinstance(obj, Pod):
                await self._client.update(obj)
            elif self._pods.get(obj.key) != obj:
                raise InputError(f"the pod {obj.full_name} exists and cannot be changed: delete it first") from None
        if isinstance(obj, Pod):
            self._pods[obj.key] = obj


def pod_asking_for(
    name: str, device_class: str, count: int, selector: str, driver: str, config: Mapping[str, Any] | None
) -> tuple[Json, Json]:
    wish = {
        "deviceClassName": device_class,
        "count": count,
        "selectors": [{"cel": {"expression": selector}}] * bool(selector),
    }
    configs = [] if config is None else [{"opaque": {"driver": driver, "parameters": dict(config)}}]
    claim = {"devices": {"requests": [{"name": "devices", "exactly": wish}], "config": configs}}
    pod = {
        "containers": [{"name": "main", "image": "test", "resources": {"claims": [{"name": "devices"}]}}],
        "resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}],
    }
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "spec": {"spec": claim}}
    return template | {"metadata": {"name": name}}, {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": pod,
    }
