"""The sockets in the plugin registry, as they come and go."""

import asyncio
import contextlib
import os
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kubedevice.kubelet.notifier import Notifier

POLL_SECONDS = 0.2


class Socket(NamedTuple):
    """One that is made again at the same path is a different one, even if it gets the same inode."""

    path: Path
    inode: int
    made: int


class SocketWatcher:
    def __init__(self, root: Path, notifier: Notifier | None, changed: asyncio.Event) -> None:
        self._root = root
        self._notifier = notifier
        self._changed = changed
        self._notified = False

    def scan(self) -> set[Socket]:
        self._changed.clear()
        self._notified = True
        return set(self._sockets_under(self._root))

    async def wait(self) -> None:
        """Return when another scan may find something else."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(None if self._notified else POLL_SECONDS):
                await self._changed.wait()

    def _sockets_under(self, directory: Path) -> Iterator[Socket]:
        # Watch before listing, so that nothing can arrive between the two unnoticed.
        if not self._notifier or not self._notifier.watch(directory, self._changed):
            self._notified = False
        try:
            names = [name for name in os.listdir(directory) if not name.startswith(".")]
        except OSError:
            return
        for path in map(directory.joinpath, names):
            try:
                found = path.stat()
            except OSError:
                continue
            if stat.S_ISSOCK(found.st_mode):
                yield Socket(path, found.st_ino, found.st_mtime_ns)
            elif stat.S_ISDIR(found.st_mode) and not path.is_symlink():
                yield from self._sockets_under(path)


@contextlib.contextmanager
def watching_sockets(root: Path) -> Iterator[SocketWatcher]:
    changed = asyncio.Event()
    with Notifier.shared(changed) as notifier:
        yield SocketWatcher(root, notifier, changed)
