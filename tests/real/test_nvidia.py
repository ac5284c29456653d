"""The NVIDIA driver with a stand-in NVML, on a node like the GPU Operator's. Run it inside tools/realcluster."""

import json
import shutil
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.deployed import NAMESPACE, driver_log, manifests, name_of, wait_for_rollout
from tests.support.image import import_image
from tests.support.nvidia_machine import OperatorNode, build_library
from tests.support.real import (
    CDI_DIR,
    Served,
    create_pod,
    get,
    inside,
    kubectl,
    published,
    wait_for,
    wait_until_running,
)

pytestmark = pytest.mark.real

DRIVER, RESOURCE = "gpu.nvidia.com", "nvidia.com/gpu"
CONTROL = {"/dev/nvidiactl", "/dev/nvidia-uvm"}


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = OperatorNode(tmp_path / "machine", build_library(tmp_path))
    for name in ("NVML_STANDIN", "KUBEDEVICE_CDI_DIRS"):  # the library is to be found in the driver root
        monkeypatch.setenv(name, machine.environment[name])
    return machine


@contextmanager
def serving(machine, *arguments):
    driver = ("--driver=nvidia", f"--driver-option=driver_root={machine.driver_root}")
    printed = json.loads(manifests(*driver, "-o", "json"))
    printed["items"] = [each for each in printed["items"] if each["kind"] == "DeviceClass"]
    kubectl("apply", "-f", "-", stdin=json.dumps(printed))
    served = Served(machine.root / "driver.log", *driver, f"--driver-option=host_root={machine.root}", *arguments)
    try:
        served.start()
        wait_for("the kubelet to register DRA", lambda: f"has registered {DRIVER}" in served.log.read_text())
        wait_for("the GPUs to be published", lambda: published(DRIVER))
        yield
        for kind in ("pods", "resourceclaims"):
            kubectl("delete", kind, "--all")
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())


def ask_for_a_gpu(name):
    spec = {
        "containers": [{"name": "main", "image": "localhost/busybox:test", "resources": {"limits": {RESOURCE: 1}}}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    kubectl("create", "-f", "-", stdin=json.dumps(pod))


def own_nodes(pod):
    wait_until_running(pod)
    found = set(inside(pod, "find /dev -path '/dev/nvidia*' -type c").split())
    assert found >= CONTROL
    return found - CONTROL


def wait_until_unschedulable(pod):
    def reasons():
        return [each.get("reason") for each in get("pod", pod)["status"].get("conditions", ())]

    wait_for(f"{pod} to be found unschedulable", lambda: "Unschedulable" in reasons())


def allocatable():
    return get("nodes")["items"][0]["status"]["allocatable"].get(RESOURCE)


def test_the_printed_daemon_set_finds_the_operators_driver(tmp_path):
    root = Path("/run/nvidia/driver")
    machine = OperatorNode(root / "machine", library := build_library(tmp_path))
    (root / "usr/lib64").mkdir(parents=True)
    shutil.copy(library, root / "usr/lib64")
    CDI_DIR.mkdir(exist_ok=True)
    spec = Path(shutil.copy(machine.spec, CDI_DIR))
    printed = json.loads(manifests("--driver=nvidia", "-o", "json"))
    [pod] = [each["spec"]["template"]["spec"] for each in printed["items"] if each["kind"] == "DaemonSet"]
    pod["containers"][0]["env"].append({"name": "NVML_STANDIN", "value": machine.environment["NVML_STANDIN"]})
    import_image()
    kubectl("apply", "-f", "-", stdin=json.dumps(printed))
    try:
        wait_for_rollout(DRIVER)
        ask_for_a_gpu("deployed")
        assert own_nodes("deployed") in ({"/dev/nvidia0"}, {"/dev/nvidia2"})
        assert inside("deployed", f"cat /usr/lib64/{machine.libcuda}") == "CUDA"
        kubectl("delete", "pod", "deployed")
    finally:
        print(driver_log(DRIVER))
        spec.unlink()
        kubectl(*NAMESPACE, "delete", "daemonset", name_of(DRIVER), "--cascade=foreground")


def test_pods_that_ask_for_the_extended_resource_get_one_whole_gpu_each(machine):
    machine.add_mig(0, gi=9, placement="19 0 1")  # after the spec, so its nodes are not on the host
    with serving(machine):
        for name in ("first", "second"):
            ask_for_a_gpu(name)
        create_pod("slice", "mig.nvidia.com")
        assert sorted([*own_nodes("first"), *own_nodes("second")]) == ["/dev/nvidia0", "/dev/nvidia2"]
        assert own_nodes("slice") == {"/dev/nvidia1", *(f"/dev/nvidia-caps/nvidia-cap{each}" for each in (190, 191))}
        assert inside("first", f"cat /usr/lib64/{machine.libcuda}; echo ' '$NVIDIA_VISIBLE_DEVICES") == "CUDA void"
        assert (machine.root / "hooks-run").read_text().split() == ["update-ldcache"] * 3
        ask_for_a_gpu("third")
        wait_until_unschedulable("third")


# Last, since the scheduler of 1.34 leaves a resource to the device plugin on a node that has ever had one.
def test_with_both_apis_no_gpu_is_given_twice(machine):
    with serving(machine, "--api=both"):
        create_pod("claimed", DRIVER)
        claimed = own_nodes("claimed")
        wait_for("the device plugin to offer only the other GPU", lambda: allocatable() == "1")
        ask_for_a_gpu("counted")
        assert sorted([*claimed, *own_nodes("counted")]) == ["/dev/nvidia0", "/dev/nvidia2"]
        ask_for_a_gpu("third")
        wait_until_unschedulable("third")
