"""One pod's life on the node: admit it, prepare until it starts, show its health, unprepare until it can go."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Mapping
from dataclasses import dataclass, replace

from kubedevice.cdi.resolver import Resolver
from kubedevice.cdi.spec import CdiError
from kubedevice.kubelet import status
from kubedevice.kubelet.devices import DeviceManager, PluginError, Rejected
from kubedevice.kubelet.dra import ClaimError, Claims
from kubedevice.kubelet.health import DriverHealth, health_in
from kubedevice.kubelet.nri.adaptation import NriError
from kubedevice.kubelet.nri.runtime import NriRuntime
from kubedevice.kubelet.runtime import DevicesByClaim, PodStart, Runtime, Sandbox, container_spec
from kubedevice.kubelet.status import PodReporter
from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Pod
from kubedevice.model.releases import DRA, HEALTH_STATUS
from kubedevice.system.clock import timestamp
from kubedevice.system.tasks import Background, backoff
from kubedevice.system.telemetry import tracing

log = logging.getLogger(__name__)

ADMISSION_ERROR = "UnexpectedAdmissionError"


@dataclass(frozen=True, slots=True)
class NodeServices:
    """The parts of a kubelet that every pod's worker uses."""

    reporter: PodReporter
    claims: Claims
    health: DriverHealth
    devices: DeviceManager
    runtime: Runtime
    resolver: Resolver
    retry_seconds: float | None
    gates: Mapping[str, bool]
    timings: Timings
    nri: NriRuntime | None

    def running(self, pod_uid: str) -> PodStart | None:
        """The containers of a pod that runs, as they are now."""
        if not (start := self.runtime.running(pod_uid)) or not self.nri:
            return start
        cpusets = ((each, self.nri.cpuset_of(pod_uid, each.name)) for each in start.containers)
        return replace(start, containers=tuple(replace(x, cpus=it.cpus, memory_nodes=it.mems) for x, it in cpusets))


class _NotStarted(Exception):
    def __init__(self, event: str, waiting_reason: str, cause: object) -> None:
        super().__init__(str(cause))
        self.event, self.waiting_reason = event, waiting_reason


class PodWorker:
    """Takes one pod from admission to deletion.

    `latest_start` and `first_stop` hold the outcome of an attempt once the API server knows it.
    """

    def __init__(self, pod: Pod, node: NodeServices) -> None:
        self.latest_start = asyncio.Future[PodStart]()
        self.first_stop = asyncio.Future[str]()
        self.ending = asyncio.Event()
        self._pod = pod
        self._uid = pod.metadata.uid
        self._node = node
        self._gone = self._admitted = self._will_retry = False
        self._nudged = asyncio.Event()
        self._news = asyncio.Event()
        self._shown: status.Health | None = None
        self._cpusets_shown: dict[str, str] = {}
        self.observe(pod)
        if node.nri and (start := node.runtime.running(self._uid)):
            node.nri.adopt(pod, start)

    def observe(self, pod: Pod | None) -> None:
        """The pod's latest state, or None once the API server no longer has it."""
        self._pod, self._gone = pod or self._pod, not pod
        if not self.ending.is_set() and (not pod or pod.finished or pod.metadata.deletion_timestamp):
            self._node.devices.release(self._uid)  # at once: the next news may be of a pod that needs them
            self.ending.set()
            self._nudged.set()
            self._news.set()

    def nudge(self) -> None:
        """Cut short the wait for the next attempt."""
        self._nudged.set()
        self._expect_attempt()

    def state_changed(self) -> None:
        """The health of a device may have changed, or the CPUs of a container."""
        self._news.set()

    async def run(self) -> None:
        await self._start()
        if not self.latest_start.done():
            error = "the pod had finished or was being deleted before it could start"
            self.latest_start.set_result(PodStart(error=error))
        if self._node.runtime.running(self._uid):
            await self._show_changes()
        await self.ending.wait()
        await self._stop()

    def _expect_attempt(self) -> None:
        if self._will_retry and self.latest_start.done() and not self.ending.is_set():
            self.latest_start = asyncio.Future()

    async def _start(self) -> None:
        for failures in itertools.count(1):
            if self.ending.is_set():
                break
            self._nudged.clear()
            self._expect_attempt()
            outcome, is_final = await self._try_to_start()
            self._will_retry = not is_final and self._node.retry_seconds is not None
            # A plugin that came during the attempt may make its outcome stale.
            if not (self._will_retry and self._nudged.is_set() and not self.ending.is_set()):
                self.latest_start.set_result(outcome)
            if not self._will_retry:
                break
            await self._wait_to_retry(failures)
        self._will_retry = False

    async def _try_to_start(self) -> tuple[PodStart, bool]:
        node = self._node
        try:
            start = node.runtime.running(self._uid) or await self._run_containers()
        except Rejected as error:
            node.devices.release(self._uid)
            await node.reporter.warn(self._pod, ADMISSION_ERROR, str(error))
            reported = await node.reporter.set_status(self._pod, status.rejected(ADMISSION_ERROR, str(error)))
            return PodStart(error=f"the node rejected the pod ({ADMISSION_ERROR}): {error}"), reported
        except _NotStarted as error:
            await node.reporter.warn(self._pod, error.event, str(error))
            await self._show_waiting(error.waiting_reason, str(error))
            return PodStart(error=str(error)), False
        if not self.ending.is_set():
            await self._show_running()
        return start, True

    async def _run_containers(self) -> PodStart:
        done = asyncio.Event()
        async with Background() as background:
            notice = None if self._will_retry else background.start(self._say_so_if_slow(done))
            try:
                with tracing.pod_span("start pod", self._pod.key, self._uid):
                    start = await self._create_containers()
            except (Rejected, _NotStarted):
                await _finish(notice, done)
                raise
            self._node.runtime.run(self._uid, start)
            await _finish(notice, done)
        return start

    async def _say_so_if_slow(self, done: asyncio.Event) -> None:
        if not await _happens(done, self._node.timings.slow_start):
            await self._show_waiting("ContainerCreating", "")

    async def _create_containers(self) -> PodStart:
        node, pod = self._node, self._pod
        try:
            if not self._admitted:
                await node.devices.admit(pod)
                self._admitted = True
        except PluginError as error:
            raise _NotStarted("Failed", "ContainerCreating", error) from None
        try:
            claimed = await node.claims.prepare(pod) if node.gates[DRA.name] else {}
        except ClaimError as error:
            raise _NotStarted("FailedPrepareDynamicResources", "ContainerCreating", error) from None
        try:
            if node.nri:
                await node.nri.run_sandbox(pod)
        except NriError as error:
            raise _NotStarted("FailedCreatePodSandBox", "ContainerCreating", error) from None
        return await self._start_containers(claimed)

    async def _start_containers(self, claimed: DevicesByClaim) -> PodStart:
        node, pod, containers, warnings = self._node, self._pod, [], []
        for container in (*pod.spec.init_containers, *pod.spec.containers):
            assigned = node.devices.assigned(self._uid, container.name)
            answers = {resource: each.answer for resource, each in assigned.items()}
            try:
                await node.devices.pre_start(self._uid, container.name)
                spec = container_spec(pod, container, claimed, node.resolver, answers)
                containers.append(await node.nri.start_container(self._uid, spec) if node.nri else spec.checked())
            except PluginError as error:
                raise _NotStarted("Failed", "CreateContainerConfigError", error) from None
            except (CdiError, NriError) as error:
                message = f"cannot create the container {container.name}: {error}"
                raise _NotStarted("Failed", "CreateContainerError", message) from None
            warnings += [f"container {container.name}: {each}" for each in spec.warnings]
        return PodStart(warnings=tuple(warnings), containers=tuple(containers))

    async def _show_waiting(self, reason: str, message: str) -> None:
        sandbox = self._node.runtime.sandboxes.get(self._uid)
        body = status.waiting(self._pod, sandbox, reason, message, timestamp())
        await self._node.reporter.set_status(self._pod, body)

    async def _show_running(self) -> bool:
        node, pod = self._node, self._pod
        self._news.clear()
        claims = node.claims.of(self._uid)
        watched = pod.spec.containers if node.gates[HEALTH_STATUS.name] else ()
        health = {each.name: health_in(pod, each, claims, node.health, node.devices) for each in watched}
        if health != self._shown:
            new = status.running(pod, node.runtime.sandboxes[self._uid], health, timestamp())
            self._shown = health if await node.reporter.set_status(pod, new) else None
        await self._show_cpusets()
        return self._shown is not None

    async def _show_cpusets(self) -> None:
        """In events, since nobody can look inside a container that is only simulated."""
        start = self._node.running(self._uid)
        for each in start.containers if start else ():
            parts = ("the CPUs", each.cpus), ("the memory nodes", each.memory_nodes)
            text = " and ".join(f"{what} {value}" for what, value in parts if value)
            if text != self._cpusets_shown.get(each.name, ""):
                self._cpusets_shown[each.name] = text
                await self._node.reporter.inform(self._pod, "Adjusted", f"The container {each.name} has {text}")

    async def _show_changes(self) -> None:
        failures = 0
        while not self.ending.is_set():
            delay = backoff(failures + 1, 1, self._node.timings.longest_pod_retry)
            await _happens(self._news, delay if self._shown is None else None)
            if not self.ending.is_set():
                failures = 0 if await self._show_running() else failures + 1

    async def _stop(self) -> None:
        if nri := self._node.nri:
            await nri.stop_sandbox(self._uid)
        sandbox = self._node.runtime.stop(self._uid)
        self._node.devices.release(self._uid)
        for failures in itertools.count(1):
            self._nudged.clear()
            error = await self._try_to_unprepare()
            if nri and not error:
                await nri.remove_sandbox(self._uid)
            done = not error and await self._finish_deletion(sandbox)
            if not self.first_stop.done():
                self.first_stop.set_result(error)
            if done or self._node.retry_seconds is None:
                return
            await self._wait_to_retry(failures)

    async def _try_to_unprepare(self) -> str:
        try:
            with tracing.pod_span("stop pod", self._pod.key, self._uid):
                await self._node.claims.unprepare(self._uid)
        except ClaimError as error:
            log.info("the pod %s cannot stop: %s", self._pod.full_name or self._uid, error)
            return str(error)
        return ""

    async def _finish_deletion(self, sandbox: Sandbox | None) -> bool:
        pod, reporter = self._pod, self._node.reporter
        if self._gone or not pod.metadata.deletion_timestamp:
            return True
        # A finalizer keeps the object, and then only its phase tells the controllers that its claims are free.
        if pod.metadata.finalizers and not await reporter.set_status(pod, status.stopped(pod, sandbox, timestamp())):
            return False
        return await reporter.delete(pod)

    async def _wait_to_retry(self, failures: int) -> None:
        node = self._node
        await _happens(self._nudged, backoff(failures, node.retry_seconds or 0, node.timings.longest_pod_retry))


async def _happens(event: asyncio.Event, seconds: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            await event.wait()
    return event.is_set()


async def _finish(notice: asyncio.Task[None] | None, done: asyncio.Event) -> None:
    """A write that is under way must land before the next one."""
    done.set()
    if notice:
        await notice
