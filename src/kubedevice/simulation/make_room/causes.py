"""Puts into words why no moves were found."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.gang import GANG
from kubedevice.scheduling.outcome import DEPENDS_ON, Verdict
from kubedevice.scheduling.ranking import OUTSIDE
from kubedevice.simulation.make_room.bounds import Bounds
from kubedevice.simulation.make_room.movable import Group
from kubedevice.simulation.make_room.simulator import Simulator
from kubedevice.simulation.make_room.turns import Turns
from kubedevice.simulation.make_room.waiting import Waiting
from kubedevice.simulation.workloads import uses_devices

_MOST_CAUSES = 5
"""More would bury the commonest."""


def beyond_moves(bounds: Bounds, waiting: Waiting, turns: Turns) -> str:
    """Why a pod is refused, if that is not for want of room."""
    for pod, outcome in turns.refused.values():
        gang = bounds.simulator.gang_of(pod) if outcome.is_final else None
        lacks_room = bool(outcome.misses) or outcome.code in (GANG, DEPENDS_ON)
        if outcome.verdict is not Verdict.DOES_NOT_FIT or not lacks_room:
            return f"it is not room that {f'the {gang}' if gang else pod.full_name} lacks: {outcome.message}"
        if pod.key in waiting.keys and (needs := bounds.needs(pod)) and not needs.has_any_node():
            return f"no node would take {pod.full_name} even if it were empty"
    return ""


def in_the_way(
    simulator: Simulator, doubts: Iterable[str], stuck: Pod | None, obstacles: Mapping[NamespacedName, str]
) -> list[str]:
    """`doubts` are about the moves that were found, and `stuck` is the one of several pods that found no room."""
    causes = [f"moves would do only with luck: {each}" for each in doubts][:_MOST_CAUSES]
    if stuck:
        causes.append(f"{stuck.full_name} is the hardest to place; `why POD --make-room` asks about one pod")
    return [*causes, *_by_cause(simulator, obstacles)] or [
        "however we spread the running pods, too little room is left"
    ]


def refusals(simulator: Simulator, groups: Iterable[Group]) -> Iterator[tuple[NamespacedName, str]]:
    """For groups whose replacements found no node, what admission or the scheduler has against the first."""
    for group in groups:
        with simulator.snapshot.transaction():
            simulator.evict(group)
            outcome = simulator.planner.decide(group.replacements[0], may_preempt=False, within=~group.node.bit)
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


def _by_cause(simulator: Simulator, obstacles: Mapping[NamespacedName, str]) -> Iterator[str]:
    """A line for the pods of each cause, the commonest first. Those without devices count only if all are so."""
    names, nodes = defaultdict(list), simulator.snapshot.node_of
    obstacles = {key: why for key, why in obstacles.items() if uses_devices(nodes[key].pods[key])} or obstacles
    for key, cause in sorted(obstacles.items()):
        names[cause].append("/".join(key))
    ranked = sorted(names.items(), key=lambda each: -len(each[1]))
    yield from (f"{some(pods)} cannot be moved: {cause}" for cause, pods in ranked[:_MOST_CAUSES])
    if rest := sum(len(pods) for _, pods in ranked[_MOST_CAUSES:]):
        yield f"{counted(rest, 'more pod')} cannot be moved for other reasons"
