"""The plugins as they are set up for one pod."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache

from kubedevice.allocator import AllocationError
from kubedevice.cel import is_legacy
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import NodeFit, Outcome, Status
from kubedevice.scheduling.plugins.dynamic_resources import SELECTOR_FAILS, DynamicResources
from kubedevice.scheduling.plugins.node_allocatable import NodeAllocatable
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot


def defines(plugin: Plugin, *methods: str) -> bool:
    """Whether the plugin has one of those methods of its own."""
    return _overrides(type(plugin), methods)


@cache
def _overrides(plugin: type[Plugin], methods: tuple[str, ...]) -> bool:
    return any(getattr(plugin, each) is not getattr(Plugin, each) for each in methods)


class PodInfo:
    """Runs the plugins for a pod, and for any other with its signature."""

    def __init__(self, plugins: Sequence[Plugin], candidate: Candidate, snapshot: Snapshot, profile: Profile) -> None:
        self.pod, self.snapshot, self.profile = candidate.pod, snapshot, profile
        """The pod is the one whose turn it is."""
        self.devices = next(each for each in plugins if isinstance(each, DynamicResources))
        self.costs = NodeAllocatable(candidate, snapshot)
        enabled = [each for each in plugins if type(each).__name__ not in profile.disabled_filters]
        self.filters = [each for each in enabled if defines(each, "filter") and not each.skips_filter]
        self.scorers = [
            (each, weight)
            for each in plugins
            if defines(each, "score", "score_each", "scores", "normalize") and not each.skips_score
            if (weight := profile.weights.get(type(each).__name__, each.weight))
        ]
        """Each with its weight."""
        self.limits = [limit for each in self.filters if (limit := each.possible_nodes())]
        """The sets of nodes to which plugins confine the pod, each with the status of the others."""
        self.reservers = [each for each in self.filters if defines(each, "reserve")]
        self.doubters = [each for each in self.filters if defines(each, "not_evaluated")]
        self.active = list(dict.fromkeys([*self.filters, *(each for each, _ in self.scorers)]))
        """Those that filter or score."""
        self._pre_filters = [each for each in self.active if defines(each, "pre_filter")]

    def risky_nodes(self) -> set[str]:
        """Every node on which `try_node` might raise an error, and perhaps others."""
        return self.devices.widest_demand.risky_nodes | self.costs.risky_nodes

    def pre_filter(self) -> Outcome | None:
        """Call it whenever the snapshot has changed. An outcome refuses the pod for every node."""
        first = None
        for plugin in self._pre_filters:
            outcome = plugin.pre_filter()
            first = first or outcome
        return first

    def nominated_to(self, node: NodeInfo) -> list[Pod]:
        """The other pods for which the node's room is kept from this one."""
        waiting = self.snapshot.nominated.get(node.name, {})
        return [each for key, each in waiting.items() if each.priority >= self.pod.priority and key != self.pod.key]

    @contextmanager
    def _beside(self, pods: list[Pod], node: NodeInfo) -> Iterator[None]:
        with self.snapshot.transaction():
            for pod in pods:
                self.snapshot.add_pod(pod, node.name)
            self.pre_filter()
            yield
        self.pre_filter()

    def _first_refusal(self, node: NodeInfo) -> Status | None:
        for plugin in self.filters:
            if status := plugin.filter(node):
                return status
        return None

    def filter(self, node: NodeInfo) -> Status | None:
        """The first refusal of the node, devices aside."""
        return self._with_nominated(node, self._first_refusal)

    def filter_cost(self, node: NodeInfo, fit: NodeFit) -> Status | None:
        """Why the node cannot bear what those devices cost, if it cannot. Raises AllocationError."""
        return self._with_nominated(node, lambda each: self.costs.filter(each, fit))

    def _with_nominated(self, node: NodeInfo, refusal: Callable[[NodeInfo], Status | None]) -> Status | None:
        """A node must pass both with and without its nominated pods."""
        if node.name in self.snapshot.nominated and (nominated := self.nominated_to(node)):
            with self._beside(nominated, node):
                status = refusal(node)
            if status:
                return status
        return refusal(node)

    def explain(self, node: NodeInfo, fit: NodeFit | None = None) -> list[Explanation]:
        """All that the filters have against the node, and against the cost of those devices. Raises AllocationError."""
        found = self._explanations(node, fit)
        if found or not (nominated := self.nominated_to(node)):
            return found
        with self._beside(nominated, node):
            found = self._explanations(node, fit)
        kept = f"room is kept for the nominated pod {some([each.full_name for each in nominated])}"
        return [each._replace(code="nominated", message=f"{kept}, with which {each.message}") for each in found]

    def outline(self, node: NodeInfo, filters: Sequence[Plugin]) -> list[Explanation]:
        """Like `explain`, given the filters that refuse the node. Messages and fixes may be left out."""
        if filters:
            return [found for each in filters for found in each.outline(node)]
        return self.explain(node) if node.name in self.snapshot.nominated else []

    def _explanations(self, node: NodeInfo, fit: NodeFit | None) -> list[Explanation]:
        found = [found for each in self.filters if each.filter(node) for found in each.explain(node)]
        with_cost = list(self.costs.explain(node, fit)) if fit else []
        restated = {(each.code, each.topic) for each in with_cost}
        return [each for each in found if (each.code, each.topic) not in restated] + with_cost

    def find_devices(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """What DynamicResources says of the node. Raises AllocationError."""
        try:
            return self.devices.filter(node) or self.devices.allocate(node, budget)
        except AllocationError as error:
            if is_legacy(error.expression):
                return SELECTOR_FAILS
            raise

    def try_node(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """Filters the node, searches its devices, and checks what they cost. Raises AllocationError."""
        answer = self.filter(node) or self.find_devices(node, budget)
        return answer if isinstance(answer, Status) else self.filter_cost(node, answer) or answer
