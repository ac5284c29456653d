"""A pod's claims, compiled against an inventory and stripped of their names."""

from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.allocator.capacity import consumption
from kubedevice.allocator.inventory import Inventory
from kubedevice.allocator.pools import Shelf
from kubedevice.allocator.problem import members
from kubedevice.allocator.selection import in_turn
from kubedevice.allocator.views import NodeView
from kubedevice.model.claims import MAX_RESULTS, ClaimSpec, Constraint, ExactRequest, Wish, names_request
from kubedevice.model.core import Taint
from kubedevice.model.problems import did_you_mean

_REPELLING_EFFECTS = ("NoSchedule", "NoExecute")


class MissingClass(LookupError):
    def __init__(self, request: str, name: str, known: Iterable[str]) -> None:
        super().__init__(f"request {request}: device class {name} does not exist{did_you_mean(name, known)}")
        self.name = name


class Fit(NamedTuple):
    """What a wish makes of some devices, whoever holds them."""

    matching: int
    """Pass the selectors."""
    failing: int
    """A selector fails on them."""
    large_enough: int
    """Match, and have the capacity."""
    tolerated: int


class Alternative:
    """A request, or one alternative of a request."""

    def __init__(self, name: str, wish: Wish, rules: tuple[int, ...], inventory: Inventory) -> None:
        if wish.device_class_name not in inventory.classes:
            raise MissingClass(name, wish.device_class_name, inventory.classes)
        self.name = name
        self.request = name.partition("/")[0]
        self.wish = wish
        self.rules = rules
        self.admin = isinstance(wish, ExactRequest) and wish.admin_access
        self.wants_all = wish.allocation_mode == "All"
        self.capacity = wish.capacity.requests if wish.capacity else {}
        self.device_class = inventory.classes[wish.device_class_name]
        selectors = (*self.device_class.spec.selectors, *wish.selectors)
        self.selections = [inventory.selections.of(each.cel.expression) for each in selectors]

    def fit(self, view: NodeView) -> Fit:
        matching = failing = large_enough = untolerated = 0
        for shelf, first in view.shelves:
            passed, failed = in_turn(self.selections, shelf)
            matching |= passed << first
            failing |= failed << first
            large_enough |= (self._large_enough(shelf, passed) if self.capacity or shelf.shareable else passed) << first
            if shelf.taints:
                untolerated |= self._untolerated(shelf) << first
        return Fit(matching, failing, large_enough, ~untolerated)

    def _large_enough(self, shelf: Shelf, devices: int) -> int:
        driver, published = shelf.spec.driver, shelf.spec.devices
        return sum(1 << i for i in members(devices) if consumption(driver, published[i], self.capacity) is not None)

    def _untolerated(self, shelf: Shelf) -> int:
        return sum(1 << position for position, taints in shelf.taints.items() if any(map(self.minds, taints)))

    def minds(self, taint: Taint) -> bool:
        return taint.effect in _REPELLING_EFFECTS and not any(each.tolerates(taint) for each in self.wish.tolerations)


class Demand:
    """Raises MissingClass."""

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
                        name, wish, tuple(i for i, each in own if names_request(each.requests, name)), inventory
                    )
                    for name, wish in request.alternatives()
                ]
                self.requests.append((index, alternatives))
        self.most_devices = sum(
            max(MAX_RESULTS if each.wants_all else each.wish.count for each in group) for _, group in self.requests
        )
        self._without_choice = [group[0] for _, group in self.requests if len(group) == 1 and not group[0].admin]
        self.has_choices = any(len(alternatives) > 1 for _, alternatives in self.requests)

    def plainly_lacks_devices(self, view: NodeView) -> bool:
        """A quick no, which spares most nodes of a busy cluster the search. Not for the `risky_nodes`."""
        for only in self._without_choice:
            free = 0
            for shelf, _ in view.shelves:
                free += (in_turn(only.selections, shelf)[0] & ~shelf.held_whole).bit_count()
                if free >= only.wish.count:
                    break
            else:
                return True
        return False

    @cached_property
    def risky_nodes(self) -> set[str]:
        """Every node on which the search might end in an error, and perhaps others."""
        inventory = self.inventory
        alternatives = [each for _, group in self.requests for each in group]
        if any(each.wants_all for each in alternatives) or sum(each.wish.count for each in alternatives) > MAX_RESULTS:
            return set(inventory.nodes)
        fallible = [each.selections for each in alternatives if any(s.can_raise for s in each.selections)]
        risky = [shelf for pool in inventory.flawed_pools for shelf in pool.shelves] if alternatives else []
        risky += (shelf for selections in fallible for shelf in inventory.shelves if in_turn(selections, shelf)[1])
        return inventory.nodes_near(risky)
