"""A driver's extended resources: their devices, which of those to prefer, and which process serves each."""

import logging
import time
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import closing
from pathlib import Path

from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.errors import DriverError, summary
from kubedevice.sdk.api.settings import Timings
from kubedevice.sdk.api.validation import texts
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.resourceslice.devices import resource_problem
from kubedevice.sdk.state.prepared import safe_token
from kubedevice.system.locks import SharedLock

log = logging.getLogger(__name__)

LONGEST_ID = 63
MOST_DEVICES = 30_000
"""Of one resource. A longer list could pass the 4 MiB at which the kubelet drops the stream."""


def resource_of(driver: str, device: Device) -> str:
    """The extended resource that the device is offered as."""
    return device.resource or f"{driver.lower()}/device"


def id_of(device: Device) -> str:
    """The id that the kubelet knows the device by."""
    return device.plugin_id or device.name


def overdraws(devices: Iterable[Device]) -> bool:
    """Whether they need more of a counter than there is. The kubelet knows nothing of counters."""
    used: Counter[tuple[str, str]] = Counter()
    for counters in (each for device in devices for each in device.counters):
        for name, amount in counters.used.items():
            used[counters.name, name] += Quantity.parse(amount).nanos
            if used[counters.name, name] > Quantity.parse(counters.total[name]).nanos:
                return True
    return False


def soundest(
    available: Sequence[Device], chosen: Sequence[Device], count: int, drawbacks: Mapping[str, tuple[int, float]]
) -> list[Device]:
    """The available devices, without those whose drawbacks are greater than need be."""
    names = {each.name for each in chosen}
    grades = {each.name: (0, 0.0) if each.name in names else drawbacks.get(each.name, (0, 0.0)) for each in available}
    worst = max(sorted(grades.values())[:count], default=(0, 0.0))
    return [each for each in available if grades[each.name] <= worst]


def nearby(available: Sequence[Device], chosen: Sequence[Device], count: int, held: Sequence[Device]) -> list[Device]:
    """On the NUMA nodes of those already chosen, else on the fullest one that has enough, else on the emptiest.

    Among equals, the earliest.
    """
    picked, names = list(chosen), {each.name for each in chosen}
    rest = [each for each in available if each.name not in names]
    sizes, wanted = Counter(tuple(each.numa_nodes) for each in rest), count - len(picked)
    taken = {tuple(each.numa_nodes) for each in chosen}
    order = {nodes: index for index, nodes in enumerate(sizes)}

    def rank(device: Device) -> tuple[object, ...]:
        size = sizes[nodes := tuple(device.numa_nodes)]
        return nodes not in taken, size < wanted, size if size >= wanted else -size, order[nodes]

    for device in sorted(rest, key=rank):
        if len(picked) < count and not (device.counters and overdraws([*held, *picked, device])):
            picked.append(device)
    names = {each.name for each in picked}
    return [*picked, *(each for each in rest if each.name not in names)][:count]


class ResourceIndex:
    """The devices of each resource, by the ids that the kubelet knows them by."""

    def __init__(self, context: DriverContext) -> None:
        self._context, driver = context, context.driver
        self._reported: set[str] = set()
        try:
            standing = texts(driver.plugin_resources(), "its result") if context.settings.serves_device_plugin else ()
        except Exception as error:
            raise DriverError(f"plugin_resources() failed: {summary(error)}") from error
        self._standing = [each for each in standing if not resource_problem(each)]
        for problem in filter(None, map(resource_problem, standing)):
            log.warning("%s: one of plugin_resources() is left out: %s", driver.name, problem)
        self.resources: dict[str, dict[str, Device]] = {}
        self._update()
        context.inventory.listeners.insert(0, self._update)

    def _update(self) -> None:
        driver, problems = self._context.driver.name, set()
        resources: dict[str, dict[str, Device]] = {each: {} for each in self._standing}
        for device in (each.device for each in self._context.inventory.devices.values()):
            devices = resources.setdefault(resource := resource_of(driver, device), {})
            if id_of(device) in devices:
                problems.add(f"the device {device.name} is left out: an earlier one has the id {id_of(device)!r}")
            elif len(id_of(device).encode()) > LONGEST_ID:
                problems.add(f"the device {device.name} is left out: its id is longer than {LONGEST_ID} bytes")
            elif len(devices) == MOST_DEVICES:
                problems.add(f"only the first {MOST_DEVICES} devices of {resource} are offered")
            else:
                devices[id_of(device)] = device
        for problem in sorted(problems - self._reported):
            log.warning("%s: %s", driver, problem)
        self._reported = problems
        self.resources = resources or ({} if self.resources else {f"{driver.lower()}/device": {}})

    def given_out_as(self, resource: str, id: str) -> Device | None:
        """The device that the kubelet means. A resource of our domain that we do not serve may be a renamed one."""
        if resource in self.resources:
            return self.resources[resource].get(id)
        domain = resource.partition("/")[0]
        found = (devices.get(id) for name, devices in self.resources.items() if name.partition("/")[0] == domain)
        device = next((each for each in found if each and each.hardware), None)
        return device and Device(f"{resource}={id}", hardware=device.hardware, shares_hardware=device.shares_hardware)

    def find(self, resource: str, ids: Iterable[str]) -> list[Device]:
        """Each once, in the driver's order. Raises DriverError."""
        known, wanted = self.resources.get(resource, {}), set(ids)
        if unknown := sorted(wanted - known.keys()):
            raise DriverError(f"{resource} has no device {unknown[0][:100]!r}")
        return [device for each, device in known.items() if each in wanted]


class Ownership:
    """Tells which allocations are this process's, where several with one driver name serve different resources.

    Methods raise OSError.
    """

    def __init__(self, directory: Path, timings: Timings) -> None:
        self._directory, self._timings = directory, timings
        self._served: dict[str, SharedLock] = {}
        self._unserved_since: dict[str, float] = {}

    def close(self) -> None:
        while self._served:
            self._served.popitem()[1].close()

    def serve(self, resources: Iterable[str]) -> None:
        """For good, as a resource stays registered when it has lost its devices."""
        for each in resources:
            if each not in self._served:
                self._served[each] = self._attend(each)

    def covers(self, resource: str, is_wanted: Callable[[], bool]) -> bool:
        """One that nobody serves any more is ours too: after a while, or at once if we now offer its devices."""
        if resource in self._served:
            return True
        with closing(self._attend(resource)) as visit:
            if not visit.is_alone():
                self._unserved_since.pop(resource, None)
                return False
        now = time.monotonic()
        return now - self._unserved_since.setdefault(resource, now) >= self._timings.orphan or is_wanted()

    def _attend(self, resource: str) -> SharedLock:
        return SharedLock(self._directory / f"resource-{safe_token(resource)}.lock")
