import asyncio

import pytest

from kubedevice import Claim, Device, Grant, Quantity
from kubedevice.drivers.fake import FakeGpus
from kubedevice.model.codec import to_json
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.resourceslice.devices import valid_devices


def entries(**options):
    offers, problems = valid_devices(asyncio.run(FakeGpus(**options).discover()))
    assert problems == []
    return {each.entry.name: to_json(each.entry) for each in offers}


def environment(device="gpu-3", **fields):
    driver = FakeGpus()
    driver.node_name = "here"
    grant = Grant(id="id", device=Device(device), claim=Claim(uid="uid", namespace="n", name="c"), **fields)
    return asyncio.run(driver.prepare_claim([grant]))[0].env


def config(**sharing):
    return {"apiVersion": "gpu.resource.example.com/v1alpha1", "kind": "GpuConfig", "sharing": sharing or None}


def test_whole_gpus():
    found = entries()
    assert list(found) == [f"gpu-{index}" for index in range(8)]
    assert len({each["attributes"].pop("uuid")["string"] for each in found.values()}) == 8
    assert found["gpu-1"] == {
        "name": "gpu-1",
        "attributes": {
            "index": {"int": 1},
            "model": {"string": "LATEST-GPU-MODEL"},
            "driverVersion": {"version": "1.0.0"},
        },
        "capacity": {"memory": {"value": "80Gi"}, "compute": {"value": "100"}},
    }


def test_partitions_draw_on_their_gpus_counters():
    found = entries(num_devices=1, partitions=2)
    assert list(found) == ["gpu-0-partition-0", "gpu-0-partition-1", "gpu-0-full"]
    half = {"memory": {"value": "40Gi"}, "compute": {"value": "50"}}
    assert found["gpu-0-partition-1"]["consumesCounters"] == [{"counterSet": "gpu-0-counters", "counters": half}]
    assert found["gpu-0-partition-1"]["attributes"]["partition"] == {"int": 1}
    assert found["gpu-0-full"]["attributes"]["full"] == {"bool": True}


def test_shared_capacity_stays_on_its_grid_when_partitions_are_uneven():
    memory = entries(partitions=3, shared=True)["gpu-0-partition-0"]["capacity"]["memory"]
    assert memory["requestPolicy"] == {"default": "26Gi", "validRange": {"min": "1Gi", "max": "26Gi", "step": "1Gi"}}


def test_the_whole_environment():
    capacity = {"memory": Quantity.parse("16Gi"), "compute": Quantity.parse(20)}
    assert environment("gpu-0-partition-1", capacity=capacity, admin=True) == {
        "KUBERNETES_NODE_NAME": "here",
        "DRA_RESOURCE_DRIVER_NAME": "gpu.example.com",
        "DRA_ADMIN_ACCESS": "true",
        "GPU_DEVICE_GPU_0_PARTITION_1_RESOURCE_CLAIM": "uid",
        "GPU_DEVICE_0_PARTITION_1": "gpu-0-partition-1",
        "GPU_DEVICE_0_PARTITION_1_SHARING_STRATEGY": "TimeSlicing",
        "GPU_DEVICE_0_PARTITION_1_TIMESLICE_INTERVAL": "Default",
        "GPU_DEVICE_0_PARTITION_1_MEMORY": "16Gi",
        "GPU_DEVICE_0_PARTITION_1_COMPUTE": "20",
    }


LONG = config(strategy="TimeSlicing", timeSlicingConfig={"interval": "Long"})


@pytest.mark.parametrize(
    ("configs", "strategy", "name", "value"),
    [
        ([config()], "TimeSlicing", "TIMESLICE_INTERVAL", "Default"),
        ([LONG], "TimeSlicing", "TIMESLICE_INTERVAL", "Long"),
        ([LONG, config(strategy="SpacePartitioning")], "SpacePartitioning", "PARTITION_COUNT", "1"),
    ],
)
def test_the_last_config_counts(configs, strategy, name, value):
    found = {key: each for key, each in environment(configs=configs).items() if key.startswith("GPU_DEVICE_3_")}
    assert found == {"GPU_DEVICE_3_SHARING_STRATEGY": strategy, f"GPU_DEVICE_3_{name}": value}


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        (config() | {"kind": "Other"}, "kind"),
        (config(strategy="TimeSlicing", extra=1), "unknown field `extra`"),
        (config(strategy="MPS"), "sharing.strategy is 'MPS'"),
        (config(strategy="TimeSlicing", timeSlicingConfig={"interval": "Eon"}), "interval is 'Eon'"),
        (config(strategy="TimeSlicing", spacePartitioningConfig={}), "does not go with"),
        (config(strategy="SpacePartitioning", timeSlicingConfig={}), "does not go with"),
        (config(strategy="SpacePartitioning", spacePartitioningConfig={"partitionCount": -1}), "negative"),
    ],
)
def test_invalid_config(bad, message):
    with pytest.raises(DriverError, match=message):
        environment(configs=[bad])
