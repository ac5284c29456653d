import pytest

import kubedevice
from kubedevice.simulation import headroom
from tests.allocator.cases import CASES
from tests.support.manifests import (
    brief,
    device,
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

BASE = [node(), device_class(), resource_slice(gpus(2)), template("t", wish())]
SECOND = [node("node-2"), resource_slice(gpus(2), "node-2")]
OF_DAEMON_SET = {"ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "d", "uid": "u"}]}


def workload(kind, name, replicas=1, **spec):
    labels = {"app": name}
    made = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod_spec(**spec)}}
    return manifest(kind, name, spec=made if kind == "DaemonSet" else made | {"replicas": replicas})


def places(*objects, **options):
    return {each.name: each.node or each.verdict for each in kubedevice.plan(objects, **options).pods}


def test_clones_bring_their_own_empty_devices():
    wanting = workload("Deployment", "w", 5, templates=["t"])
    found = places(*BASE, holding("x", "gpu-0", "gpu-1"), wanting, add_nodes={"node-1": 2})
    assert sorted(found.values()) == ["does-not-fit", *["node-1-copy-1"] * 2, *["node-1-copy-2"] * 2]


def test_a_clone_keeps_labels_and_lasting_taints_only():
    taints = [{"key": "gpu", "effect": "NoSchedule"}, {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}]
    old = node(labels={"zone": "a"}, unschedulable=True, taints=taints)
    tolerant = pod("tolerant", nodeSelector={"zone": "a"}, tolerations=[{"key": "gpu", "operator": "Exists"}])
    assert places(old, tolerant, pod("plain"), add_nodes={"node-1": 1}) == {
        "tolerant": "node-1-copy-1",
        "plain": "does-not-fit",
    }


def test_a_clone_of_a_pool_of_several_slices_is_complete():
    slices = [resource_slice([device(f"gpu-{i}")], name=f"s{i}", pool="p", of=2) for i in range(2)]
    objects = [node(unschedulable=True), device_class(), *slices, template("t", wish("all")), pod("p", templates=["t"])]
    assert brief(kubedevice.plan(objects, add_nodes={"node-1": 1}).pods[0]) == "r0=gpu-0 r0=gpu-1"


@pytest.mark.parametrize(
    "daemon",
    [workload("DaemonSet", "d", limits={"cpu": "6"}), running("d-x", meta=OF_DAEMON_SET, limits={"cpu": "6"})],
)
def test_daemons_take_their_share_of_a_clone(daemon):
    found = places(node(), daemon, pod("p", limits={"cpu": "4"}), add_nodes={"node-1": 1})
    assert list(found.values()).count("node-1-copy-1") == 1
    assert found["p"] == "does-not-fit"


def test_without_a_node_its_pods_go_elsewhere_and_its_daemons_go():
    resident = [holding("c", "gpu-1", reserved_for=["x"]), running("x", claims=["c"]), running("d", meta=OF_DAEMON_SET)]
    [moved] = kubedevice.plan(BASE, SECOND, resident, without="node-1", force=True).pods
    assert (moved.name, moved.node, brief(moved)) == ("x", "node-2", "r0=gpu-0")


def test_without_the_only_node_nothing_fits():
    assert places(*BASE[1:], pod("p", templates=["t"]), without=["node-1"]) == {"p": "does-not-fit"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"without": ["node1"]}, 'there is no node "node1"; did you mean "node-1"'),
        ({"add_nodes": {"other": 1}}, "there is no node"),
        ({"add_nodes": {"node-1": 10**9}}, "from 0 to 5000"),
        ({"add_nodes": {"node-1": "2"}}, "must be whole"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(kubedevice.InputError, match=message):
        places(*BASE, pod("p"), **options)


def test_headroom_is_for_each_workload_alone_after_the_plan():
    plan = kubedevice.plan(
        BASE,
        SECOND,
        workload("Deployment", "train", templates=["t"]),
        workload("Deployment", "idle", 0, templates=["t"]),
        workload("DaemonSet", "agent"),
        pod("a", limits={"cpu": "3"}),
        pod("b", limits={"cpu": "3"}),
        headroom=True,
    )
    assert [(each.kind, each.name, each.more, each.limit.code) for each in plan.headroom] == [
        ("Deployment", "train", 3, "in-use"),
        ("Deployment", "idle", 3, "in-use"),
        ("Pod", "a", 2, "node-resource"),
    ]


def test_headroom_may_have_no_limit():
    shared = resource_slice([device("clock", allowMultipleAllocations=True)])
    [room] = kubedevice.plan(BASE[1], shared, BASE[3], pod("p", templates=["t"]), headroom=True).headroom
    assert (room.more, room.limit) == (None, None)


def test_headroom_on_a_shared_claim_ends_at_its_consumers():
    [room] = kubedevice.plan(BASE[1:3], holding("c", "gpu-0"), pod("p", ["c"]), headroom=True).headroom
    assert (room.more, room.limit.code) == (255, "claim-full")


def test_headroom_keeps_to_the_node_that_a_template_names():
    [room] = kubedevice.plan(
        BASE, SECOND, workload("Deployment", "w", templates=["t"], nodeName="node-2"), headroom=True
    ).headroom
    assert (room.more, room.exact) == (1, True)


def test_headroom_says_when_it_is_only_a_lower_bound():
    wanting = [template("t", wish(2)), workload("Deployment", "w", 0, templates=["t"])]
    [room] = kubedevice.plan(BASE, wanting, headroom=True, budget=1).headroom
    assert (room.more, room.exact) == (0, False)


@pytest.mark.parametrize("name", CASES)
def test_counting_gives_the_headroom_that_placing_does(name, monkeypatch):
    def as_template(each):
        is_wanted = each["kind"] == "ResourceClaim" and not each["status"]
        return (
            manifest("ResourceClaimTemplate", each["metadata"]["name"], spec={"spec": each["spec"]})
            if is_wanted
            else each
        )

    *objects, old = map(as_template, CASES[name].objects)
    objects.append(workload("Deployment", "w", 0, templates=[each["name"] for each in old["spec"]["resourceClaims"]]))
    counted = kubedevice.plan(objects, headroom=True).headroom
    monkeypatch.setattr(headroom, "_node_by_node", lambda *_: None)
    assert counted == kubedevice.plan(objects, headroom=True).headroom
