"""Which device class may stand in for another, and what is lost by it."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator

from kubedevice import cel
from kubedevice.allocator import in_turn, members
from kubedevice.allocator.explain import Seen, selectors
from kubedevice.model.phrases import nearest, some
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.snapshot import Snapshot

_MOST_DEVICES = 256
_MOST_DIFFERENCES = 3
_MOST_VALUES = 4
"""An attribute that has more, such as a serial number, does not describe a class."""
_IDENTIFIERS = ("index", "minor", "uuid", "parentUUID", "pciBusID", "pcieRoot", "serial")
_ALMOST_EQUAL = 0.85

_Facts = dict[str, list[object]]
"""The values of each capacity or attribute."""


class DeviceClasses:
    """A sample of the devices that each class selects, to compare them by."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._inventory = snapshot.inventory
        self._samples: dict[tuple[str, str], Seen] = {}

    def devices(self, name: str, node_name: str = "") -> Seen:
        """On that node, or anywhere."""
        if (name, node_name) not in self._samples:
            inventory, found = self._inventory, []
            slices = [each for each, _ in inventory.view(node_name).slices] if node_name else inventory.slices
            selections = [inventory.selections.of(each) for each in self._expressions(name)]
            for indexed in slices if name in inventory.classes else ():
                spec = indexed.spec
                found += [(spec.driver, spec.devices[each]) for each in members(in_turn(selections, indexed)[0])]
                if len(found) >= _MOST_DEVICES:
                    break
            self._samples[name, node_name] = found
        return self._samples[name, node_name]

    def _expressions(self, name: str) -> list[str]:
        known = self._inventory.classes.get(name)
        return [each.cel.expression for each in known.spec.selectors] if known else []

    def _drivers(self, name: str) -> set[str]:
        """Those of its devices, and any that its selectors name."""
        found = (cel.comparison(part) for each in self._expressions(name) for part in selectors.parts_of(each))
        named = {str(each.value) for each in found if each and each.read.field == "driver" and each.operator == "=="}
        return named | {driver for driver, _ in self.devices(name)}

    def substitutes(self, name: str) -> list[str]:
        """The classes of the same sort of device, the nearest name first. A NIC is no substitute for a GPU."""
        wanted = self._drivers(name) or {name}
        related = [
            each
            for each in sorted(self._inventory.classes)
            if each != name and any(_are_alike(one, other) for one in wanted for other in (each, *self._drivers(each)))
        ]
        if name not in self._inventory.classes and (meant := nearest(name, self._inventory.classes, _ALMOST_EQUAL)):
            return [meant]
        return sorted(related, key=lambda each: (wanted.isdisjoint(self._drivers(each)), not nearest(name, [each])))

    def loss(self, old: str, new: str, node_name: str) -> str:
        """How the new class's devices on the node differ from the old one's, or what they are if that has none."""
        wanted, offered = self.devices(old), self.devices(new, node_name)
        if not offered:
            return ""
        drivers, old_drivers = sorted({driver for driver, _ in offered}), sorted(self._drivers(old))
        origin = f"the driver {some(drivers)}" + (f" in place of {some(old_drivers)}" if old_drivers else "")
        facts = [] if set(drivers) <= set(old_drivers) else [origin]
        for section in ("capacity", "attributes"):
            facts += list(_differences(_facts(wanted, section), _facts(offered, section)))[:_MOST_DIFFERENCES]
        if not facts:
            return f"the devices of {new} are not those of {old}, so see that they will do"
        if wanted:
            return f"the devices of {new} are not those of {old}: they have {', '.join(facts)}"
        return f"no device of {old} is there to compare with, and those of {new} have {', '.join(facts)}"


def _are_alike(one: str, other: str) -> bool:
    """Drivers and classes are named for the sort of device first, as in `gpu.nvidia.com` or `gpu-large`."""
    first, second = (re.split(r"[.-]", each)[0] for each in (one, other))
    return nearest(first, [second], _ALMOST_EQUAL) is not None


def _facts(devices: Seen, section: str) -> _Facts:
    found: dict[str, dict[object, None]] = defaultdict(dict)
    for driver, device in devices:
        for name in getattr(device, section):
            read = selectors.read_of(section, name, driver)
            found[read.identifier or name][cel.value_of(read, driver, device)] = None
    return {name: list(values) for name, values in found.items() if name not in _IDENTIFIERS}


def _differences(wanted: _Facts, offered: _Facts) -> Iterator[str]:
    """Memory first, since it is what most often decides whether a job can run."""
    for name in sorted(wanted or offered, key=lambda each: (each != "memory", each not in offered, each)):
        if name != "memory" and len(wanted.get(name) or offered[name]) > _MOST_VALUES:
            continue
        if name not in offered:
            yield f"no {name}"
        elif not wanted:
            yield f"{name} {_listed(offered[name])}"
        elif not set(offered[name]) <= set(wanted[name]):
            yield f"{name} {_listed(offered[name])} in place of {_listed(wanted[name])}"


def _listed(values: Iterable[object]) -> str:
    return " or ".join(sorted(map(str, values))[:_MOST_VALUES])


def class_caveats(snapshot: Snapshot, before: Candidate, after: Candidate, node_name: str) -> Iterator[str]:
    """What is lost by each class that a fix has put in place of another."""
    old, new = _classes_of(before), _classes_of(after)
    swaps = dict.fromkeys((old[key], name) for key, name in new.items() if old.get(key, name) != name)
    return filter(None, (snapshot.shared(DeviceClasses).loss(*each, node_name) for each in swaps))


def _classes_of(candidate: Candidate) -> dict[tuple[str, str], str]:
    return {
        (claim.name, name): request_spec.device_class_name
        for claim in candidate.claims
        for request in claim.spec.devices.requests
        for name, request_spec in request.alternatives()
    }
