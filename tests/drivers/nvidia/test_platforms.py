"""Jetsons, WSL and GPU Operator nodes: from discovery to what a container gets."""

import ctypes.util

import pytest

from tests.support.command import EXAMPLES
from tests.support.node import on_a_node
from tests.support.nvidia_machine import LARGE, SMALL, OperatorNode, Orin, Thor, Wsl
from tests.support.waiting import eventually

CONTROL = {"/dev/nvidiactl", "/dev/nvidia-uvm"}


def on(*kinds):
    return pytest.mark.parametrize("machine", kinds, indirect=True)


def nodes(node, result):
    return {each.path for each in node.container(result).device_nodes}


@pytest.mark.parametrize(
    ("machine", "product", "paths"),
    [
        (Orin, "Orin (nvgpu)", {"/dev/nvidia0", "/dev/nvmap", "/dev/nvgpu/igpu0/ctrl"}),
        (Thor, "NVIDIA Thor", {"/dev/nvidia0", "/dev/nvidia1", "/dev/nvmap"}),
        (Wsl, "NVIDIA GeForce RTX 4090", {"/dev/dxg"}),
    ],
    indirect=["machine"],
)
@on_a_node
async def test_the_gpu_is_offered_healthy_and_prepares(node, machine, product, paths, caplog):
    async with machine.running(node, driver := machine.driver()) as kubelet:
        [device] = driver.discover()
        assert (device.name, device.attributes["productName"]) == ("gpu-0", product)
        assert driver.health(device).state == "healthy"
        result = await kubelet.prepare(node.claim("job", "gpu-0"))
        assert nodes(node, result) == {"/dev/nvidiactl", *paths}
        assert [each.container_path for each in node.container(result).mounts] == ["/usr/lib/libcuda.so.1.1"]
        await eventually(lambda: machine.is_listened_to(0) or "reports no XIDs" in caplog.text)
    assert "cannot wait" not in caplog.text


@on(Orin, Thor)
@on_a_node
async def test_a_jetson_is_not_given_with_the_card_beside_it(node, machine):
    machine.spec_gives("0", "/dev/nvidia0", "/dev/nvidia1")
    machine.write_spec()
    machine.add_gpu(1)
    async with machine.running(node) as kubelet:
        claim = node.claim("built-in", "gpu-0")
        assert "gives /dev/nvidia1, which may be another GPU" in (await kubelet.prepare(claim)).error
        machine.spec_gives("0", "/dev/nvidia0", "/dev/nvidia2")
        machine.write_spec(("index", "uuid"))
        assert nodes(node, await kubelet.prepare(claim)) == {"/dev/nvidiactl", "/dev/nvidia0", "/dev/nvidia2"}
        assert nodes(node, await kubelet.prepare(node.claim("card", "gpu-1"))) == {"/dev/nvidiactl", "/dev/nvidia1"}


@on(Orin)
@on_a_node
async def test_the_spec_of_another_orin_is_refused(node, machine):
    machine.write_spec(("index", "uuid"))
    machine.set(0, uuid=machine.UUID.replace("3", "4"))
    async with machine.running(node) as kubelet:
        assert "it has no device for 46baf986" in (await kubelet.prepare(node.claim("job", "gpu-0"))).error


@on(Wsl)
@on_a_node
async def test_wsl_has_one_holder_however_many_gpus_it_has(node, machine, caplog):
    machine.add_gpu(1)
    async with machine.running(node, driver := machine.driver()) as kubelet:
        assert [each.name for each in driver.discover()] == ["gpu-0"]
        assert "gpu-1 is not offered" in caplog.text
        container = node.container(await kubelet.prepare(node.claim("job", "gpu-0")))
        assert container.env["CUDA_VISIBLE_DEVICES"] == "GPU-0abc"


@pytest.mark.parametrize(
    ("devices", "paths"),
    [
        (["gpu-0"], {"/dev/nvidia0"}),
        (["gpu-0", "gpu-2"], {"/dev/nvidia0", "/dev/nvidia2"}),
        ([LARGE], {"/dev/nvidia1", "/dev/nvidia-caps/nvidia-cap120", "/dev/nvidia-caps/nvidia-cap121"}),
    ],
)
@on(OperatorNode)
@on_a_node
async def test_under_the_operator_a_pod_gets_exactly_its_devices(node, machine, devices, paths):
    async with machine.running(node) as kubelet:
        result = await kubelet.prepare(node.claim("job", *devices))
        assert nodes(node, result) == CONTROL | paths
        container = node.container(result)
    library = f"/usr/lib64/{machine.libcuda}"
    [mount] = container.mounts
    assert (mount.container_path, mount.host_path) == (library, f"{machine.driver_root}{library}")
    assert mount.options == ("ro", "rbind")
    assert {(each.path, each.args[1]) for each in container.hooks} == {(str(machine.hook), "update-ldcache")}
    assert container.env == {"NVIDIA_CTK_LIBCUDA_DIR": "/usr/lib64", "NVIDIA_VISIBLE_DEVICES": "void"}


@on(OperatorNode)
@on_a_node
async def test_a_mig_device_made_after_the_operators_spec_gets_its_nodes_by_number(node, machine):
    machine.add_mig(0, gi=9, placement="19 0 1")
    async with machine.running(node) as kubelet:
        container = node.container(await kubelet.prepare(node.claim("job", SMALL)))
        given = {each.path: (each.major, each.minor) for each in container.device_nodes if "caps" in each.path}
        assert given == {"/dev/nvidia-caps/nvidia-cap190": (508, 190), "/dev/nvidia-caps/nvidia-cap191": (508, 191)}
        (machine.root / "proc/driver/nvidia-caps/mig-minors").unlink()
        assert "mig-minors" in (await kubelet.prepare(node.claim("other", LARGE))).error


@on(OperatorNode)
@on_a_node
async def test_after_a_reboot_a_claim_waits_for_the_operator_and_gets_the_new_driver(node, machine, monkeypatch):
    async with machine.running(node) as kubelet:
        claim = node.claim("job", "gpu-0")
        assert nodes(node, await kubelet.prepare(claim)) == CONTROL | {"/dev/nvidia0"}
    for each in (machine.spec, *node.paths.cdi_dir.iterdir()):
        each.unlink()
    monkeypatch.setenv("KUBEDEVICE_BOOT_ID", "the-next")
    machine.set(None, driver="580.95.05")
    async with machine.running(node) as kubelet:
        assert "wait for its toolkit pod" in (await kubelet.prepare(claim)).error
        machine.write_spec()
        assert "but the node runs 580.95.05. Delete this node's" in (await kubelet.prepare(claim)).error
        machine.libcuda = "libcuda.so.580.95.05"
        (machine.driver_root / "usr/lib64" / machine.libcuda).touch()
        machine.write_spec()
        result = await kubelet.prepare(claim)
        assert nodes(node, result) == CONTROL | {"/dev/nvidia0"}
        assert [each.container_path for each in node.container(result).mounts] == [f"/usr/lib64/{machine.libcuda}"]


@on(OperatorNode)
@on_a_node
async def test_a_stale_spec_with_the_operators_libraries_is_not_to_be_made_by_hand(node, machine):
    by_hand = machine.spec.read_text().replace("management.nvidia.com", "nvidia.com")
    machine.spec.with_name("nvidia.yaml").write_text(by_hand)
    async with machine.running(node) as kubelet:
        assert nodes(node, await kubelet.prepare(node.claim("job", "gpu-0"))) == CONTROL | {"/dev/nvidia0"}
        machine.spec.unlink()
        error = (await kubelet.prepare(node.claim("other", "gpu-2"))).error
    assert "Remove it. With the GPU Operator, set cdi.enabled" in error
    assert "nvidia-ctk" not in error


@on(OperatorNode)
def test_nvml_is_loaded_from_the_driver_root(shell, machine):
    if ctypes.util.find_library("nvidia-ml"):
        pytest.skip("this machine has NVML")
    shell.environment |= machine.environment | {"LD_LIBRARY_PATH": ""}
    options = (
        f"--driver-option={each}" for each in (f"driver_root={machine.driver_root}", f"host_root={machine.root}")
    )
    pods = shell.pods("run", "--driver=nvidia", *options, "-f", EXAMPLES / "nvidia-pods.yaml")
    [container] = pods["whole-gpu"]["containers"]
    assert {each["path"] for each in container["deviceNodes"]} == CONTROL | {"/dev/nvidia0"}
