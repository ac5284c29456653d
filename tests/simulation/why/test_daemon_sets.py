import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import device_class, manifest, node, pod, running, template, wish

GPU = "nvidia.com/gpu"
NAME = "nvidia-device-plugin"
TAINTED = node(taints=[{"key": GPU, "effect": "NoSchedule"}])
TOLERANT = {"tolerations": [{"operator": "Exists"}]}
ASKING = pod("p", limits={GPU: 1}, **TOLERANT)
_IN_POOL = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "pool", "operator": "In", "values": ["gpu"]}]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": _IN_POOL}}


def daemon_set(name=NAME, image="app", mounts=(), **spec):
    volumes = [{"name": f"v{i}", "hostPath": {"path": f"/var/lib/kubelet/{each}/"}} for i, each in enumerate(mounts)]
    spec |= {"containers": [{"name": "main", "image": image}], "volumes": volumes}
    labels = {"app": name}
    made = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
    return manifest("DaemonSet", name, spec=made)


def its_pod(phase="Running", on="node-1", ready=False, **state):
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": NAME, "uid": "1", "controller": True}
    statuses = [{"name": "main", "ready": ready, "restartCount": 3, "state": state}] if state else []
    return running("plugin-x", on, phase, {"ownerReferences": [owner]}, {"containerStatuses": statuses})


def said(*objects):
    [asked] = (each for each in kubedevice.plan(objects, explain=True).pods if each.name == "p")
    return asked.reasons[0].message


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([TAINTED, daemon_set()], f"DaemonSet default/{NAME} does not tolerate the taint {GPU}:NoSchedule"),
        ([node(), daemon_set(nodeSelector={"gpu": "yes"})], "its pod selects gpu=yes; the node lacks that label"),
        ([node(), daemon_set(affinity=AFFINITY)], "its pod's node affinity requires pool In gpu"),
        ([node(), daemon_set()], "has no pod there"),
        ([node(), daemon_set(), its_pod("Pending")], "has the pod plugin-x there, which is Pending"),
        ([node(), daemon_set(), its_pod("Failed")], "has ended (Failed)"),
        ([node(), daemon_set(), its_pod(waiting={"reason": "CrashLoopBackOff"})], "CrashLoopBackOff after 3 restarts"),
        ([node(), daemon_set(), its_pod(terminated={"exitCode": 2})], "has exited with status 2"),
        ([node(), daemon_set(), its_pod(running={})], "is not ready"),
        ([node(), daemon_set(), its_pod(ready=True, running={})], "runs there, so see the log of its pod plugin-x"),
        ([node(), its_pod("Pending")], "which is Pending"),
        ([TAINTED, daemon_set(), its_pod(ready=True, running={})], "runs there"),
        ([TAINTED, daemon_set(nodeSelector={"size": "s"}), daemon_set(f"{NAME}-large")], "-large does not tolerate"),
    ],
)
def test_why_the_plugin_does_not_serve_the_node(objects, expected):
    assert expected in said(dump(*objects), ASKING)


def test_a_new_daemon_set_is_not_said_to_fail():
    assert "would run there" in said(node(), daemon_set(), ASKING)


@pytest.mark.parametrize(
    ("daemon", "resource", "is_named"),
    [
        (daemon_set("device-plugin"), GPU, True),
        (daemon_set("nvdp", "nvcr.io/nvidia/k8s-device-plugin:v0.17.0"), GPU, True),
        (daemon_set("kubedevice-gpu-nvidia-com", mounts=["device-plugins"]), GPU, True),
        (daemon_set("amdgpu-device-plugin-daemonset", "rocm/k8s-device-plugin"), "amd.com/gpu", True),
        (daemon_set("intel-gpu-plugin", mounts=["device-plugins"]), "gpu.intel.com/i915", True),
        (daemon_set("ascend-device-plugin-daemonset"), "huawei.com/Ascend910", True),
        (daemon_set("dongle-device-plugin"), "example.com/dongle", True),
        (daemon_set("gpu-plugin"), GPU, True),
        (daemon_set("calico-plugin"), GPU, False),
        (daemon_set("gpu-device-plugin"), "example.com/dongle", False),
        (daemon_set("fluent-bit"), GPU, False),
        (daemon_set("nvidia-dcgm-exporter", mounts=["pod-resources"]), GPU, False),
        (daemon_set("gpu-feature-discovery", "nvcr.io/nvidia/k8s-device-plugin:v0.17.0"), GPU, False),
        (daemon_set("nvidia-device-plugin-mps-control-daemon"), GPU, False),
        (daemon_set("sriov-device-plugin", "nvcr.io/nvidia/sriov-network-device-plugin"), GPU, False),
        (daemon_set("amdgpu-device-plugin"), GPU, False),
        (daemon_set("device-plugin", "rocm/k8s-device-plugin"), GPU, False),
        (daemon_set("virt-handler", mounts=["device-plugins"]), GPU, False),
        (daemon_set("nvidia-dra-driver-gpu", mounts=["plugins_registry"]), GPU, False),
        (daemon_set("kubedevice-dice-example-com", mounts=["device-plugins"]), "lockers.example.com/device", False),
        (daemon_set(NAME), "nvidia.com/hostdev", False),
    ],
    ids=lambda each: each["metadata"]["name"] if isinstance(each, dict) else each,
)
def test_only_the_resources_own_plugin_is_blamed(daemon, resource, is_named):
    assert ("DaemonSet" in said(TAINTED, daemon, pod("p", limits={resource: 1}, **TOLERANT))) == is_named


def test_a_plugin_that_works_under_another_name_is_not_blamed():
    assert "DaemonSet" not in said(dump(node(room={f"{GPU}.shared": "2"}), daemon_set()), ASKING)


@pytest.mark.parametrize(
    ("daemon", "is_named"),
    [
        (daemon_set("nvidia-dra-driver-gpu-kubelet-plugin"), True),
        (daemon_set("kubedevice-gpu-nvidia-com", mounts=["plugins_registry"]), True),
        (daemon_set("ebs-csi-node", mounts=["plugins_registry"]), False),
        (daemon_set("intel-gpu-resource-driver", mounts=["plugins_registry"]), False),
        (daemon_set(NAME), False),
    ],
)
def test_a_dra_drivers_daemon_set(daemon, is_named):
    claiming = device_class(driver="gpu.nvidia.com"), template("t", wish()), pod("p", templates=["t"], **TOLERANT)
    assert ("DRA driver's DaemonSet" in said(TAINTED, daemon, *claiming)) == is_named


def test_the_node_that_is_marked_for_gpus_comes_before_those_that_are_not():
    assert "does not tolerate" in said(node("a"), TAINTED, daemon_set(), ASKING)
