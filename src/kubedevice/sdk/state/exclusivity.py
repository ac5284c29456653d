"""The guard against giving a device out twice, within one API or across both.

The scheduler keeps claims apart only while it sees them. It does not see a pod that was deleted by force and still
runs, a holder through the device plugin API, or two names for one piece of hardware.
"""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.devices import Amount, Capacity, Counters, Device
from kubedevice.sdk.api.errors import DriverError, Taken
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.prepared import Api, PreparedClaim, PreparedDevice, api_of
from kubedevice.system.clock import has_rebooted

log = logging.getLogger(__name__)

_Key = tuple[str, ...]


class Use(Struct, frozen=True, eq=False):
    """One holder's use of one device."""

    holder: Claim
    pool: str
    device: Device
    share: Mapping[str, Quantity] | None = None
    """The capacity that it consumes, or None if it has the whole device."""

    @property
    def api(self) -> Api:
        return api_of(self.holder)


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
        self._groups: dict[_Key, set[str] | None] = {}
        """By counter set, likewise: the compatibility groups that all of its holders have, if it has any."""
        for each in uses:
            self.add(each)

    def add(self, use: Use) -> None:
        self._draws.clear()
        self._groups.clear()
        for key in _keys(use):
            self._index.setdefault(key, {})[use] = None

    def remove(self, use: Use) -> None:
        self._draws.clear()
        self._groups.clear()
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
            if rivals := [each for each in self._index.get(key, ()) if each.api is not use.api]:
                return Conflict(subject, rivals)
        return None

    def overlap(self, use: Use) -> Conflict | None:
        """A conflict with the holders of other devices."""
        return self._on_hardware(use) or self._on_counters(use)

    def _on_device(self, use: Use) -> Conflict | None:
        rivals = list(self._index.get(_device_key(use), ()))
        if use.api is Api.DEVICE_PLUGIN or not rivals:  # an init container's devices go to later containers too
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
            if rivals := self._incompatible(key, counters):
                return Conflict(f"the counters {counters.name} for another compatibility group", rivals)
            for name, amount in counters.used.items():
                drawn, rivals = self._draw_on(key, name)
                if rivals and _nanos(amount) and drawn + _nanos(amount) > _nanos(counters.total[name]):
                    return Conflict(f"the counter {name} of {counters.name}", rivals)
        return None

    def _incompatible(self, key: _Key, counters: Counters) -> list[Use]:
        """The holders on a counter set, if they and the newcomer have no compatibility group in common."""
        if key not in self._groups:
            held = (it for use in self._index.get(key, ()) for it in use.device.counters if it.name == key[2])
            groups = [set(each.compatibility_groups or ("",)) for each in held]
            self._groups[key] = set.intersection(*groups) if groups else None
        common = self._groups[key]
        fits = common is None or not common.isdisjoint(counters.compatibility_groups or ("",))
        return [] if fits else list(self._index[key])

    def _draw_on(self, key: _Key, counter: str) -> tuple[int, list[Use]]:
        if (key, counter) not in self._draws:
            uses = [each for each in self._index.get(key, ()) if _drawn(each.device, key[2], counter)]
            self._draws[key, counter] = sum(_drawn(each, key[2], counter) for each in _devices(uses)), uses
        return self._draws[key, counter]

    def _others(self, key: _Key, use: Use) -> list[Use]:
        return [each for each in self._index.get(key, ()) if _device_key(each) != _device_key(use)]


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
    return list({_device_key(each): each.device for each in uses}.values())


def _is_exclusive(use: Use) -> bool:
    return use.share is None and not use.device.shared


def _consumed(use: Use, capacity: str, total: int) -> int:
    return total if use.share is None else _nanos(use.share.get(capacity, 0))


def _drawn(device: Device, counter_set: str, counter: str) -> int:
    return sum(_nanos(each.used.get(counter, 0)) for each in device.counters if each.name == counter_set)


def _nanos(amount: Amount | Capacity) -> int:
    return Quantity.parse(amount.value if isinstance(amount, Capacity) else amount).nanos


_ANY_POD = Claim(uid="", namespace="", name="")
"""A holder through the device plugin API of which the checkpoint has no record."""
_ANY_CLAIM = Claim(uid="", namespace="any", name="")
_PCI_ADDRESS = "resource.kubernetes.io/pciBusID"
_RIVALS_NAMED = 3


class Holder(Struct, frozen=True):
    """What the guard keeps of a claim's record. The devices are as they were when prepared."""

    claim: Claim
    boot_id: str
    uses: Sequence[Use]
    host_paths: Sequence[Sequence[str]]
    """For each use, what its containers were given."""
    admin_uses: Sequence[Use] = ()


class ExclusivityGuard:
    """Knows who holds which device on this node. The state manager asks it before each change, and tells it after.

    The scheduler and the kubelet are told late what they cannot see themselves, so for a moment both may offer one
    device. The first holder to reach the guard gets it.
    """

    def __init__(self, node: str, boot_id: str) -> None:
        self._node, self._boot_id = node, boot_id
        self.listeners: dict[Api, list[Callable[[], None]]] = {each: [] for each in Api}
        """Called when a holder comes or goes. Those of DRA hear only of what the scheduler may not see."""
        self.awaits_kubelet = False
        """Until the first `note_foreign_allocations`, if set: any device may be held, so DRA gets none."""
        self.pods: Mapping[str, str] = {}
        """By device name: the pod that holds it through the device plugin API, as the kubelet last said."""
        self.holders: dict[str, Holder] = {}
        """By uid."""
        self.devices: Mapping[str, Device] = {}
        """Those that the driver has now, by name."""
        self._limits: Mapping[str, int] = {}
        self._contested: Set[str] = set()
        self._occupancy = Occupancy({})
        self._uses: dict[str, list[Use]] = {}
        """By uid: what is in the occupancy."""
        self._doubled: set[str] = set()

    def follow_devices(self, devices: Mapping[str, Device]) -> None:
        self.devices, self._limits = devices, holder_limits(devices.values())
        self._contested = contested_hardware(devices.values()).keys()
        self._uses = {uid: self._current_uses(each) for uid, each in self.holders.items()}
        self._occupancy = Occupancy(self._limits, (use for uses in self._uses.values() for use in uses))

    def admit(self, prepared: PreparedClaim) -> None:
        """Record a claim that is about to be prepared. Raises Taken, or DriverError if waiting cannot help."""
        uid, holder = prepared.claim.uid, _holder_of(prepared)
        if self.awaits_kubelet and holder.uses and api_of(prepared.claim) is Api.DRA:
            raise DriverError("the kubelet has not yet said which devices it has given to pods")
        occupancy = self._occupancy
        if earlier := self.holders.get(uid):
            # Of two that held one device before a reboot, the first to be prepared again gets it.
            is_back = has_rebooted(earlier.boot_id, self._boot_id)
            others = (key for key, each in self.holders.items() if not is_back or each.boot_id == prepared.boot_id)
            occupancy = Occupancy(self._limits, (use for key in others if key != uid for use in self._uses[key]))
        added: list[Use] = []
        try:
            for use in holder.uses:
                if conflict := occupancy.conflict(use):
                    raise Taken(self._refusal(use, conflict), {each.holder.uid for each in conflict.rivals} - {uid})
                occupancy.add(use)
                added.append(use)
        finally:
            for use in added:
                occupancy.remove(use)
        self._record(uid, holder)

    def note(self, uid: str, prepared: PreparedClaim | None) -> None:
        """Record what a claim holds already, when it is too late to refuse, or that it holds nothing."""
        self._record(uid, _holder_of(prepared) if prepared else None)

    def note_foreign_allocations(self, devices: Sequence[Device]) -> None:
        """Record the devices that pods hold from an earlier device plugin, of which our checkpoint knows nothing."""
        uses = [Use(_ANY_POD, self._node, each) for each in devices]
        was_waiting, self.awaits_kubelet = self.awaits_kubelet, False
        self._record(_ANY_POD.uid, Holder(_ANY_POD, "", uses, [()] * len(uses)) if uses else None)
        conflicts = ((each, self._occupancy.across_apis(each)) for each in uses)
        doubled = {self._refusal(use, conflict) for use, conflict in conflicts if conflict}
        for each in sorted(doubled - self._doubled):
            log.error("%s, and the kubelet has also given it to a pod through the device plugin API", each)
        self._doubled = doubled
        for listener in self.listeners[Api.DRA] if was_waiting else ():
            listener()

    def uses(self) -> Iterator[Use]:
        """Every holder's uses, as they were prepared. Admin access is not one."""
        return (use for each in self.holders.values() for use in each.uses)

    def device_names(self) -> set[str]:
        """The node's own devices that are held, with admin access too."""
        uses = (use for each in self.holders.values() for use in (*each.uses, *each.admin_uses))
        return {use.device.name for use in uses if use.pool == self._node}

    def is_kept_from(self, device: Device, api: Api) -> bool:
        """Whether the other API holds the device, or one on the same counters."""
        use = Use(_ANY_CLAIM if api is Api.DRA else _ANY_POD, self._node, device)
        return (self.awaits_kubelet and api is Api.DRA) or self._occupancy.across_apis(use) is not None

    def overlapping(self, device: Device) -> Sequence[Use]:
        """The uses of other devices that leave no room for this free one, on its hardware or its counters."""
        if not (device.hardware or device.counters) or self._occupancy.is_held(self._node, device.name):
            return ()
        conflict = self._occupancy.overlap(Use(_ANY_CLAIM, self._node, device))
        return conflict.rivals if conflict else ()

    def described(self, holder: Claim, device: str) -> str:
        if api_of(holder) is Api.DRA:
            return f"the claim {holder.namespace}/{holder.name} ({holder.uid})"
        pod = f"the pod {self.pods[device]}" if device in self.pods else "a pod"
        return f"{pod}, through the device plugin API"

    def _refusal(self, use: Use, conflict: Conflict) -> str:
        def named(rival: Use) -> str:
            who = "the same claim" if rival.holder == use.holder else self.described(rival.holder, rival.device.name)
            return who if rival.device.name == use.device.name else f"{who} as {rival.device.name}"

        rivals = " and ".join(map(named, conflict.rivals[:_RIVALS_NAMED]))
        if len(conflict.rivals) > _RIVALS_NAMED:
            rivals += f" and {len(conflict.rivals) - _RIVALS_NAMED} more"
        needs = f" needs {conflict.subject}, which" if conflict.subject else ""
        is_stranded = use.device.hardware and conflict.subject and use.api is Api.DRA
        is_stranded = is_stranded and all(each.holder != use.holder for each in conflict.rivals)
        advice = ". Wait for that, or recreate this pod to have it placed again" if is_stranded else ""
        return f"{use.device.name}{needs} is still held by {rivals}{advice}"

    def _record(self, uid: str, holder: Holder | None) -> None:
        before = self._uses.pop(uid, [])
        self.holders.pop(uid, None)
        for use in before:
            self._occupancy.remove(use)
        after = self._current_uses(holder) if holder else []
        for use in after:
            self._occupancy.add(use)
        if holder:
            self.holders[uid], self._uses[uid] = holder, after
        if [each.device for each in before] != [each.device for each in after]:
            concerns_dra = any(map(self._may_withdraw_others, (*before, *after)))
            for listener in self.listeners[Api.DEVICE_PLUGIN] + (self.listeners[Api.DRA] if concerns_dra else []):
                listener()

    def _may_withdraw_others(self, use: Use) -> bool:
        if use.pool != self._node:
            return False
        if use.api is Api.DEVICE_PLUGIN or use.device.counters or not self._contested.isdisjoint(use.device.hardware):
            return True
        # Copies that share their hardware run short only if it also has holders under other names.
        return any(not self._is_as_offered(each.device) for each in (use, *self._occupancy.on_hardware_of(use)))

    def _is_as_offered(self, device: Device) -> bool:
        return device.name in self.devices and device.hardware == self.devices[device.name].hardware

    def _current_uses(self, holder: Holder) -> list[Use]:
        """A holder has what it was given, and whatever else its device stands for by now."""
        uses = []
        for use, host_paths in zip(holder.uses, holder.host_paths, strict=True):
            if use.pool != self._node:  # it has nothing to do with a namesake among the node's own
                uses.append(use)
                continue
            then, now = use.device, self.devices.get(use.device.name)
            if use.api is Api.DRA and has_rebooted(holder.boot_id, self._boot_id):
                # Its nodes may be another device's by now. Only the device plugin API replays an old answer.
                use = replace(use, device=now or Device(then.name, counters=then.counters, shared=then.shared))
                now = None
            elif now is None and not then.hardware and any(each.hardware for each in self.devices.values()):
                # Its record is from before the driver named its hardware.
                now = Device(then.name, hardware=self._hardware_behind(then, host_paths), shares_hardware=True)
            if now is not None and now != then:
                device = Device(
                    then.name,
                    shared=then.shared,
                    counters=then.counters or now.counters,
                    hardware=list(dict.fromkeys([*then.hardware, *now.hardware])),
                    shares_hardware=now.shares_hardware,
                )
                use = replace(use, device=device)
            uses.append(use)
        return uses

    def _hardware_behind(self, device: Device, host_paths: Sequence[str]) -> list[str]:
        """What a container was given, and all else that a device which begins with one of those stands for."""
        given = [*map(os.path.realpath, host_paths), str(device.attributes.get(_PCI_ADDRESS, ""))]
        whole = {each.hardware[0]: each.hardware for each in self.devices.values() if each.hardware}
        return [name for each in given if each for name in whole.get(each, [each])]


def _holder_of(prepared: PreparedClaim) -> Holder:
    ordinary = [each for each in prepared.devices if not each.grant.admin]
    return Holder(
        prepared.claim,
        prepared.boot_id,
        [use_of(prepared.claim, each.grant) for each in ordinary],
        [tuple(_host_paths(each)) for each in ordinary],
        [use_of(prepared.claim, each.grant) for each in prepared.devices if each.grant.admin],
    )


def _host_paths(held: PreparedDevice) -> Iterator[str]:
    yield from (each.host_path or each.path for each in held.result.edits.device_nodes)
    yield from (each.host_path for each in held.result.edits.mounts)
