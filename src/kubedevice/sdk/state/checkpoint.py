"""Which claims this node holds, kept across crashes and reboots."""

import asyncio
import glob
import logging
import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.state import format
from kubedevice.sdk.state.prepared import PreparedClaim, safe_token
from kubedevice.system.files import remove, write_atomically
from kubedevice.system.locks import SharedLock

log = logging.getLogger(__name__)

Stamp = tuple[int, int, int]
"""It changes whenever a record is written."""


class _Entry(NamedTuple):
    stamp: Stamp
    claim: Claim


class Checkpoint:
    """A file per claim, so that a write costs the same however many are held, and damage affects only one.

    The files are the truth, and another process may change them. Memory has only an index of the claims, which
    `refresh` fills and brings up to date. That looks at every file only while another process is there, as in a rolling
    update, and once after it has gone.

    A file that cannot be read is `.damaged` until its claim has been looked for,
    and `.corrupt` from then on.
    """

    def __init__(self, directory: Path) -> None:
        """Raises OSError."""
        self._directory = directory
        self._index: dict[str, _Entry] = {}
        self._alone_at: int | None = None
        """While the index can be trusted: the number of arrivals when we last found ourselves alone."""
        self._complaints: dict[str, str] = {}
        """By token, why a file that is not damaged cannot be used. It is tried again at each `refresh`."""
        self.damaged: set[str] = set()
        """The `safe_token` of each uid whose record is lost."""
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        directory.chmod(0o700)
        self._attendance = SharedLock(directory.with_suffix(".lock"))
        self._attendance.announce()

    def close(self) -> None:
        self._attendance.close()

    def get(self, uid: str) -> PreparedClaim | None:
        return self._read(safe_token(uid))

    def holdings(self) -> Iterator[PreparedClaim]:
        """Reads every file."""
        for name in glob.glob("*.json", root_dir=self._directory):
            with suppress(DriverError, OSError):
                if holding := self._read(name.removesuffix(".json")):
                    yield holding

    def claims(self) -> Iterator[tuple[Claim, Stamp]]:
        """As of the last `refresh`."""
        return ((each.claim, each.stamp) for each in self._index.values())

    def unreadable(self) -> set[str]:
        """The tokens of files that could not be read, and of whose claims nothing is known."""
        return self._complaints.keys() - self._index.keys()

    def stand_in(self, holding: PreparedClaim) -> None:
        """Index the claim of an unreadable file, which is left as it is, so that its removal is noticed."""
        self._note(holding, (0, 0, 0))

    def stamp(self, uid: str) -> Stamp | None:
        """Of the file as it is now."""
        try:
            stamp = _stamp(os.stat(self._path(token := safe_token(uid))))
        except FileNotFoundError:
            return None
        if token not in self._index or self._index[token].stamp != stamp:
            self.doubt()
        return stamp

    def doubt(self) -> None:
        """Have the next `refresh` look at every file."""
        self._alone_at = None

    def refresh(self) -> dict[str, PreparedClaim | None]:
        """What someone else has changed since the last time, by uid."""
        # In this order, whoever comes after the second step is noticed by the next call's first.
        if (arrivals := self._attendance.arrivals()) == self._alone_at:
            return {}
        is_alone = self._attendance.is_alone()
        changes = self._scan()
        self._alone_at = arrivals if is_alone and not self._complaints else None
        return changes

    def _scan(self) -> dict[str, PreparedClaim | None]:
        stamps, self.damaged = self._list()
        changes: dict[str, PreparedClaim | None] = {}
        self._complaints = {token: each for token, each in self._complaints.items() if token in stamps}
        for token, stamp in stamps.items():
            if stamp != (entry.stamp if (entry := self._index.get(token)) else None) and (
                holding := self._read_if_possible(token)
            ):
                self._note(holding, stamp)
                changes[holding.claim.uid] = holding
        for token in self._index.keys() - stamps.keys() - self.damaged:
            changes[self._index.pop(token).claim.uid] = None
        return changes

    async def put(self, holding: PreparedClaim) -> None:
        token = safe_token(holding.claim.uid)
        write = partial(write_atomically, self._path(token), format.encode(holding), durable=True)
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
        self._note(holding, _stamp(os.stat(self._path(token))))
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

    def _note(self, holding: PreparedClaim, stamp: Stamp) -> None:
        self._index[safe_token(holding.claim.uid)] = _Entry(stamp, holding.claim)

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
                holding = format.decode(file.read())
            if safe_token(holding.claim.uid) != token:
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
        return holding


def _stamp(status: os.stat_result) -> Stamp:
    return status.st_ino, status.st_mtime_ns, status.st_size
