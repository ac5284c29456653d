"""Finds the best node for one shape of pod, again and again, without trying every node each time."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable

from kubedevice.scheduling.nodes import NOT_SELECTED
from kubedevice.scheduling.pod_info import OUT_OF_STEPS, SELECTOR_FAILS, NodeFit, PodInfo


class Loads:
    """How many pods each node has. A set of nodes is a bitmask, in which they are numbered by name."""

    def __init__(self, names: Iterable[str]) -> None:
        self.names = sorted(names)
        self._numbers = {name: number for number, name in enumerate(self.names)}
        self._counts = dict.fromkeys(self.names, 0)
        self.everything = (1 << len(self.names)) - 1
        self._by_count = {0: self.everything}

    def mask_of(self, names: Iterable[str]) -> int:
        return sum(1 << self._numbers[name] for name in set(names) if name in self._numbers)

    def add(self, name: str, pods: int) -> None:
        bit, before = 1 << self._numbers[name], self._counts[name]
        self._counts[name] = after = before + pods
        self._by_count[after] = self._by_count.get(after, 0) | bit
        self._by_count[before] ^= bit
        if not self._by_count[before]:
            del self._by_count[before]

    def emptiest(self, nodes: int) -> int:
        """Those of the nodes that have the fewest pods."""
        for count in sorted(self._by_count):
            if found := self._by_count[count] & nodes:
                return found
        return 0


class Ranking:
    """Nodes by regret, then number of pods, then name.

    It holds only while nothing is released, and rests on this: a node that did not fit never will. Each node is
    filed under the least regret that it could have, and is tried only when it comes to the front.
    """

    def __init__(self, shape: PodInfo, loads: Loads) -> None:
        self.shape = shape
        self._loads = loads
        possible = shape.possible_nodes()
        self._open = loads.everything if possible is None else loads.mask_of(possible)
        """Nodes that have not refused."""
        self._by_regret: dict[int, int] = defaultdict(int, {0: self._open})
        self._reasons = Counter({NOT_SELECTED: len(loads.names) - self._open.bit_count()})
        risky = shape.widest_demand.risky_nodes
        self._risky = risky if possible is None else risky & possible
        self._unchecked = sorted(self._risky, reverse=True)
        self.needs_news = bool(self._risky) or shape.widest_demand.has_choices
        """Whether `changed` must be called. Taking a device can bring a search to an error or a better alternative."""

    def changed(self, node_names: set[str]) -> None:
        self._unchecked = sorted(self._risky & node_names | set(self._unchecked), reverse=True)
        self._by_regret[0] |= self._loads.mask_of(node_names)

    def best(self, try_node: Callable[[str], NodeFit | str]) -> tuple[str, NodeFit] | Counter[str]:
        """The node and its offer, or else how many nodes give each reason. Raises AllocationError."""
        # An error on any node stops the pod, even if a better node fits.
        while self._unchecked:
            try_node(self._unchecked[-1])
            self._unchecked.pop()
        undecided, regret, for_now = 0, 0, Counter[str]()
        while regret <= max(self._by_regret):
            front = self._loads.emptiest(self._by_regret[regret] & self._open & ~undecided)
            regret += not front
            while front:
                bit = front & -front
                front ^= bit
                name = self._loads.names[bit.bit_length() - 1]
                if isinstance(offer := try_node(name), NodeFit):
                    if offer.regret <= regret:
                        return name, offer
                    self._by_regret[regret] ^= bit
                    self._by_regret[offer.regret] |= bit
                elif offer in (OUT_OF_STEPS, SELECTOR_FAILS):  # either may pass when devices are taken
                    undecided |= bit
                    for_now[offer] += 1
                else:
                    self._open ^= bit
                    self._reasons[offer] += 1
        return self._reasons + for_now
