"""The claims of a node on disk, in the file and the format of a real kubelet from 1.32 on."""

import zlib
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import msgspec

from kubedevice.model.problems import InputError
from kubedevice.wire.values import ClaimRef, ResponseDevice

FILE_NAME = "dra_manager_state"


@dataclass(slots=True, eq=False)
class ClaimState:
    """The kubelet's record of one claim: its prepared devices, and the pods that use it."""

    ref: ClaimRef
    devices: dict[str, tuple[ResponseDevice, ...]]
    """By driver, with every driver of the allocation."""
    pods: set[str] = field(default_factory=set)
    skipped: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The node operations that are left out, for the drivers that have any."""


class _Device(msgspec.Struct, rename="pascal", omit_defaults=True):
    pool_name: str
    device_name: str
    request_names: tuple[str, ...] | None
    cdi_ids: tuple[str, ...] | None = msgspec.field(name="CDIDeviceIDs")
    share_id: str | None = msgspec.field(default=None, name="ShareID")


class _Driver(msgspec.Struct, rename="pascal", omit_defaults=True):
    devices: list[_Device] | None
    skipped: tuple[str, ...] | None = msgspec.field(default=None, name="skipNodeOperations")


class _Claim(msgspec.Struct, rename={"uid": "ClaimUID", "name": "ClaimName", "pods": "PodUIDs"}.get):
    uid: str
    name: str
    pods: dict[str, dict[str, str]] | None
    namespace: str = msgspec.field(name="Namespace")
    drivers: dict[str, _Driver] | None = msgspec.field(name="DriverState")


class _Data(msgspec.Struct, rename="camel"):
    kind: str
    api_version: Literal["checkpoint.dra.kubelet.k8s.io/v1"]
    claims: list[_Claim] | None = msgspec.field(default=None, name="ClaimInfoStateList")


class _File(msgspec.Struct, rename="pascal"):
    data: str
    checksum: int


def encode_claims(claims: Iterable[ClaimState]) -> bytes:
    entries = [
        _Claim(
            each.ref.uid,
            each.ref.name,
            {uid: {} for uid in sorted(each.pods)},
            each.ref.namespace,
            {
                driver: _Driver([*map(_encode_device, devices)] or None, each.skipped.get(driver))
                for driver, devices in each.devices.items()
            },
        )
        for each in claims
    ]
    data = msgspec.json.encode(_Data("DRACheckpoint", "checkpoint.dra.kubelet.k8s.io/v1", entries))
    return msgspec.json.encode(_File(data.decode(), zlib.crc32(data)))


def read_claims(path: Path) -> list[ClaimState]:
    """Raises InputError. To start without the file would leave its claims prepared for good."""
    try:
        file = msgspec.json.decode(path.read_bytes(), type=_File)
        if zlib.crc32(file.data.encode()) != file.checksum:
            raise ValueError("its checksum is wrong")
        entries = msgspec.json.decode(file.data, type=_Data).claims
    except FileNotFoundError:
        return []
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise InputError(
            f"cannot read the kubelet's checkpoint {path}: {error}. Deleting it forgets which claims are prepared"
        ) from None
    return [
        ClaimState(
            ClaimRef(namespace=each.namespace, name=each.name, uid=each.uid),
            {name: tuple(map(_decode_device, state.devices or ())) for name, state in (each.drivers or {}).items()},
            set(each.pods or ()),
            {name: state.skipped for name, state in (each.drivers or {}).items() if state.skipped},
        )
        for each in entries or ()
    ]


def _encode_device(device: ResponseDevice) -> _Device:
    return _Device(device.pool, device.device, device.requests or None, device.cdi_ids or None, device.share_id or None)


def _decode_device(device: _Device) -> ResponseDevice:
    return ResponseDevice(
        pool=device.pool_name,
        device=device.device_name,
        requests=device.request_names or (),
        cdi_ids=device.cdi_ids or (),
        share_id=device.share_id or "",
    )
