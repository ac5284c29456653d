"""The pods that hold the room which a gang lacks in a domain, and the fewest of them to stop."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

from kubedevice.model.core import Pod
from kubedevice.model.phrases import counted, some
from kubedevice.scheduling.gang import Gang
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.gangs.trial import Trial
from kubedevice.simulation.planner import Planner
from kubedevice.simulation.why.deletions import deletion_caveats, highest_priority, may_delete, moving_instead
from kubedevice.simulation.why.gangs.changes import Attempts, GangChange, GangFix
from kubedevice.simulation.why.siblings import siblings_in
from kubedevice.simulation.workloads import belongs_to_its_node, uses_devices

_MOST_NAMED = 8
_MOST_CAVEATS = 3


class HeldNode(NamedTuple):
    """A node that would take more pods like one without some of those that it has."""

    name: str
    holders: list[Pod]
    gain: int


def held_nodes(trial: Trial, gang: Gang, pod: Pod, nodes: NodeSet) -> list[HeldNode]:
    """Where it is enough that the users of devices go, only those are named."""
    snapshot, own, found = trial.snapshot, {each.key for each in gang.bound}, list[HeldNode]()
    before = trial.counts(pod, nodes)
    for only_devices in (True, False) if uses_devices(pod) else (False,):
        holders: dict[str, list[Pod]] = {}
        for node in snapshot.nodes_in(nodes):
            others = [each for key, each in node.pods.items() if key not in own and not belongs_to_its_node(each)]
            with_devices = list(filter(uses_devices, others))
            if only_devices or len(with_devices) < len(others) or not uses_devices(pod):
                holders[node.name] = with_devices if only_devices else others
        with snapshot.transaction():
            for each in (each for pods in holders.values() for each in pods):
                trial.planner.delete(each)
            after = trial.counts(pod, snapshot.named(name for name, pods in holders.items() if pods))
        found += (HeldNode(x, holders[x], n - before.get(x, 0)) for x, n in after.items() if n > before.get(x, 0))
        nodes &= ~snapshot.named(each.name for each in found)
    return found


def told(planner: Planner, held: Sequence[HeldNode], there: str) -> str:
    """As in "2 nodes there are held by the Deployment team-b/infer"."""
    siblings, nodes = siblings_in(planner), Counter[str]()
    for each in held:
        nodes.update(dict.fromkeys((str(siblings.owner_of(pod)) for pod in each.holders), 1))
    names = [name + f" ({count})" * (len(nodes) > 1 and count > 1) for name, count in nodes.most_common()]
    return f"{counted(len(held), 'node')}{there} {'is' if len(held) == 1 else 'are'} held by {some(names)}"


def stopping(planner: Planner, pod: Pod, held: Sequence[HeldNode], missing: int, attempts: Attempts) -> GangFix | None:
    """The least important pods first, and then the fewest for the room that they free. `pod` is admitted."""
    keys = {each.name: [holder.key for holder in each.holders] for each in held}
    allowed = [each for each in held if may_delete(planner, pod, keys[each.name])]
    allowed.sort(key=lambda each: (highest_priority(planner, keys[each.name]), len(each.holders) / each.gain))
    enough: list[Pod] = []
    for each in allowed:
        if missing > 0:
            enough, missing = enough + each.holders, missing - each.gain
    everyone = [holder for each in allowed for holder in each.holders]
    for pods in (enough, everyone)[: 1 + (len(enough) < len(everyone))] if enough else ():
        if fix := attempts.confirmed(_deleting(planner, pods)):
            for spared in pods[::-1] if len(pods) <= attempts.left else ():
                fewer = [each for each in pods if each is not spared]
                if fewer and (smaller := attempts.confirmed(_deleting(planner, fewer))):
                    fix, pods = smaller, fewer
            return fix
    return None


def _deleting(planner: Planner, pods: Sequence[Pod]) -> GangChange:
    by_verb = defaultdict(list)
    for pod in pods:
        by_verb["wait for the end of" if pod.key in planner.scenario.leaving else "delete"].append(pod.full_name)
    steps = (
        f"{verb} {'pod' if len(names) == 1 else 'the pods'} {some(names, _MOST_NAMED)}"
        for verb, names in by_verb.items()
    )
    caveats = list(deletion_caveats(planner, (pod.key for pod in pods)))
    if len(caveats) > _MOST_CAVEATS:  # the last is about disruption budgets, if any is
        caveats[_MOST_CAVEATS - 1 : -1] = ["so do other workloads"]
    caveats += moving_instead(planner, (pod.key for pod in pods))
    names = [pod.full_name for pod in pods] if len(pods) > _MOST_NAMED else []
    details = (f"to go: {', '.join(names[at : at + _MOST_NAMED])}" for at in range(0, len(names), _MOST_NAMED))
    return GangChange(", and ".join(steps), partial(_without, planner, pods), tuple(caveats), tuple(details))


def _without(planner: Planner, pods: Sequence[Pod], gang: Gang) -> Gang:
    for pod in pods:
        planner.delete(pod)
    return gang
