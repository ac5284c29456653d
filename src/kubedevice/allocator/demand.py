"""A pod's claims, compiled against an inventory and stripped of their names."""

from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.allocator.attributes import Source, attribute_of
from kubedevice.allocator.barriers import INVALID_POOL, gate_is_off
from kubedevice.allocator.capacity import CapacityError, consumption, may_fail, spelling, wanted_of
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.pools import IndexedSlice
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.variants import applies_distinct_without_gate
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import MAX_RESULTS, ClaimSpec, Constraint, ExactRequest, RequestSpec, names_request
from kubedevice.model.core import Taint
from kubedevice.model.problems import did_you_mean
from kubedevice.model.quantity import Quantity
from kubedevice.model.releases import (
    ADMIN_ACCESS,
    CONSUMABLE_CAPACITY,
    DERIVED_ATTRIBUTES,
    LIST_ATTRIBUTES,
    PRIORITIZED_LIST,
    Gate,
)

_REPELLING_EFFECTS = ("NoSchedule", "NoExecute")


class MissingClass(LookupError):
    """A request names a DeviceClass that does not exist."""

    def __init__(self, request: str, name: str, known: Iterable[str]) -> None:
        super().__init__(f"request {request}: device class {name} does not exist{did_you_mean(name, known)}")
        self.name = name


class Fit(NamedTuple):
    """Which devices suit a request, whoever holds them. Each field is a bitmask."""

    matching: int
    """Pass the selectors."""
    failing: int
    """A selector fails on them, or working out their share does."""
    large_enough: int
    """Match, and have the capacity."""
    tolerated: int


class Take(NamedTuple):
    """What one pick of a device takes, besides its fixed counters. A device that is taken whole gives no capacity."""

    capacity: dict[str, Quantity]
    counters: dict[int, Quantity]
    """By their indexes in the pool."""


class Alternative:
    """A request, or one alternative of a request."""

    def __init__(self, name: str, request_spec: RequestSpec, rules: tuple[int, ...], inventory: Inventory) -> None:
        if request_spec.device_class_name not in inventory.classes:
            raise MissingClass(name, request_spec.device_class_name, inventory.classes)
        self.name = name
        self.request = name.partition("/")[0]
        self.request_spec = request_spec
        self.rules = rules
        self.admin = isinstance(request_spec, ExactRequest) and request_spec.admin_access
        self.wants_all = request_spec.allocation_mode == "All"
        self.capacity = request_spec.capacity.requests if request_spec.capacity else {}
        self.device_class = inventory.classes[request_spec.device_class_name]
        selectors = (*self.device_class.spec.selectors, *request_spec.selectors)
        self.selections = [inventory.selections.of(each.cel.expression) for each in selectors]
        self.derived = {
            each.name: inventory.selections.derived(each.expression) for each in request_spec.derived_attributes
        }
        self._configuration = inventory.configuration
        self.takes_shares = not (self.admin and inventory.configuration.release.gives_admin_access_no_share)
        """Whether it is held to the policies of capacities and counters, and its results say what they take."""

    def fit(self, view: NodeView) -> Fit:
        matching = failing = large_enough = untolerated = 0
        for indexed, first in view.slices:
            passed, failed = in_turn(self.selections, indexed)
            matching |= passed << first
            if self.capacity or indexed.shareable or indexed.counters.by_request:
                passed, unworkable = self._large_enough(indexed, passed)
                failed |= unworkable & view.reachable >> first
            failing |= failed << first
            large_enough |= passed << first
            if indexed.taints:
                untolerated |= self._untolerated(indexed) << first
        return Fit(matching, failing, large_enough, ~untolerated)

    def _large_enough(self, indexed: IndexedSlice, devices: int) -> tuple[int, int]:
        """Those of the devices that would do if they were idle, and those on which the scheduler fails."""
        counters, unworkable = indexed.counters, 0
        for position in members(devices if self.capacity or counters.by_request else devices & indexed.shareable):
            try:
                devices ^= (self.take(indexed, position) is None) << position
            except CapacityError:
                unworkable |= 1 << position
        return devices & ~unworkable, unworkable

    def take(self, indexed: IndexedSlice, position: int) -> Take | None:
        """What it would take of a device, or None if even an idle one is unfit. Raises CapacityError."""
        driver, device, counters = indexed.spec.driver, indexed.spec.devices[position], indexed.pool.counters
        by_request = indexed.counters.by_request[position] if indexed.counters.by_request else ()
        if (wanted := wanted_of(driver, device, self.capacity, [name for _, name in by_request])) is None:
            return None
        is_share = self.takes_shares and indexed.shareable >> position & 1
        capacity = consumption(device, wanted, self._configuration) if is_share else {}
        if capacity is None or any(
            each > device.capacity[key].value for key, each in wanted.items() if key in device.capacity
        ):
            return None
        drawn = {}
        for index, name in by_request:
            asked = self.capacity.get(spelling(self.capacity, driver, name) or "")
            amount = counters.share(index, asked) if self.takes_shares else asked or counters.sizes[index]
            if amount is None or amount > counters.sizes[index]:
                return None
            drawn[index] = amount
        return Take(capacity, drawn)

    def _untolerated(self, indexed: IndexedSlice) -> int:
        return sum(1 << position for position, taints in indexed.taints.items() if any(map(self.minds, taints)))

    def minds(self, taint: Taint) -> bool:
        return taint.effect in _REPELLING_EFFECTS and not any(
            each.tolerates(taint) for each in self.request_spec.tolerations
        )


class Demand:
    """All that a pod's unallocated claims ask for, compiled once for every node. Making one raises MissingClass."""

    def __init__(self, claims: Sequence[ClaimSpec], inventory: Inventory) -> None:
        self.claims = claims
        self.constraints: list[Constraint] = []
        self.requests: list[tuple[int, list[Alternative]]] = []
        """In search order, each with the index of its claim."""
        self.inventory = inventory
        for index, claim in enumerate(claims):
            own = list(enumerate(claim.devices.constraints, len(self.constraints)))
            self.constraints += claim.devices.constraints
            for request in claim.devices.requests:
                alternatives = [
                    Alternative(
                        name, request_spec, tuple(i for i, each in own if names_request(each.requests, name)), inventory
                    )
                    for name, request_spec in request.alternatives()
                ]
                self.requests.append((index, alternatives))
        self.most_devices = sum(
            max(MAX_RESULTS if each.wants_all else each.request_spec.count for each in group)
            for _, group in self.requests
        )
        self._without_choice = [group[0] for _, group in self.requests if len(group) == 1 and not group[0].admin]
        self.has_admin_access = any(group[0].admin for _, group in self.requests)
        self.has_choices = any(len(alternatives) > 1 for _, alternatives in self.requests)

    @cached_property
    def sources(self) -> list[tuple[Source, ...]]:
        """By constraint, where its requests get their values from."""
        found: list[dict[Source, None]] = [{} for _ in self.constraints]
        for each in (each for _, group in self.requests for each in group):
            for rule in each.rules:
                found[rule][self.source(each, rule)] = None
        return [tuple(each) or (None,) for each in found]

    def source(self, alternative: Alternative, rule: int) -> Source:
        return alternative.derived.get(attribute_of(self.constraints[rule]))

    @cached_property
    def gated(self) -> tuple[int, str] | None:
        """The first claim that the scheduler fails on for a gate that is off, with the cause."""
        configuration = self.inventory.configuration
        for claim, what, gate in self._gates():
            # Admin access is older than its gate.
            if not configuration.enables(gate) and (gate is not ADMIN_ACCESS or configuration.release.has(gate)):
                return claim, f"{what}, but {gate_is_off(gate)}"
        return None

    def _gates(self) -> Iterator[tuple[int, str, Gate]]:
        for claim, each in ((claim, each) for claim, group in self.requests for each in group):
            uses = (
                (each.name != each.request, "has subrequests", PRIORITIZED_LIST),
                (each.request_spec.capacity is not None, "has capacity requests", CONSUMABLE_CAPACITY),
                (each.derived, "has derived attributes", DERIVED_ATTRIBUTES),
                (each.admin, "asks for admin access", ADMIN_ACCESS),
            )
            yield from ((claim, f"request {each.request}: {what}", gate) for is_used, what, gate in uses if is_used)
        if applies_distinct_without_gate(self.inventory.configuration):
            return
        for claim, spec in enumerate(self.claims):
            if any(each.distinct_attribute for each in spec.devices.constraints):
                yield claim, "a constraint has distinctAttribute", CONSUMABLE_CAPACITY

    def plainly_lacks_devices(self, view: NodeView) -> bool:
        """A quick no, which spares most nodes of a busy cluster the search. Not for the `risky_nodes`."""
        for only in self._without_choice:
            free = 0
            for indexed, _ in view.slices:
                free += (in_turn(only.selections, indexed)[0] & ~indexed.held_whole).bit_count()
                if free >= only.request_spec.count:
                    break
            else:
                return True
        return False

    @cached_property
    def risky_nodes(self) -> set[str]:
        """Every node on which the search might end in an error, and perhaps others."""
        inventory = self.inventory
        alternatives = [each for _, group in self.requests for each in group]
        if (
            self.gated
            or any(each.code == INVALID_POOL for each in inventory.distant_troubles[:1])
            or any(each.wants_all or may_fail(each.capacity) for each in alternatives)
            or sum(each.request_spec.count for each in alternatives) > MAX_RESULTS
        ):
            return set(inventory.nodes)
        fallible = [each.selections for each in alternatives if any(s.can_raise for s in each.selections)]
        risky = [indexed for pool in inventory.flawed_pools for indexed in pool.slices] if alternatives else []
        risky += (indexed for selections in fallible for indexed in inventory.slices if in_turn(selections, indexed)[1])
        if alternatives and not inventory.configuration.enables(LIST_ATTRIBUTES):
            risky += (indexed for indexed in inventory.slices if indexed.gated_lists)
        risky += (indexed for each in alternatives if each.derived for indexed in self._underivable(each))
        return inventory.nodes_near(risky)

    def _underivable(self, alternative: Alternative) -> Iterator[IndexedSlice]:
        """The slices with a device that the request selects, and on which one of its derived attributes may fail."""
        has_lists = self.inventory.configuration.enables(LIST_ATTRIBUTES)
        for indexed in self.inventory.slices:
            selected = list(members(in_turn(alternative.selections, indexed)[0]))
            tables = (derived.outcomes(indexed) for derived in alternative.derived.values() if selected)
            outcomes = (table[position] for table in tables for position in selected)
            if any(isinstance(each, str) or (each.members and not has_lists) for each in outcomes):
                yield indexed
