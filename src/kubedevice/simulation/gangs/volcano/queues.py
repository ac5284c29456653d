"""Volcano's queues: what the `proportion` and `overcommit` plugins refuse, and what sharing leaves open."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from kubedevice.model.claims import Request
from kubedevice.model.core import Pod
from kubedevice.model.custom.volcano import PodGroup, Queue, QueueAffinity
from kubedevice.model.meta import NamespacedName, ObjectMeta
from kubedevice.model.quantity import Quantity
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.snapshot import Snapshot
from kubedevice.simulation.gangs.batch import UNLISTED_IS_UNLIMITED, Amounts, Usage, total
from kubedevice.simulation.gangs.volcano.groups import Group

_OVERCOMMIT = 1.2
_DEVICE_CLASS = "deviceclass/"
_NO_QUEUE = ""


class Cap(NamedTuple):
    """How much more of a resource a queue may take, and what to say of a pod beyond that."""

    resource: str
    left: int
    message: str


def amounts_of(quantities: Mapping[str, Quantity]) -> Amounts:
    """Without the names that only a ResourceQuota reads, which controllers put in `minResources` too."""
    names = (x for x in quantities if not x.startswith(("count/", "requests.", "limits.")) and x != "pods")
    return Amounts({name: quantities[name].nanos for name in names})


class Queues:
    """The queues, and what their pods hold in one snapshot."""

    def __init__(self, snapshot: Snapshot, groups: Sequence[Group], queue_of: Mapping[NamespacedName, str]) -> None:
        self._snapshot, self._listers, self._groups, self._queue_of = snapshot, snapshot.listers, groups, queue_of
        self._usage = Usage(snapshot, lambda pod: (queue_of.get(pod.key, _NO_QUEUE), snapshot.requests(pod.spec)))
        self._sizes: dict[str, float] = {}

    def get(self, name: str) -> Queue:
        return self._listers.get(Queue, name) or Queue(ObjectMeta(name))

    def _size(self, resource: str) -> float:
        if resource not in self._sizes:
            unlisted = float("inf") if resource in UNLISTED_IS_UNLIMITED else 0
            self._sizes[resource] = sum(x.allocatable.get(resource, unlisted) for x in self._snapshot.nodes.values())
        return self._sizes[resource]

    def obstacle(self, group: Group) -> Decision | None:
        """The scheduler creates the queue `default` itself, with no bounds."""
        listers, name = self._listers, group.queue
        if not (queue := listers.get(Queue, name)):
            if name == "default" and not listers.why_unlisted(Queue):
                return None
            absent = listers.absent(Queue, name, "missing-queue", f'there is no Queue "{name}"')
            return Decision.of(absent) if absent else None
        if queue.status.state not in ("", "Open"):
            return Decision(Verdict.DOES_NOT_FIT, f'the Queue "{name}" is {queue.status.state}', "queue-refuses")
        if name == "root" or any(each.spec.parent == name for each in listers.list(Queue)):
            message = f'the Queue "{name}" is a parent, and only the queues below it take jobs'
            is_job = group.kind == "Job" and group.spec.min_task_member and not group.stored
            return Decision(Verdict.DOES_NOT_FIT, message, "queue-refuses") if is_job else Decision.undecided(message)
        return None

    def _limits(self, name: str) -> dict[str, tuple[int, str]]:
        """The most that the queue may hold of each bounded resource, and why."""
        queues = self._listers.list(Queue)
        kept = total(amounts_of(each.spec.guarantee.resource) for each in queues if each.name != name)
        limits = {
            resource: (max(0, int(self._size(resource)) - amount), "beside what other queues are guaranteed")
            for resource, amount in kept.items()
            if self._size(resource) < float("inf")
        }
        for resource, amount in amounts_of(self.get(name).spec.capability).items():
            is_bound = amount > 0 or resource not in ("cpu", "memory")
            if is_bound and amount <= limits.get(resource, (amount,))[0]:
                limits[resource] = amount, "by its capability"
        return limits

    def capability_for(self, name: str, more: Amounts) -> Amounts:
        """Where the queue's capability must rise to take that much more, and to what."""
        held, most = self._usage.now()[name], amounts_of(self.get(name).spec.capability)
        return Amounts({x: held[x] + more[x] for x in most if more[x] and held[x] + more[x] > most[x]})

    def caps(self, name: str) -> list[Cap]:
        found = []
        for resource, (most, cause) in self._limits(name).items():
            held = self._usage.now()[name][resource]
            shown = f"{amount_of(resource, most)} {resource} {cause}, and holds {amount_of(resource, held)}"
            found.append(Cap(resource, most - held, f'the Queue "{name}" may hold {shown}'))
        return found

    def _not_enqueued(self, name: str, reserved: Amounts, waiting: Mapping[str, Amounts]) -> str:
        """Why that much cannot be reserved in the queue, beside what the `waiting` groups of each queue reserve."""
        held, ours = self._usage.now(), waiting.get(name, Amounts())
        for cap in self.caps(name):
            if reserved[cap.resource] and reserved[cap.resource] + ours[cap.resource] > cap.left:
                return f"it reserves {amount_of(cap.resource, reserved[cap.resource])} {cap.resource}; {cap.message}"
        for resource, amount in (+reserved).items():
            taken = sum(each[resource] for each in (*held.values(), *waiting.values()))
            if amount > self._size(resource) or amount + taken > self._size(resource) * _OVERCOMMIT:
                return f"it reserves {amount_of(resource, amount)} {resource}, and the cluster has too little left"
        return ""

    def can_enqueue(self, group: Group, reserved: Amounts) -> bool:
        return not self._not_enqueued(group.queue, reserved, {})

    def enqueue(self, group: Group, reserved: Amounts, earlier: Mapping[str, Amounts]) -> Decision | None:
        """Why the group stays Pending, if it may. `earlier` is what the groups before it reserve and do not use."""
        if group.is_enqueued:
            return None
        if refusal := self._not_enqueued(group.queue, reserved, {}):
            return Decision(Verdict.DOES_NOT_FIT, f"Volcano does not enqueue it: {refusal}", "queue-quota")
        waiting = {name: self._in_queue[name] + earlier.get(name, Amounts()) for name in {*self._in_queue, *earlier}}
        if refusal := self._not_enqueued(group.queue, reserved, waiting):
            return Decision.undecided(f"Volcano may not enqueue it while other groups wait: {refusal}")
        return None

    @cached_property
    def _in_queue(self) -> dict[str, Amounts]:
        """What the enqueued PodGroups reserve that have no pods yet."""
        known, found = {each.stored.key for each in self._groups if each.stored}, defaultdict[str, Amounts](Counter)
        for each in self._listers.list(PodGroup):
            if each.status.phase == "Inqueue" and each.key not in known:
                found[each.spec.queue or "default"] += amounts_of(each.spec.min_resources or {})
        return found

    @cached_property
    def _demands(self) -> dict[str, Amounts]:
        """What each queue's pods request, whether they run or wait."""
        found = defaultdict[str, Amounts](Counter)
        for group in self._groups:
            found[group.queue].update(total(self._snapshot.requests(x.spec) for x in group.pods if not x.is_done))
        return found

    def _share(self, name: str, resource: str) -> float:
        """What the queue is sure to deserve: its part by weight, or all that the other queues leave."""
        others = {each: self.get(each).spec for each in self._demands if each != name}
        spec, size = self.get(name).spec, self._size(resource)
        weight = max(1, spec.weight)
        by_weight = size * weight / (weight + sum(max(1, each.weight) for each in others.values()))
        claimed = (max(self._demands[x][resource], amounts_of(others[x].guarantee.resource)[resource]) for x in others)
        return max(by_weight, size - sum(claimed), amounts_of(spec.guarantee.resource)[resource])

    def doubts(self, name: str, taken: Amounts, pods: Sequence[Pod]) -> Iterator[str]:
        """Why pods that have just been placed, and have `taken` that much, might not be."""
        held = self._usage.now()
        for resource in (each for each in +taken if each != "pods") if len(self._demands) > 1 else ():
            if held[name][resource] > self._share(name, resource):
                yield f'the Queue "{name}" would exceed its share of {resource}, which other queues want too'
        for queue in self._ancestors(name):
            spec, shown = queue.spec, f'the Queue "{queue.name}"'
            if spec.affinity != QueueAffinity():
                yield f"{shown} is tied to node groups, which we do not model"
            below = [x for x in held if x and any(each.name == queue.name for each in self._ancestors(x))]
            for resource, most in amounts_of(spec.capability).items():
                if _DEVICE_CLASS in resource:
                    is_over = self._exceeds_devices(resource, most, set(below), pods)
                else:
                    is_over = bool(most and taken[resource]) and sum(held[each][resource] for each in below) > most
                if is_over:
                    yield f"{shown} may exceed its capability of {resource}, which only the `capacity` plugin heeds"

    def _ancestors(self, name: str) -> list[Queue]:
        """From the queue itself upward."""
        found: dict[str, Queue] = {}
        while name and name not in found:
            found[name] = self.get(name)
            name = found[name].spec.parent
        return list(found.values())

    def _exceeds_devices(self, resource: str, most: int, queues: set[str], pods: Sequence[Pod]) -> bool:
        """A capacity, as in `memory.deviceclass/gpu`, is not added up: any device of the class may exceed it."""
        capacity, _, device_class = resource.partition(_DEVICE_CLASS)
        ours, count, is_asked = {pod.key for pod in pods}, 0, False
        for claim in self._snapshot.claims.values():
            users = {(claim.namespace, each.name) for each in claim.status.reserved_for}
            if claim.status.allocation and any(self._queue_of.get(each) in queues for each in users):
                asked = {x.name for x in claim.spec.devices.requests if device_class in _classes(x)}
                number = sum(x.request.partition("/")[0] in asked for x in claim.status.allocation.devices.results)
                count, is_asked = count + number, is_asked or bool(number and users & ours)
        return is_asked and (bool(capacity) or count > int(Quantity(most)))

    def reclaimable(self, name: str, wanted: Amounts) -> list[NamespacedName]:
        """The running pods of other queues that the `reclaim` action, where it is on, might evict for this one."""
        if len(self._demands) < 2:
            return []
        held, is_by_weight = self._usage.now(), not self.get(name).spec.deserved
        if is_by_weight and any(held[name][x] + wanted[x] > self._share(name, x) for x in +wanted if x != "pods"):
            return []

        def is_over(queue: Queue) -> bool:
            amounts = (+held[queue.name]).items()
            is_above = any(amount > self._share(queue.name, x) for x, amount in amounts if x != "pods")
            return queue.name != name and queue.spec.reclaimable and (is_above or not is_by_weight)

        over = {each for each in self._demands if is_over(self.get(each))}
        return [key for key in self._snapshot.node_of if self._queue_of.get(key) in over] if over else []


def _classes(request: Request) -> set[str]:
    return {each.device_class_name for each in (*request.first_available, request.exactly) if each}
