import enum
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

import pytest
from msgspec import structs

from kubedevice import Capacity, Claim, Counters, Device, Grant, Quantity, Taint, Version
from kubedevice.cdi.spec import ContainerEdits, DeviceNode
from kubedevice.model.claims import DeviceStatus
from kubedevice.sdk.state import checkpoint
from kubedevice.sdk.state.cdi_edits import PrepareResult
from kubedevice.sdk.state.prepared import PreparedClaim, PreparedDevice

# Nodes have files like this one. It never changes: a new format gets a new sample.
FORMAT_1 = Path(__file__).with_name("checkpoint-format-1.json")

CLAIM = Claim(uid="uid", namespace="default", name="claim", pods=("pod",))
DEVICE = Device(
    "gpu-0",
    attributes={"index": 1, "full": True, "model": "x", "driver": Version("1.2.3")},
    capacity={"cores": 8, "memory": Capacity("80Gi", default="1Gi", choices=["1Gi", "2Gi"])},
    taints=[Taint("hot", value="very", effect="NoExecute")],
    counters=[Counters("set", total={"slots": 4}, used={"slots": "1"})],
    shared=True,
)
GRANT = Grant(
    id="uid-gpu-0-share",
    device=DEVICE,
    pool="node-1",
    request="gpu/large",
    config={"v": 2},
    configs=({"v": 1}, {"v": 2}),
    capacity={"memory": Quantity.parse("2Gi")},
    share_id="share",
    admin=True,
    claim=CLAIM,
    data={"handle": [1, None]},
)
OUTCOME = PrepareResult(
    ContainerEdits(env=("A=1",), device_nodes=(DeviceNode("/dev/a", "/dev/b"),)), ("x.com/y=z",), DeviceStatus(data={})
)
HOLDING = PreparedClaim(CLAIM, "boot", True, (PreparedDevice(GRANT, True, OUTCOME),))


def test_format_1_is_still_read():
    assert checkpoint.decode(FORMAT_1.read_bytes()) == HOLDING


def test_what_is_written_is_read_back():
    assert checkpoint.decode(checkpoint.encode(HOLDING)) == HOLDING
    grant = replace(GRANT, device=replace(DEVICE, hardware=["/dev/b"], shares_hardware=True))
    assert checkpoint.decode(checkpoint.encode(structs.replace(HOLDING, held=(PreparedDevice(grant),)))).grants == [
        grant
    ]


def test_a_drivers_own_types_are_saved_as_plain_ones():
    @dataclass(frozen=True)
    class WithHandle(Device):
        handle: object = None

    attributes = {"s": enum.StrEnum("Colour", ["red"]).red, "i": enum.IntEnum("Level", ["low"]).low}
    device = WithHandle("d", attributes=MappingProxyType(attributes), capacity={"m": Quantity.parse("1k")}, handle=open)
    [grant] = checkpoint.decode(
        checkpoint.encode(structs.replace(HOLDING, held=(PreparedDevice(replace(GRANT, device=device)),)))
    ).grants
    assert grant.device == Device("d", attributes={"s": "red", "i": 1}, capacity={"m": "1k"})


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"format": 1}'])
def test_damage_is_a_value_error(content):
    with pytest.raises(ValueError, match=r"."):
        checkpoint.decode(content)
