"""What is on disk of each sandbox that a claim's grants are set up in: a record, and its pinned network namespace.

The pin outlives the driver. Without it, a veth would be destroyed with a sandbox that ends while the driver is away.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import msgspec
from msgspec import Struct

from kubedevice.model.claims import DeviceStatus
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.prepared import safe_token
from kubedevice.system.files import remove, write_atomically
from kubedevice.system.mounts import is_namespace, pin_namespace, unpin_namespace

FORMAT = 1


class Progress(Struct, frozen=True, rename="camel", omit_defaults=True):
    """How far `sandbox_started` has come for one grant."""

    started: bool = False
    status: DeviceStatus | None = None
    """What it returned."""
    status_before: DeviceStatus | None = None


class _Header(Struct, frozen=True, rename="camel", omit_defaults=True):
    format: int


class Record(_Header, frozen=True, kw_only=True):
    """One sandbox of one claim. A release must read whatever earlier ones wrote: add fields only with defaults."""

    id: str
    uid: str = ""
    namespace: str = ""
    name: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    network_namespace: str = ""
    """The runtime's path, which is there for as long as the sandbox is. Empty in the host's network."""
    grants: dict[str, Progress] = {}
    """Those for which `sandbox_stopping` is owed, by id."""


def decode(content: bytes) -> Record:
    """Raises ValueError if it is damaged, and DriverError if it is from a later release."""
    if (found := msgspec.json.decode(content, type=_Header).format) > FORMAT:
        raise DriverError(f"a sandbox's record has format {found}, and this release of kubedevice reads only {FORMAT}")
    return msgspec.json.decode(content, type=Record)


class Records:
    """`<claim>/<sandbox>.json` and `<claim>/<sandbox>.netns` in one directory. The caller holds the claim's lock."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory

    def claims(self) -> list[str]:
        """The `safe_token` of each claim that has any."""
        return sorted(each.name for each in self._directory.glob("*"))

    def of(self, claim: str, grant_ids: Sequence[str]) -> list[Record]:
        """One that is damaged or lost is taken to have begun all of the grants."""
        records = []
        for token in sorted({each.stem for each in (self._directory / safe_token(claim)).glob("[!.]*")}):
            try:
                records.append(decode(self._path(claim, token, "json").read_bytes()))
            except (ValueError, FileNotFoundError):
                records.append(Record(FORMAT, id=token, grants=dict.fromkeys(grant_ids, Progress())))
        return records

    def put(self, claim: str, record: Record) -> None:
        (path := self._path(claim, record.id, "json")).parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        write_atomically(path, msgspec.json.encode(record) + b"\n")

    def pin(self, claim: str, record: Record) -> None:
        """A process that may not mount may not enter a namespace either, and has no link to bring back."""
        if is_namespace(record.network_namespace) and not is_namespace(pin := self._path(claim, record.id, "netns")):
            with suppress(PermissionError):
                pin_namespace(record.network_namespace, pin)

    def network_namespace(self, claim: str, record: Record) -> str:
        """The path for the driver. Empty if the namespace is gone."""
        if is_namespace(pin := self._path(claim, record.id, "netns")):
            return str(pin)
        return record.network_namespace if os.path.exists(record.network_namespace) else ""

    def remove(self, claim: str, record: Record) -> None:
        unpin_namespace(self._path(claim, record.id, "netns"))
        remove(path := self._path(claim, record.id, "json"))
        with suppress(OSError):  # the claim has another sandbox
            path.parent.rmdir()

    def _path(self, claim: str, sandbox_id: str, suffix: str) -> Path:
        return self._directory.absolute() / safe_token(claim) / f"{safe_token(sandbox_id)}.{suffix}"
