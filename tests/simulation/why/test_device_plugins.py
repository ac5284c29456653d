import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import device, device_class, gpus, node, pod, resource_slice, running, template, wish

GPU = "example.com/gpu"
TAINT = {"key": "dedicated", "effect": "NoSchedule"}
ASKING = pod("p", limits={GPU: 1})
CLAIMING = [device_class(), template("t", wish(2)), pod("p", templates=["t"])]
SLICES = [device("gpu-0-mig-1g", {"type": "mig"})]


def reasons(*objects):
    return kubedevice.plan(objects, explain=True).pods[-1].reasons


def unhealthy(capacity, allocatable):
    made = node(room={GPU: allocatable})
    return made | {"status": made["status"] | {"capacity": made["status"]["capacity"] | {GPU: capacity}}}


def container(name, amount, **fields):
    return {"name": name, "image": "busybox", "resources": {"limits": {GPU: amount}}, **fields}


CASES = {
    "never advertised": ([node(), ASKING], "which the node does not offer", None),
    "at 0": ([node(room={GPU: "0"}), ASKING], "lists it at 0: its device plugin has gone", None),
    "at 0 under a pod": (
        [node(room={GPU: "0"}), running("old", limits={GPU: 1}), ASKING],
        "lists it at 0",
        None,
    ),
    "all unhealthy": ([unhealthy("2", "0"), ASKING], "has 2 and none is allocatable: they are unhealthy", None),
    "one unhealthy": ([unhealthy("2", "1"), pod("p", limits={GPU: 2})], "1 more unhealthy", "ask for 1 of"),
    "shared": (
        [node(room={GPU: "0", f"{GPU}.shared": "4"}), ASKING],
        f"the node offers 4 of {GPU}.shared (shared)",
        f"ask for {GPU}.shared, not {GPU} (fits on node-1)|a share of a device",
    ),
    "shared, and all taken": (
        [node(room={f"{GPU}.shared": "1"}), running("old", limits={f"{GPU}.shared": 1}), ASKING],
        f"the node offers 1 of {GPU}.shared",
        None,
    ),
    "shared, on a tainted node": (
        [node(room={f"{GPU}.shared": "4"}, taints=[TAINT]), ASKING],
        f"the node offers 4 of {GPU}.shared",
        f"tolerate the taint|ask for {GPU}.shared|a share of a device",
    ),
    "partitions": (
        [node(room={"example.com/mig-1g.10gb": "7"}), ASKING],
        "7 of example.com/mig-1g.10gb (partitions)",
        "ask for example.com/mig-1g.10gb|only part of a device's memory",
    ),
    "partitions beside whole devices that are taken": (
        [node(room={GPU: "1", "example.com/mig-1g.10gb": "7"}), running("old", limits={GPU: 1}), ASKING],
        "pod default/old holds 1; the node offers 7 of example.com/mig-1g.10gb",
        "ask for example.com/mig-1g.10gb|only part",
    ),
    "over DRA, while a pod still has a device from the plugin": (
        [node(room={GPU: "0"}), running("old", limits={GPU: 1}), device_class(), resource_slice(gpus(1)), ASKING],
        "1 of the class gpu",
        None,
    ),
    "another vendor": ([node(room={"amd.com/gpu": "8"}), ASKING], "offers 8 of amd.com/gpu", "another vendor's"),
    "no substitute": ([node(room={"example.com/dongle": "1"}), ASKING], "offers 1 of example.com/dongle", None),
    "a class's name misspelt": (
        [node(), device_class(extendedResourceName=GPU), resource_slice(gpus(1)), pod("p", limits={f"{GPU}s": 1})],
        f'did you mean "{GPU}"?',
        f"ask for {GPU}, not {GPU}s",
    ),
    "over DRA": (
        [node(), device_class(), resource_slice(gpus(2)), ASKING],
        "over DRA, for a pod with a ResourceClaim, the node offers 2 of the class gpu",
        f"claim 1 device of the class gpu in place of {GPU}",
    ),
    "partitions over DRA": (
        [node(), device_class(), resource_slice(SLICES), ASKING],
        "1 of the class gpu",
        "claim 1 device|only part of a device's memory",
    ),
    "a claim where there is only a plugin": (
        [node(room={GPU: "4"}), *CLAIMING],
        f"the node offers 4 of {GPU} through a device plugin",
        f"in container main, ask for 2 of {GPU} in place of claim t",
    ),
    "a claim with a selector": (
        [node(room={GPU: "4"}), device_class(), template("t", wish(1, "true")), CLAIMING[-1]],
        "through a device plugin",
        "selectors and configuration no longer apply",
    ),
    "no class at all": (
        [node(room={GPU: "4"}), template("t", wish(of="gpu.example.com")), CLAIMING[-1]],
        f"nodes offer {GPU} through a device plugin",
        None,
    ),
    "two containers": (
        [node(room={GPU: "1"}), pod("p", containers=[container("a", 1), container("b", 1)])],
        "(its containers add up: 1 for a, 1 for b)",
        "in container a only|leaves b without any",
    ),
    "a sidecar": (
        [node(room={GPU: "2"}), pod("p", limits={GPU: 2}, initContainers=[container("s", 1, restartPolicy="Always")])],
        "1 for sidecar s, 2 for main",
        "ask for",
    ),
    "an init container": (
        [node(room={GPU: "2"}), pod("p", limits={GPU: 1}, initContainers=[container("load", 3)])],
        f"wants 3 of {GPU} (3 for init container load)",
        "in container load, ask for 2",
    ),
    "overhead": (
        [node(), pod("p", meta={"resourceVersion": "1"}, limits={"cpu": "8"}, overhead={"cpu": "250m"})],
        "8 for main, 250m of overhead",
        "ask for 7750m of cpu",
    ),
}


@pytest.mark.parametrize(("objects", "says", "fix"), CASES.values(), ids=CASES)
def test_what_the_node_has_instead(objects, says, fix):
    [reason] = reasons(*objects)
    assert says in "\n".join([reason.message, *reason.also])
    if fix:
        assert any(all(part in each for part in fix.split("|")) for each in reason.fixes), reason.fixes
    else:
        assert not reason.fixes


def test_other_hardware_is_not_mentioned():
    nics = [device_class("nic", "nic.example.com"), resource_slice([device("eth0")], driver="nic.example.com")]
    [reason] = reasons(node(room={"rdma/hca": "1"}), *nics, ASKING)
    assert reason.message == f"the pod wants 1 of {GPU}, which the node does not offer"


def test_nodes_without_a_sign_of_the_hardware_come_last_and_hide_no_other():
    nodes = [node("a"), node("b"), node("y", room={f"{GPU}.shared": "4"}), node("z", room={GPU: "0"})]
    assert [each.nodes for each in reasons(*nodes, ASKING)] == [("y",), ("z",), ("a", "b")]


@pytest.mark.parametrize(
    ("product", "loss"), [("A100", "keeps whole devices"), ("A100-MIG-1g.5gb", "each is a partition")]
)
def test_the_plain_name_may_stand_for_partitions(product, loss):
    offering = node(room={GPU: "7"}, labels={f"{GPU}.product": product})
    [reason] = reasons(offering, pod("p", limits={"example.com/mig-1g.5gb": 1}))
    assert loss in reason.fixes[0]


@pytest.mark.parametrize(
    ("cluster", "is_missing"),
    [
        (dump(node()), True),
        (dump(node(), node("other", room={GPU: "0"})), False),
        (dump(node(), hidden=["DaemonSet"]), False),
        (node(), False),
    ],
)
def test_a_cluster_without_any_device_plugin(cluster, is_missing):
    assert any("is its device plugin installed?" in each.message for each in reasons(cluster, ASKING)) is is_missing


def test_a_name_at_0_hides_the_class_in_1_34():
    objects = node(room={GPU: "0"}), device_class(extendedResourceName=GPU), resource_slice(gpus(1)), ASKING
    [found] = kubedevice.plan(objects, explain=True, release="1.34", feature_gates="DRAExtendedResource=true").pods
    [reason] = found.reasons
    assert "serves that name only on nodes that do not list it" in " ".join([reason.message, *reason.also])
    assert any("claim 1 device" in each for each in reason.fixes)
