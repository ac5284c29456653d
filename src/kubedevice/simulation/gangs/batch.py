"""What the batch schedulers, Volcano and KAI, have in common: they bind pods themselves, and count them in queues."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Generic, TypeVar

from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.gang import Decision, Gang
from kubedevice.scheduling.outcome import NOT_EVALUATED, Verdict
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.gangs.trial import Trial

K = TypeVar("K", bound=Hashable)
Amounts = Counter[str]
"""By resource, in nano-units."""
UNLISTED_IS_UNLIMITED = ("cpu", "memory", "pods", "ephemeral-storage")


class Usage(Generic[K]):
    """What the pods on a snapshot's nodes add up to, by their queue. A node is counted again once it changes."""

    def __init__(self, snapshot: Snapshot, charge: Callable[[Pod], tuple[K, Mapping[str, int]] | None]) -> None:
        self._snapshot, self._charge = snapshot, charge
        self._changes, self._stale = snapshot.changes(of_devices=False), snapshot.all_nodes
        self._on: dict[str, list[tuple[K, Mapping[str, int]]]] = {}
        self._totals: dict[K, Amounts] = defaultdict(Counter)

    def now(self) -> Mapping[K, Amounts]:
        for node in self._snapshot.nodes_in((self._stale | self._changes.take()) & self._snapshot.all_nodes):
            for key, amounts in self._on.get(node.name, ()):
                self._totals[key].subtract(amounts)
            self._on[node.name] = list(filter(None, map(self._charge, node.pods.values())))
            for key, amounts in self._on[node.name]:
                self._totals[key].update(amounts)
        self._stale = 0
        return self._totals


def total(amounts: Iterable[Mapping[str, int]]) -> Amounts:
    found = Amounts()
    for each in amounts:
        found.update(each)
    return found


def admitted(pod: Pod, trial: Trial) -> Pod:
    """A waiting pod with the defaults that admission gives it. If that refuses it, placing it says why."""
    with suppress(Refused):
        return trial.planner.creation.admitted(pod)[0]
    return pod


def requests(pod: Pod, trial: Trial) -> Mapping[str, int]:
    return trial.snapshot.requests(admitted(pod, trial).spec)


def samples(gang: Gang) -> list[Pod]:
    """One pod of each set."""
    return [each.pods[0] for part in gang.tree() for each in part.pod_sets if each.pods]


def doubted(decision: Decision, doubt: str) -> Decision:
    message = f"{decision.message}; {doubt}" if decision.message else doubt
    return replace(decision, verdict=Verdict.UNDECIDED, message=message, code=NOT_EVALUATED)


def fits_without(victims: Iterable[NamespacedName], trial: Trial, place: Callable[[], Decision]) -> bool:
    """Whether `place` succeeds once those running pods are gone. Nothing is changed."""
    undo, node_of = trial.savepoint(), trial.snapshot.node_of
    pods = [node_of[key].pods[key] for key in victims]
    for pod in pods:
        trial.planner.delete(pod)
    decision = place() if pods else None
    undo()
    return bool(decision and (decision.fits or decision.verdict is Verdict.UNDECIDED))


def short_of_all(gang: Gang, decision: Decision, trial: Trial) -> Decision:
    """For pods that their scheduler groups though nobody asked for a gang: those that fit run, but all are wanted."""
    if not decision.fits or not (left := [pod for pod in gang.pods if pod.key not in trial.placed]):
        return decision
    message = next((trial.refused[pod.key].message for pod in left if pod.key in trial.refused), "no node takes it")
    return replace(decision, verdict=Verdict.DOES_NOT_FIT, message=message, holds=True)


def extended_resource_doubt(gang: Gang, trial: Trial, scheduler: str) -> str:
    """Both compare a request with what the node lists, before any DeviceClass could stand in for it."""
    snapshot = trial.snapshot
    for name in sorted({name for pod in samples(gang) for name in requests(pod, trial) if name in snapshot.classes}):
        outcomes = (trial.placed[pod.key][1] for pod in gang.pods if pod.key in trial.placed)
        if any(each.extended for each in outcomes) or not any(name in x.left for x in snapshot.nodes.values()):
            return f"a DeviceClass provides {name}, and we do not model that under {scheduler}; use a claim template"
    return ""
