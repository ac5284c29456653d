"""The checkpoint: which claims this node holds, kept across crashes and reboots, and its file format.

A release must read whatever earlier ones wrote: add fields only with defaults.
"""

import asyncio
import dataclasses
import glob
import logging
import os
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import msgspec

from kubedevice.cdi.spec import NO_EDITS, ContainerEdits
from kubedevice.model.claims import DeviceStatus
from kubedevice.model.meta import Json
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.model.slices import Attribute
from kubedevice.sdk.api.devices import Capacity, Counters, Device, Taint
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.pool_names import name_if_other, own_pool
from kubedevice.sdk.state.prepared import (
    Api,
    Done,
    Phase,
    PreparedClaim,
    PreparedDevice,
    PrepareResult,
    api_of,
    safe_token,
)
from kubedevice.system.files import remove, write_atomically
from kubedevice.system.locks import SharedLock

log = logging.getLogger(__name__)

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
    node_resources: dict[str, str | int | float | Json] = {}
    compatibility_groups: dict[str, tuple[str, ...]] = {}
    """By counter set. Earlier releases would take them for damage in `counters`."""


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
    metadata: dict[str, Attribute] | None = None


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
    pod_claim_name: str = ""

    @property
    def phase(self) -> Phase:
        """No release sets two of the flags. If two are set, the one that guards the devices longer wins."""
        flags = {Phase.PREPARED: self.ready, Phase.REBUILT: self.rebuilt, Phase.AWAITING_POD: self.awaits_pod}
        return next((phase for phase, is_set in flags.items() if is_set), Phase.UNFINISHED)


def encode(prepared: PreparedClaim) -> bytes:
    """The content of a claim's file."""
    claim, phase, grants = prepared.claim, prepared.phase, tuple(map(_store_grant, prepared.devices))
    header = FORMAT, claim.uid, claim.namespace, claim.name, tuple(claim.pods), prepared.boot_id
    flags = phase is Phase.AWAITING_POD, phase is Phase.REBUILT
    record = _Record(*header, phase is Phase.PREPARED, grants, *flags, claim.pod_claim_name)
    return msgspec.json.encode(record) + b"\n"


def decode(content: bytes) -> PreparedClaim:
    """Reads a claim's file. Raises ValueError if it is damaged, and DriverError if it is from a later release."""
    try:
        if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
            raise DriverError(f"it has format {found}, and this release of kubedevice reads only {FORMAT}")
        record = msgspec.json.decode(content, type=_Record)
        claim = Claim(
            uid=record.uid,
            namespace=record.namespace,
            name=record.name,
            pods=record.pods,
            pod_claim_name=record.pod_claim_name,
        )
        held = tuple(_load_grant(each, claim) for each in record.grants)
        return PreparedClaim(claim, record.boot_id, record.phase, held)
    except (msgspec.DecodeError, TypeError, KeyError, RecursionError) as error:
        raise ValueError(str(error)) from None


def _store_grant(held: PreparedDevice) -> _Grant:
    grant = held.grant
    return _Grant(
        id=grant.id,
        device=_store_device(grant.device),
        pool=grant.published_pool or grant.pool,
        request=grant.request,
        configs=tuple(map(dict, grant.configs)),
        capacity=_plain(grant.capacity),
        share_id=grant.share_id,
        admin=grant.admin,
        data=grant.data,
        set_up=Done.PREPARE in held.done,
        edits=held.result.edits,
        foreign_ids=held.result.foreign_ids,
        status=held.result.status,
        bound=Done.BIND in held.done,
        metadata=held.result.metadata,
    )


def _store_device(device: Device) -> _Device:
    plain = _plain(device)
    groups = {each["name"]: each.pop("compatibility_groups") for each in plain["counters"]}
    return msgspec.convert(plain | {"compatibility_groups": {key: it for key, it in groups.items() if it}}, _Device)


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
    if dataclasses.is_dataclass(value):
        from kubedevice.sdk.api.node_resources import NodeResource

        return {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(NodeResource)}
    return next((kind(value) for kind in (bool, int, float) if isinstance(value, kind)), None)


def _load_device(stored: _Device) -> Device:
    attributes, capacity = stored.attributes.items(), stored.capacity.items()
    fields = msgspec.structs.asdict(stored)
    groups = fields.pop("compatibility_groups")
    converted: dict[str, Any] = {
        "attributes": {name: Version(each["version"]) if isinstance(each, dict) else each for name, each in attributes},
        "capacity": {name: Capacity(**each) if isinstance(each, dict) else each for name, each in capacity},
        "taints": [Taint(**each) for each in stored.taints],
        "counters": [Counters(**each, compatibility_groups=groups.get(each["name"], ())) for each in stored.counters],
    }
    if stored.node_resources:
        from kubedevice.sdk.api.node_resources import NodeResource

        costs = stored.node_resources.items()
        converted["node_resources"] = {name: NodeResource(**it) if isinstance(it, dict) else it for name, it in costs}
    return Device(**fields | converted)


def _load_grant(stored: _Grant, claim: Claim) -> PreparedDevice:
    grant = Grant(
        id=stored.id,
        device=_load_device(stored.device),
        pool=own_pool(stored.pool),
        published_pool=name_if_other(stored.pool),
        request=stored.request,
        config=stored.configs[-1] if stored.configs else {},
        configs=stored.configs,
        capacity={name: Quantity.parse(amount) for name, amount in stored.capacity.items()},
        share_id=stored.share_id,
        admin=stored.admin,
        claim=None if api_of(claim) is Api.DEVICE_PLUGIN else claim,
        data=stored.data,
    )
    done = (Done.PREPARE if stored.set_up else Done.NOTHING) | (Done.BIND if stored.bound else Done.NOTHING)
    return PreparedDevice(grant, done, PrepareResult(stored.edits, stored.foreign_ids, stored.status, stored.metadata))


Stamp = tuple[int, int, int]
"""It changes whenever a record is written."""


class Checkpoint:
    """The directory of the claims' records.

    Each claim has a file, so that a write costs the same however many are held, and damage affects only one. A file
    that cannot be read is `.damaged` until its claim has been looked for, and `.corrupt` from then on.

    The files are the truth, and another process may change them. Memory has only an index of the claims, which
    `refresh` brings up to date. That looks at every file only while another process is there, as in a rolling update,
    and once after it has gone.
    """

    def __init__(self, directory: Path) -> None:
        """Raises OSError."""
        self._directory = directory
        self._index: dict[str, tuple[Claim, Stamp]] = {}
        self._alone_at: int | None = None
        """While the index can be trusted: the number of arrivals when we last found ourselves alone."""
        self._complaints: dict[str, str] = {}
        """By token, why a file that is not damaged cannot be used. It is tried again at each `refresh`."""
        self.damaged: set[str] = set()
        """The `safe_token` of each uid whose record is lost."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        self._instances = SharedLock(directory.with_suffix(".lock"))
        self._instances.announce()

    def close(self) -> None:
        self._instances.close()

    def get(self, uid: str) -> PreparedClaim | None:
        return self._read(safe_token(uid))

    def read_all(self) -> Iterator[PreparedClaim]:
        """Reads every file."""
        for name in glob.glob("*.json", root_dir=self._directory):
            with suppress(DriverError, OSError):
                if prepared := self._read(name.removesuffix(".json")):
                    yield prepared

    def claims(self) -> Iterator[tuple[Claim, Stamp]]:
        """As of the last `refresh`."""
        return iter(self._index.values())

    def unreadable(self) -> set[str]:
        """The tokens of files that could not be read, and of whose claims nothing is known."""
        return self._complaints.keys() - self._index.keys()

    def stand_in(self, prepared: PreparedClaim) -> None:
        """Index the claim of an unreadable file, which is left as it is, so that its removal is noticed."""
        self._note(prepared, (0, 0, 0))

    def stamp(self, uid: str) -> Stamp | None:
        """Of the file as it is now."""
        try:
            stamp = _stamp(os.stat(self._path(token := safe_token(uid))))
        except FileNotFoundError:
            return None
        if not self._is_indexed(token, stamp):
            self.doubt()
        return stamp

    def doubt(self) -> None:
        """Have the next `refresh` look at every file."""
        self._alone_at = None

    def refresh(self) -> dict[str, PreparedClaim | None]:
        """What someone else has changed since the last time, by uid."""
        # In this order, whoever comes after the second step is noticed by the next call's first.
        if (arrivals := self._instances.arrivals()) == self._alone_at:
            return {}
        is_alone = self._instances.is_alone()
        changes = self._scan()
        self._alone_at = arrivals if is_alone and not self._complaints else None
        return changes

    def _scan(self) -> dict[str, PreparedClaim | None]:
        stamps, self.damaged = self._list()
        changes: dict[str, PreparedClaim | None] = {}
        self._complaints = {token: each for token, each in self._complaints.items() if token in stamps}
        for token, stamp in stamps.items():
            if not self._is_indexed(token, stamp) and (prepared := self._read_if_possible(token)):
                self._note(prepared, stamp)
                changes[prepared.claim.uid] = prepared
        for token in self._index.keys() - stamps.keys() - self.damaged:
            changes[self._index.pop(token)[0].uid] = None
        return changes

    async def put(self, prepared: PreparedClaim) -> None:
        token = safe_token(prepared.claim.uid)
        write = partial(write_atomically, self._path(token), encode(prepared), durable=True)
        writing = asyncio.get_running_loop().run_in_executor(None, write)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await asyncio.wait([writing])  # or the thread would write after the driver has stopped
            self.doubt()
            raise
        except OSError:
            self.doubt()  # the file may be in place all the same
            raise
        self._note(prepared, _stamp(os.stat(self._path(token))))
        self.dismiss_damage(token)

    def remove(self, uid: str) -> None:
        remove(self._path(token := safe_token(uid)))
        self._index.pop(token, None)
        self.dismiss_damage(token)

    def dismiss_damage(self, token: str) -> None:
        if token in self.damaged:
            self.damaged.remove(token)
            self.doubt()
        with suppress(FileNotFoundError):
            os.replace(self._path(token, "damaged"), self._path(token, "corrupt"))

    def _list(self) -> tuple[dict[str, Stamp], set[str]]:
        stamps, damaged = {}, set()
        directory = os.open(self._directory, os.O_RDONLY)
        try:
            for name in os.listdir(directory):
                token, _, suffix = name.rpartition(".")
                if suffix == "json":
                    try:  # noqa: SIM105 (`suppress` would double the time)
                        stamps[token] = _stamp(os.stat(name, dir_fd=directory))
                    except FileNotFoundError:
                        pass
                elif suffix == "damaged":
                    damaged.add(token)
        finally:
            os.close(directory)
        return stamps, damaged

    def _is_indexed(self, token: str, stamp: Stamp) -> bool:
        return token in self._index and self._index[token][1] == stamp

    def _note(self, prepared: PreparedClaim, stamp: Stamp) -> None:
        self._index[safe_token(prepared.claim.uid)] = prepared.claim, stamp

    def _path(self, token: str, suffix: str = "json") -> str:
        return os.path.join(self._directory, f"{token}.{suffix}")

    def _read_if_possible(self, token: str) -> PreparedClaim | None:
        """One file that we cannot use must not fail every claim, nor fill the log."""
        complaint = self._complaints.pop(token, "")
        try:
            return self._read(token)
        except (DriverError, OSError) as error:
            self._complaints[token] = str(error)
            if str(error) != complaint:
                log.warning("%s", error)
            return None

    def _read(self, token: str) -> PreparedClaim | None:
        path = self._path(token)
        try:
            with open(path, "rb") as file:
                prepared = decode(file.read())
            if safe_token(prepared.claim.uid) != token:
                raise ValueError("it is the record of another claim")
        except FileNotFoundError:
            return None
        except DriverError as error:
            raise DriverError(f"cannot use the checkpoint {path}: {error}") from None
        except ValueError as error:
            log.warning("the checkpoint %s is damaged (%s), and is set aside", path, error)
            with suppress(FileNotFoundError):  # the other instance was quicker
                os.replace(path, self._path(token, "damaged"))
            self.damaged.add(token)
            return None
        return prepared


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_size
