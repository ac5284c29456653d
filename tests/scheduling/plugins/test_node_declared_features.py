import pytest

import kubedevice
from kubedevice.model.releases import RELEASES
from tests.support.manifests import device_class, gpus, holding, node, pod, resource_slice
from tests.support.scheduling import container, fitting


def declaring(name, *features):
    plain = node(name)
    return plain | {"status": plain["status"] | {"declaredFeatures": list(features)}}


def restarting(action):
    rule = {"action": action, "exitCodes": {"operator": "In", "values": [3]}}
    return {"containers": [container() | {"restartPolicy": "Never", "restartPolicyRules": [rule]}]}


NODES = declaring("a", "RestartAllContainersOnContainerExits"), declaring("b", "UserNamespacesHostNetworkSupport")


@pytest.mark.parametrize(
    ("spec", "minor", "nodes"),
    [
        (restarting("RestartAllContainers"), 36, "a"),
        (restarting("Restart"), 36, "a b"),
        ({"hostNetwork": True, "hostUsers": False}, 36, "b"),
        ({"hostUsers": False}, 36, "a b"),
        ({"hostNetwork": True}, 36, "a b"),
    ],
)
def test_filter(spec, minor, nodes):
    assert fitting(*NODES, pod("new", **spec), release=RELEASES[minor]) == nodes


def test_why_names_the_feature():
    [reason] = kubedevice.plan(node(), pod("p", **restarting("RestartAllContainers")), explain=True).pods[0].reasons
    assert (reason.code, "RestartAllContainersOnContainerExits" in reason.message) == ("node-feature", True)


@pytest.mark.parametrize("features", [(), ("DRAOptionalNodeOperations",)])
def test_an_allocated_claim_that_skips_the_kubelet_needs_a_node_that_can(features):
    held = holding("c", "gpu-0", reserved_for=["unseen"], skipNodeOperations=["*"])
    objects = declaring("node-1", *features), device_class(), resource_slice(gpus(1)), held, pod("p", ["c"])
    [answer] = kubedevice.plan(*objects, explain=True).pods
    assert answer.fits == bool(features)
    assert ["not declare DRAOptionalNodeOperations" in each.message for each in answer.reasons] == [True] * (
        not features
    )
