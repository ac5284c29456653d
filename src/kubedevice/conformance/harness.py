"""A node with one driver on it, which rules can stop, kill, start again and reboot."""

import asyncio
import enum
import inspect
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from kubedevice.apiserver import ApiServer
from kubedevice.cel import check_selector
from kubedevice.cluster.runners.command import CommandLine, fill_in
from kubedevice.conformance.claims import NAMESPACE, ClaimAllocator, Claims, UserObjects
from kubedevice.conformance.controller import ServedController
from kubedevice.conformance.disk import Disk, is_listening, scratch_disk
from kubedevice.conformance.failures import Blocked, Broken, Skip, Transcript
from kubedevice.conformance.fake_kubelet import POLL_SECONDS, Timeouts
from kubedevice.conformance.fake_kubelet.device_plugin import DeviceManager, Resource
from kubedevice.conformance.fake_kubelet.dra import Instance, PluginWatcher
from kubedevice.conformance.process import Process
from kubedevice.kube import Client
from kubedevice.kubelet.nri.adaptation import Call
from kubedevice.kubelet.nri.runtime import NriRuntime
from kubedevice.model.codec import encode
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.core import Namespace, Node, NodeStatus, NodeSystemInfo
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.releases import OPTIONAL_NODE_OPERATIONS
from kubedevice.simulation.scenario import DEFAULT_NODE
from kubedevice.system.clock import BOOT_ID_VARIABLE
from kubedevice.system.processes import Guard
from kubedevice.system.tasks import Background
from kubedevice.wire.values import WireError

T = TypeVar("T")


def node_of(configuration: Configuration) -> Node:
    """The Node, as a kubelet with that release and those gates would describe it."""
    can_skip = configuration.is_named and configuration.enables(OPTIONAL_NODE_OPERATIONS)
    status = NodeStatus(
        node_info=NodeSystemInfo(f"v{configuration.release}.0"),
        declared_features=(OPTIONAL_NODE_OPERATIONS.name,) * can_skip,
    )
    return Node(ObjectMeta(name=DEFAULT_NODE, labels={"kubernetes.io/hostname": DEFAULT_NODE}), status=status)


_GRACE_SECONDS = 30
_CLEANUP_SECONDS = 3


class Api(enum.Enum):
    """One of the two APIs through which a driver can serve a kubelet."""

    DRA = "DRA"
    DEVICE_PLUGIN = "the device plugin API"


@dataclass(frozen=True)
class DriverUnderTest:
    """How to start the driver that is to be judged."""

    command: list[str]
    """With placeholders. It is empty if there is only a controller."""
    is_ours: bool = False
    """Whether the command is `serve`, which lacks its --kubelet-dir, and exits with status 2 for the user's mistake."""
    standard_paths: bool = False
    """Whether this process is in its private namespace."""
    objects: UserObjects = field(default_factory=UserObjects)
    configuration: Configuration = DEFAULT
    """The Kubernetes to be. Unless it is named, the kubelet speaks whichever versions the driver has."""
    apis: tuple[Api, ...] = tuple(Api)
    """Those whose rules are judged."""
    controller: list[str] = field(default_factory=list)
    """The command of its Controller, if it has one."""


class Harness:
    """The node that a rule acts on: the driver's processes, the kubelet, the runtime, the disk and the API server."""

    def __init__(
        self,
        tested: DriverUnderTest,
        timeouts: Timeouts,
        disk: Disk,
        server: ApiServer,
        client: Client,
        tasks: Background,
        guard_variables: dict[str, str],
    ) -> None:
        self._guard_variables = guard_variables
        self.tested, self.timeouts, self.disk, self.client = tested, timeouts, disk, client
        self.transcript = Transcript()
        self.node = node_of(tested.configuration)
        self.claims = Claims(server, client, self.node.name, self.transcript)
        self.manager = DeviceManager(disk.paths.device_plugins, self.transcript, timeouts, tasks)
        release = tested.configuration.release if tested.configuration.is_named else None
        self.watcher = PluginWatcher(disk.paths.registry, self.transcript, timeouts, tasks, self.manager.adopt, release)
        self.runtime = NriRuntime(disk.paths, timeouts.step)
        self.runtime.adaptation.observer = self._note_nri_call
        self.nri_calls: list[Call] = []
        self._has_nri = False
        self.controller = None
        if tested.controller:
            self.controller = ServedController(self._launch_controller, client, self.claims, timeouts, self.transcript)
        self.processes: list[Process] = []
        """Those that should be running, oldest first."""
        self.allocator: ClaimAllocator | None = None
        """Set once a claim has been prepared and unprepared."""
        self.removes_specs = False
        """Whether that removed a CDI file."""
        self.obstacles: dict[Api | str, Exception] = {}
        """What has been found not to work, so that no later rule waits for it again."""
        self.usual_socket: Path | None = None
        """Where the driver registers without a POD_UID."""
        self.startup_seconds = 0.0
        """How long the driver first took to register."""
        self._latest: Process | None = None
        self._is_starting = self._is_wiped = False
        self._first_registered = 0.0
        self._apis: set[Api] = set()
        self._resource_names: set[str] = set()

    def last_output(self) -> list[str]:
        process = next((each for each in self.processes if each.ending()), self._latest)
        return process.last_output() if process else []

    def require_alive(self) -> None:
        for each in self.processes:
            if ending := each.ending():
                raise Broken(f"the driver {ending}")

    async def happens(self, condition: Callable[[], object], seconds: float) -> bool:
        """Waits for the condition, which may be async, and says whether it came. Raises Broken if the driver ends."""
        deadline = time.monotonic() + seconds
        while not (await found if inspect.isawaitable(found := condition()) else found):
            self.require_alive()
            if time.monotonic() >= deadline:
                return False
            await asyncio.sleep(POLL_SECONDS)
        return True

    async def watch_for(self, seconds: float) -> None:
        """Waits that long. Raises Broken if the driver ends meanwhile."""
        await self.happens(lambda: False, seconds)

    async def once(self, key: Api | str, step: Callable[[], Awaitable[T]]) -> T:
        """Runs the step, unless it was blocked or skipped before: then that is raised again."""
        if key in self.obstacles:
            raise self.obstacles[key]
        try:
            return await step()
        except (Blocked, Skip) as obstacle:
            self.obstacles[key] = obstacle
            raise

    def start(self, pod_uid: str = "") -> None:
        arguments, environment = fill_in(self.tested.command, self.node.name, self.disk.paths, self.disk.kubeconfig)
        arguments += [f"--kubelet-dir={self.disk.paths.kubelet_dir}"] * self.tested.is_ours
        environment.pop("POD_UID", None)
        environment |= {
            "TMPDIR": str(self.disk.temporary),
            BOOT_ID_VARIABLE: self.disk.boot_id,
            **self._guard_variables,
        }
        environment |= {"POD_UID": pod_uid} if pod_uid else {}
        self._latest = Process(CommandLine(arguments, environment), pod_uid)
        self.processes.append(self._latest)
        self._is_starting, self.watcher.obstacle = True, None
        self.transcript.note(f"started the driver{pod_uid and f' with POD_UID={pod_uid}'}")

    def _launch_controller(self) -> Process:
        """It has a TMPDIR of its own, which no reboot of the node empties."""
        (temporary := self.disk.root / "controller").mkdir(exist_ok=True)
        _, environment = fill_in([], self.node.name, self.disk.paths, self.disk.kubeconfig)
        del environment["NODE_NAME"]
        return Process(
            CommandLine(self.tested.controller, environment | self._guard_variables | {"TMPDIR": str(temporary)})
        )

    def kill(self, leave_sockets: bool = False) -> None:
        """Kills the driver. Its sockets go too, or one that cannot start over them would fail every restart."""
        if self.processes:
            self.transcript.note("killed the driver")
        while self.processes:
            self.processes.pop().kill()
        self.watcher.forget()
        self.manager.forget()
        if not leave_sockets:
            self.disk.remove_dead_sockets()

    async def terminate_oldest(self) -> None:
        self.transcript.note(f"sent SIGTERM to the {'older instance' if self.processes[1:] else 'driver'}")
        process, grace = self.processes[0], min(_GRACE_SECONDS, self.timeouts.step)
        self.manager.forget()  # a server waits for open streams before it stops
        process.ask_to_stop()
        deadline = time.monotonic() + grace
        while not process.has_stopped() and time.monotonic() < deadline:
            await asyncio.sleep(POLL_SECONDS)
        if not process.ending():
            self.transcript.note(f"killed it after {grace:g} s")
        self.processes.pop(0).kill()

    def reboot(self) -> None:
        self.kill()
        self.disk.reboot()
        self.transcript.note("rebooted: a new boot id, and an empty CDI directory and TMPDIR")

    async def require(self, api: Api) -> None:
        """Starts the driver on an empty node. Raises Skip if it does not speak that, and Blocked."""

        async def find_out() -> None:
            if not self._first_registered:
                await self.once("start", self._start_first)
            await self._also_registers(lambda: api in self._note_apis())
            if api is Api.DRA and api not in self._apis and self.watcher.obstacle:
                await self._registers(lambda: api in self._note_apis() or not self.watcher.obstacle)
                if api not in self._note_apis() and self.watcher.obstacle:
                    raise self.watcher.obstacle
            if api not in self._note_apis():
                raise Skip(f"the driver does not register for {api.value}")

        async def start_afresh() -> None:
            try:
                await (self.dra() if api is Api.DRA else self.resources())
            except Broken as error:
                culprit = "stale-sockets" if api is Api.DRA else "registers-again"
                raise Blocked(culprit, f"once killed, it does not start again even on an empty node: {error}") from None

        if not self.tested.command:
            raise Skip("there is only a controller, and no driver")
        await self.once(api, find_out)
        if self._is_wiped:
            await self.once(api, start_afresh)
            self._is_wiped = False

    async def require_nri(self) -> None:
        """Raises Skip unless the driver has ever registered with the runtime. It must have been started."""
        await self._also_registers(lambda: self._has_nri)
        if not self._has_nri:
            is_told = (
                self.tested.is_ours or self.tested.standard_paths or any("{nri}" in x for x in self.tested.command)
            )
            raise Skip("the driver does not use NRI" + ", or needs the placeholder {nri} to find it" * (not is_told))

    async def _also_registers(self, condition: Callable[[], object]) -> None:
        """A driver that is slow to register for one API may be as slow again for the next."""
        left = self._first_registered + max(2 * self.timeouts.quiet, self.startup_seconds) - time.monotonic()
        with suppress(Broken):  # it is for the rule to find that the driver has ended
            await self.happens(condition, left)

    def _note_nri_call(self, call: Call) -> None:
        self._has_nri = True
        self.nri_calls.append(call)
        self.transcript.note(f"{call} -> {call.error or 'ok'}")

    async def dra(self) -> Instance:
        """The driver's only process, which is started if need be."""
        self._run_alone()
        return (await self._instances(1))[-1]

    async def instances(self, count: int) -> list[Instance]:
        """That many processes side by side as in a rolling update, oldest first."""
        if not all(each.pod_uid for each in self.processes) or len(self.processes) > count:
            self.kill()
        while len(self.processes) < count:
            self.start(str(uuid.uuid4()))
            await self._instances(len(self.processes))
        return await self._instances(count)

    async def resources(self) -> list[Resource]:
        """All that the device plugin has ever registered. It is started if need be."""
        self._run_alone()
        if not await self._registers(lambda: self._resource_names <= self.manager.resources.keys()):
            missing = ", ".join(sorted(self._resource_names - self.manager.resources.keys()))
            raise Broken(f"{missing} did not register within {self.timeouts.step:g} s")
        return [resource for _, resource in sorted(self.manager.resources.items())]

    async def tidy(self, is_suspect: bool) -> None:
        """Unprepares everything. A driver that may be in a bad state is started afresh on an empty node."""
        self._note_apis()
        try:
            async with asyncio.timeout(self.timeouts.brief if is_suspect else None):
                await self.release_claims()
        except (Broken, WireError, TimeoutError):
            is_suspect = True
        if is_suspect:
            for claim in self.claims.live:
                await self.claims.delete(claim)
            self.claims.live.clear()
            self.kill()
            self.runtime.lose_power()
            self.disk.wipe()
            self._is_wiped = True
            await self.manager.start()
        if self.controller:
            await self.controller.tidy(is_suspect)

    async def release_claims(self) -> None:
        """Ends the pods too."""
        if not self.claims.live and not self.runtime.sandboxes:
            return
        if not self.processes or any(each.ending() for each in self.processes):
            self.kill()
            self.start()
        driver = (await self._instances(1))[-1]
        await self.runtime.remove_all()
        failure = None
        for claim in self.claims.live[::-1]:
            try:
                await driver.unprepared(claim)
            except Broken as error:
                failure = failure or (error if claim.allocation else None)
            await self.claims.delete(claim)
            self.claims.live.remove(claim)
        if failure:
            raise failure

    async def release_allocations(self) -> None:
        """Frees a device plugin's devices. The API has no call for that, but our SDK reads the kubelet's checkpoint."""

        def are_released() -> bool:
            self.disk.record_no_allocations()  # again and again, since the SDK trusts only a write that it waited for
            return not self.disk.has_plugin_allocations()

        if self.tested.is_ours and self.disk.has_plugin_allocations():
            with suppress(Broken):
                await self.resources()
                await self.happens(are_released, self.timeouts.step)

    async def close(self) -> None:
        """Also after an interruption, the hardware is given back if the driver will do so at once."""
        try:
            with suppress(Broken, WireError, TimeoutError):
                async with asyncio.timeout(_CLEANUP_SECONDS):
                    if self.watcher.instances:
                        await self.release_claims()
                    while self.processes:
                        await self.terminate_oldest()
        finally:
            self.kill()
        if self.controller:
            for claim in self.claims.live:
                await self.claims.delete(claim)
            try:
                await self.controller.tidy(is_suspect=False)
            finally:
                self.controller.kill()

    def _run_alone(self) -> None:
        if len(self.processes) != 1 or self.processes[0].pod_uid:
            self.kill()
            self.start()

    async def _instances(self, count: int) -> list[Instance]:
        def live() -> list[Instance]:
            return [each for each in self.watcher.instances.values() if is_listening(each.socket)]

        if not await self._registers(lambda: len(live()) >= count):
            raise Broken(str(self.watcher.obstacle or f"the driver did not register within {self.timeouts.start:g} s"))
        return live()

    async def _registers(self, condition: Callable[[], object]) -> bool:
        """Gives up early on a socket that keeps failing in the same way."""
        seconds = self.timeouts.start if self._is_starting else self.timeouts.step
        await self.happens(lambda: condition() or self.watcher.is_hopeless(), seconds)
        self._is_starting = False
        return bool(condition())

    def _note_apis(self) -> set[Api]:
        self._resource_names |= self.manager.resources.keys()
        self.usual_socket = self.usual_socket or next(iter(self.watcher.instances), None)
        self._apis |= {Api.DRA} if self.usual_socket else set()
        self._apis |= {Api.DEVICE_PLUGIN} if self._resource_names else set()
        return self._apis

    async def _start_first(self) -> None:
        started = time.monotonic()
        self.start()
        try:
            await self._registers(self._note_apis)
            await self.happens(lambda: not self.manager.is_dialling, self.timeouts.brief)
        except Broken as error:
            if self.tested.is_ours and str(error).endswith("status 2"):
                raise InputError("\n".join(self.last_output()).removeprefix("error: ")) from None
            raise Blocked("registration-socket", f"{error} before it had registered") from None
        if not self._note_apis():
            paths = self.disk.paths
            raise self.watcher.obstacle or Blocked(
                "registration-socket",
                f"within {self.timeouts.start:g} s the driver has neither made a socket in {paths.registry} nor called "
                f"the one in {paths.device_plugins}"
                + ("" if self.tested.standard_paths else ". If its paths are fixed, use --standard-paths"),
            )
        self._first_registered = time.monotonic()
        self.startup_seconds = self._first_registered - started


@asynccontextmanager
async def open_harness(tested: DriverUnderTest, timeouts: Timeouts) -> AsyncIterator[Harness]:
    """Sets up an empty node. Leaving ends the driver and removes its files."""
    async with AsyncExitStack() as stack:
        disk = stack.enter_context(scratch_disk(tested.standard_paths))
        guard_variables = stack.enter_context(Guard(disk.root)).variables
        server = await stack.enter_async_context(ApiServer(check_selector, configuration=tested.configuration))
        server.write_kubeconfig(disk.kubeconfig)
        node, namespace = node_of(tested.configuration), Namespace(ObjectMeta(name=NAMESPACE))
        for each in (node, namespace, *tested.objects.classes, *tested.objects.slices):
            server.restore(encode(each))
        client = await stack.enter_async_context(server.connect())
        harness = Harness(
            tested, timeouts, disk, server, client, await stack.enter_async_context(Background()), guard_variables
        )
        stack.push_async_callback(harness.manager.stop)
        await harness.manager.start()
        await stack.enter_async_context(harness.runtime)
        stack.push_async_callback(harness.close)
        yield harness
