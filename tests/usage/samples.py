"""Clusters and kubelets for the tests of `usage`."""

import tempfile
from contextlib import contextmanager
from pathlib import Path

from kubedevice.analysis.inputs import gather
from kubedevice.manifests.files import InputFile
from kubedevice.simulation.planner import Planner
from kubedevice.usage.cluster import usage_now
from kubedevice.wire.pod_resources import (
    ClaimedDevice,
    ContainerResources,
    HeldClaim,
    PluginDevices,
    PodResources,
    pod_resources_services,
)
from kubedevice.wire.rpc import serving
from tests.support.manifests import DRIVER, as_json, device, gpus, holding, manifest, node, resource_slice, running

HOSTILE = '</script><img src=x onerror="window.hit=1">\x1b[2J\u202e"\\\nfake{a="b"} 1'
GPU = "nvidia.com/gpu"
ONE = resource_slice(gpus(1))
PARTS = resource_slice(
    [device(name, uses={"card": dict.fromkeys(halves, 1)}) for name, halves in (("a", "l"), ("b", "r"), ("w", "lr"))],
    counters={"card": {"l": 1, "r": 1}},
)
POLICY = {"value": "10", "requestPolicy": {"default": "4", "validRange": {"min": "4"}}}
SHARED = resource_slice([device("gpu-0", capacity={"memory": POLICY}, allowMultipleAllocations=True)])
RULE = manifest(
    "DeviceTaintRule", "r", spec={"deviceSelector": {"device": "gpu-0"}, "taint": {"key": "k", "effect": "NoExecute"}}
)

REPLICA = {
    "ownerReferences": [
        {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "web", "uid": "web", "controller": True}
    ]
}
DRAINED = [
    *(node(name, room={GPU: "4"}) for name in "ab"),
    running("web", "a", meta=REPLICA, limits={GPU: 2}),
    running("bare", "a"),
]


def grouped(name, *groups):
    use = {"counterSet": "card", "counters": {"slots": {"value": "1"}}, "compatibilityGroups": list(groups)}
    return device(name) | {"consumesCounters": [use]}


MODES = resource_slice(
    [grouped("a", "mig"), grouped("b", "mig", "mps"), grouped("c", "mps"), grouped("d")],
    counters={"card": {"slots": 9}},
)


def share(name, amount, **more):
    id = f"00000000-0000-4000-8000-{ord(name):012}"
    return holding(name, "gpu-0", reserved_for=[name], shareID=id, consumedCapacity={"memory": amount}, **more)


def inputs_of(*objects):
    return gather([InputFile("input.json", as_json(objects))], None, None)


def usage_of(*objects, gaps=()):
    inputs = inputs_of(*objects)
    inputs.gaps = list(gaps)
    return usage_now(inputs, Planner(inputs.scenario(needs_pods=False)))


def brief(devices):
    """Each as in "gpu-0 held p q"."""
    return [" ".join([d.title, d.state, *(pod for each in d.holders for pod in each.pods)]) for d in devices]


def plugged(pod, *ids):
    return PodResources("default", pod, (ContainerResources("main", tuple(PluginDevices(GPU, (id,)) for id in ids)),))


def claiming(pod, *devices, driver=DRIVER, pool="node-1"):
    held = (each if isinstance(each, ClaimedDevice) else ClaimedDevice(driver, pool, each) for each in devices)
    return PodResources("default", pod, (ContainerResources("main", claims=(HeldClaim("default", "c", tuple(held)),)),))


class Kubelet:
    def __init__(self, socket):
        self.socket, self.listed, self.offered, self.refusals = socket, [], [], []

    def pods(self, version):
        if self.refusals:
            raise self.refusals.pop()
        return self.listed

    def allocatable(self):
        if isinstance(self.offered, Exception):
            raise self.offered
        return [PluginDevices(GPU, tuple(self.offered))]

    def running(self, only_v1alpha1=False):
        return serving([self.socket], pod_resources_services(self)[only_v1alpha1:])


@contextmanager
def a_kubelet():
    with tempfile.TemporaryDirectory(dir="/tmp") as directory:  # a socket's path must be short
        yield Kubelet(Path(directory, "kubelet.sock"))
