"""Which claims this node holds, kept across crashes and reboots."""

import asyncio
import logging
import os
from collections.abc import Iterator, Set
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kubedevice.driver import records
from kubedevice.driver.errors import DriverError
from kubedevice.driver.grants import Claim
from kubedevice.driver.holdings import DeviceKey, Holding, exclusive_keys, safe_token
from kubedevice.system.files import remove, write_atomically

log = logging.getLogger(__name__)

_Stamp = tuple[int, int, int]


class _Entry(NamedTuple):
    stamp: _Stamp
    claim: Claim
    exclusive: tuple[DeviceKey, ...]


class Checkpoint:
    """A file per claim, so that a write costs the same however many are held, and damage affects only one.

    The files are the truth, and another process may change them. Memory has only an index of who holds which device,
    which `refresh` brings up to date. A file that cannot be read is `.damaged` until its claim has been looked for,
    and `.corrupt` from then on.
    """

    def __init__(self, directory: Path) -> None:
        """Raises OSError."""
        self._directory = directory
        self._index: dict[str, _Entry] = {}
        self._unusable: dict[str, _Stamp] = {}
        self.damaged: set[str] = set()
        """The `safe_token` of each uid whose record is lost."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        self.refresh()

    def get(self, uid: str) -> Holding | None:
        return self._read(safe_token(uid))

    def holdings(self) -> Iterator[Holding]:
        """Reads every file."""
        for path in self._directory.glob("*.json"):
            with suppress(DriverError, OSError):
                if holding := self._read(path.stem):
                    yield holding

    def refresh(self) -> dict[str, Holding | None]:
        """What someone else has changed since the last time, by uid."""
        stamps, self.damaged = self._list()
        changes: dict[str, Holding | None] = {}
        for token, stamp in stamps.items():
            if stamp != (entry.stamp if (entry := self._index.get(token)) else None) and (
                holding := self._read_once(token, stamp)
            ):
                self._note(holding, stamp)
                changes[holding.claim.uid] = holding
        for token in self._index.keys() - stamps.keys() - self.damaged:
            changes[self._index.pop(token).claim.uid] = None
        return changes

    def rivals(self, uid: str, devices: Set[DeviceKey]) -> Iterator[tuple[DeviceKey, Claim]]:
        """Those of the devices that another claim has to itself, each with that claim."""
        for _, claim, exclusive in self._index.values():
            if not devices.isdisjoint(exclusive) and claim.uid != uid:
                yield min(devices & set(exclusive)), claim

    async def put(self, holding: Holding) -> None:
        token = safe_token(holding.claim.uid)
        write = partial(write_atomically, self._path(token), records.encode(holding), durable=True)
        writing = asyncio.get_running_loop().run_in_executor(None, write)
        try:
            await asyncio.shield(writing)
        except asyncio.CancelledError:
            await asyncio.wait([writing])  # or the thread would write after the driver has stopped
            raise
        self._note(holding, _stamp(self._path(token).stat()))
        self.dismiss_damage(token)

    def remove(self, uid: str) -> None:
        remove(self._path(token := safe_token(uid)))
        self._index.pop(token, None)
        self.dismiss_damage(token)

    def dismiss_damage(self, token: str) -> None:
        self.damaged.discard(token)
        with suppress(FileNotFoundError):
            self._path(token, "damaged").replace(self._path(token, "corrupt"))

    def _list(self) -> tuple[dict[str, _Stamp], set[str]]:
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

    def _note(self, holding: Holding, stamp: _Stamp) -> None:
        self._index[safe_token(holding.claim.uid)] = _Entry(stamp, holding.claim, tuple(exclusive_keys(holding.grants)))

    def _path(self, token: str, suffix: str = "json") -> Path:
        return self._directory / f"{token}.{suffix}"

    def _read_once(self, token: str, stamp: _Stamp) -> Holding | None:
        """One file that we cannot use must not fail every claim, nor fill the log."""
        try:
            return None if self._unusable.get(token) == stamp else self._read(token)
        except (DriverError, OSError) as error:
            self._unusable[token] = stamp
            log.warning("%s", error)
            return None

    def _read(self, token: str) -> Holding | None:
        path = self._path(token)
        try:
            holding = records.decode(path.read_bytes())
            if safe_token(holding.claim.uid) != token:
                raise ValueError("it is the record of another claim")
        except FileNotFoundError:
            return None
        except DriverError as error:
            raise DriverError(f"cannot use the checkpoint {path}: {error}") from None
        except ValueError as error:
            log.warning("the checkpoint %s is damaged (%s), and is set aside", path, error)
            with suppress(FileNotFoundError):  # the other instance was quicker
                path.replace(self._path(token, "damaged"))
            self.damaged.add(token)
            return None
        return holding


def _stamp(status: os.stat_result) -> _Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_size
