import pytest

from kubedevice.simulation.why.hardware import hardware_of, kinship


@pytest.mark.parametrize(
    ("wanted", "offered", "expected"),
    [
        ("nvidia.com/gpus", "nvidia.com/gpu", "SPELLING"),
        ("nvidia.com/GPU", "nvidia.com/gpu", "SPELLING"),
        ("nvidia.com/gup", "nvidia.com/gpu", "SPELLING"),
        ("nvida.com/gpu", "nvidia.com/gpu", "SPELLING"),
        ("nvidia.io/gpu", "nvidia.com/gpu", "SPELLING"),
        ("nvidia.com/gpu", "nvidia.com/a100", "RENAMED"),
        ("gpu.intel.com/i915", "gpu.intel.com/xe", "RENAMED"),
        ("intel.com/gpu", "gpu.intel.com/i915", "RENAMED"),
        ("huawei.com/Ascend910", "huawei.com/Ascend310", "RENAMED"),
        ("nvidia.com/gpu", "nvidia.com/gpu.shared", "SHARE"),
        ("nvidia.com/gpu", "nvidia.com/vgpu", "SHARE"),
        ("example.com/dongle", "example.com/dongle-shared", "SHARE"),
        ("nvidia.com/gpu", "nvidia.com/mig-1g.10gb", "PARTITION"),
        ("nvidia.com/mig-3g.40gb", "nvidia.com/mig-1g.10gb", "PARTITION"),
        ("amd.com/gpu", "amd.com/cpx_nps4", "PARTITION"),
        ("huawei.com/Ascend910", "huawei.com/Ascend910-2c", "PARTITION"),
        ("aws.amazon.com/neuron", "aws.amazon.com/neuroncore", "PARTITION"),
        ("nvidia.com/mig-1g.10gb", "nvidia.com/gpu", "WHOLE"),
        ("nvidia.com/gpu.shared", "nvidia.com/gpu", "WHOLE"),
        ("nvidia.com/gpu", "amd.com/gpu", "OTHER_DOMAIN"),
        ("smarter-devices/fuse", "squat.ai/fuse", "OTHER_DOMAIN"),
        ("nvidia.com/gpu", "nvidia.com/gpumem", "RELATED"),
        ("nvidia.com/gpu", "aliyun.com/gpu-mem", "RELATED"),
        ("nvidia.com/gpu", "volcano.sh/vgpu-number", "RELATED"),
        ("gpu.intel.com/i915", "gpu.intel.com/i915_monitoring", "RELATED"),
        ("example.com/gpu", "example.com/dongle", "RELATED"),
        ("nvidia.com/gpu", "nvidia.com/hostdev", None),
        ("nvidia.com/gpu", "google.com/tpu", None),
        ("example.com/gpu", "example.com/npu", None),
        ("nvidia.com/gpu", "devices.kubevirt.io/kvm", None),
        ("dice.example.com/device", "lockers.example.com/device", None),
    ],
)
def test_kinship(wanted, offered, expected):
    found = kinship(wanted, offered)
    assert (found and found.name) == expected


@pytest.mark.parametrize(
    ("resource", "driver", "expected"),
    [
        ("nvidia.com/gpu", "gpu.nvidia.com", True),
        ("nvidia.com/mig-1g.10gb", "gpu.nvidia.com", True),
        ("gpu.intel.com/i915", "gpu.intel.com", True),
        ("habana.ai/gaudi", "gaudi.intel.com", True),
        ("aws.amazon.com/neuron", "neuron.aws.com", True),
        ("huawei.com/Ascend910", "npu.huawei.com", True),
        ("dice.example.com/device", "dice.example.com", True),
        ("nvidia.com/gpu", "compute-domain.nvidia.com", False),
        ("nvidia.com/gpu", "gpu.amd.com", False),
        ("one.co.uk/gpu", "gpu.other.co.uk", False),
    ],
)
def test_a_resource_and_a_driver_of_the_same_hardware(resource, driver, expected):
    assert hardware_of(resource).is_same_as(hardware_of(driver)) == expected
