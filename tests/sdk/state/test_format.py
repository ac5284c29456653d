import enum
import json
from dataclasses import dataclass, replace
from pathlib import Path
from types import MappingProxyType

import pytest
from msgspec import structs

from kubedevice import Capacity, Claim, Counters, Device, Grant, Quantity, Taint, Version
from kubedevice.cdi.spec import ContainerEdits, DeviceNode
from kubedevice.model.claims import DeviceStatus
from kubedevice.sdk.state import checkpoint
from kubedevice.sdk.state.prepared import Api, Done, Phase, PreparedClaim, PreparedDevice, PrepareResult, api_of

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
RESULT = PrepareResult(
    ContainerEdits(env=("A=1",), device_nodes=(DeviceNode("/dev/a", "/dev/b"),)), ("x.com/y=z",), DeviceStatus(data={})
)
PREPARED = PreparedClaim(CLAIM, "boot", Phase.PREPARED, (PreparedDevice(GRANT, Done.PREPARE, RESULT),))


def test_format_1_is_still_read():
    assert checkpoint.decode(FORMAT_1.read_bytes()) == PREPARED


# The flags as releases have written them, with what each combination means.
PHASES = {
    '"ready":false,"grants":[GRANT]': Phase.UNFINISHED,
    '"ready":true,"grants":[GRANT]': Phase.PREPARED,
    '"ready":false,"grants":[GRANT],"awaitsPod":true': Phase.AWAITING_POD,
    '"ready":false,"grants":[GRANT],"rebuilt":true': Phase.REBUILT,
}
DONE = {
    "": Done.NOTHING,
    ',"bound":true': Done.BIND,
    ',"setUp":true': Done.PREPARE,
    ',"setUp":true,"bound":true': Done.BIND | Done.PREPARE,
}
APIS = {"default": Api.DRA, "": Api.DEVICE_PLUGIN}


def released_record(namespace, claim_flags, device_flags):
    grant = f'{{"id":"g","device":{{"name":"d"}},"pool":"p","request":"r"{device_flags}}}'
    head = f'"format":1,"uid":"u","namespace":"{namespace}","name":"n","pods":[],"bootId":"b"'
    return f"{{{head},{claim_flags.replace('GRANT', grant)}}}\n".encode()


@pytest.mark.parametrize("namespace", APIS)
@pytest.mark.parametrize("device_flags", DONE)
@pytest.mark.parametrize("claim_flags", PHASES)
def test_every_released_record_keeps_its_meaning_and_its_bytes(namespace, claim_flags, device_flags):
    record = checkpoint.decode(content := released_record(namespace, claim_flags, device_flags))
    [device] = record.devices
    assert (api_of(record.claim), record.phase, device.done) == (
        APIS[namespace],
        PHASES[claim_flags],
        DONE[device_flags],
    )
    assert (device.grant.claim is None) == (APIS[namespace] is Api.DEVICE_PLUGIN)
    assert checkpoint.encode(record) == content


@pytest.mark.parametrize(
    ("flags", "phase"),
    [
        ({"ready": True, "awaitsPod": True}, Phase.PREPARED),
        ({"ready": True, "rebuilt": True}, Phase.PREPARED),
        ({"ready": True, "awaitsPod": True, "rebuilt": True}, Phase.PREPARED),
        ({"ready": False, "awaitsPod": True, "rebuilt": True}, Phase.REBUILT),
    ],
)
def test_flags_that_no_release_combines_never_free_a_device_early(flags, phase):
    assert checkpoint.decode(json.dumps(json.loads(FORMAT_1.read_bytes()) | flags).encode()).phase is phase


def test_what_is_written_is_read_back():
    assert checkpoint.decode(checkpoint.encode(PREPARED)) == PREPARED
    grant = replace(GRANT, device=replace(DEVICE, hardware=["/dev/b"], shares_hardware=True))
    assert checkpoint.decode(checkpoint.encode(structs.replace(PREPARED, devices=(PreparedDevice(grant),)))).grants == [
        grant
    ]


def test_a_drivers_own_types_are_saved_as_plain_ones():
    @dataclass(frozen=True)
    class WithHandle(Device):
        handle: object = None

    attributes = {"s": enum.StrEnum("Colour", ["red"]).red, "i": enum.IntEnum("Level", ["low"]).low}
    device = WithHandle("d", attributes=MappingProxyType(attributes), capacity={"m": Quantity.parse("1k")}, handle=open)
    [grant] = checkpoint.decode(
        checkpoint.encode(structs.replace(PREPARED, devices=(PreparedDevice(replace(GRANT, device=device)),)))
    ).grants
    assert grant.device == Device("d", attributes={"s": "red", "i": 1}, capacity={"m": "1k"})


@pytest.mark.parametrize("content", [b"", b"\xff\x00", b"[]", b'{"format": 1}'])
def test_damage_is_a_value_error(content):
    with pytest.raises(ValueError, match=r"."):
        checkpoint.decode(content)
