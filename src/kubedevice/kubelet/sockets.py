"""Finds the sockets in the kubelet's plugin registry, as they come and go."""

import asyncio
import contextlib
import os
import re
import stat
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from kubedevice.system import fswatch

POLL_SECONDS = 0.2
_ANY_NAME = re.compile(".*", re.DOTALL)


class Socket(NamedTuple):
    """A socket in the registry. One that is made again at the same path is another, even with the same inode."""

    path: Path
    inode: int
    made: int


class SocketWatcher:
    """Lists the sockets below a directory, and waits for changes by inotify, or by polling where that fails."""

    def __init__(self, root: Path, directories: fswatch.DirectoryWatcher) -> None:
        self._root, self._directories = root, directories

    def scan(self) -> set[Socket]:
        self._directories.changed.clear()
        visited: list[str] = []
        sockets = set(_sockets_under(self._root, visited))
        if self._directories.follow(dict.fromkeys(visited, (_ANY_NAME,))):
            self._directories.changed.set()
        return sockets

    async def wait(self) -> None:
        """Return when another scan may find something else."""
        must_poll = self._directories.errors or not fswatch.HAS_INOTIFY
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(POLL_SECONDS if must_poll else None):
                await self._directories.changed.wait()


def _sockets_under(directory: Path, visited: list[str]) -> Iterator[Socket]:
    visited.append(str(directory))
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
            yield from _sockets_under(path, visited)


@contextlib.contextmanager
def watching_sockets(root: Path) -> Iterator[SocketWatcher]:
    """Gives a watcher of the sockets below `root`, whose watches end with the block."""
    with fswatch.DirectoryWatcher() as directories:
        yield SocketWatcher(root, directories)
