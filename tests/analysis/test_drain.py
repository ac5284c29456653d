import random
from itertools import permutations

import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import (
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    pod_spec,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.rollouts import app, edit, pods_of

HOST = "kubernetes.io/hostname"
SCRATCH = [{"name": "scratch", "emptyDir": {}}]
NOT_READY = {"conditions": [{"type": "Ready", "status": "False"}]}
DISRUPTED = [{"type": "DisruptionTarget"}]


def host(name, cpu=8, **labels):
    return node(name, {HOST: name, **labels}, {"cpu": str(cpu)})


def member(name, on="old", kind="ReplicaSet", owner="web", cpu=1, meta=None, **fields):
    reference = {"apiVersion": "apps/v1", "kind": kind, "name": owner, "uid": owner, "controller": True}
    meta = {"labels": {"app": "web"}, "ownerReferences": [reference]} | (meta or {})
    return running(name, on, meta=meta, limits={"cpu": cpu}, **fields)


def budget(name="web", status=None, meta=None, selector=None, **spec):
    spec |= {"selector": {"matchLabels": {"app": "web"}} if selector is None else selector}
    return manifest("PodDisruptionBudget", name, meta, spec=spec, status=status or {})


def stored(kind, meta=None, status=None, pod=None, **spec):
    restart = {"restartPolicy": "Never"} if kind == "Job" else {}
    spec |= {"selector": {"matchLabels": {"app": "web"}}}
    spec |= {
        "template": {
            "metadata": {"labels": {"app": "web"}},
            "spec": pod_spec(**{"limits": {"cpu": 1}} | restart | (pod or {})),
        }
    }
    return manifest(kind, "web", {"resourceVersion": "1", "uid": "web"} | (meta or {}), spec=spec, status=status or {})


def grown(**spec):
    return stored("StatefulSet", pod={"limits": {"cpu": 4}}, **spec)


def drained(*objects, room=8, **options):
    return kubedevice.plan(host("old"), host("new", room), objects, **{"without": "old"} | options)


A, B, C = map(member, "abc")
ELSEWHERE = member("z", "new")
OF_JOB, OF_JOB_TOO = member("a", kind="Job"), member("b", kind="Job")
FAIL_ON_KILL = {"action": "FailJob", "onExitCodes": {"operator": "NotIn", "values": [0, 42]}}
IGNORE = {"action": "Ignore", "onPodConditions": DISRUPTED}
SHARING = [device_class(), resource_slice(gpus(1), "old"), resource_slice(gpus(1), "new")]
SHARING += [holding("gpu", "gpu-0", pool="old", reserved_for="ab"), *(member(x, claims=["gpu"]) for x in "ab")]

OF_SET = member("web-0", kind="StatefulSet")
OF_TEMPLATE = [device_class(), resource_slice(gpus(1), "old"), resource_slice(gpus(2), "new")]
OF_TEMPLATE += [
    holding("a-t", "gpu-0", pool="old", reserved_for="a"),
    member("a", templates=["t"], status={"resourceClaimStatuses": [{"name": "t", "resourceClaimName": "a-t"}]}),
]
ON_OLD = {
    "required": {"nodeSelectorTerms": [{"matchExpressions": [{"key": HOST, "operator": "In", "values": ["old"]}]}]}
}
ONCE = {"accessModes": ["ReadWriteOnce"]}
LOCAL_VOLUME = [
    manifest(
        "PersistentVolume",
        "disk",
        spec=ONCE | {"capacity": {"storage": "1Gi"}, "local": {"path": "/a"}, "nodeAffinity": ON_OLD},
    ),
    manifest(
        "PersistentVolumeClaim",
        "data",
        {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}},
        spec=ONCE | {"volumeName": "disk", "resources": {"requests": {"storage": "1Gi"}}},
    ),
]

# The objects, the CPUs of the other node, the outcome, and for each pod its node or what stops it.
CASES = {
    "a replica": ([A], 8, "succeeds", {"a": "new"}),
    "no room": ([A, B], 1, "succeeds", {"a": "new", "b": "does-not-fit"}),
    "no controller": ([A, running("b", "old")], 8, "refused", {"a": "new", "b": "no-controller"}),
    "a pod that has ended": ([A, running("b", "old", "Succeeded", volumes=SCRATCH)], 8, "succeeds", {"a": "new"}),
    "a DaemonSet's pod": ([A, member("b", kind="DaemonSet", volumes=SCRATCH)], 8, "succeeds", {"a": "new"}),
    "an emptyDir": ([member("a", volumes=SCRATCH)], 8, "refused", {"a": "local-storage"}),
    "all must stay": ([A, ELSEWHERE, budget(minAvailable=2)], 8, "refused", {"a": "disruption-budget"}),
    "none may go": ([A, budget(maxUnavailable=0)], 8, "refused", {"a": "disruption-budget"}),
    "a percentage rounds up": ([A, ELSEWHERE, budget(minAvailable="51%")], 8, "refused", {"a": "disruption-budget"}),
    "an empty selector": ([A, budget(minAvailable=1, selector={})], 8, "refused", {"a": "disruption-budget"}),
    "another namespace": ([A, budget(minAvailable=1, meta={"namespace": "b"})], 8, "succeeds", {"a": "new"}),
    "one at a time": ([A, B, C, budget(maxUnavailable=1)], 8, "succeeds", dict.fromkeys("abc", "new")),
    "the last stays away": ([A, B, budget(maxUnavailable=1)], 1, "succeeds", {"a": "new", "b": "does-not-fit"}),
    "two would stay away": (
        [A, B, C, budget(maxUnavailable=1)],
        1,
        "refused",
        {"a": "new", "b": "does-not-fit", "c": "disruption-budget"},
    ),
    "the order decides": (
        [A, member("b", owner="large", cpu=4), budget(minAvailable=1)],
        1,
        "undecided",
        {"a": "disruption-budget", "b": "does-not-fit"},
    ),
    "two budgets": (
        [A, budget(minAvailable=0), budget("too", minAvailable=0)],
        8,
        "refused",
        {"a": "disruption-budget"},
    ),
    "the status counts": (
        [A, budget(minAvailable=0, status={"observedGeneration": 1, "desiredHealthy": 3, "currentHealthy": 3})],
        8,
        "refused",
        {"a": "disruption-budget"},
    ),
    "a stale status does not": (
        [A, budget(minAvailable=1, meta={"generation": 2}, status={"observedGeneration": 1, "disruptionsAllowed": 1})],
        8,
        "refused",
        {"a": "disruption-budget"},
    ),
    "unready, the budget met": (
        [member("a", status=NOT_READY), ELSEWHERE, budget(minAvailable=1)],
        8,
        "succeeds",
        {"a": "new"},
    ),
    "unready, the budget not met": (
        [member("a", status=NOT_READY), budget(minAvailable=1)],
        8,
        "refused",
        {"a": "disruption-budget"},
    ),
    "unready and always allowed": (
        [member("a", status=NOT_READY), budget(minAvailable=1, unhealthyPodEvictionPolicy="AlwaysAllow")],
        8,
        "succeeds",
        {"a": "new"},
    ),
    "not yet started": ([member("a", phase="Pending"), budget(minAvailable=1)], 8, "succeeds", {"a": "new"}),
    "a shared claim": (SHARING, 8, "succeeds", {"a": "new", "b": "new"}),
    "a shared claim, one at a time": (
        [*SHARING, budget(maxUnavailable=1)],
        8,
        "refused",
        {"a": "new", "b": "disruption-budget"},
    ),
    "a Job": ([OF_JOB, stored("Job")], 8, "succeeds", {"a": "new"}),
    "a Job with no retry": ([OF_JOB, stored("Job", backoffLimit=0)], 8, "succeeds", {"a": "not-recreated"}),
    "a Job out of retries": ([OF_JOB, stored("Job", status={"failed": 6})], 8, "succeeds", {"a": "not-recreated"}),
    "a Job with one retry": (
        [OF_JOB, OF_JOB_TOO, stored("Job", parallelism=2, backoffLimit=1)],
        8,
        "succeeds",
        {"a": "not-recreated", "b": "not-recreated"},
    ),
    "a Job that ignores evictions": (
        [OF_JOB, stored("Job", backoffLimit=0, podFailurePolicy={"rules": [IGNORE, FAIL_ON_KILL]})],
        8,
        "succeeds",
        {"a": "new"},
    ),
    "a Job that fails on a kill": (
        [OF_JOB, stored("Job", podFailurePolicy={"rules": [FAIL_ON_KILL, IGNORE]})],
        8,
        "succeeds",
        {"a": "not-recreated"},
    ),
    "a pod that is being deleted": (
        [A, running("b", "old", meta={"deletionTimestamp": "2027-01-01T00:00:00Z"})],
        8,
        "refused",
        {"a": "new"},
    ),
    "a toleration of everything": (
        [member("a", tolerations=[{"operator": "Exists"}])],
        8,
        "succeeds",
        {"a": "tolerates-cordon"},
    ),
    "a local volume": (
        [member("a", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}]), *LOCAL_VOLUME],
        8,
        "succeeds",
        {"a": "local-volume"},
    ),
    "a template that has grown": (
        [OF_SET, grown(updateStrategy={"type": "OnDelete"})],
        3,
        "succeeds",
        {"web-0": "does-not-fit"},
    ),
    "one that has grown and fits": (
        [OF_SET, grown(updateStrategy={"type": "OnDelete"})],
        4,
        "succeeds",
        {"web-0": "new"},
    ),
    "one that has grown above the partition": (
        [OF_SET, grown(updateStrategy={"rollingUpdate": {"partition": 1}})],
        3,
        "succeeds",
        {"web-0": "new"},
    ),
    "a pod that an autoscaler has grown": (
        [member("a", cpu=4), stored("ReplicaSet")],
        3,
        "succeeds",
        {"a": "does-not-fit"},
    ),
    "a template that names the node": (
        [A, stored("ReplicaSet", pod={"nodeName": "old"})],
        8,
        "succeeds",
        {"a": "not-recreated"},
    ),
    "a claim template that has grown": ([*OF_TEMPLATE, template("t", wish(3))], 8, "succeeds", {"a": "does-not-fit"}),
    "one that has not": ([*OF_TEMPLATE, template("t", wish())], 8, "succeeds", {"a": "new"}),
    "behind an ordinal that gets no node": (
        [
            member("web-0", kind="StatefulSet", nodeSelector={HOST: "old"}),
            member("web-1", kind="StatefulSet"),
            stored("StatefulSet", replicas=2),
        ],
        8,
        "succeeds",
        {"web-0": "does-not-fit", "web-1": "not-recreated"},
    ),
    "a work queue that has ended": (
        [OF_JOB, stored("Job", status={"succeeded": 1})],
        8,
        "succeeds",
        {"a": "not-recreated"},
    ),
    "a controller that is being deleted": (
        [A, stored("ReplicaSet", {"deletionTimestamp": "2027-01-01T00:00:00Z"})],
        8,
        "succeeds",
        {"a": "not-recreated"},
    ),
    "a template with a gate": (
        [A, stored("ReplicaSet", pod={"schedulingGates": [{"name": "example.com/wait"}]})],
        8,
        "succeeds",
        {"a": "not-recreated"},
    ),
    "an unknown controller": ([member("a", kind="Workflow")], 8, "succeeds", {"a": "not-recreated"}),
    "behind an unready ordinal": (
        [
            member("web-0", "new", "StatefulSet", status=NOT_READY),
            member("web-1", kind="StatefulSet"),
            stored("StatefulSet", replicas=2),
        ],
        8,
        "succeeds",
        {"web-1": "not-recreated"},
    ),
}


@pytest.mark.parametrize(("objects", "room", "outcome", "fates"), CASES.values(), ids=CASES)
def test_a_drain(objects, room, outcome, fates):
    plan = drained(*objects, room=room)
    stopped = {each.pod.partition("/")[2]: each.code for each in plan.drain.obstacles}
    asked = [each for each in plan.pods if plan.is_asked_about(each)]
    assert {each.name: stopped.get(each.name) or each.node or each.verdict for each in asked} == fates
    assert plan.drain.outcome == outcome
    assert plan.fits == (set(fates.values()) == {"new"} and outcome == "succeeds")
    assert [each.fits for each in asked] == [fates[each.name] == "new" for each in asked]
    moves = [{"pod": f"default/{name}", "from": "old", "to": "new"} for name, fate in fates.items() if fate == "new"]
    assert plan.to_dict()["moves"] == moves


@pytest.mark.parametrize(
    ("objects", "verdict"),
    [([member("a", kind="Workflow")], "undecided"), ([OF_JOB, stored("Job", backoffLimit=0)], "does-not-fit")],
)
def test_only_a_certain_loss_is_a_no(objects, verdict):
    assert drained(*objects).pods[0].verdict == verdict


@pytest.mark.parametrize(
    ("victim", "flag"), [(running("a", "old"), "force"), (member("a", volumes=SCRATCH), "delete_emptydir_data")]
)
def test_kubectls_flags_each_lift_their_own_refusal(victim, flag):
    other = ({"force", "delete_emptydir_data"} - {flag}).pop()
    assert drained(victim, **{flag: True}).fits
    assert "--" + flag.replace("_", "-") in drained(victim, **{other: True}).pods[0].message


def test_force_does_not_lift_a_budget():
    alone = [running(name, "old", meta={"labels": {"app": "web"}}) for name in "ab"]
    assert drained(*alone, budget(minAvailable=1), force=True).drain.outcome == "refused"


@pytest.mark.parametrize("evicted", [[], [A]])
def test_a_pod_that_was_pending_anyway_does_not_fail_it(evicted):
    waiting = member("waiting", "", phase="Pending", cpu=99)
    assert drained(waiting, ELSEWHERE, *evicted).fits


def test_a_drained_node_still_counts_for_a_pod_that_must_spread():
    constraint = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule"}
    constraint |= {"labelSelector": {"matchLabels": {"app": "web"}}}

    def fits(**more):
        pods = [member(on, on, topologySpreadConstraints=[constraint | more]) for on in ("old", "new")]
        return drained(*pods).fits

    assert not fits()
    assert fits(nodeTaintsPolicy="Honor")


def test_why_gives_the_obstacle_first():
    answer = drained(A, budget(minAvailable=1), room=0, explain=True).pods[0]
    assert [each.code for each in answer.reasons] == ["disruption-budget", "node-resource"]
    assert "it wants 1 ready pod and has 1" in answer.message


FLEET = [
    host("gpu-1", pool="old"),
    host("gpu-2", pool="new"),
    host("gpu-10", pool="old", **{"a.io/x": ""}),
    host("cpu"),
]


@pytest.mark.parametrize(
    ("without", "nodes"),
    [
        ("gpu-1", ["gpu-1"]),
        ("node/gpu-1", ["gpu-1"]),
        ("gpu-1, cpu", ["cpu", "gpu-1"]),
        ("gpu-*", ["gpu-1", "gpu-10", "gpu-2"]),
        ("gpu-?", ["gpu-1", "gpu-2"]),
        ("gpu-[!2]", ["gpu-1"]),
        ("pool=old", ["gpu-1", "gpu-10"]),
        ("pool in (old, new),!a.io/x", ["gpu-1", "gpu-2"]),
        ("a.io/x", ["gpu-10"]),
        ("!pool", ["cpu"]),
        (["pool=new", "cpu", "gpu-2"], ["cpu", "gpu-2"]),
    ],
)
def test_nodes_are_chosen_by_name_pattern_or_selector(without, nodes):
    assert list(kubedevice.plan(FLEET, pod("p"), without=without).drain.nodes) == nodes


def test_a_pattern_spares_the_copies():
    plan = kubedevice.plan(FLEET, pod("p"), without="*", add_nodes={"gpu-1": 1})
    assert plan.pods[0].node == "gpu-1-copy-1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": "tpu-*"}, "no node's name matches"),
        ({"without": "pool=olf"}, 'did you mean "pool=old"'),
        ({"without": "pool in (old"}, "invalid label selector"),
        ({"without": ""}, "there is no node"),
        ({"without": [1]}, "as text"),
        ({"without": {"pool": "old"}}, "as text"),
        ({"without": 5}, "as text"),
        ({"force": True}, "--without"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(kubedevice.InputError, match=message):
        kubedevice.plan(FLEET, pod("p"), **options)


@pytest.mark.parametrize("dra", [False, True])
@pytest.mark.parametrize(("spare", "verdict"), [(4, "undecided"), (5, "fits")])
def test_a_pod_that_fits_only_in_a_lucky_order_is_undecided(dra, spare, verdict):
    """The scheduler spreads the small pods if they come first, and then no node has four GPUs."""
    rooms, sizes = {"old": 6, "left": spare, "right": 4}, {"large": 4, "a": 1, "b": 1}
    objects = [node(name, room={"example.com/gpu": str(count)}) for name, count in rooms.items()]
    objects += [device_class(), *(resource_slice(gpus(count), name) for name, count in rooms.items())]
    free = iter(range(6))
    for name, count in sizes.items():
        made = member(name, owner=name, claims=[name] * dra)
        if dra:
            objects.append(holding(name, *(f"gpu-{next(free)}" for _ in range(count)), pool="old", reserved_for=[name]))
        else:
            made["spec"]["containers"][0]["resources"]["limits"]["example.com/gpu"] = count
        objects.append(made)
    plan = kubedevice.plan(objects, without="old")
    assert [each.verdict for each in plan.pods] == [verdict, "fits", "fits"]
    assert (plan.drain.outcome, plan.fits) == ("succeeds", verdict == "fits")


def test_force_does_not_bring_back_a_job_that_fails():
    assert not drained(OF_JOB, stored("Job", backoffLimit=0), force=True).fits


@pytest.mark.parametrize(("ready", "outcome"), [("Unknown", "refused"), ("False", "succeeds"), ("True", "succeeds")])
def test_only_a_kubelet_that_answers_ends_its_pods(ready, outcome):
    old = host("old")
    old["status"]["conditions"] = [{"type": "Ready", "status": ready}]
    assert kubedevice.plan(old, host("new"), A, without="old").drain.outcome == outcome


def test_an_edit_in_the_same_question_does_not_lift_a_budget():
    before = app(1, gpus=0)
    pods = pods_of(before, "old")
    plan = drained(*pods, budget(minAvailable=1, selector={"matchLabels": {"app": "w"}}), edit(1, gpus=0))
    assert (plan.drain.outcome, plan.fits) == ("refused", False)


@pytest.mark.parametrize("seed", range(12))
def test_the_verdict_does_not_depend_on_the_order_of_the_input(seed):
    rng = random.Random(seed)
    pods = [member(f"p{i}", cpu=rng.randint(1, 4)) for i in range(3)]
    nodes = [host("old", 12), host("a", rng.randint(3, 5)), host("b", rng.randint(3, 5))]
    assert len({kubedevice.plan(nodes, list(order), without="old").fits for order in permutations(pods)}) == 1


@pytest.mark.parametrize(("is_in_template", "verdict"), [(True, "fits"), (False, "undecided")])
def test_a_toleration_that_only_the_old_pod_has_is_not_counted_on(is_in_template, verdict):
    tolerant = {"tolerations": [{"key": "team", "operator": "Exists"}]}
    tainted = node("new", taints=[{"key": "team", "effect": "NoSchedule"}])
    objects = [member("a", **tolerant), stored("ReplicaSet", pod=tolerant if is_in_template else {})]
    assert kubedevice.plan(host("old"), tainted, objects, without="old").pods[0].verdict == verdict


def of_cluster(*objects, **options):
    spread_out = [each | {"metadata": {"namespace": "default"} | each["metadata"]} for each in objects]
    return dump(host("old"), host("new"), manifest("Namespace", "default"), *spread_out, **options)


@pytest.mark.parametrize(
    ("hidden", "outcome", "fits"),
    [((), "succeeds", True), (["PodDisruptionBudget"], "undecided", False), (["ReplicaSet"], "succeeds", False)],
)
def test_what_the_account_may_not_list_is_not_taken_to_be_absent(hidden, outcome, fits):
    plan = kubedevice.plan(of_cluster(A, hidden=hidden), without="old")
    assert (plan.drain.outcome, plan.pods[0].verdict) == (outcome, "fits" if fits else "undecided")


def test_a_namespace_hides_no_evicted_pod():
    plan = kubedevice.plan(of_cluster(running("alone", "old")), without="old", namespace="other")
    assert (plan.fits, [each.name for each in plan.pods]) == (False, ["alone"])


def test_a_pod_whose_class_has_been_deleted_does_not_come_back():
    plan = kubedevice.plan(of_cluster(member("a", priorityClassName="gone", priority=5)), without="old")
    assert [(each.code, "PriorityClass gone" in each.message) for each in plan.drain.obstacles] == [
        ("not-recreated", True)
    ]
