"""What a test can do to its cluster. All of it runs on the cluster's own event loop."""

import asyncio
import logging
import os
import time
from collections.abc import AsyncIterator, Callable, Iterable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from itertools import count
from typing import Any, TypeVar, get_args

from msgspec.structs import replace

from kubedevice.cel import check_selector
from kubedevice.cluster import restarts
from kubedevice.cluster.attachments import wait_until_unbound
from kubedevice.cluster.embedded import Cluster, Options
from kubedevice.cluster.runners import Api, Runner
from kubedevice.cluster.runners.command import DriverCommand
from kubedevice.cluster.runners.in_process import InProcess
from kubedevice.cluster.session import running_cluster, supervising
from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.drivers.lookup import find_classes
from kubedevice.kube import Client, Conflict, NoResourceMatch, NotFound
from kubedevice.manifests.loader import read_manifests
from kubedevice.manifests.sources import Source, files_of
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import KINDS
from kubedevice.model.meta import Json, Object, ObjectMeta
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.model.releases import HEALTH_STATUS
from kubedevice.model.selectors import selects
from kubedevice.model.slices import ResourceSlice, SliceDevice, SliceSpec
from kubedevice.model.workloads import Workload
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.api.devices import Health
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.edits import Status
from kubedevice.simulation.workloads import Expander
from kubedevice.testing.results import Container, PodFailed, RunningPod, status_of
from kubedevice.wire.nri import Cpuset


class _Applier:
    """Creates or replaces a test's objects through the API."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._pods: dict[tuple[str, str], Pod] = {}
        """As they were written, before the server and the scheduler added to them."""

    async def apply(self, sources: Iterable[Source]) -> list[ResourceSlice]:
        """Returns the slices among them. A workload becomes the pods `<name>-0` and so on. Raises InputError."""
        manifests = read_manifests(files_of(sources), check_selector)
        manifests.raise_first_error()
        objects = [each.object for each in manifests.items if not isinstance(each.object, CustomObject)]
        workloads = [each for each in objects if isinstance(each, Workload)]
        expander = Expander(workloads, [], await self._client.list(Node) if workloads else [])
        declared = {each.name for each in objects if isinstance(each, Namespace)}
        for name in {each.namespace for each in objects} - {""} - declared:
            with suppress(Conflict):
                await self._client.create(Namespace(ObjectMeta(name, labels={ADMIN_ACCESS_LABEL: "true"})))
        # Pods come last, so that none is refused for want of what follows it.
        objects.sort(key=lambda each: (not isinstance(each, Namespace), isinstance(each, Pod | Workload)))
        for each in objects:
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


def _pod_asking_for(
    name: str, device_class: str, count: int, selector: str, driver: str, config: Mapping[str, Any] | None
) -> tuple[Json, Json]:
    exactly = {
        "deviceClassName": device_class,
        "count": count,
        "selectors": [{"cel": {"expression": selector}}] * bool(selector),
    }
    configs = [] if config is None else [{"opaque": {"driver": driver, "parameters": dict(config)}}]
    claim = {"devices": {"requests": [{"name": "devices", "exactly": exactly}], "config": configs}}
    pod = {
        "containers": [{"name": "main", "image": "test", "resources": {"claims": [{"name": "devices"}]}}],
        "resourceClaims": [{"name": "devices", "resourceClaimTemplateName": name}],
    }
    named = {"metadata": {"name": name}}
    template = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaimTemplate", "spec": {"spec": claim}}
    return template | named, {"apiVersion": "v1", "kind": "Pod", "spec": pod} | named


P = TypeVar("P", Driver, Controller)


def _maker(given: P | Callable[[], P], base: type[P]) -> Callable[[], P]:
    """From an instance, a class or a function."""

    def make() -> P:
        made = given if isinstance(given, Driver | Controller) else given()
        if not isinstance(made, base):
            raise TypeError(f"{made!r} is not a {base.__name__}: there are add_driver() and add_controller()")
        return made

    return make


def _reaches(spec: SliceSpec, device: SliceDevice, node: Node) -> bool:
    reach = device if spec.per_device_node_selection else spec
    return (
        reach.all_nodes
        or reach.node_name == node.name
        or bool(reach.node_selector and selects(reach.node_selector, node))
    )


log = logging.getLogger(__name__)

_POLL_SECONDS = 0.01
_STATUS_SECONDS = 2.0
_REFUSAL_SECONDS = 1.0
"""How long a pod must stay refused or failed before we believe it: a slice or a freed device may be on its way."""


class Operations:
    """The methods of `Cluster` and `AsyncCluster`, as coroutines."""

    def __init__(self, cluster: Cluster, node_names: list[str], stack: AsyncExitStack, shows_health: bool) -> None:
        self._cluster, self._node_names, self._stack = cluster, node_names, stack
        self._numbers, self._applier, self._shows_health = count(1), _Applier(cluster.client), shows_health
        self.kubeconfig = cluster.kubeconfig

    @staticmethod
    @asynccontextmanager
    async def running(nodes: int, options: Options) -> "AsyncIterator[Operations]":
        names = [f"node-{number}" for number in range(1, nodes + 1)]
        async with (
            AsyncExitStack() as stack,
            running_cluster((), names, options, log.warning) as cluster,
            supervising(cluster),
        ):
            for name in names:
                await cluster.nodes.driver_kubelet(name)
            yield Operations(cluster, names, stack, options.configuration.is_on(HEALTH_STATUS.name))

    async def add_driver(
        self, driver: Driver | Callable[[], Driver] | str | os.PathLike[str], api: Api = "dra"
    ) -> None:
        """Starts a driver. A class or function is called for each node and restart; an instance serves one node.

        A name as for `--driver` also starts the controller that it has.
        """
        if api not in get_args(Api):
            raise ValueError(f"api must be one of {', '.join(get_args(Api))}, not {api!r}")
        if isinstance(driver, Driver) and len(self._node_names) > 1:
            raise ValueError("each node needs a driver of its own: pass the class, or a function that makes one")

        if isinstance(driver, str | os.PathLike):
            await self._add(InProcess.of(spec := os.fspath(driver), find_classes(spec), {}), api)
        else:
            await self._add(InProcess(str(driver), _maker(driver, Driver)), api)

    async def add_controller(self, controller: Controller | Callable[[], Controller]) -> None:
        """Starts a controller, once for all nodes. A class or function is called again at each restart."""
        await self._add(InProcess(str(controller), None, _maker(controller, Controller)), "dra")

    async def add_command(self, command: str) -> None:
        """Starts a driver in any language, as `--driver-command` does."""
        await self._add(self._stack.enter_context(DriverCommand(command)), "dra")

    async def _add(self, runner: Runner, api: Api) -> None:
        async with self._cluster.nodes.changing:
            await self._cluster.start_drivers([runner], self._node_names, api)

    async def apply(self, *sources: Source) -> None:
        """Creates or replaces objects: from files, directories, manifests as dicts, or YAML text."""
        self._cluster.nodes.note_devices(await self._applier.apply(sources), ())

    async def run_pod(
        self, device_class: str = "", *, count: int = 1, selector: str = "", config: Mapping[str, Any] | None = None
    ) -> RunningPod:
        """Starts a pod whose container `main` claims devices, by default of the first driver's class."""
        if not (runners := [*self._cluster.supervisor.runners]):
            raise ValueError("add a driver first")
        plugins = sorted(self._cluster.nodes.kubelets[self._node_names[0]].plugin_names())
        if plugins and all("/" in each for each in plugins):
            raise ValueError(
                f"run_pod makes a claim, but no driver serves DRA: apply a pod with a limit on {plugins[0]}"
            )
        runner = next((each for each in runners if device_class in (*each.classes, each.name.lower())), runners[0])
        name, default = f"pod-{next(self._numbers)}", next(iter(runner.classes), runner.name.lower())
        await self.apply(*_pod_asking_for(name, device_class or default, count, selector, runner.name, config))
        try:
            return await self.wait_for_pod(name)
        except PodFailed:
            await self.delete_pod(name)
            raise

    async def wait_for_pod(self, name: str, namespace: str = "default", timeout: float = 30) -> RunningPod:
        """Waits until the pod's containers would run. Raises PodFailed as soon as it is plain that they will not."""
        started, trouble, since = time.monotonic(), "", 0.0
        while True:
            state = await self._state_of(name, namespace)
            if isinstance(state, RunningPod):
                return state
            trouble, since = (trouble, since) if state == trouble else (state, time.monotonic())
            if (trouble and time.monotonic() - since > _REFUSAL_SECONDS) or time.monotonic() - started > timeout:
                raise PodFailed(f"the pod {namespace}/{name} {trouble or f'has not started within {timeout:g} s'}")
            await asyncio.sleep(_POLL_SECONDS)

    async def _state_of(self, name: str, namespace: str) -> RunningPod | str:
        informers = self._cluster.informers
        if (pod := informers.pods.objects.get((namespace, name))) is None:
            return "does not exist"
        if not pod.spec.node_name:
            return f"is not scheduled: {refusal.message}" if (refusal := refusal_of(pod)) else ""
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name)
        if not kubelet:
            return ""
        if not (start := kubelet.containers(pod.metadata.uid)):
            with suppress(TimeoutError):
                error = (await asyncio.wait_for(kubelet.started(pod.metadata.uid), _POLL_SECONDS)).error
                return error and f"cannot start: {error}"
            return ""
        claims = (
            informers.claims.objects.get((namespace, pod.claim_name(each) or "")) for each in pod.spec.resource_claims
        )
        results = [each.status.allocation.devices.results for each in claims if each and each.status.allocation]
        if len(results) < len(pod.spec.resource_claims) or pod.status.phase != "Running":
            return ""
        uid, runtime = pod.metadata.uid, self._cluster.nodes.runtimes.get(pod.spec.node_name)
        sandbox = runtime.sandboxes.get(uid) if runtime else None

        def cpuset_of(container: str) -> Cpuset:
            return runtime.cpuset_of(uid, container) if runtime else Cpuset()

        return RunningPod(
            name=name,
            namespace=namespace,
            node=pod.spec.node_name,
            devices=tuple(each.device for group in results for each in group),
            containers={each.name: Container.of(each, partial(cpuset_of, each.name)) for each in start.containers},
            device_status=await self._device_status(pod),
            network_namespace=str(sandbox.netns.path) if sandbox and sandbox.netns else "",
        )

    async def _device_status(self, pod: Pod) -> dict[str, Status]:
        """From the server, since the informer may not have what the driver has just written."""
        found: dict[str, Status] = {}
        for namespace, name in pod.claim_keys():
            with suppress(NotFound):
                claim = await self._cluster.client.get(ResourceClaim, name, namespace)
                found |= {each.device: status_of(each) for each in claim.status.devices}
        return found

    async def delete_pod(self, name: str, namespace: str = "default") -> None:
        """Deletes the pod, and returns when its devices are unprepared and unbound, or raises PodFailed."""
        client = self._cluster.client
        pod = await client.get(Pod, name, namespace)
        await client.delete(Pod, name, namespace)
        kubelet = self._cluster.nodes.kubelets.get(pod.spec.node_name)
        if kubelet and (error := await kubelet.stopped(pod.metadata.uid)):
            raise PodFailed(f"the pod {namespace}/{name} cannot stop: {error}")
        pods = self._cluster.informers.pods
        await pods.until(lambda: pod.key not in pods.objects)
        if error := await wait_until_unbound(self._cluster, pod):
            raise PodFailed(f"the pod {namespace}/{name} has gone, but {error}")

    async def get(self, kind: str, name: str, namespace: str = "default") -> dict[str, Any] | None:
        """Returns an object as JSON, or None. Pods and nodes have only the fields that bear on devices."""
        known = {each.name: each for each in KINDS}
        if kind not in known:
            raise InputError(f"there is no kind {kind!r}{did_you_mean(kind, known)}")
        with suppress(NotFound, NoResourceMatch):
            return encode(await self._cluster.client.get(known[kind].type, name, namespace))
        return None

    async def devices(self, node: str = "node-1") -> list[str]:
        """Returns the names of the devices in the node's slices, and in the pools that reach it."""
        if not await self.get("Node", node):
            raise ValueError(f"there is no node {node!r}")
        await self._cluster.catch_up(node)
        slices = sorted(self._cluster.informers.slices.objects.values(), key=lambda each: each.name)
        stored = self._cluster.informers.nodes.objects["", node]
        return [it.name for each in slices for it in each.spec.devices if _reaches(each.spec, it, stored)]

    async def restart_drivers(self) -> None:
        """Stops the drivers and starts them again, from their checkpoints."""
        async with self._cluster.nodes.changing:
            await self._cluster.supervisor.stop()
            await self._cluster.supervisor.start_again()

    async def restart_kubelet(self) -> None:
        """Restarts the kubelets. Pods keep running, and drivers must publish their slices again, as on a real node."""
        async with self._cluster.nodes.changing:
            await restarts.restart_kubelets(self._cluster, self._node_names)

    async def restart_runtime(self) -> None:
        """Restarts the container runtimes. Pods keep running, and NRI plugins must connect again and catch up."""
        async with self._cluster.nodes.changing:
            await restarts.restart_runtimes(self._cluster, self._node_names)

    async def reboot(self) -> None:
        """Drivers and kubelets start afresh, with a new boot id and no CDI files, and the pods start again."""
        async with self._cluster.nodes.changing:
            await restarts.reboot(self._cluster, self._node_names)

    async def break_device(self, name: str, message: str = "broken by the test", node: str = "node-1") -> None:
        """Makes a device unhealthy. Returns when the scheduler knows, and the status of a pod that holds it."""
        await self._impose(name, Health("unhealthy", message), node)

    async def repair_device(self, name: str, node: str = "node-1") -> None:
        """Makes a broken device healthy again, with no hold-down."""
        await self._impose(name, None, node)

    async def _impose(self, name: str, health: Health | None, node: str) -> None:
        runners = (each for each in self._cluster.supervisor.runners if isinstance(each, InProcess))
        contexts = (context for each in runners for context in each.contexts)
        context = next((each for each in contexts if each.node_name == node and name in each.inventory.devices), None)
        if context is None:
            raise ValueError(f"no Python driver has the device {name!r} on {node}")
        pods, before = self._cluster.informers.pods, {}
        for pod in [each for each in pods.objects.values() if each.spec.node_name == node and self._shows_health]:
            if isinstance(state := await self._state_of(pod.name, pod.namespace), RunningPod) and name in state.devices:
                before[pod.key] = _unhealthy_count(pod)

        def is_shown() -> bool:
            return all(key not in pods.objects or _unhealthy_count(pods.objects[key]) != before[key] for key in before)

        change = context.health.impose(name, health)
        await restarts.after_change(self._cluster, node, change, context.settings.serves_dra)
        with suppress(TimeoutError):  # it may have been so already
            async with asyncio.timeout(_STATUS_SECONDS):
                await pods.until(is_shown)


def _unhealthy_count(pod: Pod) -> int:
    groups = (group for each in pod.status.container_statuses for group in each.allocated_resources_status)
    return sum(each.health == "Unhealthy" for group in groups for each in group.resources)
