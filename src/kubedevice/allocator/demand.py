"""A pod's claims, compiled against an inventory and stripped of their names."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.allocator.capacity import consumption
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.pools import IndexedSlice
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import MAX_RESULTS, ClaimSpec, Constraint, ExactRequest, RequestSpec, names_request
from kubedevice.model.core import Taint
from kubedevice.model.problems import did_you_mean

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
    """A selector fails on them."""
    large_enough: int
    """Match, and have the capacity."""
    tolerated: int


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

    def fit(self, view: NodeView) -> Fit:
        matching = failing = large_enough = untolerated = 0
        for indexed, first in view.slices:
            passed, failed = in_turn(self.selections, indexed)
            matching |= passed << first
            failing |= failed << first
            large_enough |= (
                self._large_enough(indexed, passed) if self.capacity or indexed.shareable else passed
            ) << first
            if indexed.taints:
                untolerated |= self._untolerated(indexed) << first
        return Fit(matching, failing, large_enough, ~untolerated)

    def _large_enough(self, indexed: IndexedSlice, devices: int) -> int:
        driver, published = indexed.spec.driver, indexed.spec.devices
        return sum(1 << i for i in members(devices) if consumption(driver, published[i], self.capacity) is not None)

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
        self.has_choices = any(len(alternatives) > 1 for _, alternatives in self.requests)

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
            any(each.wants_all for each in alternatives)
            or sum(each.request_spec.count for each in alternatives) > MAX_RESULTS
        ):
            return set(inventory.nodes)
        fallible = [each.selections for each in alternatives if any(s.can_raise for s in each.selections)]
        risky = [indexed for pool in inventory.flawed_pools for indexed in pool.slices] if alternatives else []
        risky += (indexed for selections in fallible for indexed in inventory.slices if in_turn(selections, indexed)[1])
        return inventory.nodes_near(risky)
