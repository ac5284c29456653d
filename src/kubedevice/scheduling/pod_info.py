"""The plugins as they are set up for one pod."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from kubedevice.allocator import AllocationError
from kubedevice.cel import is_legacy
from kubedevice.scheduling.candidate import Candidate
from kubedevice.scheduling.interface import Explanation, Plugin
from kubedevice.scheduling.outcome import NodeFit, Status
from kubedevice.scheduling.plugins.dynamic_resources import SELECTOR_FAILS, DynamicResources
from kubedevice.scheduling.snapshot import NodeInfo, Snapshot


class PodInfo:
    """Runs the plugins for a pod, and for any other with its signature. Making one raises MissingClass."""

    def __init__(self, plugins: Sequence[type[Plugin]], candidate: Candidate, snapshot: Snapshot) -> None:
        self.plugins = [each(candidate, snapshot) for each in plugins]
        self.devices = next(each for each in self.plugins if isinstance(each, DynamicResources))
        self.limits = [limit for each in self.plugins if (limit := each.possible_nodes())]
        """The sets of nodes to which plugins confine the pod, each with the status of the others."""
        self.is_monotonic = all(each.monotonic for each in self.plugins)
        self._pre_filters, self._filters, self._scores = (
            [each for each in self.plugins if getattr(type(each), point) is not getattr(Plugin, point)]
            for point in ("pre_filter", "filter", "score")
        )
        self.pre_filter()

    def pre_filter(self) -> None:
        """Call it again when the snapshot has changed."""
        for plugin in self._pre_filters:
            plugin.pre_filter()

    def filter(self, node: NodeInfo) -> Status | None:
        """The first refusal of the node, before any search for devices."""
        for plugin in self._filters:
            if status := plugin.filter(node):
                return status if plugin.monotonic else replace(status, transient=True)
        return None

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        """All that the filters have against the node."""
        return (found for each in self._filters if each.filter(node) for found in each.explain(node))

    def try_node(self, node: NodeInfo, budget: int) -> NodeFit | Status:
        """Filters the node and then searches its devices. Raises AllocationError."""
        try:
            return self.filter(node) or self.devices.allocate(node, budget)
        except AllocationError as error:
            if is_legacy(error.expression):
                return SELECTOR_FAILS
            raise

    def score(self, node: NodeInfo, fit: NodeFit) -> int:
        return sum([each.score(node, fit) for each in self._scores])
