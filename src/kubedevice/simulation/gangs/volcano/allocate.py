"""Volcano's `allocate` and `backfill` actions, for one gang."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from kubedevice.model.core import Pod, whole_number
from kubedevice.model.quantity import NANO
from kubedevice.scheduling.gang import ANYWHERE, Blocker, Decision, Domain, Gang
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.scheduling.plugins.node_resources_fit import amount_of
from kubedevice.scheduling.snapshot import NodeSet
from kubedevice.simulation.admission.priority import with_priority
from kubedevice.simulation.gangs.batch import UNLISTED_IS_UNLIMITED, Amounts, requests, total
from kubedevice.simulation.gangs.domains import told
from kubedevice.simulation.gangs.levels import in_lowest_level
from kubedevice.simulation.gangs.trial import Trial
from kubedevice.simulation.gangs.volcano.groups import Group, role_of
from kubedevice.simulation.gangs.volcano.hyper_nodes import HyperNodes
from kubedevice.simulation.gangs.volcano.queues import Cap

_FITS = Decision(Verdict.FITS)
Order = Callable[[Pod], tuple[int, ...]]


def is_best_effort(amounts: Mapping[str, int]) -> bool:
    """Claims do not count, so a pod with nothing but a claim is one."""
    return not any(amount for name, amount in amounts.items() if name != "pods")


def task_order(pod: Pod, trial: Trial) -> tuple[int, ...]:
    """By priority, then by the number that ends the name. So the tasks of a job take turns."""
    stated, parts = whole_number(pod.metadata.annotations.get("volcano.sh/task-priority", "")), pod.name.split("-")
    priority = (with_priority(pod.spec, trial.snapshot.listers).priority or 0) if stated is None else stated
    return -priority, (whole_number(parts[-1]) or 0) if len(parts) > 2 else 0


class Allocation:
    """Places the fewest pods with which the gang is ready, in the lowest tier that takes them, and then the others."""

    def __init__(self, gang: Gang, trial: Trial, reserved: Amounts, caps: Sequence[Cap], order: Order) -> None:
        """`reserved` are its `minResources`, and `caps` what its queue has left."""
        self._gang, self._trial, self._reserved, self._caps = gang, trial, reserved, caps
        self._group: Group = gang.details
        self._requests = {pod.key: requests(pod, trial) for pod in gang.pods}
        self.best_effort = [pod for pod in gang.pods if is_best_effort(self._requests[pod.key])]
        self._parts = list(gang.tree())
        self._part_of = {pod.key: part for part in self._parts for pod in (*_waiting(part), *part.running)}
        self._set_of = {pod.key: each for part in self._parts for each in part.pod_sets for pod in each.pods}
        skipped = {pod.key for pod in self.best_effort}
        self._tasks = {x: sorted((p for p in _waiting(x) if p.key not in skipped), key=order) for x in self._parts}
        self._taken = Amounts()
        self._ready = Counter[object]()
        """How many pods count as placed: in all under None, by role, by part, and whole subgroups by policy."""
        succeeded = [pod for pod in self._group.pods if pod.is_done]
        self._ready.update(map(role_of, succeeded))
        for pod in (*gang.bound, *self.best_effort):
            self._count(pod, 1)
        spec = self._group.spec
        self._needs: dict[object, int] = {None: gang.min_count}
        self._needs |= {(each.name,): each.min_sub_groups for each in spec.sub_group_policy}
        # The tasks' own minimums count only if they add up to no more than the gang's.
        if sum(spec.min_task_member.values()) <= gang.min_count + len(succeeded):
            self._needs |= spec.min_task_member.items()
        has_topology = any(part.topology != ANYWHERE for part in self._parts)
        self._idle = {name: node.left.copy() for name, node in trial.snapshot.nodes.items()} if has_topology else {}
        self._idle_in: dict[tuple[NodeSet, str], float] = {}

    def run(self) -> Decision:
        """The pods of a refusal are still placed if it `holds`."""
        gang, trial = self._gang, self._trial
        decision = self._in_tiers(gang, self._least, self._reserved) if not self._is_ready() else _FITS
        if not decision.fits:
            return self._refusal(gang, decision)
        blocker = self._rest() or decision.blocker
        unplaced = []
        for pod in self.best_effort:
            if not (outcome := trial.place(pod)).node:
                unplaced.append(Blocker(pod, outcome))
                self._count(pod, -1)
        if self._is_ready():
            return replace(decision, blocker=blocker or next(iter(unplaced), None))
        placed = Domain("", "", trial.nodes, sum(pod.key in trial.placed for pod in gang.pods))
        decision = told(gang, Decision(Verdict.DOES_NOT_FIT, domains=(placed,), blocker=unplaced[0], holds=True))
        if self._group.wants_all:
            return decision
        note = "Volcano binds the others anyway, since it takes a pod that requests no CPU or memory as placed"
        return replace(decision, message=f"{decision.message}; {note}")

    def _is_ready(self) -> bool:
        return all(self._ready[key] >= least for key, least in self._needs.items())

    def _count(self, pod: Pod, sign: int) -> None:
        part, ready = self._part_of[pod.key], self._ready
        was_whole = ready[part] >= part.min_count
        for key in (None, role_of(pod), part):
            ready[key] += sign
        if part is not self._gang:
            ready[(part.details,)] += (ready[part] >= part.min_count) - was_whole

    def _place(self, pod: Pod, nodes: NodeSet = -1) -> Outcome:
        amounts, trial = self._requests[pod.key], self._trial
        for cap in self._caps:
            if amounts.get(cap.resource) and self._taken[cap.resource] + amounts[cap.resource] > cap.left:
                trial.refused[pod.key] = outcome = Outcome(Verdict.DOES_NOT_FIT, cap.message, code="queue-quota")
                trial.snapshot.on_undo(lambda: trial.refused.pop(pod.key, None))
                return outcome
        if (outcome := trial.place(pod, nodes)).node:
            self._count(pod, 1)
            self._taken.update(amounts)
            trial.snapshot.on_undo(partial(self._count, pod, -1))
            trial.snapshot.on_undo(partial(self._taken.subtract, amounts))
        return outcome

    def _unplaced(self, part: Gang) -> list[Pod]:
        return [pod for pod in self._tasks[part] if pod.key not in self._trial.placed]

    def _until(self, is_done: Callable[[], bool], part: Gang, choices: Sequence[NodeSet] = (-1,)) -> Blocker | None:
        """Places the part's own pods, each in the first of the choices that takes it. One refusal ends a task."""
        blocker, failed = None, set[object]()
        for pod in self._unplaced(part):
            if is_done():
                break
            if (task := role_of(pod) or self._set_of[pod.key]) in failed:
                continue
            for nodes in choices:
                if (outcome := self._place(pod, nodes)).node:
                    break
            else:
                blocker = blocker or Blocker(pod, outcome)
                failed.add(task)
        return blocker

    def _held(self, part: Gang) -> NodeSet:
        placed = self._trial.placed
        new = (placed[pod.key][1].node for pod in part.pods if pod.key in placed)
        return self._trial.snapshot.named([*new, *(pod.spec.node_name for pod in part.bound)])

    def _in_tiers(self, part: Gang, attempt: Callable[[], Decision], reserved: Mapping[str, int]) -> Decision:
        """A HyperNode is passed over unless it has room for what is reserved, and for all the part's own pods."""
        trial, held = self._trial, self._held(part)
        pods = [pod for each in part.tree() for pod in self._unplaced(each)]
        wanted = Amounts(reserved) | total(self._requests[pod.key] for pod in self._unplaced(part))

        def in_domain(domain: Domain) -> Decision:
            decision = attempt()
            if decision.fits and part.topology != ANYWHERE and not held and (lack := self._lack(domain, wanted)):
                return Decision(Verdict.DOES_NOT_FIT, lack)
            return decision

        levels = trial.snapshot.shared(HyperNodes).levels(part.topology, held)
        least = part.min_count - self._ready[None if part is self._gang else part]
        return in_lowest_level(trial, levels, pods, least, in_domain)

    def _lack(self, domain: Domain, wanted: Amounts) -> str:
        for name, amount in wanted.items():
            if (key := (domain.nodes, name)) not in self._idle_in:
                unlisted = float("inf") if name in UNLISTED_IS_UNLIMITED else 0
                nodes = self._trial.snapshot.nodes_in(domain.nodes)
                self._idle_in[key] = sum(self._idle[node.name].get(name, unlisted) for node in nodes)
            if amount > (idle := self._idle_in[key]):
                shown = amount // NANO if name == "pods" else amount_of(name, amount)
                return (
                    f"with a network topology Volcano wants room for every waiting pod and for `minResources`, "
                    f"which is {shown} {name}, and {amount_of(name, int(idle))} is free"
                )
        return ""

    def _least(self) -> Decision:
        """Places pods until the gang is ready: first the subgroups that it needs, and then its other parts in turn."""
        gang, message = self._gang, ""
        if not gang.subgroups:
            blocker = self._until(self._is_ready, gang)
        else:
            blocker, seen, needed = None, Counter[str](), set[Gang]()
            for part in gang.subgroups:
                seen[part.details] += 1
                needed |= {part} if seen[part.details] <= self._needs[(part.details,)] else set()
            parts = sorted(self._parts, key=lambda part: part not in needed)
            for part in parts:
                if self._is_ready():
                    break
                if part is gang:
                    blocker = self._until(lambda: self._ready[gang] > 0, gang) or blocker
                elif not (decision := self._whole(part)).fits:
                    message = message or self._refusal(part, decision).message
                    blocker = blocker or decision.blocker
            for part in parts:
                blocker = self._more(part, self._is_ready, (-1,)) or blocker
        if self._is_ready():
            return replace(_FITS, blocker=blocker)
        return Decision(Verdict.DOES_NOT_FIT, message or self._short_task(blocker), blocker=blocker)

    def _short_task(self, blocker: Blocker | None) -> str:
        short = (key for key, least in self._needs.items() if isinstance(key, str) and self._ready[key] < least)
        if self._ready[None] < self._gang.min_count or not (task := next(short, "")):
            return ""
        why = f"; {blocker.pod.name}: {blocker.outcome.message}" if blocker else ""
        return f'the task "{task}" needs {self._needs[task]}, and gets {self._ready[task]}{why}'

    def _whole(self, part: Gang) -> Decision:
        """Places a subgroup's least number of pods, or none."""

        def is_whole() -> bool:
            return self._ready[part] >= part.min_count

        def attempt() -> Decision:
            blocker = self._until(is_whole, part)
            return _FITS if is_whole() else Decision(Verdict.DOES_NOT_FIT, blocker=blocker)

        return _FITS if is_whole() else self._in_tiers(part, attempt, {})

    def _around(self, part: Gang) -> list[NodeSet]:
        """Where further pods of a part may go, the nearest to its others first."""
        levels = self._trial.snapshot.shared(HyperNodes).levels(part.topology, self._held(part))
        return [nodes for _, domains in levels for nodes in domains.values()]

    def _more(self, part: Gang, is_done: Callable[[], bool], outer: Iterable[NodeSet]) -> Blocker | None:
        """Places the pods of a part beyond its least number."""
        if is_done() or not self._unplaced(part):
            return None
        if part is self._gang:
            return self._until(is_done, part, list(outer) or [0])
        if self._ready[part] < part.min_count:
            return None
        return self._until(is_done, part, [each & nodes for each in self._around(part) for nodes in outer] or [0])

    def _rest(self) -> Blocker | None:
        gang, blocker = self._gang, None
        if not any(map(self._unplaced, self._parts)):
            return None
        if not self._held(gang) and gang.topology != ANYWHERE:  # it needed none, and the first fixes the HyperNode
            self._needs[None] = self._ready[None] + 1
            decision = self._in_tiers(gang, self._least, self._reserved)
            self._needs[None] = gang.min_count
            if not decision.fits:
                return decision.blocker
        around = self._around(gang)
        for part in gang.subgroups:
            for nodes in around:
                with self._trial.confined(nodes):
                    if (decision := self._whole(part)).fits:
                        break
                    blocker = decision.blocker
        for part in self._parts:
            blocker = self._more(part, lambda: False, around) or blocker
        return blocker

    def _refusal(self, part: Gang, decision: Decision) -> Decision:
        if not decision.domains:
            cause = "its running pods are in none" if part.bound else "there is none"
            message = f"the {part} must be inside one HyperNode of {part.topology.required} or lower, but {cause}"
            return Decision(Verdict.DOES_NOT_FIT, message, "gang-topology")
        decision = told(part, decision)
        if decision.blocker and decision.blocker.outcome.code == "queue-quota":
            return replace(decision, code="queue-quota", domains=())
        return decision


def _waiting(part: Gang) -> list[Pod]:
    return [pod for each in part.pod_sets for pod in each.pods]
