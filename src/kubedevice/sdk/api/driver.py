"""The class that a driver extends, and how the SDK calls its methods."""

import asyncio
import inspect
import logging
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, TypeAlias, TypeVar

from kubedevice.sdk.api.devices import Attributes, Device, Health
from kubedevice.sdk.api.edits import AnyPath, Edits, Status
from kubedevice.sdk.api.errors import DriverError, place, source_files, summary
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.api.settings import DEFAULTS, Settings
from kubedevice.system.tasks import in_daemon_thread
from kubedevice.system.telemetry import tracing

if TYPE_CHECKING:
    from kubedevice.sdk.api.containers import Adjustment, Container, Pod

T = TypeVar("T")

log = logging.getLogger(__name__)


async def call(driver: object, name: str, *arguments: object) -> Any:
    """Await an `async def`, or run a `def` in a thread. Whatever it raises, `sys.exit` too, becomes a DriverError."""
    with _span(driver, name, arguments) if tracing.tracer else tracing.NO_SPAN:
        return await _call(driver, name, arguments)


def _span(driver: object, name: str, arguments: tuple[object, ...]) -> tracing.Span:
    """Only for what the driver has written itself, and not for what goes on all the time."""
    if name in ("health", "watch_devices") or getattr(getattr(driver, name), "__module__", "") == __name__:
        return tracing.NO_SPAN
    attributes = {"kubedevice.driver": getattr(driver, "name", "")}
    given = arguments[0] if arguments and isinstance(arguments[0], list) else arguments
    if grants := [each for each in given if isinstance(each, Grant)]:
        if claim := grants[0].claim:  # the device plugin API has none
            attributes["kubedevice.claim"] = f"{claim.namespace}/{claim.name}"
        attributes["kubedevice.device"] = ",".join(each.device.name for each in grants)
    return tracing.span(name, attributes)


async def _call(driver: object, name: str, arguments: tuple[object, ...]) -> Any:
    method = getattr(driver, name)
    try:
        if inspect.iscoroutinefunction(method):
            return _collected(await method(*arguments))
        result = await in_daemon_thread(lambda: _collected(method(*arguments)), name)
        if inspect.isasyncgen(result):
            return [each async for each in result]
        return await result if inspect.isawaitable(result) else result
    except (DriverError, KeyboardInterrupt, GeneratorExit):
        raise
    except BaseException as error:
        task = asyncio.current_task()
        if isinstance(error, asyncio.CancelledError) and task and task.cancelling():
            raise
        log.debug("%s failed", name, exc_info=error)
        where = place(error, source_files(type(driver)))
        raise DriverError(f"{name}() raised {summary(error)}" + (f" ({where})" if where else "")) from error


def _collected(result: Any) -> Any:
    return list(result) if inspect.isgenerator(result) else result


HostPathType = Literal["Directory", "DirectoryOrCreate", "File", "FileOrCreate", "Socket", "CharDevice", "BlockDevice"]

COVER = ".kubedevice-empty"
"""The name of an empty directory that `manifests` mounts over its parent, to hide that from the pod."""


@dataclass(frozen=True)
class HostPath:
    """A hostPath volume and its mount, which is at the same path unless `mount_path` says otherwise.

    Without a `type`, a name with an extension is a file or socket, and any other a directory. Only a writable
    directory is then created. The pod waits for whatever else its node lacks.
    """

    path: AnyPath
    _: KW_ONLY
    read_only: bool = False
    type: HostPathType | None = None
    mount_path: AnyPath | None = None
    mount_propagation: Literal["HostToContainer", "Bidirectional"] | None = None


Returns: TypeAlias = T | Awaitable[T]


class Driver:
    """The base class of a driver. Set `name`, and write `discover` and `prepare`. The SDK does the rest.

    Each method may be `async def`, or a plain `def`, which runs in a thread and so may block. Calls for different
    claims overlap, unless they share a device. The constructor is all yours; it receives each `--driver-option`.
    """

    name: str
    """A DNS name of at most 63 characters, such as `gpu.example.com`."""

    node_name: str = ""
    """The node that the driver runs on. Set after construction, before the first `discover`."""

    config_type: type | None = None
    """A dataclass for the claim's opaque parameters. `Grant.config` is then one, and what does not fit is refused."""

    health_interval: float = 10.0
    """Seconds between calls of `health` for a device."""

    health_hold_down: float = 30.0
    """Seconds for which a faulty device must stay healthy before it is used again."""

    device_metadata: bool = False
    """Whether containers get Kubernetes' device metadata files, with their devices' attributes and network data."""

    partition_type_attribute: str = ""
    """The string attribute that tells which kind of partition a device with `counters` is, for pool status requests."""

    skip_node_operations: bool = False
    """For a driver without `prepare`, whose containers get nothing: the kubelet need not call it, where it can skip."""

    host_paths: Sequence[AnyPath | HostPath] = ()
    """For `manifests`: what the driver's pod mounts from its node. A privileged one gets /dev as well."""

    host_network: bool = False
    """For `manifests`: whether the pod is in the node's network, as it must be to see the node's links."""

    privileged: bool = True
    """For `manifests`: if not, the pod has no capabilities, opens no device, and writes only to its host paths."""

    _on_rescan: Callable[[], None] | None = None
    _on_metadata: Callable[[Grant, object, Status | None], Future[None]] | None = None
    _served_with: Settings = DEFAULTS
    _state_path: Path | None = None

    def discover(self) -> Returns[Sequence[Device]]:
        """All of this node's devices. Called at the start and after `rescan`."""
        raise DriverError(f"{type(self).__name__} has no discover() method")

    def prepare(self, grant: Grant) -> Returns[Edits]:
        """Set the device up, and say what its containers get. An exception fails this claim only.

        It may be called again for the same grant, after a reboot or a crash.
        """
        if self.skip_node_operations is True or nri_methods(self):
            return Edits()
        raise DriverError(f"{type(self).__name__} has neither a prepare() nor a prepare_claim() method")

    def unprepare(self, grant: Grant) -> Returns[None]:
        """Undo `prepare`, also one that failed or was cut short. The claim and the device may be gone by now.

        It may be called in a later process than `prepare`, and more than once. An exception keeps the pod
        terminating and the device held, until a retry succeeds.
        """
        return None

    def prepare_claim(self, grants: Sequence[Grant]) -> Returns[Sequence[Edits]]:
        """Instead of `prepare`, for a set-up that spans a claim's devices. Returns one `Edits` per grant, in order."""
        return _each(self, "prepare", grants)

    def unprepare_claim(self, grants: Sequence[Grant]) -> Returns[object]:
        """Instead of `unprepare`, for all of a claim's devices at once."""
        return _each(self, "unprepare", grants)

    def bind(self, grant: Grant) -> Returns[None]:
        """For a device with `binding_conditions`: slow set-up, for which the scheduler holds the pod back.

        An exception makes the scheduler try again. It always precedes `prepare`, also after a reboot, and `unprepare`
        undoes it even if the pod never comes.
        """
        return None

    def sandbox_started(self, grant: Grant, pod: "Pod") -> Returns[Status | None]:
        """NRI: called for each pod of the claim once it has its network, before its containers start.

        A `Status` takes the place of `Edits.status` while the sandbox lasts. An exception fails the pod's start.
        """
        return None

    def sandbox_stopping(self, grant: Grant, pod: "Pod") -> Returns[None]:
        """NRI: undo `sandbox_started`, also one that failed or was cut short. It precedes `unprepare`.

        It may be called in a later process, and more than once. The pod's network namespace is kept until it succeeds.
        """
        return None

    def adjust_container(self, grants: Sequence[Grant], container: "Container") -> "Returns[Adjustment | None]":
        """NRI: the CPUs and memory nodes of a container, for every container on the node, also one without grants.

        It is called again for all of them when a container with grants comes or goes, and after a restart.
        """
        return None

    def health(self, device: Device) -> Returns[Health]:
        """Called every `health_interval`, and after `rescan`. An exception means unknown, which ends no fault."""
        return Health()

    def watch_devices(self) -> Returns[None]:
        """Runs for as long as the driver is served: wait for events here, and call `rescan`. Restarted if it raises."""
        return None

    def device_classes(self) -> Mapping[str, str]:
        """The DeviceClasses that come with the driver, each with its CEL selector."""
        return {self.name: f'device.driver == "{self.name}"'}

    def extended_resources(self) -> Mapping[str, str]:
        """By DeviceClass, the extended resource that it serves to pods without a claim, such as `example.com/gpu`."""
        return {}

    def plugin_resources(self) -> Sequence[str]:
        """Device plugin API: resources to register even while no device has them."""
        return ()

    def prefer(self, available: Sequence[Device], chosen: Sequence[Device], count: int) -> Returns[Sequence[Device]]:
        """Device plugin API: the best `count` of `available`, `chosen` among them. By default, on few NUMA nodes."""
        raise NotImplementedError

    def pre_start(self, grants: Sequence[Grant]) -> Returns[None]:
        """Device plugin API: called before each start of a container, for instance to reset its devices."""
        return None

    def rescan(self) -> None:
        """Have `discover` and `health` called again, and the result published. Safe from any thread."""
        if notify := self._on_rescan:
            notify()

    def update_metadata(
        self, grant: Grant, *, attributes: Attributes | None = None, status: Status | None = None
    ) -> Future[None]:
        """With `device_metadata`: add attributes to a prepared grant's file, or replace its `Edits.status`.

        It is safe from any thread, and returns at once. Running containers see the change when the future is done.
        Do not wait for that in `prepare`, `bind` or `unprepare`, which it follows.
        """
        if self.device_metadata is not True:
            raise DriverError("update_metadata() needs device_metadata = True")
        if submit := self._on_metadata:
            return submit(grant, {} if attributes is None else attributes, status)
        done: Future[None] = Future()  # only DRA has such files
        done.set_result(None)
        return done

    def state_directory(self) -> Path:
        """A private directory for the driver's own files, which outlasts restarts, updates and reboots.

        It is there from the first `discover` on. In a rolling update two processes share it.
        """
        if self._state_path is None:
            raise DriverError("state_directory() is known from the first discover() on, not in the constructor")
        for each in (self._state_path.parent, self._state_path):
            each.mkdir(mode=0o700, parents=True, exist_ok=True)
        return self._state_path


class Proxy(Driver, ABC):
    """Internal: a driver for devices that someone else has published, in any pool."""

    def discover(self) -> list[Device]:
        return []

    @abstractmethod
    def find(self, pool: str, name: str) -> Device:
        """The device that an allocation names."""


def attach(
    driver: Driver, node_name: str, state: Path, on_rescan: Callable[[], None] | None, settings: Settings = DEFAULTS
) -> None:
    """Tells a driver where it runs. It goes around `__setattr__`, since a driver may be a frozen dataclass."""
    vars(driver).update(node_name=node_name, _state_path=state, _on_rescan=on_rescan, _served_with=settings)


def overrides(driver: Driver, method: str) -> bool:
    """Whether the driver has its own version of the method."""
    return method in vars(driver) or getattr(type(driver), method) is not getattr(Driver, method)


def nri_methods(driver: Driver) -> list[str]:
    """Those that the driver has. Without any, it has nothing to do with NRI."""
    return [each for each in ("sandbox_started", "sandbox_stopping", "adjust_container") if overrides(driver, each)]


def node_work(driver: Driver) -> list[str]:
    """What the driver has that needs the kubelet's calls, and would be lost or leaked without them."""
    methods = ("prepare", "prepare_claim", "unprepare", "unprepare_claim", "bind")
    own = [*(each for each in methods if overrides(driver, each)), *nri_methods(driver)]
    return [f"{each}()" for each in own] + ["device_metadata"] * (driver.device_metadata is True)


async def _each(driver: Driver, method: str, grants: Sequence[Grant]) -> list[Edits]:
    return [await call(driver, method, grant) for grant in grants]
