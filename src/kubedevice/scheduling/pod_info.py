"""The plugins as they are set up for one pod."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from kubedevice.allocator import AllocationError
from kubedevice.cel import is_legacy
from kubedevice.model.core import Pod
from kubedevice.model.phrases import some
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import NodeFit, Outcome, Status
from kubedevice.scheduling.plugins.dynamic_resources import SELECTOR_FAILS, DynamicResources
from kubedevice.scheduling.profile import Profile
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot


def defines(plugin: Plugin, *methods: str) -> bool:
    """Whether the plugin has one of those methods of its own."""
    return any(getattr(type(plugin), each) is not getattr(Plugin, each) for each in methods)


class PodInfo:
    """Runs the plugins for a pod, and for any other with its signature."""

    def __init__(self, plugins: Sequence[Plugin], pod: Pod, snapshot: Snapshot, profile: Profile) -> None:
        self.pod, self.snapshot, self.profile = pod, snapshot, profile
        """The pod is the one whose turn it is."""
        self.devices = next(each for each in plugins if isinstance(each, DynamicResources))
        enabled = [each for each in plugins if type(each).__name__ not in profile.disabled_filters]
        self.filters = [each for each in enabled if defines(each, "filter") and not each.skips_filter]
        self.scorers = [
            (each, weight)
            for each in plugins
            if defines(each, "score", "scores", "normalize") and not each.skips_score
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

    def pre_filter(self) -> Outcome | None:
        """Call it whenever the snapshot has changed. An outcome refuses the pod for every node."""
        outcomes = [each.pre_filter() for each in self._pre_filters]
        return next(filter(None, outcomes), None)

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
        """The first refusal of the node, devices aside. It must pass both with and without its nominated pods."""
        if node.name in self.snapshot.nominated and (nominated := self.nominated_to(node)):
            with self._beside(nominated, node):
                status = self._first_refusal(node)
            if status:
                return status
        return self._first_refusal(node)

    def explain(self, node: NodeInfo) -> list[Explanation]:
        """All that the filters have against the node."""
        found = self._explanations(node)
        if found or not (nominated := self.nominated_to(node)):
            return found
        with self._beside(nominated, node):
            found = self._explanations(node)
        kept = f"room is kept for the nominated pod {some([each.full_name for each in nominated])}"
        return [each._replace(code="nominated", message=f"{kept}, with which {each.message}") for each in found]

    def _explanations(self, node: NodeInfo) -> list[Explanation]:
        return [found for each in self.filters if each.filter(node) for found in each.explain(node)]

    def find_devices(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """What DynamicResources says of the node. Raises AllocationError."""
        try:
            return self.devices.filter(node) or self.devices.allocate(node, budget)
        except AllocationError as error:
            if is_legacy(error.expression):
                return SELECTOR_FAILS
            raise

    def try_node(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """Filters the node and then searches its devices. Raises AllocationError."""
        return self.filter(node) or self.find_devices(node, budget)
