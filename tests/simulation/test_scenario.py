import pytest

from kubedevice.model.problems import InputError
from tests.support.manifests import (
    brief,
    claim,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    plan,
    pod,
    pod_spec,
    resource_slice,
    running,
    scenario_of,
    template,
    wish,
)

ONE_GPU = [node(), device_class(), resource_slice(gpus(1)), template("t", wish())]


def owned_by(kind, name):
    return {
        "ownerReferences": [{"apiVersion": "v1", "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}]
    }


def workload(kind, name="w", meta=None, status=None, of_pod=None, **spec):
    spec["template"] = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**of_pod or {})}
    if kind.endswith("Job"):
        spec["template"]["spec"]["restartPolicy"] = "Never"
    else:
        spec["selector"] = {"matchLabels": {"app": name}}
    return manifest(
        kind,
        name,
        meta,
        spec={"schedule": "@daily", "jobTemplate": {"spec": spec}} if kind == "CronJob" else spec,
        status=status,
    )


EXPANSIONS = {
    "one replica by default": ([workload("Deployment")], "w-0"),
    "replicas": ([workload("StatefulSet", replicas=2)], "w-0 w-1"),
    "input order": ([pod("z"), workload("ReplicaSet"), pod("a")], "z w-0 a"),
    "parallelism": ([workload("Job", parallelism=3, completions=2)], "w-0 w-1"),
    "completions left": ([workload("Job", parallelism=3, completions=3, status={"succeeded": 2})], "w-0"),
    "an ended job": ([workload("Job", status={"conditions": [{"type": "Failed", "status": "True"}]})], ""),
    "a job for a queue": ([workload("Job", suspend=True)], "w-0"),
    "a suspended job of a dump": ([workload("Job", meta={"resourceVersion": "1"}, suspend=True)], ""),
    "cron job": ([workload("CronJob", parallelism=2)], "w-0 w-1"),
    "cron job with its job": (
        [workload("CronJob", meta={"resourceVersion": "1"}), workload("Job", "w-99", owned_by("CronJob", "w"))],
        "w-99-0",
    ),
    "generateName": ([workload("Job", meta={"name": "", "generateName": "x-"})], "x-0-0"),
    "deployment, replica set and a pod": (
        [
            workload("Deployment", replicas=2),
            workload("ReplicaSet", "w-5d", owned_by("Deployment", "w"), replicas=2),
            running("w-5d-x", meta=owned_by("ReplicaSet", "w-5d")),
        ],
        "w-0 w-5d-x",
    ),
    "deployment and a pod": (
        [workload("Deployment", replicas=2), running("w-5d-x", meta=owned_by("ReplicaSet", "w-5d"))],
        "w-0 w-5d-x",
    ),
    "a failed pod is replaced": (
        [workload("StatefulSet"), running("w-0", phase="Failed", meta=owned_by("StatefulSet", "w"))],
        "w-1",
    ),
    "a stranger has the name": ([pod("w-0"), workload("Deployment")], "w-0 w-1"),
}


@pytest.mark.parametrize("name", EXPANSIONS)
def test_expansion(name):
    objects, expected = EXPANSIONS[name]
    assert " ".join(each.name for each in scenario_of(node(), *objects).pods) == expected


def test_a_daemon_set_covers_the_nodes_that_take_it():
    nodes = [node(name, labels={"gpu": "yes"}, unschedulable=name == "c") for name in "abc"] + [node("plain")]
    daemons = workload("DaemonSet", of_pod={"nodeSelector": {"gpu": "yes"}})
    outcomes = plan(*nodes, daemons, running("w-x", "a", meta=owned_by("DaemonSet", "w"), nodeSelector={"gpu": "yes"}))
    assert {name: each.node for name, each in outcomes.items()} == {"w-x": "a", "w-0": "b", "w-1": "c"}


@pytest.mark.parametrize(
    ("objects", "message"),
    [
        ([workload("Deployment", replicas=10**9)], r"input.json:\d+: Deployment .*limit of 150000 pods"),
        (
            [manifest("Namespace", "default"), claim("c", wish(adminAccess=True)), pod("p")],
            r"input.json:\d+: ResourceClaim .*exactly.adminAccess: Forbidden: admin access needs the label",
        ),
    ],
)
def test_refusals(objects, message):
    with pytest.raises(InputError, match=message):
        scenario_of(*objects)


@pytest.mark.parametrize(
    ("objects", "warning"),
    [
        (
            [resource_slice(gpus(1), "far"), pod("p", nodeSelector={"a": "b"}, limits={"cpu": "999"})],
            "declared for far",
        ),
        ([pod("p")], "no Node is declared for node-1"),
        (
            [node(), manifest("Namespace", "a"), pod("p", meta={"namespace": "team"})],
            "no Namespace is declared for team",
        ),
        ([*ONE_GPU, pod("p", templates=["t"], nodeName="node-1")], "bypasses the scheduler"),
    ],
)
def test_assumptions_are_made_with_one_warning(objects, warning):
    [only] = scenario_of(*objects).warnings
    assert warning in only
    assert plan(*objects)["p"].verdict == "fits"


GENERATED = owned_by("Pod", "old") | {"annotations": {"resource.kubernetes.io/pod-claim-name": "t"}}
DUMPS = {
    "a running pod": ([holding("h", "gpu-0", reserved_for=["old"]), running("old", claims=["h"])], False),
    "a pod that is not in the dump": ([holding("h", "gpu-0", reserved_for=["old"])], False),
    "a claim that was never reserved": ([holding("h", "gpu-0")], False),
    "a finished pod": (
        [holding("h", "gpu-0", reserved_for=["old"]), running("old", phase="Succeeded", claims=["h"])],
        True,
    ),
    "a finished pod and an absent one": (
        [holding("h", "gpu-0", reserved_for=["old", "other"]), running("old", phase="Failed", claims=["h"])],
        False,
    ),
    "a finished pod's own claim": (
        [holding("h", "gpu-0", meta=GENERATED), running("old", phase="Succeeded", templates=["t"])],
        True,
    ),
    "a running pod's own claim": ([holding("h", "gpu-0", meta=GENERATED), running("old", templates=["t"])], False),
    "a running pod's CPU": ([running("old", limits={"cpu": "8"})], False),
    "the CPU of a pod that names its node": ([pod("old", nodeName="node-1", limits={"cpu": "8"})], False),
}


@pytest.mark.parametrize("name", DUMPS)
def test_what_a_dump_holds_against_an_earlier_pod(name):
    objects, room = DUMPS[name]
    outcomes = plan(*ONE_GPU, pod("new", templates=["t"], limits={"cpu": "1"}), *objects)
    assert brief(outcomes.pop("new")) == ("r0=gpu-0" if room else "does-not-fit")
    assert all(each.verdict == "fits" for each in outcomes.values())


@pytest.mark.parametrize(
    ("kind", "spec", "label", "values"),
    [
        (
            "Job",
            {"parallelism": 2, "completions": 2, "completionMode": "Indexed"},
            "batch.kubernetes.io/job-completion-index",
            2,
        ),
        ("Job", {"parallelism": 2}, "batch.kubernetes.io/job-name", 1),
        ("StatefulSet", {"replicas": 2}, "controller-revision-hash", 1),
        ("StatefulSet", {"replicas": 2}, "apps.kubernetes.io/pod-index", 2),
        ("Deployment", {"replicas": 2}, "pod-template-hash", 1),
    ],
)
def test_pods_have_their_controllers_labels(kind, spec, label, values):
    assert len({each.metadata.labels[label] for each in scenario_of(workload(kind, **spec)).pods}) == values


@pytest.mark.parametrize(("of_pod", "pods"), [({}, 2), ({"nodeName": "b"}, 1), ({"hostNetwork": True}, 3)])
def test_where_a_daemon_set_runs(of_pod, pods):
    unready = node("c", taints=[{"key": "node.kubernetes.io/network-unavailable", "effect": "NoSchedule"}])
    assert len(scenario_of(node("a"), node("b"), unready, workload("DaemonSet", of_pod=of_pod)).pods) == pods
