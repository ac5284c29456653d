"""`kubedevice run --driver nvidia`, from the outside."""

import ctypes.util
import json

import pytest
import yaml

from tests.support.command import EXAMPLES

RUN = ("run", "--driver", "nvidia")
PODS = EXAMPLES / "nvidia-pods.yaml"


@pytest.fixture
def run(shell, machine):
    shell.environment |= machine.environment
    return RUN


def test_the_example_pods_get_their_own_nodes_and_the_libraries(shell, run):
    pods = shell.pods(*run, "-f", PODS)
    expected = {
        "whole-gpu": {"/dev/nvidia0"},
        "mig-slice": {"/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap170", "/dev/nvidia-caps/nvidia-cap171"},
    }
    for name, paths in expected.items():
        [container] = pods[name]["containers"]
        assert {each["path"] for each in container["deviceNodes"]} == {"/dev/nvidiactl", *paths}
        assert [each["containerPath"] for each in container["mounts"]] == ["/usr/lib/libcuda.so.570.86.05"]
        assert container["env"] == {"NVIDIA_VISIBLE_DEVICES": "void"}


def test_the_drivers_own_classes_tell_gpus_from_mig_devices(shell, machine, run):
    objects = yaml.safe_load_all(PODS.read_text())
    machine.set(0, memory=8 << 30)  # too small, so a class of all devices would lead to the 40 GB MIG device
    pods = shell.pods(*run, "-f", shell.manifests(*(each for each in objects if each["kind"] != "DeviceClass")))
    assert "nvidia.com/gpu=GPU-2abc" in pods["whole-gpu"]["containers"][0]["cdiDevices"]
    assert "nvidia.com/gpu=MIG-7c0" in pods["mig-slice"]["containers"][0]["cdiDevices"]


def test_a_faulty_gpu_is_passed_over(shell, machine, run):
    machine.set(0, action=1)
    [container] = shell.pods(*run, "-f", PODS)["whole-gpu"]["containers"]
    assert "nvidia.com/gpu=GPU-2abc" in container["cdiDevices"]


def test_without_a_spec_the_pod_is_told_how_to_make_one(shell, machine, run):
    machine.spec.unlink()
    assert "nvidia-ctk cdi generate" in json.dumps(shell.pods(*run, "-f", PODS)["whole-gpu"])


def test_a_missing_library_is_one_message(shell):
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this machine has NVML")
    shell.environment.pop("LD_LIBRARY_PATH", None)
    done = shell(*RUN, "-f", PODS)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "libnvidia-ml.so.1 was not found" in line


def test_a_missing_package_is_one_message(shell):
    shell.write("sitecustomize.py", "import sys; sys.modules['pynvml'] = None")
    shell.environment["PYTHONPATH"] = str(shell.directory)
    done = shell(*RUN, "-f", PODS)
    [line] = done.stderr.splitlines()
    assert done.returncode == 2
    assert "pip install 'kubedevice[nvidia]'" in line


def asking_for(name, resource):
    container = {"name": "main", "image": "cuda", "resources": {"limits": {resource: 1}}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": {"containers": [container]}}


@pytest.mark.parametrize("api", ["dra", "both", "device-plugin"])
@pytest.mark.parametrize(
    ("strategy", "expected"),
    [("mixed", ["GPU-0abc", "GPU-2abc"]), ("single", ["GPU-0abc", "GPU-2abc", "MIG-2c0", "MIG-7c0", "MIG-8c0"])],
)
def test_the_extended_resource_is_the_same_devices_under_each_api(shell, run, api, strategy, expected):
    manifests = shell.manifests(*(asking_for(f"job-{each}", "nvidia.com/gpu") for each in range(6)))
    pods = shell.pods(*run, f"--api={api}", f"--driver-option=mig_strategy={strategy}", "-f", manifests)
    given = [each for pod in pods.values() for one in pod.get("containers", ()) for each in one["cdiDevices"]]
    assert sorted(each.partition("=")[2] for each in given if each.startswith("nvidia.com/gpu=")) == expected
