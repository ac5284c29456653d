"""What is offered, read through nvidia-ml-py."""

import pytest

from kubedevice import Grant, Version
from kubedevice.drivers.nvidia import NvidiaGpus
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.resourceslice.devices import valid_devices
from tests.support.nvidia_machine import (
    LARGE,
    LOST,
    MEDIA,
    MISMATCH,
    NO_PERMISSION,
    NOT_LOADED,
    NOT_SUPPORTED,
    SMALL,
    UNKNOWN,
)

ALL = ["gpu-0", SMALL, MEDIA, LARGE, "gpu-2"]


def found(driver):
    devices = driver.discover()
    assert valid_devices(devices)[1] == []
    return {each.name: each for each in devices}


def amounts(device):
    return {name: str(amount) for name, amount in device.capacity.items()}


def test_a_gpu_is_named_by_its_minor_and_has_nvidias_attributes(machine):
    devices = found(machine.driver())
    assert list(devices) == ALL
    gpu = devices["gpu-2"]
    assert gpu.attributes == {
        "type": "gpu",
        "uuid": "GPU-2abc",
        "productName": "NVIDIA H100 80GB HBM3",
        "brand": "Nvidia",
        "architecture": "Hopper",
        "addressingMode": "HMM",
        "cudaComputeCapability": Version("9.0.0"),
        "driverVersion": Version("570.86.5"),
        "cudaDriverVersion": Version("12.8.0"),
        "resource.kubernetes.io/pciBusID": "0000:1c:00.0",
        "resource.kubernetes.io/pcieRoot": "pci0000:12",
        "resource.kubernetes.io/numaNode": 1,
    }
    assert amounts(gpu) == {"memory": "81559Mi"}
    assert (gpu.resource, gpu.plugin_id, gpu.numa_nodes) == ("nvidia.com/gpu", "GPU-2abc", (1,))


def test_a_mig_device_has_its_profile_and_placement(machine):
    devices = found(machine.driver())
    mig = devices[LARGE]
    expected = {"type": "mig", "uuid": "MIG-2c0", "parentUUID": "GPU-1abc", "profile": "3g.40gb", "brand": "Nvidia"}
    assert mig.attributes.items() >= expected.items()
    engines = {"copyEngines": "3", "decoders": "3", "encoders": "0", "jpegEngines": "3", "ofaEngines": "0"}
    slices = {f"memorySlice{each}": "1" for each in (4, 5, 6, 7)}
    assert amounts(mig) == {"memory": "40448Mi", "multiprocessors": "60"} | engines | slices
    assert (mig.resource, mig.plugin_id) == ("nvidia.com/mig-3g.40gb", "MIG-2c0")
    assert devices[MEDIA].resource == "nvidia.com/mig-1g.10gb.me"
    assert {each.resource for each in machine.driver(mig_strategy="single").discover()} == {"nvidia.com/gpu"}


def test_compute_instances_of_one_gpu_instance_get_distinct_names(machine):
    for ci in (0, 1):
        machine.add_mig(3 + ci, gi=2, ci=ci, placement="9 4 4", attributes="16 3 1")
    devices = found(machine.driver())
    for ci in (0, 1):
        assert devices[f"gpu-1-mig-1c3g40gb-9-4-ci{ci}"].capacity["multiprocessors"] == 16


def test_what_a_gpu_cannot_say_is_left_out(machine):
    machine.set(0, memory=None, addressing=None, mig=None, brand=77, architecture=77, bus="00000000:FF:00.0")
    machine.set(None, driver="470.42")
    gpu = found(machine.driver())["gpu-0"]
    assert (gpu.capacity, gpu.numa_nodes) == ({}, ())
    assert not {"addressingMode", "resource.kubernetes.io/pcieRoot"} & gpu.attributes.keys()
    assert gpu.attributes["brand"] == gpu.attributes["architecture"] == "Unknown"
    assert gpu.attributes["driverVersion"] == Version("470.42.0")


@pytest.mark.parametrize(
    ("gpu", "query", "attributes"),
    [
        (0, "uuid", {"uuid"}),
        (0, "name", {"productName"}),
        (0, "brand", {"brand"}),
        (0, "architecture", {"architecture"}),
        (0, "capability", {"cudaComputeCapability"}),
        (0, "bus", {f"resource.kubernetes.io/{each}" for each in ("pciBusID", "pcieRoot", "numaNode")}),
        (None, "driver", {"driverVersion"}),
        (None, "cuda", {"cudaDriverVersion"}),
    ],
)
def test_an_unsupported_query_costs_only_its_attributes(machine, gpu, query, attributes):
    running = machine.driver()
    before = found(running)["gpu-0"]
    machine.set(gpu, **{query: None})
    device = found(driver := machine.driver())["gpu-0"]
    assert device.attributes == {name: each for name, each in before.attributes.items() if name not in attributes}
    assert driver.health(device).state == "healthy"
    assert driver.prepare_claim([Grant(id="g", device=device)])[0].cdi_devices in (
        ["nvidia.com/gpu=GPU-0abc"],
        ["nvidia.com/gpu=1"],
    )
    assert found(running)["gpu-0"] == before


def test_a_gpu_without_a_minor_takes_no_other_gpus_name(machine):
    machine.set(2, minor=None)  # its index is 0
    uuids = {name: each.attributes["uuid"] for name, each in found(machine.driver()).items()}
    assert (uuids["gpu-0"], uuids["gpu-2"]) == ("GPU-0abc", "GPU-2abc")


@pytest.mark.parametrize(
    ("gpu", "answers"),
    [
        (1, {"mig": None}),
        (1, {"minor": None}),
        (1, {"mig_error": NOT_SUPPORTED}),
        (1, {"profile0": None}),
        (None, {"count": 0}),
        (None, {"error": NOT_LOADED}),
    ],
)
def test_no_failed_or_empty_answer_withdraws_a_device(machine, gpu, answers):
    before = found(driver := machine.driver())
    machine.set(gpu, **answers)
    assert found(driver) == before


@pytest.mark.parametrize("code", [LOST, NO_PERMISSION, UNKNOWN])
def test_a_gpu_that_fails_costs_only_itself_and_stays_if_it_was_seen(machine, caplog, code):
    machine.set(2, error=code)
    driver = machine.driver()
    assert list(found(driver)) == list(found(driver)) == ALL[:-1]
    assert caplog.text.count("the GPU with index 0 cannot be read") == 1
    machine.set(2, error=None)
    machine.set(1, error=code)
    assert list(found(driver)) == ALL


def test_changes_of_mig_are_followed(machine, caplog):
    driver = machine.driver()
    driver.discover()
    for slot in (0, 1, 3):
        machine.remove_mig(slot)
    assert list(found(driver)) == ["gpu-0", "gpu-2"]
    assert "gpu-1 is not offered: it is in MIG mode" in caplog.text
    machine.set(1, mig="0 1")
    assert list(found(driver)) == ["gpu-0", "gpu-1", "gpu-2"]


@pytest.mark.parametrize(
    ("code", "message"),
    [(NOT_LOADED, "kernel module is not loaded"), (MISMATCH, "differ in version"), (UNKNOWN, "Unknown Error")],
)
def test_nvml_that_does_not_start_says_why(machine, code, message):
    machine.set(None, error=code)
    with pytest.raises(DriverError, match=message):
        machine.driver().discover()


@pytest.mark.parametrize("options", [{"mig_strategy": "all"}, {"ignored_xids": "13,x"}, {"driver_root": "driver"}])
def test_bad_options_are_named(options):
    with pytest.raises(DriverError, match=next(iter(options))):
        NvidiaGpus(**options)
