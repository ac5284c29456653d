"""Locks between tasks and between processes, which the kernel lets go of when a process dies."""

import asyncio
import fcntl
import hashlib
import os
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from pathlib import Path

_POLL_SECONDS = 0.02


class KeyedLock:
    """A lock on any number of names at once. A waiter holds none of its keys, so none can deadlock.

    Between processes a key is one byte of an empty file. That needs no room on the disk, and the kernel lets go of it
    when its process dies.
    """

    def __init__(self, path: Path) -> None:
        """Raises OSError. A process opens a path once: closing it releases all of the process's locks on it."""
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        self._held: dict[int, asyncio.Event] = {}
        self._abandoned: set[int] = set()

    def close(self) -> None:
        if not self._abandoned:
            os.close(self._file)

    @asynccontextmanager
    async def holding(self, keys: Iterable[str]) -> AsyncIterator[None]:
        """A cancelled block may leave a thread at work, so other processes stay out until this one ends or returns."""
        wanted = sorted({_offset(key) for key in keys})
        while True:
            if busy := next((self._held[key] for key in wanted if key in self._held), None):
                await busy.wait()
            elif self._take(wanted):
                break
            else:
                await asyncio.sleep(_POLL_SECONDS)
        released = asyncio.Event()
        self._held.update(dict.fromkeys(wanted, released))
        self._abandoned.difference_update(wanted)
        try:
            yield
        except asyncio.CancelledError:
            self._abandoned.update(wanted)
            raise
        finally:
            for key in wanted:
                del self._held[key]
            released.set()
            self._give_up(wanted)

    def _take(self, offsets: list[int]) -> bool:
        for index, offset in enumerate(offsets):
            try:
                fcntl.lockf(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, offset)
            except (BlockingIOError, PermissionError):
                self._give_up(offsets[:index])
                return False
        return True

    def _give_up(self, offsets: list[int]) -> None:
        for offset in set(offsets) - self._abandoned:
            fcntl.lockf(self._file, fcntl.LOCK_UN, 1, offset)


def _offset(key: str) -> int:
    return int.from_bytes(hashlib.sha256(key.encode(errors="surrogatepass")).digest()[:7])


class SharedLock:
    """Tells whether other processes are at work on the same thing: each holds a shared lock on one file.

    The file has no content and so needs no room on the disk. Its length counts arrivals. Methods raise OSError.
    """

    def __init__(self, path: Path) -> None:
        self._directory = path.parent
        self._file = os.open(path, os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600)
        fcntl.flock(self._file, fcntl.LOCK_SH)

    def close(self) -> None:
        os.close(self._file)

    def announce(self) -> None:
        os.ftruncate(self._file, self.arrivals() + 1)

    def arrivals(self) -> int:
        return os.fstat(self._file).st_size

    def is_alone(self) -> bool:
        """False when in doubt."""
        # A failed try for the exclusive lock drops the shared one for a moment, in which nobody else may ask.
        asking = os.open(self._directory, os.O_RDONLY)
        try:
            fcntl.flock(asking, fcntl.LOCK_EX | fcntl.LOCK_NB)
            try:
                fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            finally:
                fcntl.flock(self._file, fcntl.LOCK_SH)
        except BlockingIOError:
            return False
        finally:
            os.close(asking)
        return True
