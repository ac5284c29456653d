from contextlib import suppress

import pytest

from kubedevice import Device, Driver, Version
from kubedevice.cel import EvaluationError, compile_selector
from kubedevice.drivers.nvidia.devices import CLASSES
from kubedevice.sdk.daemon.device_classes import members_by_class
from kubedevice.sdk.resourceslice.devices import valid_devices

NAME = "gpu.nvidia.com"
OURS = f'device.attributes["{NAME}"]'
DEVICES = [
    each.entry
    for each in valid_devices(
        [
            Device("gpu", attributes={"type": "gpu", "size": 1, "fast": True, "example.com/type": "a && b"}),
            Device("mig", attributes={f"{NAME}/type": "mig", "size": -1, "fast": 1}),
            Device("odd", attributes={"type": Version("1.0.0"), "size": "1"}),
            Device("bare"),
        ]
    )[0]
]


def members(classes):
    driver = type("It", (Driver,), {"name": NAME, "device_classes": lambda _: classes()})()
    return members_by_class(driver, DEVICES)


@pytest.mark.parametrize(
    ("selector", "names"),
    [
        (f'device.driver == "{NAME}"', ["gpu", "mig", "odd", "bare"]),
        ("device.driver == 'other.example.com'", []),
        (CLASSES["gpu.nvidia.com"], ["gpu"]),
        (CLASSES["mig.nvidia.com"], ["mig"]),
        (f"{OURS}.size == 1", ["gpu"]),
        (f"{OURS}['size']==-1\n&& {OURS}.fast == 1", ["mig"]),
        (f"{OURS}.fast == true", ["gpu"]),
        (f"{OURS}.type == '1.0.0'", []),
        ("device.attributes['example.com'].type == 'a && b'", ["gpu"]),
        ("device.attributes['example.com'].size == 1", []),
        (f"{OURS}['example.com/type'] == 'a && b'", []),
    ],
)
def test_a_class_has_the_devices_that_cel_selects(selector, names):
    by_cel = []
    for each in DEVICES:
        with suppress(EvaluationError):
            by_cel += [each.name] * compile_selector(selector).matches(NAME, each)
    assert members(lambda: {"it": selector}) == {"it": names} == {"it": by_cel}


@pytest.mark.parametrize(
    "selector",
    [f"{OURS}.size > 0", f"{OURS}.size == 1.0", f"{OURS}.size == 1 || true", f"!({OURS}.size == 1)", "true"],
)
def test_any_other_selector_is_not_guessed_at(selector):
    assert members(lambda: {"it": selector}) == {}


def test_a_driver_that_cannot_tell_its_classes_has_none():
    assert members(lambda: 1 / 0) == {}
