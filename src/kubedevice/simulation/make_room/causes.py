"""Says which pods are in the way when no moves are found, and why each must stay."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.ranking import OUTSIDE
from kubedevice.simulation.make_room.cluster import Cluster
from kubedevice.simulation.make_room.movable import Group
from kubedevice.simulation.workloads import uses_devices

MOST_CAUSES = 5
"""More would bury the commonest."""


def refusals(cluster: Cluster, groups: Iterable[Group]) -> Iterator[tuple[NamespacedName, str]]:
    """For groups whose replacements found no node, what admission or the scheduler has against the first."""
    for group in groups:
        with cluster.snapshot.transaction():
            cluster.evict(group)
            outcome = cluster.planner.decide(group.replacements[0], may_preempt=False, within=~group.node.bit)
        if outcome.verdict is Verdict.FITS:
            cause = "its replacement would find no other node once the rest have theirs"
        elif outcome.verdict is not Verdict.DOES_NOT_FIT:
            cause = f"we cannot tell that its replacement would run: {outcome.message}"
        elif outcome.misses.keys() == {OUTSIDE}:
            cause = "its replacement would find no other node"
        elif outcome.misses:
            # Most nodes are ruled out by a selector or a taint, so the rare status says the most.
            misses = outcome.misses.keys() - {OUTSIDE}
            rarest = sorted(misses, key=lambda each: (not each.resolvable, outcome.misses[each], each.message))
            cause = f"its replacement would find no other node: {some(list(dict.fromkeys(x.message for x in rarest)))}"
        else:
            cause = f"its replacement would not run: {outcome.message}"
        yield group.pods[0].key, cause


def by_cause(cluster: Cluster, obstacles: Mapping[NamespacedName, str]) -> Iterator[str]:
    """A line for the pods of each cause, the commonest first. Those without devices count only if all are so."""
    names, nodes = defaultdict(list), cluster.snapshot.node_of
    obstacles = {key: why for key, why in obstacles.items() if uses_devices(nodes[key].pods[key])} or obstacles
    for key, cause in sorted(obstacles.items()):
        names[cause].append("/".join(key))
    ranked = sorted(names.items(), key=lambda each: -len(each[1]))
    yield from (f"{some(pods)} cannot be moved: {cause}" for cause, pods in ranked[:MOST_CAUSES])
    if rest := sum(len(pods) for _, pods in ranked[MOST_CAUSES:]):
        yield f"{counted(rest, 'more pod')} cannot be moved for other reasons"
