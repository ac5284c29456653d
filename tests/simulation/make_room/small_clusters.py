"""Seeded small clusters as plain numbers, with a brute force and a player of steps that use none of the product."""

import random
import re
import shlex
from collections import Counter
from functools import cache
from itertools import product
from typing import NamedTuple

from tests.support import manifests as m
from tests.support.policies import GPU

HOST = "kubernetes.io/hostname"
PRIORITY = 10
"""Of the pods that are asked about."""


class Node(NamedTuple):
    name: str
    gpus: int
    cpus: int
    rack: str


class Pod(NamedTuple):
    name: str
    gpus: int
    cpus: int
    has_port: bool = False
    shuns: bool = False
    """Whether it has anti-affinity for the others that have."""
    priority: int = PRIORITY
    is_owned: bool = True
    budget: str = ""


class Case(NamedTuple):
    nodes: tuple[Node, ...]
    running: tuple[tuple[Pod, str], ...]
    wanted: tuple[Pod, ...]
    rival: Pod | None
    """It is pending, and fits nowhere."""
    budgets: dict
    is_dra: bool
    is_pending: bool
    """Whether the wanted pods are stored. Otherwise they are a new Job's."""
    in_rack: bool


def takes(node, pods):
    """Whether the node can have all those pods."""
    is_within = sum(x.gpus for x in pods) <= node.gpus and sum(x.cpus for x in pods) <= node.cpus
    return is_within and sum(x.has_port for x in pods) <= 1 and sum(x.shuns for x in pods) <= 1


def on(node, placed):
    return [pod for pod, home in placed if home == node.name]


def draw(seed):
    dice = random.Random(seed)
    nodes = tuple(
        Node(f"n{i}", dice.choice((4, 4, 6)), dice.choice((6, 9, 16)), f"r{i % 2}") for i in range(dice.randint(3, 4))
    )
    running = []
    for i in range(dice.randint(6, 9)):
        traits = dice.random() < 0.15, dice.random() < 0.15, dice.choice((0, 0, 0, 0, 0, 0, PRIORITY, PRIORITY, 20))
        pod = Pod(
            f"p{i}",
            dice.choice((0, 1, 1, 1, 2, 2, 3)),
            dice.randint(1, 3),
            *traits,
            dice.random() < 0.9,
            dice.choice(("", "", "", "a", "b")),
        )
        if homes := [x for x in nodes if takes(x, [*on(x, running), pod])]:
            running.append(
                (pod, min(homes, key=lambda x: sum(y.gpus for y in on(x, running)) + 2 * dice.random()).name)
            )
    is_pending, copies = dice.random() < 0.5, dice.choice((1, 1, 2))

    def shape():
        gpus = dice.choice((3, 4, 4) if copies == 1 else (1, 2, 3, 3))
        return gpus, dice.choice((1, 2, 5)), dice.random() < 0.2, dice.random() < 0.2

    like = shape()
    wanted = tuple(Pod(f"w-{i}", *(shape() if is_pending else like)) for i in range(copies))
    rival = Pod("rival", dice.randint(2, 4), 1)
    # Only one pod can be named, and without a name every pending pod is asked about.
    has_rival = dice.random() < 0.7 and not (is_pending and copies > 1)
    has_rival &= not any(takes(x, [*on(x, running), rival]) for x in nodes)
    traits = dice.random() < 0.5, is_pending, not is_pending and copies > 1 and dice.random() < 0.5
    return Case(nodes, tuple(running), wanted, rival if has_rival else None, {"a": dice.randint(0, 2), "b": 1}, *traits)


def all_fit(case, placed):
    for homes in product(case.nodes, repeat=len(case.wanted)):
        after = [*placed, *((pod, home.name) for pod, home in zip(case.wanted, homes, strict=True))]
        is_together = not case.in_rack or len({each.rack for each in homes}) == 1
        if is_together and all(takes(each, on(each, after)) for each in homes):
            return True
    return False


def fewest_moves(case):
    """Breadth first through every move of every pod, each of which moves once at most. None if no moves help."""
    start = dict(case.running)
    level, moves = {frozenset(case.running)}, 0
    while level:
        if any(all_fit(case, placed) for placed in level):
            return moves
        following = set()
        for placed in level:
            away = Counter(pod.budget for pod, home in placed if home != start[pod])
            for pod, home in placed:
                is_allowed = not pod.budget or away[pod.budget] < case.budgets[pod.budget]
                if home == start[pod] and pod.is_owned and pod.priority <= PRIORITY and is_allowed:
                    homes = (x.name for x in case.nodes if x.name != home and takes(x, [*on(x, placed), pod]))
                    following |= {placed - {(pod, home)} | {(pod, each)} for each in homes}
        level, moves = following, moves + 1
    return None


def _written(case, pod):
    """The pod's labels and spec."""
    uses_claim = case.is_dra and pod.gpus
    limits = {"cpu": str(pod.cpus)} | ({GPU: str(pod.gpus)} if pod.gpus and not case.is_dra else {})
    spec = m.pod_spec(
        templates=[f"gpus-{pod.gpus}"] if uses_claim else [], limits=limits, priorityClassName=f"p{pod.priority}"
    )
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}] * pod.has_port
    if pod.shuns:
        term = {"labelSelector": {"matchLabels": {"shuns": "True"}}, "topologyKey": HOST}
        spec["affinity"] = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return {"pod-template-hash": pod.name, "budget": pod.budget, "shuns": str(pod.shuns)}, spec


def manifests(case):
    for value in (0, PRIORITY, 20):
        yield m.manifest("PriorityClass", f"p{value}", value=value, preemptionPolicy="Never")
    for name, allowed in case.budgets.items():
        status = {"observedGeneration": 1, "disruptionsAllowed": allowed}
        yield m.manifest(
            "PodDisruptionBudget", name, spec={"selector": {"matchLabels": {"budget": name}}}, status=status
        )
    yield from (m.device_class(), *(m.template(f"gpus-{n}", m.wish(n)) for n in range(1, 5)))
    free = {node.name: [f"gpu-{i}" for i in range(node.gpus)] for node in case.nodes}
    for node in case.nodes:
        room = {"cpu": str(node.cpus)} | ({} if case.is_dra else {GPU: str(node.gpus)})
        yield m.node(node.name, {HOST: node.name, "rack": node.rack}, room)
        yield from [m.resource_slice(m.gpus(node.gpus), node.name)] * case.is_dra
    pending = [*filter(None, [case.rival]), *(case.wanted if case.is_pending else ())]
    for pod, home in (*case.running, *((each, "") for each in pending)):
        labels, spec = _written(case, pod)
        meta = {"labels": labels, "uid": f"uid-{pod.name}", "resourceVersion": "7"}
        owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": pod.name, "uid": pod.name, "controller": True}
        meta |= {"ownerReferences": [owner]} if pod.is_owned and home else {}
        status = {"phase": "Running" if home else "Pending"}
        if case.is_dra and pod.gpus and home:
            status["resourceClaimStatuses"] = [{"name": f"gpus-{pod.gpus}", "resourceClaimName": pod.name}]
            yield m.holding(pod.name, *(free[home].pop() for _ in range(pod.gpus)), pool=home, reserved_for=[pod.name])
        spec |= {"nodeName": home, "preemptionPolicy": "Never"}
        yield m.manifest("Pod", pod.name, meta, spec=spec, status=status)
    if not case.is_pending:
        labels, spec = _written(case, case.wanted[0])
        template = {"metadata": {"labels": labels}, "spec": spec | {"restartPolicy": "Never"}}
        yield m.manifest("Job", "w", spec={"parallelism": len(case.wanted), "template": template})


class _State(NamedTuple):
    placed: frozenset
    pending: frozenset
    cordoned: frozenset = frozenset()
    tainted: frozenset = frozenset()
    tolerant: frozenset = frozenset()


def endings(case, steps):
    """Every way in which the steps can end, if any pending pod may take any node with room between any two of them.

    Each is the pods with their nodes, or None if a wait never ends.
    """
    pods = {pod.name: pod for pod, _ in case.running} | {pod.name: pod for pod in case.wanted}
    names = {node.name for node in case.nodes}

    def bindings(state):
        for pod in state.pending:
            for node in case.nodes:
                is_open = node.name not in state.cordoned and (node.name not in state.tainted or pod in state.tolerant)
                if is_open and takes(node, [*on(node, state.placed), pod]):
                    yield state._replace(placed=state.placed | {(pod, node.name)}, pending=state.pending - {pod})

    def after(index, state):
        """None while it waits."""
        step = steps[index]
        text, homes = step.command, {pod.name: home for pod, home in state.placed}
        nodes = names.intersection(shlex.split(text))
        subject = steps[index - 1].command if "$found" in text else text
        named = re.search(r"(?:pod-template-hash=|job-name=|pods?/)([\w-]+)", subject)
        match step.action:
            case "cordon" | "uncordon":
                return state._replace(
                    cordoned=state.cordoned | nodes if step.action == "cordon" else state.cordoned - nodes
                )
            case "taint" | "untaint":
                return state._replace(
                    tainted=state.tainted | nodes if step.action == "taint" else state.tainted - nodes
                )
            case "evict":
                pod = pods[named[1]]
                return state._replace(placed=state.placed - {(pod, homes[pod.name])}, pending=state.pending | {pod})
            case "check" | "prepare":
                return state
            case "tolerate":
                return state._replace(tolerant=state.tolerant | {pods[named[1]]})
            case "create":
                tolerant = state.tolerant.union(case.wanted if "toleration" in step.message else ())
                return state._replace(pending=state.pending.union(case.wanted), tolerant=tolerant)
        if "none_left" in text:
            return state
        if "PodScheduled" in text:
            return state if homes.keys() >= set(re.findall(r"pod/(\S+)", text)) else None
        if named[1] == "w":
            return None if state.pending.intersection(case.wanted) else state
        where = re.search(r"spec.nodeName=(\w*)", text)
        is_met = homes.get(named[1], "") == where[1] if where else named[1] in homes
        return state if is_met else None

    @cache
    def explore(index, state):
        found = (
            set().union(*(explore(index, each) for each in bindings(state))) if index > 1 else set()
        )  # the first is the prologue
        if index == len(steps):
            return found or {state.placed}
        following = after(index, state)
        return found | explore(index + 1, following) if following else found or {None}

    pending = frozenset([*filter(None, [case.rival]), *(case.wanted if case.is_pending else ())])
    return explore(0, _State(frozenset(case.running), pending))
