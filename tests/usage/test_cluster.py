import pytest

from kubedevice.analysis.inputs import gather
from kubedevice.analysis.permissions import Gap
from kubedevice.analysis.planning import answer, why_from
from kubedevice.analysis.question import Question
from kubedevice.analysis.release import in_release
from kubedevice.manifests.files import InputFile
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.simulation.planner import Planner
from kubedevice.usage.cluster import usage_after, usage_now
from tests.support.command import EXAMPLES
from tests.support.manifests import (
    DRIVER,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    place,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.usage.samples import GPU, MODES, ONE, PARTS, RULE, SHARED, brief, inputs_of, share, usage_of

HELD = holding("c", "gpu-0", reserved_for=["p"])
MAPPING = {"containerName": "main", "resourceName": GPU, "requestName": "r0"}
EXTENDED = {"extendedResourceClaimStatus": {"resourceClaimName": "c", "requestMappings": [MAPPING]}}


def tainted(effect):
    return resource_slice([device("gpu-0", taints=[{"key": "gpu.nvidia.com/xid", "value": "79", "effect": effect}])])


def plugin_node(capacity, healthy):
    return manifest("Node", "node-1", status={"capacity": {GPU: capacity}, "allocatable": {GPU: healthy}})


CASES = {
    "in the order of their numbers": ([resource_slice(gpus(11)[:1:-8])], ["gpu-2 free", "gpu-10 free"]),
    "held": ([ONE, HELD, running("p", claims=["c"])], ["gpu-0 held p"]),
    "perhaps by a claim that the input lacks": (
        [ONE, resource_slice(gpus(1), on="node-2"), running("p", claims=["absent"])],
        ["gpu-0 unknown", "gpu-0 free"],
    ),
    "by a pod that the input lacks": ([ONE, HELD], ["gpu-0 held p"]),
    "by a pod written by hand": ([ONE, holding("c", "gpu-0"), pod("p", ["c"], nodeName="node-1")], ["gpu-0 held p"]),
    "through the claim for its extended resources": (
        [ONE, holding("c", "gpu-0"), pod("p", nodeName="node-1") | {"status": EXTENDED}],
        ["gpu-0 held p"],
    ),
    "by a finished pod": ([ONE, HELD, running("p", phase="Succeeded", claims=["c"])], ["gpu-0 free"]),
    "by a finished pod and another": (
        [ONE, holding("c", "gpu-0", reserved_for="pq"), running("p", phase="Failed", claims=["c"])],
        ["gpu-0 held q"],
    ),
    "waited for": ([ONE, device_class(), template("t", wish()), pod("p", templates=["t"])], ["gpu-0 free"]),
    "admin access": ([ONE, holding("c", "gpu-0", reserved_for="p", adminAccess=True)], ["gpu-0 free p"]),
    "no longer published": ([HELD], ["gpu-0 held p"]),
    "a partition": ([PARTS, holding("c", "a")], ["a held", "b free", "w blocked"]),
    "a whole card": ([PARTS, holding("c", "w")], ["a blocked", "b blocked", "w held"]),
    "compatibility groups": ([MODES, holding("c", "a")], ["a held", "b free", "c blocked", "d blocked"]),
    "a share": ([SHARED, share("p", "6")], ["gpu-0 partly-held p"]),
    "shares that leave less than the least": ([SHARED, share("p", "4"), share("q", "4")], ["gpu-0 held p q"]),
    "a slice's taint": ([tainted("NoSchedule"), HELD], ["gpu-0 tainted p"]),
    "a taint that only informs": ([tainted("None")], ["gpu-0 free"]),
    "a rule's taint": ([resource_slice(gpus(2)), RULE], ["gpu-0 tainted", "gpu-1 free"]),
    "a pool of all nodes": ([node("a"), node("b"), resource_slice(gpus(1), None, allNodes=True)], ["gpu-0 free"]),
    "an old generation": ([resource_slice(gpus(2), name="old", generation=0), ONE], ["gpu-0 free"]),
    "a plugin": (
        [plugin_node(8, 7), running("p", limits={GPU: 2}), running("q", phase="Succeeded", limits={GPU: 1})],
        [f"2 of {GPU} held p", f"1 of {GPU} tainted", f"5 of {GPU} free"],
    ),
    "a plugin that has gone": ([plugin_node(0, 0)], []),
    "a resource that a class serves": (
        [node(), device_class(extendedResourceName=GPU), ONE, HELD, running("p", limits={GPU: 1})],
        ["gpu-0 held p"],
    ),
}


@pytest.mark.parametrize(("objects", "expected"), CASES.values(), ids=CASES)
def test_states(objects, expected):
    assert brief(usage_of(*objects).devices) == expected


def test_causes_are_named():
    assert usage_of(PARTS, holding("c", "a", "b")).devices[2].blocked_by == ("a", "b")
    taints = usage_of(tainted("NoSchedule"), RULE).devices[0].taints
    assert [each.source for each in taints] == ["its driver", "the DeviceTaintRule r"]
    [lost] = usage_of(HELD).devices
    assert (lost.node, lost.published, lost.holders[0].claim) == ("node-1", False, "c")


@pytest.mark.parametrize(
    ("objects", "says"),
    [
        ([resource_slice(gpus(1), of=2)], f"{DRIVER}/node-1 is incomplete"),
        ([resource_slice(gpus(1), name=name, of=2) for name in "ab"], "duplicate device name"),
        ([ONE, running("p", claims=["absent"])], "default/p: bound, but with a claim that the input lacks"),
        ([plugin_node(2, 1), running("p", limits={GPU: 2})], "has only 1 healthy"),
        ([node(), resource_slice(gpus(1), skipNodeOperations=["*"])], "does not declare"),
    ],
)
def test_warnings(objects, says):
    usage = usage_of(*objects)
    assert len(usage.devices) == 1
    assert says in usage.warnings[0]


@pytest.mark.parametrize(("hidden", "states"), [(ResourceClaim, ["unknown", "free"]), (Pod, ["free", "unknown"])])
def test_a_device_whose_holder_may_be_hidden_is_not_free(hidden, states):
    usage = usage_of(ONE, plugin_node(1, 1), gaps=[Gap(hidden)])
    assert [each.state for each in usage.devices] == states
    assert f"may not list {Gap(hidden)}" in usage.warnings[0]


def test_a_pod_that_a_class_serves_holds_nothing_of_a_dead_plugin():
    host = node(room={GPU: "0"})
    host["status"]["capacity"] = {GPU: "2"}
    inputs = inputs_of(host, device_class(extendedResourceName=GPU), ONE, pod("p", limits={GPU: 1}))
    planner = Planner(inputs.scenario())
    place(planner, *planner.scenario.pods)
    usage = usage_after(inputs, planner)
    assert (brief(usage.devices), usage.warnings) == (["gpu-0 held p", f"2 of {GPU} tainted"], [])


@pytest.mark.parametrize("names", [["fleet"], ["preemption"], ["stranded"], ["racks", "training-job"]])
def test_why_says_the_same_from_the_planner_that_usage_leaves(names):
    files = [InputFile(name, (EXAMPLES / f"{name}.yaml").read_text()) for name in names]
    stored = in_release(inputs := gather(files, None, None))
    usage_now(inputs, planner := Planner(stored.scenario()))
    running = {pod.key for pod in planner.scenario.pods if pod.status.phase == "Running"}
    told = answer(inputs, Question(explain=True), lambda *_: None).pods
    expected = [each for each in told if each.preempted_by or (each.namespace, each.name) not in running]
    assert expected
    assert sorted(why_from(planner, inputs, stored, lambda *_: None).pods, key=str) == sorted(expected, key=str)
