"""The pools that a controller has now, and the nodes that reach their devices."""

from collections import Counter
from collections.abc import Mapping

from msgspec import Struct

from kubedevice.model import names
from kubedevice.model.core import HOSTNAME, NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.labels import LabelTerm, parse_selector
from kubedevice.model.problems import InputError
from kubedevice.sdk.api.controller import Controller, Nodes, Pool
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import call
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.validation import entries, expect, list_of, text, texts
from kubedevice.sdk.inventory import Scanner
from kubedevice.sdk.resourceslice.devices import ValidDevice, valid_devices
from kubedevice.sdk.state.pool_names import own_pool, single_device_pool

_NAME = "metadata.name"
_OPERATORS = {
    **dict.fromkeys(("=", "==", "in"), "In"),
    **dict.fromkeys(("!=", "notin"), "NotIn"),
    "exists": "Exists",
    "absent": "DoesNotExist",
    ">": "Gt",
    "<": "Lt",
}


class Reach(Struct, frozen=True):
    """A checked `Nodes`."""

    names: tuple[str, ...] | None = None
    labels: tuple[Requirement, ...] = ()


class ValidPool(Struct, frozen=True):
    """A pool's valid devices and the reach of each, both by device name."""

    devices: dict[str, ValidDevice]
    reaches: dict[str, Reach]
    is_per_device: bool
    """Whether `Pool.nodes` goes by device, even if all have the same reach for now."""


def valid_pools(pools: list[Pool]) -> tuple[dict[str, ValidPool], list[str]]:
    """The valid pools by name, and a message for each pool or device that is left out."""
    valid: dict[str, ValidPool] = {}
    problems: list[str] = []
    for pool in pools:
        try:
            if problem := names.pool_name(name := text(pool.name, "name")):
                raise ValueError(f"its name {problem}")
            if own_pool(name) != name:
                raise ValueError("kubedevice keeps names that end in .per-device for itself")
            if name in valid:
                raise ValueError("an earlier pool has the same name")
            valid[name], left_out = _validated(pool)
            problems += (f"in the pool {name}, {each}" for each in left_out)
        except ValueError as error:
            problems.append(f"the pool {pool.name!r} is left out: {error}")
    for name, device, hardware in _unguarded(valid):
        del valid[name].devices[device], valid[name].reaches[device]
        problems.append(
            f"in the pool {name}, the device {device!r} is left out: another device has the hardware {hardware} too, "
            "and no node sees both. Give them binding_conditions, or counters in place of hardware"
        )
    return valid, problems


def _unguarded(pools: Mapping[str, ValidPool]) -> list[tuple[str, str, str]]:
    """The pool, name and contested hardware of each device that no node and no record would keep from its rivals."""
    devices = [(name, each.device) for name, pool in pools.items() for each in pool.devices.values()]
    claimants = Counter(hardware for _, each in devices for hardware in set(each.hardware))
    exclusive = {hardware for _, each in devices if not each.shares_hardware for hardware in each.hardware}
    return [
        (name, each.name, contested[0])
        for name, each in devices
        if not each.binding_conditions
        and (contested := [it for it in each.hardware if claimants[it] > 1 and it in exclusive])
    ]


def _validated(pool: Pool) -> tuple[ValidPool, list[str]]:
    common = None if isinstance(pool.nodes, Mapping) else _reach(pool.nodes)
    each_own = {} if common else dict(entries(pool.nodes, "nodes"))
    devices, problems = valid_devices(list_of(pool.devices, Device, "devices"))
    valid = ValidPool({}, {}, is_per_device=not common)
    for each in devices:
        name = each.entry.name
        try:
            if each.device.shared and each.device.binding_conditions:
                raise ValueError("it cannot be both shared and bound, since unbind() would take it from other claims")
            if not common and name not in each_own:
                raise ValueError("Pool.nodes does not say which nodes reach it")
            if not common and (problem := names.pool_name(single_device_pool(pool.name, name))):
                raise ValueError(f"the name {single_device_pool(pool.name, name)}, which it may need, {problem}")
            valid.reaches[name] = common or _reach(each_own[name])
            valid.devices[name] = each
        except ValueError as error:
            problems.append(f"the device {name!r} is left out: {error}")
    return valid, problems


def _reach(given: object) -> Reach:
    nodes = expect(given, Nodes, "nodes")
    named = None if nodes.names is None else tuple(sorted(set(texts(nodes.names, "Nodes.names"))))
    for each in named or ():
        if problem := names.dns_subdomain(each):
            raise ValueError(f"the node name {each!r} {problem}")
    terms = () if nodes.labels is None else _terms(nodes.labels)
    values = (() if each.operator in ("exists", "absent") else each.values for each in terms)
    return Reach(
        named, tuple(Requirement(it.key, _OPERATORS[it.operator], x) for it, x in zip(terms, values, strict=True))
    )


def _terms(labels: Mapping[str, str] | str) -> tuple[LabelTerm, ...]:
    if isinstance(labels, str):
        try:
            return parse_selector(text(labels, "Nodes.labels"))
        except InputError as error:
            raise ValueError(str(error)) from None
    pairs = sorted((key, text(value, f"Nodes.labels[{key}]")) for key, value in entries(labels, "Nodes.labels"))
    for key, value in pairs:
        if problem := names.label_key(key) or names.label_value(value):
            raise ValueError(f"the label {key}={value}: {problem}")
    return tuple(LabelTerm(key, "=", (value,)) for key, value in pairs)


def node_selector(reach: Reach, hostnames: Mapping[str, str]) -> NodeSelector | None:
    """None stands for all nodes. `hostnames` has each node's hostname label, or nothing, by the node's name.

    A slice's selector has one term, which can name only one node. Several are selected by their hostname labels, which
    need be neither their names nor unique. Raises ValueError if that selects none.
    """
    labels, fields = reach.labels, tuple[Requirement, ...]()
    if reach.names is not None and len(reach.names) == 1:
        fields = (Requirement(_NAME, "In", reach.names),)
    elif reach.names is not None:
        named = set(reach.names)
        if not (wanted := {hostnames[each] for each in named if hostnames.get(each)}):
            raise ValueError(
                f"none of its nodes exists and has the label {HOSTNAME}" if named else "no node reaches it"
            )
        labels = (Requirement(HOSTNAME, "In", tuple(sorted(wanted))), *labels)
        namesakes = sorted(node for node, hostname in hostnames.items() if hostname in wanted and node not in named)
        fields = tuple(Requirement(_NAME, "NotIn", (each,)) for each in namesakes)
    return NodeSelector((NodeSelectorTerm(labels, fields),)) if labels or fields else None


class PoolInventory(Scanner):
    """The valid pools from the controller's latest `discover`, which it calls again on request."""

    def __init__(self, controller: Controller) -> None:
        super().__init__(controller.name)
        self._controller = controller
        self.pools: dict[str, ValidPool] | None = None
        """None while they are not known, as in a replica that has been waiting for the lead."""

    def get(self, pool: str, name: str) -> Device | None:
        found = (self.pools or {}).get(own_pool(pool))
        return found.devices[name].device if found and name in found.devices else None

    async def _discover(self) -> list[str]:
        found = await call(self._controller, "discover")
        try:
            pools = list_of(found, Pool, "its result")
        except ValueError as error:
            raise DriverError(f"discover() must return a list of Pool: {error}") from None
        self.pools, problems = valid_pools(pools)
        devices = [each.device for pool in self.pools.values() for each in pool.devices.values()]
        has_bind = type(self._controller).bind is not Controller.bind
        if has_bind and devices and not any(each.binding_conditions for each in devices):
            problems.append("bind() will never be called, because no device has binding_conditions")
        return problems
