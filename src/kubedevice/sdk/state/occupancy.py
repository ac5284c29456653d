"""Which devices are in use, and whether one more fits beside them. No I/O.

The scheduler keeps claims apart only while it sees them. It does not see a pod that was deleted by force and still
runs, a holder through the device plugin API, or two names for one piece of hardware.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence

from msgspec import Struct

from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.devices import Amount, Capacity, Device
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.prepared import is_plugin_holder

_Key = tuple[str, ...]


class Use(Struct, frozen=True, eq=False):
    """One holder's use of one device."""

    holder: Claim
    pool: str
    device: Device
    share: Mapping[str, Quantity] | None = None
    """The capacity that it consumes, or None if it has the whole device."""

    @property
    def by_plugin(self) -> bool:
        return is_plugin_holder(self.holder)


class Conflict(Struct, frozen=True):
    """Why a use does not fit: `rivals` have the `subject` that it needs."""

    subject: str
    """Such as `the hardware /dev/ttyUSB0`. Empty for the device itself."""
    rivals: Sequence[Use]


def use_of(holder: Claim, grant: Grant) -> Use:
    return Use(holder, grant.pool, grant.device, grant.capacity if grant.share_id else None)


def holder_limits(devices: Iterable[Device]) -> Counter[str]:
    """For each piece of hardware, the number of devices that share it. It has no more holders than that."""
    return Counter(name for each in devices if each.shares_hardware for name in set(each.hardware))


def contested_hardware(devices: Iterable[Device]) -> dict[str, list[Device]]:
    """The hardware whose devices cannot all be held at once, each with those devices.

    Of several pieces that have the same devices, only the first is listed.
    """
    claimants: defaultdict[str, list[Device]] = defaultdict(list)
    for device in devices:
        for name in dict.fromkeys(device.hardware):
            claimants[name].append(device)
    distinct: dict[tuple[str, ...], str] = {}
    for name, group in claimants.items():
        if len(group) > 1 and not all(each.shares_hardware for each in group):
            distinct.setdefault(tuple(each.name for each in group), name)
    return {name: claimants[name] for name in distinct.values()}


class Occupancy:
    """The uses, indexed by their devices, counter sets and hardware."""

    def __init__(self, limits: Mapping[str, int], uses: Iterable[Use] = ()) -> None:
        self._limits = limits
        self._index: dict[_Key, dict[Use, None]] = {}
        self._draws: dict[tuple[_Key, str], tuple[int, list[Use]]] = {}
        """By counter set and counter, until the next change: how much is drawn, and by whom."""
        for each in uses:
            self.add(each)

    def add(self, use: Use) -> None:
        self._draws.clear()
        for key in _keys(use):
            self._index.setdefault(key, {})[use] = None

    def remove(self, use: Use) -> None:
        self._draws.clear()
        for key in set(_keys(use)):
            del self._index[key][use]
            if not self._index[key]:
                del self._index[key]

    def is_held(self, pool: str, device: str) -> bool:
        return ("device", pool, device) in self._index

    def on_hardware_of(self, use: Use) -> Iterator[Use]:
        return (each for name in use.device.hardware for each in self._index.get(("hardware", name), ()))

    def conflict(self, use: Use) -> Conflict | None:
        return self.across_apis(use) or self._on_device(use) or self.overlap(use)

    def across_apis(self, use: Use) -> Conflict | None:
        """Neither API counts what the other draws from a counter set, so partitions of one card go through one API."""
        subjects = {_device_key(use): ""} | {key: f"the counters {key[2]}" for key in _counter_keys(use)}
        for key, subject in subjects.items():
            if rivals := [each for each in self._index.get(key, ()) if each.by_plugin != use.by_plugin]:
                return Conflict(subject, rivals)
        return None

    def overlap(self, use: Use) -> Conflict | None:
        """A conflict with the holders of other devices."""
        return self._on_hardware(use) or self._on_counters(use)

    def _on_device(self, use: Use) -> Conflict | None:
        rivals = list(self._index.get(_device_key(use), ()))
        if use.by_plugin or not rivals:  # the kubelet gives an init container's devices to a later container too
            return None
        if exclusive := [each for each in rivals if _is_exclusive(each) or _is_exclusive(use)]:
            return Conflict("", exclusive)
        for name, capacity in use.device.capacity.items():
            total = _nanos(capacity)
            if sum(_consumed(each, name, total) for each in (use, *rivals)) > total and _consumed(use, name, total):
                return Conflict(f"its capacity {name}", [each for each in rivals if _consumed(each, name, total)])
        return None

    def _on_hardware(self, use: Use) -> Conflict | None:
        for name in use.device.hardware:
            limit = self._limits.get(name, 1) if use.device.shares_hardware else 1
            rivals = self._others(("exclusive hardware", name), use)
            if not rivals and len(self._index.get(("hardware", name), ())) >= limit:
                holders = self._others(("hardware", name), use)
                rivals = holders if len(_devices(holders)) >= limit else []
            if rivals:
                return Conflict(f"the hardware {name}", rivals)
        return None

    def _on_counters(self, use: Use) -> Conflict | None:
        if self.is_held(use.pool, use.device.name):  # a device draws its counters once, however many share it
            return None
        for key, counters in zip(_counter_keys(use), use.device.counters, strict=True):
            for name, amount in counters.used.items():
                drawn, rivals = self._draw_on(key, name)
                if rivals and _nanos(amount) and drawn + _nanos(amount) > _nanos(counters.total[name]):
                    return Conflict(f"the counter {name} of {counters.name}", rivals)
        return None

    def _draw_on(self, key: _Key, counter: str) -> tuple[int, list[Use]]:
        if (key, counter) not in self._draws:
            uses = [each for each in self._index.get(key, ()) if _drawn(each.device, key[2], counter)]
            self._draws[key, counter] = sum(_drawn(each, key[2], counter) for each in _devices(uses)), uses
        return self._draws[key, counter]

    def _others(self, key: _Key, use: Use) -> list[Use]:
        return [each for each in self._index.get(key, ()) if each.device.name != use.device.name]


def _keys(use: Use) -> Iterator[_Key]:
    yield _device_key(use)
    yield from _counter_keys(use)
    for name in use.device.hardware:
        yield "hardware", name
        if not use.device.shares_hardware:
            yield "exclusive hardware", name


def _device_key(use: Use) -> _Key:
    return "device", use.pool, use.device.name


def _counter_keys(use: Use) -> list[_Key]:
    return [("counters", use.pool, each.name) for each in use.device.counters]


def _devices(uses: Iterable[Use]) -> list[Device]:
    return list({each.device.name: each.device for each in uses}.values())


def _is_exclusive(use: Use) -> bool:
    return use.share is None and not use.device.shared


def _consumed(use: Use, capacity: str, total: int) -> int:
    return total if use.share is None else _nanos(use.share.get(capacity, 0))


def _drawn(device: Device, counter_set: str, counter: str) -> int:
    return sum(_nanos(each.used.get(counter, 0)) for each in device.counters if each.name == counter_set)


def _nanos(amount: Amount | Capacity) -> int:
    return Quantity.parse(amount.value if isinstance(amount, Capacity) else amount).nanos
