"""The state of the devices in slices, once an inventory knows what is held."""

from collections.abc import Iterator, Mapping, Sequence

import msgspec

from kubedevice.allocator import IndexedSlice, Inventory, Pool, Use, in_turn, members
from kubedevice.cel import CompileError
from kubedevice.model.slices import Attribute, Capacity, SliceDevice
from kubedevice.usage.devices import DeviceId, DeviceTaint, DeviceUse, Holder, State, with_taints


def dra_devices(
    inventory: Inventory,
    holders: Mapping[DeviceId, Sequence[Holder]],
    nodes: Mapping[DeviceId, str],
    idle: State = State.FREE,
) -> list[DeviceUse]:
    """The inventory's devices, each once. A held device that no slice has is put on the node that `nodes` names."""
    found = {
        (each.driver, each.pool, each.name): each
        for pool in inventory.pools.values()
        for each in _of_pool(pool, inventory.taint_sources, holders, idle)
    }
    for id in holders.keys() - found.keys():
        driver, pool, name = id
        state = idle if all(each.admin_access for each in holders[id]) else State.HELD
        found[id] = DeviceUse(nodes[id], name, state, tuple(holders[id]), (), driver, pool, published=False)
    return list(found.values())


def classes_of(inventory: Inventory) -> dict[DeviceId, tuple[str, ...]]:
    """The DeviceClasses that select each device, by name. A device that none selects is left out."""
    found: dict[DeviceId, dict[str, None]] = {}
    for name, device_class in sorted(inventory.classes.items()):
        try:
            selections = [inventory.selections.of(each.cel.expression) for each in device_class.spec.selectors]
        except CompileError:  # a newer server may know more functions
            continue
        for indexed in inventory.slices:
            for position in members(in_turn(selections, indexed)[0]):
                found.setdefault(_id(indexed, position), {})[name] = None
    return {id: tuple(names) for id, names in found.items()}


def resources_of(inventory: Inventory) -> dict[str, str]:
    """The DeviceClasses, each with the extended resource that it serves, if any."""
    return {name: each.spec.extended_resource_name or "" for name, each in inventory.classes.items()}


def partitions_of(inventory: Inventory) -> dict[DeviceId, tuple[IndexedSlice, int]]:
    """The devices that draw on counters, each with its slice and its position there."""
    return {
        _id(indexed, position): (indexed, position)
        for indexed in inventory.slices
        for position, draws in enumerate(indexed.counters.draws)
        if draws
    }


def _id(indexed: IndexedSlice, position: int) -> DeviceId:
    return indexed.pool.driver, indexed.pool.name, indexed.spec.devices[position].name


def pool_warnings(inventory: Inventory) -> Iterator[str]:
    """A warning for each pool that is invalid or incomplete, or whose devices need a feature that is off."""
    for pool in inventory.pools.values():
        if pool.flaw:
            yield f"the pool {pool} is invalid, so that even its free devices cannot be allocated: {pool.flaw}"
        elif not pool.complete:
            yield f"the pool {pool} is incomplete: it has {len(pool.slices)} of {pool.expected_slices} slices"
        for cause in dict.fromkeys(cause for indexed in pool.slices for cause in _barred(inventory, indexed)):
            yield f"in the pool {pool}, some free devices cannot be allocated: {cause}"


def _barred(inventory: Inventory, indexed: IndexedSlice) -> Iterator[str]:
    yield from (each.cause for each in indexed.barriers if each.devices)
    if indexed.spec.skip_node_operations and (node := indexed.spec.node_name) in inventory.nodes:
        yield from (each.cause for each in inventory.view(node).barriers if each.code == "node-feature")


def _of_pool(
    pool: Pool, sources: Mapping[int, str], holders: Mapping[DeviceId, Sequence[Holder]], idle: State
) -> Iterator[DeviceUse]:
    takers, grouped = _takers(pool), _grouped_in_use(pool)
    for indexed in pool.slices:
        for position, device in enumerate(indexed.spec.devices):
            taints = tuple(
                DeviceTaint(each.key, each.effect, each.value, sources.get(id(each), "its driver"))
                for each in indexed.taints.get(position, ())
            )
            short = _short_counters(indexed, position)
            rivals = [name for counter in short for name in takers.get(counter, ())]
            rivals += _incompatible(indexed, position, grouped)
            state = _held(device, pool.uses.get(device.name)) or (State.BLOCKED if short or rivals else idle)
            yield DeviceUse(
                indexed.spec.node_name or device.node_name,
                device.name,
                with_taints(state, taints) if taints else state,
                tuple(holders.get((pool.driver, pool.name, device.name), ())),
                taints,
                pool.driver,
                pool.name,
                blocked_by=tuple(dict.fromkeys(rivals)),
                attributes={name: _plain(each) for name, each in device.attributes.items()},
                capacity={name: each.value for name, each in device.capacity.items()},
            )


def _takers(pool: Pool) -> dict[int, list[str]]:
    """By counter, the held devices that draw on it."""
    takers: dict[int, list[str]] = {}
    for indexed in pool.slices:
        for position, draws in enumerate(indexed.counters.draws):
            for counter, amount in draws if indexed.in_use >> position & 1 else ():
                if amount:
                    takers.setdefault(counter, []).append(indexed.spec.devices[position].name)
    return takers


def _grouped_in_use(pool: Pool) -> dict[int, list[str]]:
    """By counter set that has compatibility groups, the held devices on it."""
    held: dict[int, list[str]] = {}
    for indexed in pool.slices:
        for position, groups in enumerate(indexed.counters.groups):
            for counter_set, _ in groups if indexed.in_use >> position & 1 else ():
                held.setdefault(counter_set, []).append(indexed.spec.devices[position].name)
    return held


def _incompatible(indexed: IndexedSlice, position: int, held: Mapping[int, list[str]]) -> Iterator[str]:
    """The held devices on those counter sets where they have no compatibility group in common with this one."""
    if indexed.counters.groups and not indexed.in_use >> position & 1:
        for counter_set, groups in indexed.counters.groups[position]:
            if not groups & indexed.pool.counters.grouped_sets[counter_set].open_groups():
                yield from held.get(counter_set, ())


def _short_counters(indexed: IndexedSlice, position: int) -> list[int]:
    if not indexed.counters.draws or indexed.in_use >> position & 1:
        return []
    return [
        counter for counter, amount in indexed.counters.draws[position] if amount > indexed.pool.counters.left[counter]
    ]


def _held(device: SliceDevice, use: Use | None) -> State | None:
    if use is None or not (use.whole or use.shares):
        return None
    is_spent = (
        each.value.nanos - use.consumed[name] < _least(each)
        for name, each in device.capacity.items()
        if use.consumed.get(name)
    )
    return State.HELD if use.whole or any(is_spent) else State.PARTLY_HELD


def _least(capacity: Capacity) -> int:
    """The smallest share that anybody could still be given."""
    policy = capacity.request_policy
    smallest = policy and (policy.valid_range.min if policy.valid_range else min(policy.valid_values, default=None))
    return max(1, smallest.nanos if smallest else 0)


def _plain(attribute: Attribute) -> object:
    return next((each for each in msgspec.structs.astuple(attribute) if each is not None), None)
