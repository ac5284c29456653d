"""One pod on one node, reduced to numbers.

Devices are numbered in search order, and a set of them is a bitmask. A Problem holds no names and is hashable,
so nodes and pods that pose the same problem share one search.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

Draws = tuple[tuple[int, int], ...]
"""Pairs of an index into `Problem.supply` and an amount."""

Groups = tuple[tuple[int, int], ...]
"""Pairs of a counter set's number and a bitmask of compatibility groups. All picks on a set need one in common."""


class Option(NamedTuple):
    """One way to satisfy a request: its only one, or an alternative of `firstAvailable`."""

    candidates: int
    """Devices that match, are reachable and tolerated, and that no other pod holds whole."""
    size: int
    """How many devices it takes."""
    everything: int | None = None
    """For mode `All`, the devices that must all be taken, candidates or not."""
    raising: int = 0
    """Devices on which the search fails with an error, if it comes to them before they are picked."""
    admin: bool = False
    rules: tuple[int, ...] = ()
    """Indexes of the constraints that cover it."""
    shares: tuple[Draws, ...] = ()
    """By device, what each pick takes: a share's capacity, and the counters that depend on the request. Or empty."""
    derived: tuple[tuple[int, tuple[int, ...]], ...] = ()
    """The constraints in which requests see different values on one device, each with the values that this one sees."""
    underivable: int = 0
    """Candidates on which a derived attribute fails. That is an error once the search looks for the missing value."""


class Need(NamedTuple):
    """A request. Those of one claim are adjacent."""

    claim: int
    options: tuple[Option, ...]


class Rule(NamedTuple):
    """A constraint."""

    distinct: bool
    values: tuple[int, ...]
    """By device, a bitmask of its values of the attribute: none if it lacks it, several for a list.

    Where requests derive different values, it is all that any of them sees.
    """


class Problem(NamedTuple):
    """The requests and constraints of one pod, against the devices and counters of one node."""

    needs: tuple[Need, ...]
    rules: tuple[Rule, ...] = ()
    supply: tuple[int, ...] = ()
    """What is left of each counter, and of each capacity of a shareable device."""
    draws: tuple[Draws, ...] = ()
    """By device, the counters that it takes when first picked. Empty if no device takes any."""
    shareable: int = 0
    """Devices that several requests may pick."""
    groups: tuple[Groups, ...] = ()
    """By device, its compatibility groups, less those that devices in use rule out. Empty if no device has any."""
    admin_yields: bool = False
    """Whether other claims can still have a device that was picked for admin access."""

    def values(self, option: Option, rule: int) -> tuple[int, ...]:
        """A constraint's values as one request sees them."""
        return dict(option.derived).get(rule, self.rules[rule].values) if option.derived else self.rules[rule].values


class Choice(NamedTuple):
    """The alternative and the devices that one request gets."""

    option: int
    devices: tuple[int, ...]


class Solution(Struct, frozen=True):
    """Devices for every request of a problem."""

    choices: tuple[Choice, ...]
    """One for each need."""
    first: bool = True
    """False if the budget ran out before it was shown to be the first. Kubernetes may then pick other devices."""


class Impossible(Struct, frozen=True):
    """There is no solution."""

    message: str = ""
    """What the scheduler says of the node, if that is more than that it cannot allocate all claims."""


class Raised(Struct, frozen=True):
    """The search came to a raising or underivable device, or to one that `All` must take and a constraint refuses."""

    need: int
    option: int
    device: int


class OutOfSteps(Struct, frozen=True):
    """The budget ran out first. There may be a solution."""


Answer = Solution | Impossible | Raised | OutOfSteps


def members(mask: int) -> Iterator[int]:
    """The positions of the set bits, ascending."""
    while mask:
        lowest = mask & -mask
        yield lowest.bit_length() - 1
        mask ^= lowest
