"""From a grant to an id in the node's CDI spec."""

import pytest

from kubedevice import Grant
from kubedevice.sdk.api.errors import DriverError
from tests.support.node import on_a_node
from tests.support.nvidia_machine import LARGE, LOST, SMALL, UNKNOWN
from tests.support.waiting import eventually

STALE = (
    "nvidia.yaml is out of date: .*{}.*`nvidia-ctk cdi generate --output=.*/run/cdi/nvidia.yaml`.*move it to .*/etc/cdi"
)


def preparing(machine):
    driver = machine.driver()
    devices = {each.name: each for each in driver.discover()}

    def prepare(name, **fields):
        [edits] = driver.prepare_claim([Grant(id="g", device=devices[name], **fields)])
        [cdi_id] = edits.cdi_devices
        return cdi_id

    return prepare


@pytest.mark.parametrize("kind", ["nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu"])
@pytest.mark.parametrize(
    ("names", "gpu", "mig"),
    [(("index", "uuid"), "GPU-0abc", "MIG-2c0"), (("index",), "1", "2:3"), (("type-index",), "gpu1", "mig2:3")],
)
def test_the_id_is_found_however_the_spec_names_devices(machine, kind, names, gpu, mig):
    machine.write_spec(names, kind)
    prepare = preparing(machine)
    assert (prepare("gpu-0"), prepare(LARGE)) == (f"{kind}={gpu}", f"{kind}={mig}")


def test_a_missing_spec_is_found_once_it_is_written(machine):
    machine.write_spec(kind="example.com/gpu")
    prepare = preparing(machine)
    advice = r"GPU Operator, set cdi.enabled .*`nvidia-ctk cdi generate --output=\S*/etc/cdi/nvidia.yaml`"
    with pytest.raises(DriverError, match=f"no NVIDIA CDI spec in .*/etc/cdi or .*{advice}"):
        prepare("gpu-0")
    machine.write_spec(path=machine.root / "etc/cdi/any.yaml")
    assert prepare("gpu-0") == "nvidia.com/gpu=GPU-0abc"


def test_a_spec_that_a_runtime_would_discard_is_named(machine):
    machine.spec.write_text(machine.spec.read_text() + "colour: green\n")
    with pytest.raises(DriverError, match=r"nvidia-ctk cdi generate.*nvidia.yaml cannot be used: .*colour"):
        preparing(machine)("gpu-0")


def test_the_later_directory_wins_and_two_specs_in_one_conflict(machine):
    old = machine.spec.read_text().replace("570.86.05", "535.54.03")
    (machine.root / "etc/cdi/nvidia.yaml").write_text(old)
    prepare = preparing(machine)
    assert prepare("gpu-0") == "nvidia.com/gpu=GPU-0abc"
    machine.spec.with_name("copy.yaml").write_text(old)
    with pytest.raises(DriverError, match=r"is in both .*copy.yaml and .*nvidia.yaml"):
        prepare("gpu-0")


@pytest.mark.parametrize(
    ("names", "change", "device", "reason"),
    [
        (("index", "uuid"), lambda m: m.set(0, uuid="GPU-new"), "gpu-0", "no device for GPU-new"),
        (("uuid",), lambda m: m.set(0, minor=5), "gpu-5", "gives /dev/nvidia0 rather than /dev/nvidia5"),
        (("index",), lambda m: (m.set(0, minor=2), m.set(2, minor=0)), "gpu-0", "gpu=0 gives /dev/nvidia2 rather"),
        (("index",), lambda m: m.add_gpu(3), "gpu-3", "no device for GPU-3abc"),
        (("index",), lambda m: m.add_mig(0, gi=9, placement="19 0 1"), SMALL, "cap170.* rather than .*cap190"),
        (("uuid",), lambda m: m.set(None, driver="580.1.02"), "gpu-0", "570.86.05, but the node runs 580.1.02"),
        ((), lambda m: None, "gpu-0", "no device for GPU-0abc"),
    ],
)
def test_a_stale_spec_is_refused(machine, names, change, device, reason):
    machine.write_spec(names)
    change(machine)
    with pytest.raises(DriverError, match=STALE.format(reason)):
        preparing(machine)(device)


@pytest.mark.parametrize(
    ("paths", "change", "reason"),
    [
        (["/dev/nvidia0", "/dev/nvidia2"], {}, "gives /dev/nvidia2, which may be another GPU"),
        (["/dev/nvidia0", "/dev/nvidia2"], {"error": UNKNOWN}, "gives /dev/nvidia2, which may be another GPU"),
        (["/dev/nvidia0", "/dev/nvidia2"], {"minor": None}, "gives /dev/nvidia2, which may be another GPU"),
        (["/dev/dxg"], {}, "gives /dev/dxg, and so every GPU"),
    ],
)
def test_a_spec_that_gives_a_further_gpu_is_refused(machine, paths, change, reason):
    machine.spec_gives("1", *paths)
    machine.write_spec()
    machine.set(2, **change)
    with pytest.raises(DriverError, match=STALE.format(reason)):
        preparing(machine)("gpu-0")


def test_mig_devices_that_changed_since_the_last_scan_are_noticed(machine):
    prepare = preparing(machine)
    machine.add_mig(0, gi=9, placement="19 0 1")
    machine.write_spec()
    assert prepare(SMALL) == "nvidia.com/gpu=MIG-9c0"
    machine.remove_mig(0)
    with pytest.raises(DriverError, match=f"{SMALL} no longer exists"):
        prepare(SMALL)


@on_a_node
async def test_a_gpu_and_its_mig_devices_are_not_held_together_when_mig_mode_changes(node, machine):
    async def has_gone(device, expected=True):
        return (device not in await node.published()) == expected

    async def set_mig_mode(mode, leaving):
        await eventually(node.published)
        machine.set(1, mig=f"{mode} {mode}")
        driver.rescan()
        await eventually(lambda: has_gone(leaving))

    async with machine.running(node, driver := machine.driver()) as kubelet:
        small, large, whole = (node.claim(each, each) for each in (SMALL, LARGE, "gpu-1"))
        assert [(await kubelet.prepare(each)).error for each in (small, large)] == ["", ""]
        await kubelet.unprepare(large)
        await set_mig_mode(0, leaving=LARGE)
        assert f"default/{SMALL}" in (await kubelet.prepare(whole)).error
        await kubelet.unprepare(small)
        assert (await kubelet.prepare(whole)).error == ""
        await eventually(lambda: has_gone("gpu-1", expected=False))
        await set_mig_mode(1, leaving="gpu-1")
        assert "default/gpu-1" in (await kubelet.prepare(large)).error


def test_a_lost_gpu_is_given_only_to_an_administrator(machine):
    prepare = preparing(machine)
    machine.set(0, error=LOST)
    with pytest.raises(DriverError, match="gpu-0 cannot be read: GPU is lost"):
        prepare("gpu-0")
    assert prepare("gpu-0", admin=True) == "nvidia.com/gpu=GPU-0abc"
    assert prepare("gpu-2") == "nvidia.com/gpu=GPU-2abc"


def config(kind="GpuConfig", **sharing):
    return {"apiVersion": "resource.nvidia.com/v1beta1", "kind": kind} | ({"sharing": sharing} if sharing else {})


@pytest.mark.parametrize(
    ("configs", "refusal"),
    [
        ([config()], None),
        ([config(strategy="TimeSlicing", timeSlicingConfig={"interval": "Default"})], None),
        ([config(strategy="MPS"), config()], None),
        ([config(), config("MigDeviceConfig", strategy="MPS")], None),
        ([config(), config(strategy="MPS")], "MPS, which the GpuConfig asks for, is not implemented"),
        ([config("MigDeviceConfig", strategy="MPS")], "MPS, which the MigDeviceConfig"),
        ([config(strategy="TimeSlicing", mpsConfig={})], "MPS"),
        ([config(strategy="TimeSlicing", timeSlicingConfig={"interval": "Long"})], "interval Long"),
        ([config("VfioDeviceConfig"), config()], "VFIO passthrough is not implemented"),
        ([config() | {"shareing": {}}, config()], "unknown field `shareing`"),
        ([{"clocks": "max"}], "not a GpuConfig or MigDeviceConfig"),
    ],
)
def test_config_is_honoured_or_refused(machine, configs, refusal):
    prepare = preparing(machine)
    if refusal:
        with pytest.raises(DriverError, match=refusal):
            prepare("gpu-0", configs=configs)
    else:
        assert prepare("gpu-0", configs=configs) == "nvidia.com/gpu=GPU-0abc"
