"""KAI's queues: their limits, the quota of work that cannot be preempted, and what sharing leaves open."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.custom.kai import Queue
from kubedevice.model.meta import NamespacedName
from kubedevice.model.quantity import NANO, Quantity
from kubedevice.scheduling.claims import MissingClaim
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.simulation.gangs.batch import Amounts, Usage, total
from kubedevice.simulation.gangs.kai.groups import QUEUE, Group
from kubedevice.simulation.planner import Planner

GPUS = ("nvidia.com/gpu", "amd.com/gpu")
FRACTIONS = ("gpu-fraction", "gpu-memory")
_MIG = re.compile(r"nvidia\.com/mig-(\d{1,3})g\.")
_UNITS = {"gpu": NANO, "cpu": NANO // 1000, "memory": NANO * 10**6}


class Excess(NamedTuple):
    """A bound of a queue that a group would go beyond. The amounts are in nano-units."""

    queue: Queue
    field: str
    """`quota` or `limit`."""
    resource: str
    most: int
    held: int
    more: int

    @property
    def enough(self) -> int:
        """The bound that would do, in the queue's own unit."""
        return -(-(self.held + self.more) // _UNITS[self.resource])

    def __str__(self) -> str:
        most, held, more = (amount_of(self.resource, each) for each in (self.most, self.held, self.more))
        bound = f'the Queue "{self.queue.name}" has a {self.field} of {most}'
        return f"it needs {more} {self.resource}; {bound}, and holds {held}"


def _gpus_of(claim: ResourceClaim) -> int:
    """KAI takes a device for a GPU by its class's name. It counts one for `All`, and none for `firstAvailable`."""
    exact = (each.exactly for each in claim.spec.devices.requests)
    return sum(each.count or 1 for each in exact if each and "gpu" in each.device_class_name.lower())


def _bounds(queue: Queue, field: str) -> Iterator[tuple[str, int]]:
    """Its `quota` or `limit` of each resource that has one, in nano-units."""
    for name, unit in _UNITS.items():
        if (amount := getattr(getattr(queue.spec.resources, name), field).nanos) != -NANO:
            yield name, amount * unit // NANO


class Queues:
    """The queues, and what their pods hold in one planner's snapshot."""

    def __init__(self, planner: Planner, groups: Sequence[Group], group_of: Mapping[NamespacedName, Group]) -> None:
        self._planner, self._snapshot, self._listers = planner, planner.snapshot, planner.snapshot.listers
        self._groups, self._group_of = groups, group_of
        self._usage = Usage(self._snapshot, self._charge)

    def _charge(self, pod: Pod) -> tuple[tuple[str, bool], Amounts] | None:
        group = self._group_of.get(pod.key)
        return ((group.spec.queue, group.is_preemptible), self.amounts(pod)) if group else None

    def _claims(self, pod: Pod) -> Mapping[str, ResourceClaim]:
        with suppress(MissingClaim):
            return self._planner.claims_of(pod)
        return {}

    def amounts(self, pod: Pod) -> Amounts:
        """What an admitted pod counts for. A share of a GPU's memory is taken as a whole one."""
        asked, annotations = self._snapshot.requests(pod.spec), pod.metadata.annotations
        gpus = sum(asked.get(name, 0) for name in GPUS) + NANO * sum(map(_gpus_of, self._claims(pod).values()))
        gpus += sum(int(match[1]) * amount for name, amount in asked.items() if (match := _MIG.match(name)))
        with suppress(ValueError):
            gpus += Quantity.parse(annotations.get(FRACTIONS[0], int(FRACTIONS[1] in annotations))).nanos
        return Amounts(gpu=gpus, cpu=asked.get("cpu", 0), memory=asked.get("memory", 0))

    def _chain(self, name: str) -> dict[str, Queue | None]:
        """From the queue itself upward."""
        found: dict[str, Queue | None] = {}
        while name and name not in found:
            queue = found[name] = self._listers.get(Queue, name)
            name = queue.spec.parent_queue if queue else ""
        return found

    def obstacle(self, group: Group, samples: Iterable[Pod]) -> Decision | None:
        name = group.spec.queue
        if not name:
            return Decision(Verdict.DOES_NOT_FIT, f"the PodGroup {group.name} names no queue", "missing-queue")
        for each in (each for each, queue in self._chain(name).items() if not queue):
            if absent := self._listers.absent(Queue, each, "missing-queue", f'there is no Queue "{each}"'):
                return Decision.of(absent)
        if any(each.spec.parent_queue == name for each in self._listers.list(Queue)):
            message = f'the Queue "{name}" is a parent, and only the queues below it take jobs'
            return Decision(Verdict.DOES_NOT_FIT, message, "queue-refuses")
        for pod in samples:
            claims = self._claims(pod)
            for claim in (claims.get(x.name) for x in pod.spec.resource_claims if x.resource_claim_name):
                if claim and _gpus_of(claim) and claim.metadata.labels.get(QUEUE) != name:
                    message = (
                        f"KAI lets pods name the claim {claim.name} for GPUs only if it has the label {QUEUE}={name}"
                    )
                    return Decision(Verdict.DOES_NOT_FIT, message, "queue-refuses")
        return None

    def _held(self, name: str, only_fixed: bool = False) -> Amounts:
        """By the queue and those below it, or only by their pods that cannot be preempted."""
        held = self._usage.now().items()
        return total(x for (queue, may_go), x in held if not (only_fixed and may_go) and name in self._chain(queue))

    def _excess(self, name: str, more: Amounts, field: str, only_fixed: bool = False) -> Iterator[Excess]:
        """Each bound of that queue and of those above it that `more` goes beyond."""
        for queue in filter(None, self._chain(name).values()):
            for resource, most in _bounds(queue, field):
                if more[resource] and (held := self._held(queue.name, only_fixed)[resource]) + more[resource] > most:
                    yield Excess(queue, field, resource, most, held, more[resource])

    def excesses(self, group: Group, more: Amounts) -> Iterator[Excess]:
        """The bounds that keep the group from taking that much more."""
        yield from self._excess(group.spec.queue, more, "limit")
        yield from () if group.is_preemptible else self._excess(group.spec.queue, more, "quota", True)

    def refusal(self, group: Group, more: Amounts) -> str:
        """Why the queue cannot take that much more, if it cannot."""
        excess = next(self.excesses(group, more), None)
        is_quota = excess and excess.field == "quota"
        return f"it cannot be preempted, so it must stay within quota; {excess}" if is_quota else str(excess or "")

    @cached_property
    def _waiting(self) -> dict[str, list[Pod]]:
        found = defaultdict[str, list[Pod]](list)
        for group in self._groups:
            found[group.spec.queue] += (pod for pod in group.pods if not pod.spec.node_name)
        return found

    def rivalry(self, group: Group, more: Amounts) -> str:
        """Why another queue may come first, if that much more is beyond quota and pods of another wait for the same."""
        for excess in self._excess(group.spec.queue, more, "quota"):
            for name, pods in self._waiting.items():
                rivals = (pod for pod in pods if pod.key not in self._snapshot.node_of)
                is_apart = excess.queue.name not in self._chain(name)
                if is_apart and any(self.amounts(pod)[excess.resource] for pod in rivals):
                    return f'{excess}; the Queue "{name}" has pods that wait too, and may get the room'
        return ""

    def preemptible(self, group: Group) -> dict[NamespacedName, Group]:
        found = ((key, self._group_of.get(key)) for key in self._snapshot.node_of)
        return {key: other for key, other in found if other and other is not group and other.is_preemptible}

    def victims(self, group: Group) -> list[NamespacedName]:
        """The less important pods of its own queue, and those of queues that hold more than their quota."""
        own, is_over = self._chain(group.spec.queue), Counter[str]()
        for name in {name for name, _ in self._usage.now()} - {group.spec.queue}:
            for queue in (x for x in self._chain(name).values() if x and x.name not in own):
                held = self._held(queue.name)
                is_over[name] += any(held[resource] > most for resource, most in _bounds(queue, "quota"))
        return [
            key
            for key, other in self.preemptible(group).items()
            if (other.priority < group.priority if other.spec.queue == group.spec.queue else is_over[other.spec.queue])
        ]

    def has_free_gpus(self, amount: int) -> bool:
        """Whether that many are free in all, which moving pods could bring together. Any device may be one."""
        snapshot = self._snapshot
        allocations = (each.status.allocation for each in snapshot.claims.values())
        taken = {(x.driver, x.pool, x.device) for each in allocations if each for x in each.devices.results}
        devices = sum(len(each.spec.devices) for each in self._planner.scenario.slices) - len(taken)
        listed = sum(node.left.get(name, 0) for node in snapshot.nodes.values() for name in GPUS)
        return 0 < amount <= listed + devices * NANO
