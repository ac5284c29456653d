"""The checkpoint's file format. A release must read whatever earlier ones wrote: add fields only with defaults."""

import dataclasses
from collections.abc import Collection, Mapping
from typing import Any

import msgspec

from kubedevice.cdi.spec import NO_EDITS, ContainerEdits
from kubedevice.model.claims import DeviceStatus
from kubedevice.model.meta import Json
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.sdk.api.devices import Capacity, Counters, Device, Taint
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.cdi_edits import Outcome
from kubedevice.sdk.state.prepared import PreparedClaim, PreparedDevice, is_plugin_holder

FORMAT = 1


class _Stored(msgspec.Struct, frozen=True, rename="camel", omit_defaults=True):
    pass


class _Header(_Stored, frozen=True):
    format: int


class _Device(_Stored, frozen=True, rename=None):
    name: str
    attributes: dict[str, str | int | bool | dict[str, str]] = {}
    capacity: dict[str, str | int | float | Json] = {}
    taints: tuple[Json, ...] = ()
    counters: tuple[Json, ...] = ()
    shared: bool = False
    numa_nodes: tuple[int, ...] = ()
    binding_conditions: tuple[str, ...] = ()
    binding_failure_conditions: tuple[str, ...] = ()
    resource: str = ""
    plugin_id: str = ""
    hardware: tuple[str, ...] = ()
    shares_hardware: bool = False


class _Grant(_Stored, frozen=True):
    id: str
    device: _Device
    pool: str
    request: str
    configs: tuple[Json, ...] = ()
    capacity: dict[str, str] = {}
    share_id: str | None = None
    admin: bool = False
    data: Any = None
    set_up: bool = False
    edits: ContainerEdits = NO_EDITS
    foreign_ids: tuple[str, ...] = ()
    status: DeviceStatus | None = None
    bound: bool = False


class _Record(_Header, frozen=True):
    uid: str
    namespace: str
    name: str
    pods: tuple[str, ...]
    boot_id: str
    ready: bool
    grants: tuple[_Grant, ...]
    awaits_pod: bool = False
    rebuilt: bool = False


def encode(holding: PreparedClaim) -> bytes:
    claim, grants = holding.claim, tuple(map(_store_grant, holding.held))
    record = _Record(
        FORMAT,
        claim.uid,
        claim.namespace,
        claim.name,
        tuple(claim.pods),
        holding.boot_id,
        holding.ready,
        grants,
        holding.awaits_pod,
        holding.is_rebuilt,
    )
    return msgspec.json.encode(record) + b"\n"


def decode(content: bytes) -> PreparedClaim:
    """Raises ValueError if the content is damaged, and DriverError if it is from a later release."""
    try:
        if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise DriverError(f"it has format {found}, and this release of kubedevice reads only {FORMAT}")
        record = msgspec.json.decode(content, type=_Record)
        claim = Claim(uid=record.uid, namespace=record.namespace, name=record.name, pods=record.pods)
        held = tuple(_load_grant(each, claim) for each in record.grants)
        return PreparedClaim(claim, record.boot_id, record.ready, held, record.awaits_pod, record.rebuilt)
    except (msgspec.DecodeError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _store_grant(held: PreparedDevice) -> _Grant:
    grant = held.grant
    return _Grant(
        id=grant.id,
        device=msgspec.convert(_plain(grant.device), _Device),
        pool=grant.pool,
        request=grant.request,
        configs=tuple(map(dict, grant.configs)),
        capacity=_plain(grant.capacity),
        share_id=grant.share_id,
        admin=grant.admin,
        data=grant.data,
        set_up=held.set_up,
        edits=held.outcome.edits,
        foreign_ids=held.outcome.foreign_ids,
        status=held.outcome.status,
        bound=held.bound,
    )


def _plain(value: Any) -> Any:
    """A checked device, or a part of one, as JSON. What a subclass adds is left out."""
    if isinstance(value, Quantity):
        return str(value)
    if isinstance(value, Version):
        return {"version": str(value)}
    for kind in (Device, Capacity, Counters, Taint):
        if isinstance(value, kind):
            return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(kind)}
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return {_plain(key): _plain(each) for key, each in value.items()}
    if isinstance(value, Collection):
        return [_plain(each) for each in value]
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def _load_grant(stored: _Grant, claim: Claim) -> PreparedDevice:
    grant = Grant(
        id=stored.id,
        device=_load_device(stored.device),
        pool=stored.pool,
        request=stored.request,
        config=stored.configs[-1] if stored.configs else {},
        configs=stored.configs,
        capacity={name: Quantity.parse(amount) for name, amount in stored.capacity.items()},
        share_id=stored.share_id,
        admin=stored.admin,
        claim=None if is_plugin_holder(claim) else claim,
        data=stored.data,
    )
    return PreparedDevice(grant, stored.set_up, Outcome(stored.edits, stored.foreign_ids, stored.status), stored.bound)


def _load_device(stored: _Device) -> Device:
    return Device(
        stored.name,
        attributes={
            name: Version(value["version"]) if isinstance(value, dict) else value
            for name, value in stored.attributes.items()
        },
        capacity={
            name: Capacity(**value) if isinstance(value, dict) else value for name, value in stored.capacity.items()
        },
        taints=[Taint(**each) for each in stored.taints],
        counters=[Counters(**each) for each in stored.counters],
        shared=stored.shared,
        numa_nodes=stored.numa_nodes,
        binding_conditions=stored.binding_conditions,
        binding_failure_conditions=stored.binding_failure_conditions,
        resource=stored.resource,
        plugin_id=stored.plugin_id,
        hardware=stored.hardware,
        shares_hardware=stored.shares_hardware,
    )
