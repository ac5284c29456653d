import pytest

from kubedevice.model.core import Pod
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.simulation.scenario import of_kind
from kubedevice.usage.node import Listing, NodeObjects, node_devices
from kubedevice.wire.pod_resources import ClaimedDevice, PluginDevices
from tests.support.manifests import device, gpus, resource_slice, running
from tests.usage.samples import GPU, ONE, PARTS, RULE, SHARED, brief, claiming, inputs_of, plugged

CASES = {
    "an id on two NUMA nodes": ([plugged("p", "a", "a")], ["a", "a", "b"], [], ["a held p", "b free"]),
    "one that is no longer offered": ([plugged("p", "a")], [], [], ["a tainted p"]),
    "a kubelet that does not say what it offers": ([plugged("p", "a")], None, [], ["a held p"]),
    "replicas": (
        [plugged("p", "a::0", "b/vgpu0"), plugged("q", "a::1")],
        ["a::0", "a::1", "b/vgpu0", "b/vgpu1", "c::0", "c::1"],
        [],
        ["a held p q", "b partly-held p", "c free"],
    ),
    "a claim without slices": ([claiming("p", "gpu-0", "gpu-0")], [], [], ["gpu-0 held p"]),
    "only CDI names": ([claiming("p", ClaimedDevice("", "", "", ("k/c=x", "k/c=x")))], [], [], ["k/c=x held p"]),
    "partitions": ([claiming("p", "a")], [], [PARTS], ["a held p", "b free", "w blocked"]),
    "a share": ([claiming("p", "gpu-0")], [], [SHARED], ["gpu-0 partly-held p"]),
    "a rule": ([], [], [resource_slice(gpus(2)), RULE], ["gpu-0 tainted", "gpu-1 free"]),
    "a finished pod": (
        [claiming("p", "gpu-0"), claiming("q", "gpu-0")],
        [],
        [running("p", phase="Succeeded")],
        ["gpu-0 held q"],
    ),
    "a claim that can be learned of nowhere": ([], [], [ONE, running("p", claims=["c"])], ["gpu-0 unknown"]),
    "a kubelet that has yet to hear of its pods": ([], ["a"], [ONE, running("p")], ["gpu-0 unknown", "a unknown"]),
    "one that knows only its static pods": ([plugged("static")], ["a"], [running("p")], ["a unknown"]),
    "one that knows them all": ([plugged("static"), plugged("p")], ["a"], [running("p")], ["a free"]),
    "a device of both APIs": (
        [plugged("p", "GPU-1")],
        ["GPU-1"],
        [resource_slice([device("gpu-0", {"uuid": "GPU-1"})])],
        ["gpu-0 held p"],
    ),
}


@pytest.mark.parametrize(("pods", "offered", "objects", "expected"), CASES.values(), ids=CASES)
def test_states(pods, offered, objects, expected):
    known = [each.object for each in inputs_of(*objects).manifests.items] if objects else []
    known_objects = NodeObjects(*(of_kind(kind, known) for kind in (ResourceSlice, Pod, DeviceTaintRule, DeviceClass)))
    listing = Listing(pods, None if offered is None else [PluginDevices(GPU, tuple(offered))])
    assert brief(node_devices("node-1", listing, known_objects)) == expected
