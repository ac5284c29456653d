"""Volumes over a whole plan: what earlier pods leave to later ones, what cannot be known, and how it is explained."""

import pytest

import kubedevice
from kubedevice.model.problems import InputError
from kubedevice.scheduling.candidate import Candidate
from kubedevice.simulation.planner import Planner
from tests.support.manifests import manifest, node, pod, pod_spec, scenario_of
from tests.support.storage import (
    HOST,
    LOCAL,
    ZONE,
    affinity,
    capacity,
    claim,
    claim_spec,
    csi_driver,
    csi_node,
    ephemeral,
    holder,
    mounts,
    nodes,
    pair,
    storage_class,
    user,
    volume,
)

NEW, STATIC, DYNAMIC = user("data"), storage_class(provisioner=LOCAL), storage_class()
AT_ONCE = [storage_class(waits=False), csi_driver(tracks_capacity=False)]
STORED, WHOLE_NODE = {"uid": "u", "resourceVersion": "1"}, {"cpu": "8"}
BOUND = STORED | {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
ONE_POD = ["ReadWriteOncePod"]


def workload(kind, replicas, spec, meta=None, **fields):
    template = {"metadata": {"labels": {"app": "db"}}, "spec": spec}
    fields |= {"replicas": replicas, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    return manifest(kind, "db", meta, spec=fields)


def stateful_set(replicas, limits=None, **fields):
    templates = [{"metadata": {"name": "data"}, "spec": claim_spec()}]
    return workload("StatefulSet", replicas, pod_spec(limits=limits), volumeClaimTemplates=templates, **fields)


def deployment(replicas, *sources, **spec):
    return workload("Deployment", replicas, pod_spec(volumes=mounts(*sources), **spec))


def drivers(**options):
    return [csi_node(name, **options) for name in "abc"]


def planned(*objects, **options):
    return kubedevice.plan([*nodes(), *objects], **options).to_dict()


# Each pod's node, `-` if it does not fit, or `?` if it is undecided.
PLANS = {
    "a volume serves one claim": ("bc-", STATIC, volume("x", "b"), volume("y", "c"), stateful_set(3)),
    "each replica has its own ephemeral claim": ("b-", STATIC, volume("x", "b"), deployment(2, ephemeral())),
    "replicas follow the claim that the first bound": (
        "aaa", STATIC, volume("x", "a"), volume("y", "b"), claim(), deployment(3, "data")
    ),
    "an existing claim is used by its ordinal": ("ac", DYNAMIC, *pair("data-db-1", on="c"), stateful_set(2)),
    "ordinals have a start": ("c", STATIC, *pair("data-db-5", on="c"), stateful_set(1, ordinals={"start": 5})),
    "ReadWriteOncePod serves one replica": ("a-", *pair(modes=ONE_POD), deployment(2, "data")),
    "provisioned volumes count against the limit": ("acb-", DYNAMIC, *drivers(limit=1), stateful_set(4)),
    "a shared volume counts once": ("aaa", *drivers(limit=1), *pair(on="a"), deployment(3, "data")),
    "provisioning uses capacity up": ("bb-", DYNAMIC, csi_driver(), capacity("b", "25Gi"), stateful_set(3)),
    "a provisioned volume reaches its driver's domain": (
        "ab-", DYNAMIC, *drivers(keys=[ZONE]), claim(), deployment(3, "data", limits=WHOLE_NODE)
    ),
    "a provisioned volume without topology reaches every node": (
        "acb", DYNAMIC, *drivers(), claim(), deployment(3, "data", limits=WHOLE_NODE)
    ),
    "a provisioned volume surely reaches its node": ("aaa", DYNAMIC, claim(), deployment(3, "data")),
    "and perhaps others": ("a?", DYNAMIC, claim(), deployment(2, "data", limits=WHOLE_NODE)),
    "at once, with room in every zone": ("a", *AT_ONCE, claim(), NEW),
    "at once, with room in one zone": ("?", *AT_ONCE, claim(), user("data", nodeSelector={ZONE: "z2"})),
    "at once, with room in none": ("-", *AT_ONCE, claim(), user("data", limits={"cpu": "9"})),
    "at once, in one allowed zone": ("c", storage_class(waits=False, zones=["z2"]), csi_driver(False), claim(), NEW),
    "at once, without topology": ("c", *AT_ONCE, *drivers(), claim(), user("data", nodeSelector={ZONE: "z2"})),
    "at once, on some node": ("?", *AT_ONCE, *drivers(keys=[HOST]), claim(), user("data", nodeSelector={HOST: "a"})),
    "at once, two volumes may end up apart": ("?", *AT_ONCE, claim(), claim("logs"), user("data", "logs")),
    "at once, all replicas may end up in the small zone": ("a?", *AT_ONCE, stateful_set(2, WHOLE_NODE)),
    "at once, replicas that fit in any zone": ("acb", *AT_ONCE, stateful_set(3, {"cpu": "1"})),
    "at once, by a stored class": ("a", storage_class(waits=False, meta=STORED), claim(), NEW),
    "a stored claim that is still unbound": ("-", *AT_ONCE, claim(meta=STORED), NEW),
    "a stored claim gets a new volume": ("b", *AT_ONCE, claim(meta=STORED), volume("x", "b"), NEW),
    "a manifest stands for the claim that is bound": (
        "c",
        DYNAMIC,
        volume("x", "c", claimRef={"namespace": "default", "name": "data", "uid": "u"})
        | {"status": {"phase": "Bound"}},
        claim(size="20Gi"),
        NEW,
    ),
    "the newest default class": (
        "c",
        storage_class("old", zones=["z1"], default=True, meta={"creationTimestamp": "2026-01-01T00:00:00Z"}),
        storage_class("recent", zones=["z2"], default=True, meta={"creationTimestamp": "2026-02-01T00:00:00Z"}),
        claim(of=None),
        NEW,
    ),
    "the input has no claim": ("?", NEW),
    "the input has no claim, and the pod fits nowhere": ("-", user("data", limits={"cpu": "9"})),
    "the input has no volume": ("?", claim(meta=BOUND, volumeName="x"), NEW),
    "the input has no class": ("?", claim(), NEW),
    "the input has no default class": ("?", user(ephemeral(of=None))),
    "the input lacks a stored set's claims": ("?", DYNAMIC, stateful_set(1, meta=STORED)),
}  # fmt: skip


@pytest.mark.parametrize("name", PLANS)
def test_placement(name):
    expected, *objects = PLANS[name]
    marks = {"does-not-fit": "-", "undecided": "?"}
    assert "".join(marks.get(each["verdict"]) or each["node"] for each in planned(*objects)["pods"]) == expected


@pytest.mark.parametrize(
    ("objects", "code", "text"),
    [
        ([claim("other")], "missing-volume-claim", '"data" not found'),
        ([volume("other"), claim(meta=BOUND, volumeName="x")], "missing-volume", 'persistentvolume "x"'),
        (
            [claim(meta=STORED | {"deletionTimestamp": "2026-01-01T00:00:00Z"})],
            "unusable-volume-claim",
            "being deleted",
        ),
        ([claim(volumeName="x") | {"status": {"phase": "Lost"}}], "unusable-volume-claim", "non-existent"),
        ([volume("x", size="1Gi"), claim(volumeName="x")], "unbound-volume-claim", "volume x, which has only 1Gi"),
        ([DYNAMIC, claim(of="fsat")], "unbound-volume-claim", "there is no StorageClass fsat"),
        ([DYNAMIC, claim(of=None)], "unbound-volume-claim", "there is no default StorageClass"),
        ([storage_class(waits=False), claim()], "unbound-volume-claim", "needs the provisioner disk.example.com"),
        (pair(on="z"), "volume-node-affinity", f"the volume pv-data of the claim data requires {HOST} In z"),
        (pair(meta={"labels": {ZONE: "z9"}}), "volume-zone", f"claim data has the label {ZONE}=z9; the node has z1"),
        ([STATIC, volume("x", size="1Gi"), claim()], "volume-binding", "no provisioner; the volume x has only 1Gi"),
        ([storage_class(zones=["z9"]), claim()], "volume-binding", f"its class fast need {ZONE} In z9"),
        ([DYNAMIC, csi_driver(), capacity("a", "1Gi"), claim()], "storage-capacity", "offers the node 1Gi"),
        (
            [*drivers(limit=0), *pair()],
            "volume-limit",
            "at most 0 volumes to the node, which has 0, and the pod adds data",
        ),
        (
            [*pair(modes=ONE_POD), holder("b", "data")],
            "volume-in-use",
            "ReadWriteOncePod, and pod default/on-b uses it",
        ),
        ([], "not-evaluated", 'the input lacks the PersistentVolumeClaim "data"'),
    ],
)
def test_reasons(objects, code, text):
    [reason] = planned(*objects, NEW, explain=True)["pods"][-1]["reasons"]
    assert reason["code"] == code
    assert text in reason["message"]


def fixes(*objects):
    return [fix for each in planned(*objects, explain=True)["pods"][-1]["reasons"] for fix in each["fixes"]]


def test_the_user_of_an_exclusive_claim_can_be_deleted():
    [fix] = fixes(*pair(modes=ONE_POD), holder("b", "data"), NEW)
    assert "delete pod default/on-b" in fix


def test_a_fix_frees_only_a_node_that_reaches_the_volume():
    busy = [holder(name, limits=WHOLE_NODE) for name in "abc"]
    found = " ".join(fixes(*pair(on="b"), *busy, user("data", limits=WHOLE_NODE)))
    assert "on-b" in found
    assert "on-a" not in found


def test_no_fix_rests_on_a_claim_that_the_input_lacks():
    assert fixes(user("data", limits={"cpu": "9"})) == []


@pytest.mark.parametrize(
    ("objects", "more", "limit"),
    [
        ([STATIC, *(volume(name, name) for name in "abc"), stateful_set(1)], 2, "volume-binding"),
        ([STATIC, *pair("data-db-1", on="c"), stateful_set(0, ordinals={"start": 1})], 1, "volume-binding"),
        ([DYNAMIC, *drivers(limit=2), deployment(1, ephemeral())], 5, "volume-limit"),
        ([DYNAMIC, csi_driver(), capacity("a", "35Gi"), stateful_set(1)], 2, "storage-capacity"),
        ([*pair(modes=ONE_POD), deployment(0, "data")], 1, "volume-in-use"),
        ([*pair(on="a"), deployment(1, "data", limits={"cpu": "2"})], 3, "node-resource"),
        ([storage_class(zones=["z1"]), stateful_set(1, {"cpu": "2"})], 7, "node-resource"),
    ],
)
def test_headroom(objects, more, limit):
    [room] = planned(*objects, headroom=True)["headroom"]
    assert (room["more"], room["limit"]["code"]) == (more, limit)


@pytest.mark.parametrize(
    "objects", [[NEW], [claim(), NEW], [claim(of=""), NEW], [stateful_set(2)], [DYNAMIC, stateful_set(2)]]
)
def test_without_nodes_storage_is_assumed(objects):
    answer = kubedevice.plan(objects, headroom=True).to_dict()
    assert {each["verdict"] for each in answer["pods"]} == {"fits"}
    assert [each["more"] for each in answer["headroom"]] == [None]


def test_a_victim_gets_a_new_ephemeral_claim():
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web-1", "uid": "r", "controller": True}
    victim = holder("a", ephemeral(), limits=WHOLE_NODE, meta={"ownerReferences": [owner]})
    made_for = {"apiVersion": "v1", "kind": "Pod", "name": "on-a", "uid": "uid-on-a", "controller": True}
    old = [volume("x", "a"), claim("on-a-v0", meta=BOUND | {"ownerReferences": [made_for]}, volumeName="x")]
    urgent = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 9}
    new = pod("new", limits=WHOLE_NODE, nodeSelector={HOST: "a"}, priorityClassName="urgent")
    pods = planned(STATIC, volume("y", "c"), *old, urgent, victim, new)["pods"]
    assert {each["name"]: each.get("node") for each in pods} == {"new": "a", "on-a": "c"}


def test_the_successor_of_a_failed_replica_has_its_claim():
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "s", "controller": True}
    failed = holder("c", "data-db-0", name="db-0", phase="Failed", meta={"ownerReferences": [owner]})
    pods = planned(DYNAMIC, *pair("data-db-0", on="c"), failed, stateful_set(2))["pods"]
    assert {each["name"]: each["node"] for each in pods if "node" in each} == {"db-0-next": "c", "db-1": "a"}


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([DYNAMIC, *drivers(limit=1), stateful_set(5)], 4),
        ([DYNAMIC, csi_driver(), capacity("a", "10Gi"), stateful_set(3)], 2),
        ([STATIC, volume("x", "a"), stateful_set(2)], 1),
    ],
)
def test_an_added_node_has_the_limits_and_capacity_but_no_volumes(objects, expected):
    pods = planned(*objects, add_nodes={"a": 1})["pods"]
    assert sum(each["verdict"] == "fits" for each in pods) == expected


def test_an_added_node_does_not_reach_the_volumes_of_the_original():
    objects = [*nodes(a={"disk.example.com/node": "a"}), csi_node("a", keys=["disk.example.com/node"])]
    objects += [*pair(nodeAffinity=affinity("disk.example.com/node", "a")), deployment(2, "data", limits=WHOLE_NODE)]
    pods = kubedevice.plan(objects, add_nodes={"a": 1}).to_dict()["pods"]
    assert [each["verdict"] for each in pods] == ["fits", "does-not-fit"]


@pytest.mark.parametrize(("source", "verdict"), [(ephemeral(), "fits"), ("on-a-v0", "does-not-fit")])
def test_a_displaced_pod_leaves_only_an_ephemeral_volume_behind(source, verdict):
    made_for = {"apiVersion": "v1", "kind": "Pod", "name": "on-a", "uid": "uid-on-a", "controller": True}
    old = [volume("x", "a"), claim("on-a-v0", meta=BOUND | {"ownerReferences": [made_for]}, volumeName="x")]
    [displaced] = planned(DYNAMIC, *old, holder("a", source), without=["a"], force=True)["pods"]
    assert displaced["verdict"] == verdict


def test_volumes_that_are_not_storage_cost_nothing():
    plain = user({"emptyDir": {}}, {"secret": {"secretName": "s"}}, {"projected": {"sources": []}}, name="mounts")
    planner = Planner(scenario_of(node(), pod("bare"), plain))
    bare, mounting = planner.scenario.pods
    assert planner.framework.signature(bare, []) == planner.framework.signature(mounting, [])
    filters = planner.framework.pod_info(Candidate.of(mounting, {})).filters
    assert not [each for each in filters if "Volume" in type(each).__name__]


@pytest.mark.parametrize(
    ("obj", "text"),
    [
        (claim(modes=[]), "spec.accessModes: Required"),
        (claim(modes=["RWO"]), "spec.accessModes: Unsupported"),
        (claim(modes=["ReadWriteOnce", "ReadWriteOncePod"]), "with other access modes"),
        (claim(size="0"), "must be greater than zero"),
        (claim(selector={"matchExpressions": [{"key": "a", "operator": "Is"}]}), "spec.selector.matchExpressions"),
        (volume("x", volumeMode="block"), "spec.volumeMode: Unsupported"),
        (volume("x", nodeAffinity={}), "spec.nodeAffinity.required: Required"),
        (DYNAMIC | {"volumeBindingMode": "Wait"}, "volumeBindingMode: Unsupported"),
        (storage_class(provisioner=""), "provisioner: Required"),
        (csi_node("a", -1), "allocatable.count"),
        (user({"persistentVolumeClaim": {}}), "persistentVolumeClaim.claimName: Required"),
        (user({"ephemeral": {}}), "ephemeral.volumeClaimTemplate: Required"),
        (user(ephemeral(modes=[])), "volumeClaimTemplate.spec.accessModes: Required"),
    ],
)
def test_invalid_storage_is_refused(obj, text):
    with pytest.raises(InputError, match=text):
        planned(obj)
