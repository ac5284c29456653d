"""Whether a ClusterQueue has quota for a job: surely, not at all, or only if it borrows or preempts."""

import enum
from functools import cached_property
from typing import NamedTuple

from kubedevice.model.custom.kueue import ClusterQueue, Cohort
from kubedevice.model.resources import quantity_of
from kubedevice.scheduling.listers import Listers
from kubedevice.simulation.gangs.kueue.usage import Usage


class Mode(enum.IntEnum):
    """How a flavor could give a resource. The worst of a pod set's resources counts."""

    FITS = 0
    FALLBACK = 1
    """Perhaps, and only if no later flavor fits."""
    PERHAPS = 2
    IN_USE = 3
    TOO_SMALL = 4


class Fit(NamedTuple):
    mode: Mode
    message: str = ""


class QuotaLeft:
    """One ClusterQueue's quota, as a job of one priority finds it."""

    def __init__(self, queue: ClusterQueue, listers: Listers, usage: Usage, priority: int) -> None:
        self._queue, self._listers, self._usage, self._priority = queue, listers, usage, priority
        self._quotas, self._used = queue.quotas, usage.quota[queue.name]

    def fit(self, flavor: str, resource: str, amount: int) -> Fit:
        spec, quota = self._queue.spec, self._quotas.get(key := (flavor, resource))
        nominal, used = quota.nominal_quota.nanos if quota else 0, self._used[key]
        what = f"{resource} in the flavor {flavor}"
        if used + amount <= nominal:
            if spec.cohort_name and used + amount > nominal - self._lent(key):
                return Fit(Mode.PERHAPS, f"other queues of the cohort {spec.cohort_name} may have borrowed its {what}")
            return Fit(Mode.FITS)
        message = f"it needs {quantity_of(amount)} of {what}, and the quota is {quantity_of(nominal)}"
        message += f", of which {quantity_of(used)} is in use" if used else ""
        most = nominal
        if spec.cohort_name and quota:
            most += quota.borrowing_limit.nanos if quota.borrowing_limit else used + amount
        ways = {}
        if used + amount <= most:
            ways[f"borrow from the cohort {spec.cohort_name}"] = spec.flavor_fungibility.when_can_borrow
        if amount <= most and used and self._has_lower_priorities:
            ways["preempt other jobs"] = spec.flavor_fungibility.when_can_preempt
        if not ways:
            return Fit(Mode.IN_USE if amount <= nominal else Mode.TOO_SMALL, message)
        mode = Mode.FALLBACK if set(ways.values()) == {"TryNextFlavor"} else Mode.PERHAPS
        return Fit(mode, f"{message}; it may {' or '.join(ways)}, which we do not model")

    @property
    def may_preempt(self) -> bool:
        """Whether any admitted job could be made to leave for it."""
        if self._has_lower_priorities:
            return True
        if self._queue.spec.preemption.reclaim_within_cohort == "Never" or not self._queue.spec.cohort_name:
            return False
        return any(_borrowed(each, self._usage, key) for each in self._peers for key in self._quotas)

    @cached_property
    def _has_lower_priorities(self) -> bool:
        if self._queue.spec.preemption.within_cluster_queue == "Never":
            return False
        return any(jobs and each < self._priority for each, jobs in self._usage.priorities[self._queue.name].items())

    @cached_property
    def _peers(self) -> list[ClusterQueue]:
        """The other queues that may borrow from it."""
        queues = [x for x in self._listers.list(ClusterQueue) if x.spec.cohort_name and x.name != self._queue.name]
        if self._listers.why_unlisted(Cohort):
            return queues
        own = self._root(self._queue.spec.cohort_name)
        return [each for each in queues if self._root(each.spec.cohort_name) == own]

    def _root(self, name: str) -> str:
        seen = set()
        while name not in seen and (cohort := self._listers.get(Cohort, name)) and cohort.spec.parent_name:
            seen.add(name)
            name = cohort.spec.parent_name
        return name

    def _lent(self, key: tuple[str, str]) -> int:
        """The most of its own quota that others can have borrowed, given what its own cohort has to spare."""
        borrowed = sum(_borrowed(each, self._usage, key) for each in self._peers)
        for peer in self._peers if borrowed else ():
            if peer.spec.cohort_name == self._queue.spec.cohort_name and (quota := peer.quotas.get(key)):
                unused = max(0, quota.nominal_quota.nanos - self._usage.quota[peer.name][key])
                borrowed -= min(unused, quota.lending_limit.nanos) if quota.lending_limit else unused
        limit = self._quotas[key].lending_limit if key in self._quotas else None
        return max(0, min(borrowed, limit.nanos) if limit else borrowed)


def _borrowed(queue: ClusterQueue, usage: Usage, key: tuple[str, str]) -> int:
    if not (used := usage.quota[queue.name][key]):
        return 0
    quota = queue.quotas.get(key)
    return max(0, used - (quota.nominal_quota.nanos if quota else 0))
