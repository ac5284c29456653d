"""`--make-room` from manifests to moves and steps. Most nodes have four GPUs of a device plugin."""

import json
import re
import shlex

import pytest

import kubedevice
from tests.support import batch_schedulers as batch
from tests.support import gangs, kueue
from tests.support.command import EXAMPLES, call
from tests.support.manifests import (
    DRIVER,
    claim,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.policies import GPU, priority_class, replicas
from tests.support.scheduler_configs import fit

HOST = "kubernetes.io/hostname"
ANYTHING = [{"operator": "Exists"}]


def hosts(count=3, size=4, **more):
    return [node(f"n{i}", {HOST: f"n{i}", "zone": f"z{i // 2}"}, {GPU: str(size)}, **more) for i in range(count)]


def owned(name, on, size=1, kind="ReplicaSet", owner=None, meta=None, **spec):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner or name, "uid": "u", "controller": True}
    meta = {"ownerReferences": [reference], "labels": {"app": owner or name}} | (meta or {})
    return running(name, on, meta=meta, **{"limits": {GPU: size} if size else {}} | spec)


def fixed(on, size):
    return running(f"fixed-{on}", on, limits={GPU: size})


def pending(name="big", size=4, meta=None, **spec):
    meta = {"uid": f"uid-{name}", "resourceVersion": "7"} | (meta or {})
    return pod(name, meta=meta, status={"phase": "Pending"}, **{"limits": {GPU: size} if size else {}} | spec)


def budget(app="a", **spec):
    return manifest("PodDisruptionBudget", "b", spec={"selector": {"matchLabels": {"app": app}}, **spec})


def apart(app, key=HOST):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def with_claim(name, on, *devices, count=None, **result):
    """A pod and the claim that was made for it. The input lacks the template."""
    status = {"resourceClaimStatuses": [{"name": "own", "resourceClaimName": name}]}
    held = holding(name, *devices, pool=on, reserved_for=[name], **result)
    held["spec"] = claim(name, count)["spec"] if count else held["spec"]
    return [owned(name, on, 0, templates=["own"], status=status), held]


def ask(*objects, **options):
    return kubedevice.plan(list(objects), make_room=True, **options)


def moves(plan):
    return [f"{each.pod.removeprefix('default/')} {each.from_node}>{each.to_node}" for each in plan.moves]


def brief(plan):
    """The steps but for waiting, each with the nodes or the pod that it is about."""
    found = []
    for step in (each for each in plan.room.steps if each.action not in ("prepare", "wait")):
        words = shlex.split(step.command)
        named = [each for each in words if each.startswith("n") and each[1:].isdigit() and step.action != "check"]
        found.append(
            " ".join([step.action, *([json.loads(words[2])["metadata"]["name"]] if step.action == "evict" else named)])
        )
    return ", ".join(found)


def card(name):
    """It splits into four quarters or two halves."""
    parts = {f"{name}-q{i}": [i] for i in range(4)} | {f"{name}-h{i}": [2 * i, 2 * i + 1] for i in range(2)}
    return [device(x, {"size": len(of)}, uses={name: {f"s{i}": 1 for i in of}}) for x, of in parts.items()]


def cards(on, *names):
    counters = {name: {f"s{i}": 1 for i in range(4)} for name in names}
    devices = [each for name in names for each in card(name)]
    return [
        node(on),
        resource_slice(devices, on, of=2),
        resource_slice([], on, f"{on}-counters", of=2, counters=counters),
    ]


def part(size):
    return wish(where=f'device.attributes["{DRIVER}"].size == {size}')


def share(name, on, card, amount):
    result = {"shareID": f"00000000-0000-0000-0000-00000000000{amount}", "consumedCapacity": {"memory": str(amount)}}
    return with_claim(name, on, card, count=wish(capacity={"memory": str(amount)}), **result)


SHAREABLE = [device(f"gpu-{i}", capacity={"memory": 8}, allowMultipleAllocations=True) for i in range(2)]
DRA = [
    device_class(),
    template("four", wish(4)),
    *(x for i in range(3) for x in (node(f"n{i}"), resource_slice(gpus(4), f"n{i}"))),
]
FULLER = [fixed("n1", 3), fixed("n2", 2)]
PORT = [{"name": "main", "image": "app", "ports": [{"containerPort": 80, "hostPort": 80}]}]
_N0 = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["n0"]}]}]}
ON_N0 = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _N0}}
ONLY_N0 = {"nodeSelector": {HOST: "n0"}}

FOUND = {
    "one large pod rather than two small ones": (
        [*hosts(), owned("a", "n0"), owned("b", "n0"), owned("c", "n1", 2), fixed("n2", 2), pending()],
        ["c n1>n2"],
    ),
    "a chain": (
        [*hosts(), owned("a", "n0", 2), fixed("n1", 2), owned("b", "n1"), fixed("n2", 3), pending()],
        ["b n1>n2", "a n0>n1"],
    ),
    "a swap through the node itself": (
        [*hosts(2), owned("a", "n0", 2), fixed("n1", 2), owned("b", "n1"), pending(size=3)],
        ["b n1>n0", "a n0>n1"],
    ),
    "a budget that allows both": (
        [*hosts(), *(owned(x, "n0", owner="a") for x in "ab"), *FULLER, budget(minAvailable=0), pending()],
        ["a n0>n1", "b n0>n2"],
    ),
    "memory": (
        [*hosts(2), owned("a", "n0", limits={"memory": "6Gi"}), pending(limits={"memory": "4Gi"}, **ONLY_N0)],
        ["a n0>n1"],
    ),
    "a port": ([*hosts(2), owned("a", "n0", containers=PORT), pending(containers=PORT, **ONLY_N0)], ["a n0>n1"]),
    "anti-affinity in a zone": (
        [*hosts(), owned("a", "n1"), pending(affinity=apart("a", "zone"), **ONLY_N0)],
        ["a n1>n2"],
    ),
    "another pod's anti-affinity": (
        [*hosts(), owned("a", "n1", affinity=apart("b", "zone")), pending(meta={"labels": {"app": "b"}}, **ONLY_N0)],
        ["a n1>n2"],
    ),
    "a claim that two pods share": (
        [
            *DRA,
            *(owned(x, "n0", 0, claims=["both"]) for x in "ab"),
            holding("both", "gpu-0", pool="n0", reserved_for="ab"),
            holding("x", "gpu-0", "gpu-1", "gpu-2", "gpu-3", pool="n1", reserved_for="x"),
            holding("y", "gpu-0", pool="n2", reserved_for="y"),
            pending(size=0, templates=["four"]),
        ],
        ["a n0>n2", "b n0>n2"],
    ),
    "another partition of the same card": (
        [
            device_class(),
            template("half", part(2)),
            *cards("n0", "c"),
            *with_claim("a", "n0", "c-q0", count=part(1)),
            *with_claim("b", "n0", "c-q3", count=part(1)),
            pending(size=0, templates=["half"]),
        ],
        ["b n0>n0"],
    ),
    "a share of another card": (
        [
            device_class(),
            template("all", wish(capacity={"memory": "8"})),
            node("n0"),
            resource_slice(SHAREABLE, "n0"),
            *share("a", "n0", "gpu-0", 3),
            *share("b", "n0", "gpu-1", 4),
            pending(size=0, templates=["all"]),
        ],
        ["b n0>n0"],
    ),
    "two pods": (
        [
            *hosts(4),
            *(owned(f"a{i}", f"n{i}") for i in range(3)),
            fixed("n3", 2),
            pending(),
            pending("other", 3),
            pending("last"),
        ],
        ["a0 n0>n3", "a1 n1>n3"],
    ),
}


@pytest.mark.parametrize("name", FOUND)
def test_it_finds_the_fewest_moves(name):
    objects, expected = FOUND[name]
    assert not kubedevice.plan(objects).fits
    plan = ask(*objects)
    assert moves(plan) == expected
    assert (plan.fits, plan.room.proven, plan.room.lower_bound) == (True, True, len(expected))
    homes = {f"{each.namespace}/{each.name}": each.node for each in plan.pods}
    assert all(homes[each.pod] == each.to_node for each in plan.moves)


def in_the_way(*more, **fields):
    return [*hosts(), owned("a", "n0", **fields), *FULLER, pending(), *more]


DELETED = {"deletionTimestamp": "2026-01-01T00:00:00Z", "resourceVersion": "7"}
PVC = {"accessModes": ["ReadWriteMany"], "resources": {"requests": {"storage": "1Gi"}}}
_POD_A = {"kind": "Pod", "namespace": "default", "name": "a", "uid": "u-a"}
KILL_FAILED = {"apiVersion": "v1", "kind": "Event", "metadata": {"name": "e"}, "involvedObject": _POD_A}
KILL_FAILED |= {"type": "Warning", "reason": "FailedKillPod", "message": "no answer"}
NO_RETRY = replicas(1, "Job", "a", meta={"resourceVersion": "7"}, fields={"backoffLimit": 0})
NOT_FOUND = {
    "no controller": ([*hosts(), fixed("n0", 1), *FULLER, pending()], "it has no controller"),
    "more important": (in_the_way(priority=1), "default/a cannot be moved: it is more important"),
    "a daemon": (in_the_way(kind="DaemonSet"), "it belongs to its node"),
    "an unknown controller": (in_the_way(kind="Widget"), "whether its Widget would create it again"),
    "a Job that would fail": (in_the_way(NO_RETRY, kind="Job"), "past its backoffLimit of 0"),
    "a budget": (in_the_way(budget(minAvailable=1)), "the PodDisruptionBudget default/b allows no disruption"),
    "a budget for only one": (
        in_the_way(owned("b", "n0", owner="a"), budget(minAvailable=1)),
        "the PodDisruptionBudget default/b allows only 1 disruption",
    ),
    "a StatefulSet's pod with a finalizer": (
        in_the_way(kind="StatefulSet", meta={"finalizers": ["example.com/keep"]}),
        "while its finalizer example.com/keep keeps it",
    ),
    "an annotation": (in_the_way(meta={"annotations": {"karpenter.sh/do-not-disrupt": "true"}}), "forbids it"),
    "a pod that tolerates a cordon": (in_the_way(tolerations=ANYTHING), "a cordon cannot steer its replacement"),
    "another scheduler's": (in_the_way(schedulerName="other"), "the scheduler other"),
    "a queue's": (in_the_way(meta={"labels": kueue.QUEUED["labels"]}), "a queue or a job's operator manages it"),
    "a pinned pod": (in_the_way(**ONLY_N0), "would find no other node: node(s) didn't match Pod's node affinity"),
    "a volume that is being deleted": (
        in_the_way(
            manifest("PersistentVolumeClaim", "d", DELETED, spec=PVC),
            volumes=[{"name": "d", "persistentVolumeClaim": {"claimName": "d"}}],
        ),
        'its replacement would not run: persistentvolumeclaim "d" is being deleted',
    ),
    "a terminating pod that is stuck": (
        [*hosts(1), owned("a", "n0", meta=DELETED | {"uid": "u-a"}), KILL_FAILED, pending()],
        "capacity is short",
    ),
    "a terminating daemon": (in_the_way(kind="DaemonSet", meta=DELETED), "it is being deleted already"),
    "a replacement that would preempt": (
        [*hosts(), owned("a", "n0", 3, priority=5), *FULLER, pending(priority=5, preemptionPolicy="Never")],
        "its replacement would find no other node",
    ),
    "capacity": (
        [*hosts(2), owned("a", "n0", 2), owned("b", "n1", 3), pending()],
        f"capacity is short: it takes 4 of {GPU}, and all the nodes together have 3 free",
    ),
    "too large for any node": ([*hosts(), owned("a", "n0"), pending(size=5)], "no node would take default/big"),
    "a missing claim": ([*hosts(), pending(claims=["absent"])], "it is not room that default/big lacks"),
}


@pytest.mark.parametrize("name", NOT_FOUND)
def test_it_says_why_no_moves_help(name):
    objects, cause = NOT_FOUND[name]
    plan = ask(*objects)
    assert (plan.fits, plan.moves, plan.room.steps, plan.room.proven) == (False, (), (), True)
    assert cause in "\n".join(plan.room.details)
    assert plan.pods == kubedevice.plan(objects).pods


def test_it_names_the_quota_that_would_refuse_a_replacement():
    plan = ask(*in_the_way(manifest("ResourceQuota", "q", spec={"hard": {"pods": "2"}})))
    assert "its replacement would not run: the ResourceQuota default/q refuses" in "\n".join(plan.room.details)


def ending(on, size, name="t", **more):
    return owned(name, on, size, meta=DELETED, **more)


TERMINATING = {
    "waiting is enough": ([*in_the_way(), hosts(4)[3], ending("n3", 4)], [], "t"),
    "one ends and one moves": (in_the_way(ending("n0", 1)), ["a n0>n1"], "t a"),
    "a replacement needs its place": (
        [*hosts(2), owned("a", "n0"), fixed("n1", 3), ending("n1", 1), pending()],
        ["a n0>n1"],
        "t a",
    ),
    "one that is not in the way": (in_the_way(ending("n1", 1)), ["a n0>n2"], "a"),
    "one that repels from another node": (
        [*hosts(), ending("n1", 0), pending(affinity=apart("t", "zone"), **ONLY_N0)],
        [],
        "t",
    ),
}


@pytest.mark.parametrize("name", TERMINATING)
def test_the_steps_wait_for_the_terminating_pods_whose_room_they_need(name):
    objects, expected, awaited = TERMINATING[name]
    assert not kubedevice.plan(objects).fits
    plan = ask(*objects)
    assert (moves(plan), plan.fits, plan.room.proven, plan.room.lower_bound) == (expected, True, True, len(expected))
    assert re.findall(r"'default/(\w+) to end'", "\n".join(x.command for x in plan.room.steps)) == awaited.split()


def test_a_replacement_may_land_where_a_pod_is_terminating():
    assert ask(*in_the_way(ending("n1", 1))).room.unsteered == ("default/a",)


def test_a_replacement_is_known_by_the_labels_of_its_template():
    owner = replicas(1, "ReplicaSet", "a", meta={"resourceVersion": "7"}, limits={GPU: 1})
    labels = owner["spec"]["template"]["metadata"]["labels"]
    plan = ask(*in_the_way(owner, meta={"labels": labels | {"leader": "true"}}))
    (wait,) = (shlex.split(each.command) for each in plan.room.steps if "the replacement" in each.command)
    assert wait[wait.index("-l") + 1] == ",".join(map("=".join, labels.items()))


def test_room_is_kept_from_the_pod_that_a_stateful_set_creates_once_its_own_has_ended():
    plan = ask(*hosts(1), ending("n0", 4, kind="StatefulSet"), pending())
    assert brief(plan) == "cordon n0, taint n0, uncordon n0, tolerate, untaint n0"


def test_nothing_moves_if_all_fits():
    plan = ask(*hosts(), owned("a", "n0"), pending())
    assert (plan.fits, plan.to_dict()["moves"], plan.room.steps) == (True, [], ())


def test_a_pod_does_not_move_for_a_less_important_one_because_a_more_important_one_waits_too():
    cluster = [*hosts(), owned("a", "n0", priority=5), owned("b", "n1", priority=5), fixed("n2", 2)]
    urgent = pending("urgent", priority=9, preemptionPolicy="Never")
    assert len(ask(*cluster, urgent).moves) == 1
    assert not ask(*cluster, urgent, pending()).fits


NEW = pod("new", limits={GPU: 4})
STEPS = {
    "only the node itself is cordoned": (in_the_way(), "cordon n0, evict a, uncordon n0"),
    "also if the places are few": (
        [*hosts(), *(owned(x, "n0") for x in "abc"), fixed("n1", 2), fixed("n2", 2), pending()],
        "cordon n0, evict a, evict b, evict c, uncordon n0",
    ),
    "a replacement is kept from the place of the next": (
        [*hosts(), owned("a", "n0"), owned("b", "n0", nodeSelector={HOST: "n1"}), *FULLER, pending()],
        "cordon n0 n1, evict a, uncordon n1, evict b, uncordon n0",
    ),
    "pods that share a claim are kept from a node that would take only one": (
        [
            *DRA,
            node("n3"),
            resource_slice(gpus(4), "n3"),
            *(owned(x, "n0", claims=["both"], limits={"cpu": 3}) for x in "ab"),
            holding("both", "gpu-0", pool="n0", reserved_for="ab"),
            running("x", "n1", limits={"cpu": 4}),
            pending(size=0, templates=["four"], affinity=ON_N0),
        ],
        "cordon n0 n1, evict a, evict b, uncordon n0 n1",
    ),
    "a new pod comes last": ([*in_the_way()[:-1], NEW], "cordon n0, evict a, uncordon n0, create"),
    "a taint keeps the room from a pending pod": (
        [*in_the_way(), NEW],
        "cordon n0, evict a, taint n0, uncordon n0, create, tolerate, untaint n0",
    ),
    "a pending pod may have come already": (
        [*in_the_way()[:-1], pending("small", 0), NEW],
        "cordon n0, check, evict a, taint n0, uncordon n0, create, tolerate, untaint n0",
    ),
    "a pending pod is kept from preempting where a chain has passed": (
        [
            *hosts(),
            owned("a", "n0", 2, priority=5),
            fixed("n1", 2),
            owned("b", "n1", priority=5),
            running("c", "n2", limits={GPU: 3}, priority=5),
            pending(priority=5),
        ],
        "cordon n0 n1, evict b, taint n1, uncordon n1, evict a, tolerate, uncordon n0, untaint n1",
    ),
    "a node that was cordoned stays so": (
        [
            hosts()[0],
            hosts(unschedulable=True)[1],
            hosts()[2],
            owned("a", "n1"),
            pending(affinity=apart("a", "zone"), **ONLY_N0),
        ],
        "cordon n0, evict a, uncordon n0",
    ),
}


@pytest.mark.parametrize("name", STEPS)
def test_the_steps(name):
    objects, expected = STEPS[name]
    assert brief(ask(*objects)) == expected


def test_a_new_workload_is_told_its_toleration():
    plan = ask(*in_the_way(), replicas(1, "Job", limits={GPU: 4}))
    taint, create = (next(x for x in plan.room.steps if x.action == each) for each in ("taint", "create"))
    value = taint.command.rpartition("=")[2].removesuffix(":NoSchedule")
    assert f'the Job default/w with the toleration {{key: kubedevice.io/make-room, value: "{value}"' in create.message
    assert {each.name: each.node for each in plan.pods if each.name in ("big", "w-0")} == {"big": "", "w-0": "n0"}


def test_there_are_no_steps_if_a_pending_pod_ignores_cordons():
    plan = ask(*in_the_way()[:-1], pending(tolerations=ANYTHING), NEW)
    assert (plan.fits, plan.moves, plan.room.proven, plan.room.lower_bound) == (False, (), False, 1)
    assert "default/big tolerates a cordon" in plan.room.details[0]


def test_no_moves_let_another_pending_pod_preempt():
    cluster = [
        *hosts(),
        owned("a", "n0", priority=5),
        fixed("n0", 2),
        *(running(x, x, limits={GPU: 3}, priority=5) for x in ("n1", "n2")),
    ]
    new = pod("new", limits={"cpu": 8}, priorityClassName="five", **ONLY_N0)
    cluster[3]["spec"]["containers"][0]["resources"]["limits"]["cpu"] = 1
    cluster += [new, priority_class("five", 5, preemptionPolicy="Never")]
    assert moves(ask(*cluster)) == ["a n0>n1"]
    plan = ask(*cluster, pending(priority=5))
    assert not plan.moves
    assert "default/big would then preempt default/fixed-n0" in plan.room.details[0]


def test_a_pending_pod_that_fits_keeps_a_node():
    cluster = [*hosts(), owned("a", "n0"), fixed("n1", 3), fixed("n2", 3), NEW]
    assert ask(*cluster, pending("small", 1)).fits
    assert not ask(*cluster, pending("small", 1), pending("second", 1)).fits


@pytest.mark.parametrize(("strategy", "expected"), [("LeastAllocated", "n2"), ("MostAllocated", "n1")])
def test_a_replacement_lands_as_the_scheduler_is_configured(strategy, expected):
    config = fit(strategy, resources=[{"name": GPU, "weight": 1}])
    assert moves(ask(*in_the_way(), scheduler_config=config)) == [f"a n0>{expected}"]


def test_a_large_cluster_needs_one_cordon():
    pods = [owned(f"a{i}-{j}", f"n{i}", owner=f"a{i}") for i in range(120) for j in range(3)]
    plan = ask(*hosts(120), *pods, pending())
    assert brief(plan) == "cordon n0, evict a0-0, evict a0-1, evict a0-2, uncordon n0"
    assert (plan.room.proven, len(plan.room.unsteered)) == (True, 3)


def test_an_answer_that_is_not_proven_has_its_lower_bound(monkeypatch):
    monkeypatch.setattr("kubedevice.simulation.make_room.search.EXHAUSTIVE_STEPS", 0)
    picky = owned("a", "n0", 2, nodeSelector={"zone": "z0"})
    plan = ask(*hosts(), picky, fixed("n1", 2), owned("b", "n1"), fixed("n2", 1), pending())
    assert (len(plan.moves), plan.fits, plan.room.proven, plan.room.lower_bound) == (2, True, False, 1)
    assert plan.room.message.endswith("not proven the fewest, which is at least 1")


def in_racks(of_dra):
    """Two empty nodes take one move, but two in one rack take two."""
    held = {"a0": 0, "a1": 3, "b0": 1, "b1": 1, "c0": 1}
    names = [(f"{on}-{i}", on, i) for on, count in held.items() for i in range(count)]
    if of_dra:
        return [
            *gangs.fleet(a=[4, 4], b=[4, 4], c=[4]),
            *(x for name, on, i in names for x in with_claim(name, on, f"gpu-{i}")),
        ]
    return [*kueue.racks(a=[4, 4], b=[4, 4], c=[4]), *(owned(name, on) for name, on, _ in names)]


KUEUE = [kueue.cluster_queue(), kueue.local_queue()]
GANGS = {
    "--gang": ([*in_racks(True), gangs.job(2, 4)], {"gang": True}, 1),
    "--within": ([*in_racks(True), gangs.job(2, 4)], {"within": "rack"}, 2),
    "kube-scheduler": (
        [*in_racks(True), gangs.group(2, schedulingConstraints=gangs.RACK), *gangs.members(2, gpus=4)],
        {},
        2,
    ),
    "Volcano": ([*in_racks(True), batch.pod_group(2), *batch.tasks(2, gpus=4)], {}, 1),
    "Volcano in a rack": (
        [*in_racks(True), *batch.hyper_nodes("abc"), batch.pod_group(2, **batch.tier(1)), *batch.tasks(2, gpus=4)],
        {},
        2,
    ),
    "KAI in a rack": (
        [
            *in_racks(True),
            batch.kai_queue(),
            batch.kai_topology("rack"),
            batch.kai_group(2, **batch.kai_levels("rack")),
            *batch.kai_pods(2, gpus=4),
        ],
        {},
        2,
    ),
    "Kueue's flavor": ([*in_racks(False), *KUEUE, *kueue.flavor(pool="b"), kueue.job(2, kueue.asking(4))], {}, 2),
    "Kueue in a rack": (
        [
            *in_racks(False),
            *KUEUE,
            *kueue.flavor(levels=["rack", HOST]),
            kueue.job(2, kueue.asking(4, required_topology="rack")),
        ],
        {},
        2,
    ),
}


@pytest.mark.parametrize("exhaustive_steps", [0, 60_000])
@pytest.mark.parametrize("name", GANGS)
def test_it_makes_room_for_a_gang(name, exhaustive_steps, monkeypatch):
    """Without the exhaustive search, it is as on a large cluster."""
    monkeypatch.setattr("kubedevice.simulation.make_room.search.EXHAUSTIVE_STEPS", exhaustive_steps)
    objects, options, expected = GANGS[name]
    assert not kubedevice.plan(objects, **options).fits
    plan = ask(*objects, **options)
    assert (len(plan.moves), plan.fits) == (expected, True), plan.room
    assert plan.room.proven or not exhaustive_steps


def test_a_queue_without_quota_gets_no_moves():
    plan = ask(
        *in_racks(False), kueue.cluster_queue({"f": 1}), KUEUE[1], *kueue.flavor(), kueue.job(2, kueue.asking(4))
    )
    assert plan.room.details[0].startswith("it is not room that the Job default/j lacks")


def test_a_moved_pod_with_an_empty_dir_is_warned_of():
    plan = ask(*in_the_way(volumes=[{"name": "scratch", "emptyDir": {}}]))
    assert plan.warnings == ("a move loses the data in the emptyDir volumes of default/a",)


@pytest.mark.parametrize(
    "options",
    [{"without": "n1"}, {"add_nodes": {"n1": 1}}, {"headroom": True}, {"policy": "pack"}, {"nodes_needed": "n1"}],
)
def test_it_refuses_what_does_not_go_with_it(options):
    with pytest.raises(kubedevice.InputError, match="--make-room"):
        ask(*in_the_way(), **options)


@pytest.mark.parametrize("command", [["plan"], ["why"], ["why", "train"]])
def test_the_text_says_that_it_fits_only_after_the_steps(capsys, command):
    done = call(capsys, *command, "-f", EXAMPLES / "fragmented.yaml", "--make-room")
    assert done.returncode == 0
    assert "default/train: fits on gpu-1\n" in done.stdout
    assert "\n\n(\n  set -e\n" in done.stdout
    assert "\n\n  kubectl cordon gpu-1\n" in done.stdout
    assert done.stdout.endswith("1 of 1 pod fits, but only after the steps above\n")


def test_the_json(capsys):
    document = json.loads(call(capsys, "plan", "-f", EXAMPLES / "fragmented.yaml", "--make-room", "-o", "json").stdout)
    assert document["moves"] == [{"pod": "default/serve-7d4b9-a", "from": "gpu-1", "to": "gpu-3"}]
    assert document["room"].keys() == {"message", "details", "steps", "proven", "lowerBound", "unsteered"}
    assert document["room"]["steps"][1] == {"action": "cordon", "command": "kubectl cordon gpu-1"}


def test_why_points_to_it_where_it_would_delete_a_pod():
    (answer,) = (each for each in kubedevice.plan(in_the_way(), explain=True).pods if each.name == "big")
    fixes = [fix for reason in answer.reasons for fix in reason.fixes if "delete pod default/a" in fix]
    assert "--make-room" in fixes[0]
