import pytest

import kubedevice
from tests.support.dumps import dump, of_kind
from tests.support.manifests import device_class, gpus, node, pod, resource_slice, running, template, wish

OTHER = {"namespace": "other", "labels": {"app": "db"}}
SIZE = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
CLUSTER = [
    node(labels={"zone": "a"}),
    device_class(),
    resource_slice(gpus(1)),
    template("t", wish()),
    of_kind("Namespace", "other", {"labels": {"team": "data"}}),
    running("db", meta=OTHER, limits={"cpu": "6"}, priority=0),
    of_kind("PriorityClass", "high", value=10),
    of_kind("RuntimeClass", "kata", handler="kata"),
    of_kind("ResourceQuota", "q", spec={"hard": {"requests.example.com/fpga": "0"}}),
    of_kind("StorageClass", "fast", provisioner="csi.example.com", volumeBindingMode="WaitForFirstConsumer"),
    of_kind("PersistentVolumeClaim", "data", spec=SIZE | {"storageClassName": "fast"}),
]
NEAR_DB = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "zone"}


def near_db(**term):
    return {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR_DB | term]}}


def mounting(claim):
    return pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": claim}}])


PODS = {
    "plain": pod("p", volumes=[{"name": "v", "emptyDir": {}}]),
    "device": pod("p", templates=["t"]),
    "volume": mounting("data"),
    "runtime": pod("p", runtimeClassName="kata"),
    "priority": pod("p", priorityClassName="high"),
    "preemptor": pod("p", priorityClassName="high", limits={"cpu": "4"}),
    "labelled": pod("p", meta={"labels": {"app": "a"}}),
    "selector": pod("p", affinity=near_db(namespaceSelector={"matchLabels": {"team": "data"}})),
}
# For each kind, the pods whose answer it could change.
NEEDED_BY = {
    **dict.fromkeys(("Node", "Pod", "LimitRange", "ResourceQuota"), " ".join(PODS)),
    **dict.fromkeys(("ResourceSlice", "DeviceClass", "DeviceTaintRule", "ResourceClaim"), "device"),
    "ResourceClaimTemplate": "device",
    **dict.fromkeys(("PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode", "CSIDriver"), "volume"),
    **dict.fromkeys(("CSIStorageCapacity", "VolumeAttachment", "ReplicaSet", "StatefulSet"), ""),
    **dict.fromkeys(("Deployment", "DaemonSet", "Job"), ""),
    "RuntimeClass": "runtime",
    "PriorityClass": "priority preemptor",
    "PodDisruptionBudget": "preemptor",
    "Service": "labelled",
    "Namespace": "selector",
}


def ask(*sources, name="p", **options):
    return next(each for each in kubedevice.plan(*sources, explain=True, **options).pods if each.name == name)


@pytest.mark.parametrize("kind", NEEDED_BY)
def test_a_hidden_kind_leaves_undecided_just_the_pods_that_need_it(kind):
    found = {name: ask(dump(*CLUSTER, hidden=[kind]), each) for name, each in PODS.items()}
    needing = NEEDED_BY[kind].split()
    assert {name: each.verdict for name, each in found.items()} == {
        name: "undecided" if name in needing else "fits" for name in PODS
    }
    for name in needing:
        assert kind.lower() in found[name].message
        assert found[name].reasons[-1].code == "permission"


@pytest.mark.parametrize(
    ("kind", "trigger"),
    [
        ("CSIStorageCapacity", of_kind("CSIDriver", "csi.example.com", spec={"storageCapacity": True})),
        (
            "VolumeAttachment",
            of_kind("CSINode", "node-1", spec={"drivers": [{"name": "a", "nodeID": "a", "allocatable": {"count": 1}}]}),
        ),
    ],
)
def test_a_storage_kind_that_only_some_clusters_need(kind, trigger):
    found = ask(dump(*CLUSTER, trigger, hidden=[kind]), PODS["volume"])
    assert (found.verdict, "may not list" in found.message) == ("undecided", True)


@pytest.mark.parametrize(("namespace", "verdict"), [("default", "fits"), ("other", "undecided")])
def test_the_accounts_own_namespace_is_enough(namespace, verdict):
    cluster = dump(*CLUSTER, own=["ResourceQuota", "LimitRange", "Service", "PersistentVolumeClaim"])
    assert ask(cluster, pod("p", meta={"namespace": namespace})).verdict == verdict


@pytest.mark.parametrize(
    ("asked", "hidden", "verdict"),
    [
        (pod("p", limits={"example.com/fpga": "1"}), ["Node", "Pod", "PriorityClass"], "does-not-fit"),
        (mounting("absent"), ["Node", "PersistentVolume", "StorageClass"], "does-not-fit"),
        (pod("p", limits={"cpu": "9"}), ["Pod", "ResourceQuota"], "does-not-fit"),
        (pod("p", limits={"cpu": "4"}), ["PriorityClass"], "undecided"),
        (pod("p", affinity=near_db(namespaces=["other"])), ["Pod"], "undecided"),
    ],
    ids=["over quota", "no such claim", "too large", "a default priority may preempt", "its company may be hidden"],
)
def test_a_no_stands_unless_something_hidden_could_undo_it(asked, hidden, verdict):
    found = ask(dump(*CLUSTER, hidden=hidden), asked)
    assert found.verdict == verdict
    assert not any(each.fixes for each in found.reasons)


def test_the_victim_of_an_undecided_pod_is_undecided():
    cluster = dump(*CLUSTER, hidden=["PodDisruptionBudget"])
    assert ask(cluster, PODS["preemptor"], name="db").verdict == "undecided"


def refused(**spec):
    said = {"type": "PodScheduled", "status": "False", "message": "an extender says no"}
    return pod("p", status={"phase": "Pending", "conditions": [said]} | spec.pop("status", {}), **spec)


@pytest.mark.parametrize(
    ("stored", "sources", "options", "verdict", "codes"),
    [
        (refused(), [], {}, "undecided", "scheduler-said not-evaluated"),
        (refused(), [pod("new")], {}, "undecided", "scheduler-said not-evaluated"),
        (refused(), [], {"add_nodes": {"node-1": 1}}, "fits", "scheduler-said"),
        (refused(), [node("another")], {}, "fits", "scheduler-said"),
        (refused(status={"nominatedNodeName": "node-1"}), [], {}, "fits", "scheduler-said"),
        (refused(schedulerName="yunikorn"), [], {}, "does-not-fit", "scheduler-said other-scheduler"),
        (refused(volumes=mounting("absent")["spec"]["volumes"]), [], {}, "does-not-fit", "missing-volume-claim"),
    ],
)
def test_a_pod_that_the_real_scheduler_has_refused(stored, sources, options, verdict, codes):
    cluster = dump(*CLUSTER, stored)
    found = ask(cluster, *sources, **options)
    assert (found.verdict, [each.code for each in found.reasons]) == (verdict, codes.split())
    assert kubedevice.plan(cluster, *sources, **options).pods[0].verdict == verdict
