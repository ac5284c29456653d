import pytest

import kubedevice
from kubedevice.simulation.planner import Planner
from tests.simulation.admission_cases import CASES, DEVICES, HIGH, cpu
from tests.support import storage
from tests.support.manifests import (
    device_class,
    gpus,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    scenario_of,
    template,
    wish,
)
from tests.support.policies import GPU, asking, limit_range, priority_class, quota, replicas, runtime_class

NODE = node(labels={"vm": "yes"}, room={GPU: "4", "ephemeral-storage": "8Gi"})
CLUSTER = [NODE, device_class(), resource_slice(gpus(4)), storage.storage_class(default=True)]
ONE = template("t", wish())
STORED = {"resourceVersion": "1"}


def user_of(obj):
    name = obj["metadata"]["name"]
    if obj["kind"] == "PersistentVolumeClaim":
        return [pod("new", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": name}}])]
    return [pod("new", [name])] if obj["kind"] == "ResourceClaim" else []


@pytest.mark.parametrize("name", CASES)
def test_verdict_message_and_fix(name):
    objects, refusal, fix = CASES[name]
    found = kubedevice.plan(CLUSTER, objects, user_of(objects[-1]), explain=True).pods[-1]
    assert found.verdict == ("does-not-fit" if refusal else "fits")
    assert found.message.endswith(refusal)
    assert not fix or any(fix in each for each in found.reasons[0].fixes), found.reasons


def admitted(*objects):
    planner = Planner(scenario_of(*objects))
    return [planner.creation.admitted(each)[0].spec for each in planner.scenario.pods]


@pytest.mark.parametrize(
    ("name", "priority"),
    [("a priority class", 5), ("the global default", 7), ("a system class", 2_000_001_000), ("defaults", 0)],
)
def test_priority(name, priority):
    assert admitted(*CASES[name].objects)[0].priority == priority


def test_replicas_share_their_admitted_spec():
    first, second = admitted(limit_range(default=cpu(1)), replicas(2))
    assert first is second
    assert str(first.containers[0].resources.requests["cpu"]) == "1"


@pytest.mark.parametrize("passed", [{"meta": STORED}, {"nodeName": "node-1"}])
def test_a_stored_pod_gets_its_priority_and_nothing_else(passed):
    rules = [HIGH, limit_range(default=cpu(1)), quota({"pods": 0})]
    old = asking(priorityClassName="high", runtimeClassName="absent", **passed)
    [spec] = admitted(NODE, *rules, old)
    assert (spec.priority, spec.containers[0].resources.requests) == (1000, {})
    assert kubedevice.plan(NODE, rules, old).fits


@pytest.mark.parametrize("field", ["priorityClassName", "runtimeClassName"])
@pytest.mark.parametrize(
    ("objects", "verdict", "warns"),
    [([NODE, HIGH, runtime_class()], "does-not-fit", False), ([NODE], "undecided", False), ([], "fits", True)],
)
def test_a_class_that_the_input_lacks(field, objects, verdict, warns):
    plan = kubedevice.plan([*objects, asking(**{field: "absent"})])
    assert plan.pods[0].verdict == verdict
    assert any("Class absent" in each for each in plan.warnings) == warns


def claim_templates(size):
    return {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": storage.claim_spec(size, of=None)}]}


EPHEMERAL = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": storage.claim_spec("2Gi")}}}]
FULL = running("full", limits=cpu(8), meta={"ownerReferences": [{"kind": "Job", "name": "j", "controller": True}]})
SEQUENCES = {
    "replicas": ([quota({"pods": 2}), replicas(3)], "fits fits quota"),
    "running pods count": ([quota({"pods": 2}), running("old"), replicas(2)], "fits fits quota"),
    "a status that shows more": ([quota({"pods": 3}, {"pods": 2}), running("old"), replicas(2)], "fits fits quota"),
    "a status that shows less": ([quota({"pods": 2}, {"pods": 0}), running("old"), replicas(2)], "fits fits quota"),
    "a written pod takes over its namesake's quota": (
        [quota(cpu(3), cpu(2)), running("new", limits=cpu(2)), asking(cpu(3)), asking(cpu(1), name="b")],
        "fits quota",
    ),
    "an ended pod is no pod": ([quota({"pods": 1}), running("old", phase="Failed"), asking()], "fits"),
    "an ended pod is an object": ([quota({"count/pods": 1}), running("old", phase="Failed"), asking()], "quota"),
    "a refused pod uses nothing": ([quota(cpu(2)), asking(cpu(3), name="big"), asking(cpu(2))], "quota fits"),
    "another namespace": ([quota({"pods": 0}), asking(meta={"namespace": "other"})], "fits"),
    "claims from a template": ([quota({DEVICES: 2}), ONE, replicas(3, templates=["t"])], "fits fits quota"),
    "a stored pod's claim": ([quota({DEVICES: 0}), ONE, pod("p", templates=["t"], meta=STORED)], "quota"),
    "a pod whose claim is refused": (
        [quota({DEVICES: 0, "pods": 1}), ONE, pod("p", templates=["t"]), asking()],
        "quota quota",
    ),
    "the claim for an extended resource": (
        [quota({DEVICES: 1}), replicas(2, limits={"deviceclass.resource.kubernetes.io/gpu": 1})],
        "fits quota",
    ),
    "a StatefulSet's volumes, of the default class": (
        [
            quota({"fast.storageclass.storage.k8s.io/requests.storage": "5Gi"}),
            replicas(3, "StatefulSet", fields=claim_templates("2Gi")),
        ],
        "fits fits quota",
    ),
    "ephemeral volumes": ([quota({"persistentvolumeclaims": 1}), replicas(2, volumes=EPHEMERAL)], "fits quota"),
    "too large an ephemeral volume": (
        [limit_range("PersistentVolumeClaim", max={"storage": "1Gi"}), asking(volumes=EPHEMERAL)],
        "limit-range",
    ),
    "a count of workloads": ([quota({"count/deployments.apps": 1}), replicas(1, name="a"), replicas(1)], "fits quota"),
    "a victim gives its quota to its replacement": (
        [
            node("node-2", room=cpu(8), labels={}),
            HIGH,
            quota({"pods": 2}),
            FULL,
            asking(cpu(8), priorityClassName="high", nodeSelector={"vm": "yes"}),
        ],
        "preempted preemption",
    ),
    "two defaults": (
        [
            limit_range(default=cpu(1)),
            limit_range(name="other", default=cpu(2)),
            asking(),
            asking(limits=cpu(1), name="b"),
        ],
        "not-evaluated fits",
    ),
    "a namespace that is being deleted": (
        [manifest("Namespace", "default", status={"phase": "Terminating"}), asking()],
        "namespace-terminating",
    ),
}


@pytest.mark.parametrize("name", SEQUENCES)
def test_what_stops_each_pod_in_turn(name):
    objects, expected = SEQUENCES[name]
    pods = kubedevice.plan(CLUSTER, objects, explain=True).pods
    assert " ".join(each.reasons[0].code if each.reasons else each.verdict for each in pods) == expected
    assert [each.verdict for each in pods] == [each.verdict for each in kubedevice.plan(CLUSTER, objects).pods]


@pytest.mark.parametrize(("release", "fits"), [("1.34", True), ("1.35", False)])
def test_newer_releases_count_a_claim_as_its_extended_resource(release, fits):
    objects = [NODE, device_class(extendedResourceName="example.com/dra"), resource_slice(gpus(1)), ONE]
    plan = kubedevice.plan(
        objects,
        quota({"requests.example.com/dra": 0}),
        pod("p", templates=["t"]),
        release=release,
        feature_gates="DRAExtendedResource=true",
    )
    assert plan.fits == fits


HEADROOMS = {
    "quota before nodes": ([quota({f"requests.{GPU}": 3}), replicas(1, limits={GPU: 1})], 2, "quota"),
    "nodes before quota": ([quota({f"requests.{GPU}": 9}), replicas(1, limits={GPU: 1})], 3, "device-plugin"),
    "a class's devices": ([quota({DEVICES: 2}), ONE, replicas(0, templates=["t"])], 2, "quota"),
    "a default": ([limit_range(default=cpu(2)), replicas(1)], 3, "node-resource"),
    "overhead": (
        [runtime_class(overhead=cpu(3)), replicas(0, limits=cpu(1), runtimeClassName="kata")],
        2,
        "node-resource",
    ),
    "a refusal": ([limit_range(max=cpu(1)), replicas(0, limits=cpu(2))], 0, "limit-range"),
    "volumes": (
        [quota({"requests.storage": "7Gi"}), replicas(1, "StatefulSet", fields=claim_templates("2Gi"))],
        2,
        "quota",
    ),
    "a stored pod without its classes": (
        [running("old", limits=cpu(1), overhead=cpu(1), runtimeClassName="a", priorityClassName="b", priority=3)],
        3,
        "node-resource",
    ),
}


@pytest.mark.parametrize("name", HEADROOMS)
def test_headroom(name):
    objects, more, code = HEADROOMS[name]
    [room] = kubedevice.plan(CLUSTER, objects, headroom=True).headroom
    assert (room.more, room.limit.code, room.exact) == (more, code, True)


def test_each_workload_has_the_whole_quota_for_its_headroom():
    rooms = kubedevice.plan(quota({"pods": 3}), replicas(1, name="a"), replicas(0), headroom=True).headroom
    assert [each.more for each in rooms] == [2, 2]


@pytest.mark.parametrize(
    ("obj", "message"),
    [
        (priority_class("a", 2_000_000_000), "value: Forbidden"),
        (priority_class("system-mine", 1), "reserved"),
        (priority_class("a", 1, preemptionPolicy="Often"), "preemptionPolicy: Unsupported"),
        (runtime_class() | {"handler": ""}, "handler: Required"),
        (limit_range("container"), "type: Unsupported"),
        (limit_range(min=cpu(2), max=cpu(1)), "greater than max"),
        (limit_range("Pod", default=cpu(1)), "default: Forbidden"),
        (quota(cpu(-1)), "must not be negative"),
        (quota({}, scopes=["Large"]), "Unsupported"),
        (quota({}, scopeSelector={"matchExpressions": [{"scopeName": "PriorityClass"}]}), "operator: Unsupported"),
    ],
)
def test_invalid_objects(obj, message):
    with pytest.raises(kubedevice.InputError, match=message):
        kubedevice.plan(obj, asking())
