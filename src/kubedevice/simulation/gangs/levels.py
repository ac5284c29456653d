"""Finds the lowest level with a domain that takes some pods, as Volcano and KAI both do."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace

from kubedevice.model.core import Pod
from kubedevice.scheduling.gang import Decision, Domain
from kubedevice.scheduling.node_counts import UNLIMITED, NodeCounts
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.gangs.trial import Trial

Level = tuple[str, Mapping[str, NodeSet]]
"""A level's name, and its domains."""


def in_lowest_level(
    trial: Trial, levels: Iterable[Level], pods: Sequence[Pod], least: int, attempt: Callable[[Domain], Decision]
) -> Decision:
    """Tries the fullest domains of each level first, and passes over those that cannot take `least` of the pods.

    `attempt` places them, confined to one domain. A refusal is that of the nearest miss, and leaves nothing placed.
    """
    alike: dict[NodeCounts | None, int] = defaultdict(int)
    counters: dict[int, NodeCounts | None] = {}
    for pod in pods:
        if id(pod.spec) not in counters:
            counters[id(pod.spec)] = trial.counter(pod)
        alike[counters[id(pod.spec)]] += 1

    def counted(level: str, name: str, nodes: NodeSet) -> tuple[int, Domain]:
        room = [sum(each.on(nodes).values()) if each else UNLIMITED for each in alike]
        return sum(room), Domain(level, name, nodes, sum(map(min, room, alike.values())), is_exact=False)

    def tried(domain: Domain) -> Decision:
        undo, before = trial.savepoint(), len(trial.placed)
        with trial.confined(domain.nodes):
            decision = attempt(domain)
        domain = domain._replace(fitting=len(trial.placed) - before, is_exact=True)
        if not decision.fits:
            undo()
        return replace(decision, domains=(domain,))

    misses: dict[Domain, Decision | None] = {}
    for level, domains in levels:
        inside = {name: nodes & trial.nodes for name, nodes in domains.items() if nodes & trial.nodes}
        if len(inside) == 1:
            found = [(0, Domain(level, *inside.popitem(), least))]
        else:
            found = sorted(counted(level, *each) for each in inside.items())
        # A domain that lies within a wider one is no nearer a miss than that.
        covered = union(domain.nodes for _, domain in found)
        misses = {each: decision for each, decision in misses.items() if each.nodes & ~covered}
        for _, domain in found:
            if domain.fitting < least:
                misses[domain] = None
            elif (decision := tried(domain)).fits:
                return decision
            elif decision.blocker and not decision.blocker.outcome.misses:
                return decision  # it is refused whatever the nodes
            else:
                misses[decision.domains[0]] = decision
    if not misses:
        return Decision(Verdict.DOES_NOT_FIT)
    nearest, *others = sorted(misses, key=lambda each: -each.fitting)
    decision = misses[nearest] or tried(nearest)
    return replace(decision, domains=(*decision.domains, *others))
