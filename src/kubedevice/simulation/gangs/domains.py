"""Places a gang greedily, inside the best domain of its level that takes enough of it."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from kubedevice.model.phrases import counted
from kubedevice.scheduling.gang import Blocker, Decision, Domain, Gang
from kubedevice.scheduling.node_counts import UNLIMITED, NodeCounts
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.snapshot import NodeSet, union
from kubedevice.simulation.gangs.startup import too_few
from kubedevice.simulation.gangs.trial import Trial

_MOST_NEAR_MISSES = 3
"""Domains that are too small by count are tried only to find the nearest miss."""
Score = Callable[[Gang, NodeSet], int]
"""How good a domain is, among those that take as many pods."""


def place_gang(gang: Gang, trial: Trial, score: Score | None = None) -> Decision:
    """Heeds the least counts and the required levels of the gang and of its subgroups."""
    if refusal := too_few(gang):
        return refusal
    if not (level := gang.topology.required):
        return in_best_domain(gang, trial, "", {"": trial.nodes}, score)
    return in_best_domain(gang, trial, level, trial.domains(level), score)


def in_best_domain(
    gang: Gang, trial: Trial, level: str, domains: Mapping[str, NodeSet], score: Score | None = None
) -> Decision:
    """Chooses the domain that takes the most pods, then that with the best score, then that with least to spare.

    Members that run already fix the choice. Counts rule most domains out, so that few are really tried.
    """
    if level and (held := trial.snapshot.named(pod.spec.node_name for pod in gang.bound)):
        domains = {name: nodes for name, nodes in domains.items() if nodes & held == held}
    if not domains:
        cause = f"its running pods are not in one {level}" if gang.bound else f"no node has the label {level}"
        return Decision(Verdict.DOES_NOT_FIT, f"the {gang} must be inside one {level}, but {cause}", "gang-topology")
    if len(domains) == 1:
        name, nodes = next(iter(domains.items()))
        return told(gang, _in_domain(gang, trial, Domain(level, name, nodes, 0), score))
    considered = {each.name: each for each in _by_promise(gang, trial, level, domains, score)}
    best: Decision | None = None
    for tried, domain in enumerate(list(considered.values())):
        is_too_small = domain.fitting + len(gang.bound) < gang.least
        if best and domain.fitting <= best.domains[0].fitting and (best.fits or is_too_small):
            break
        if is_too_small and tried >= _MOST_NEAR_MISSES:
            break
        undo = trial.savepoint()
        decision = _in_domain(gang, trial, domain, score)
        considered[domain.name] = decision.domains[0]
        if decision.fits and decision.domains[0].fitting >= domain.fitting and not (best and best.fits):
            return replace(decision, domains=_ordered(decision.domains[0], considered))
        undo()
        if not best or (decision.fits, decision.domains[0].fitting) > (best.fits, best.domains[0].fitting):
            best = decision
        if decision.blocker and not decision.blocker.outcome.misses and not decision.fits:
            break  # it is refused whatever the nodes
    assert best
    if best.fits:
        best = _in_domain(gang, trial, best.domains[0], score)
    return told(gang, replace(best, domains=_ordered(best.domains[0], considered)))


def _ordered(first: Domain, considered: Mapping[str, Domain]) -> tuple[Domain, ...]:
    return first, *sorted((x for x in considered.values() if x.name != first.name), key=lambda x: -x.fitting)


def _by_promise(
    gang: Gang, trial: Trial, level: str, domains: Mapping[str, NodeSet], score: Score | None
) -> Iterator[Domain]:
    """The domains with the most pods that each could take, the most promising first."""
    alike = Counter[NodeCounts | None]()
    for pod_set in (each for part in gang.tree() for each in part.pod_sets if each.pods):
        alike[trial.counter(pod_set.pods[0])] += len(pod_set.pods)
    fitting, room, everywhere = Counter[str](), Counter[str](), union(domains.values()) & trial.nodes
    for counter, wanted in alike.items():
        sets = counter.by_count(everywhere) if counter else {UNLIMITED: everywhere}
        for name, nodes in domains.items():
            total = sum([count * (each & nodes).bit_count() for count, each in sets.items()])
            room[name] += total
            fitting[name] += min(total, wanted)
    promising = (name for name in domains if fitting[name] + len(gang.bound) >= gang.least)
    scores = {name: score(gang, domains[name]) for name in promising} if score else {}
    for name in sorted(domains, key=lambda name: (-fitting[name], -scores.get(name, 0), room[name])):
        yield Domain(level, name, domains[name], fitting[name], is_exact=False)


def _in_domain(gang: Gang, trial: Trial, domain: Domain, score: Score | None) -> Decision:
    """It leaves the pods placed, however few. A refusal has a message only if that is a subgroup's."""
    before, whole, message = len(trial.placed), 0, ""
    with trial.confined(domain.nodes):
        blocker: Blocker | None = trial.place_sets(gang.pod_sets).blocker
        for subgroup in gang.subgroups:
            undo = trial.savepoint()
            decision = place_gang(subgroup, trial, score)
            whole, blocker = whole + decision.fits, blocker or decision.blocker
            if not decision.fits:
                message = message or decision.message
                undo()
    tried = (domain._replace(fitting=len(trial.placed) - before, is_exact=True),)
    if whole >= gang.min_subgroups and tried[0].fitting + len(gang.bound) >= gang.min_count:
        return Decision(Verdict.FITS, domains=tried, blocker=blocker)
    return Decision(Verdict.DOES_NOT_FIT, message, domains=tried, blocker=blocker)


def told(gang: Gang, decision: Decision) -> Decision:
    """Gives a refusal its message, from the first of its domains."""
    if decision.fits:
        return decision
    best, total = decision.domains[0], len(gang.pods) + len(gang.bound)
    where = f" in {best.level} {best.name}" if best.level else ""
    where += f", the best of {len(decision.domains)}" if len(decision.domains) > 1 else ""
    needed = f"{gang.min_count}" if gang.min_count < total else "all"
    needed = f"{counted(gang.min_subgroups, 'group')} whole" if gang.min_subgroups and not gang.min_count else needed
    message = f"{best.fitting + len(gang.bound)} of {counted(total, 'pod')} fit{where}, and the {gang} needs {needed}"
    if decision.message:
        return replace(decision, message=f"{message}: {decision.message}")
    if not decision.blocker:
        return replace(decision, message=message)
    pod, outcome = decision.blocker
    verdict = Verdict.ERROR if outcome.verdict is Verdict.ERROR else decision.verdict
    return replace(decision, verdict=verdict, message=f"{message}; {pod.name}: {outcome.message}")
