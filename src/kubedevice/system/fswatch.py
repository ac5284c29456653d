"""Tells when entries come or go in directories, by inotify.

All the watchers of an event loop share one inotify instance. A user gets only 128 of those by default, for all their
programs, and closing one takes milliseconds.
"""

import asyncio
import re
import sys
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Self

if TYPE_CHECKING:
    from asyncinotify import Watch

HAS_INOTIFY = sys.platform == "linux"


class DirectoryWatcher:
    """Sets `changed` when an entry comes or goes in a directory that it follows. Use it in a `with` block.

    Without inotify it sees nothing, and with `errors` not everything. Then its user has to poll.
    """

    def __init__(self) -> None:
        self.changed = asyncio.Event()
        self.errors: list[OSError] = []
        """Why inotify could not be opened, or why the last `follow` left directories out."""
        self._inotify: _SharedInotify | None = None
        self._names: dict[Watch, set[re.Pattern[str]]] = {}

    def __enter__(self) -> Self:
        if HAS_INOTIFY:
            try:
                self._inotify = _shared.get(asyncio.get_running_loop()) or _SharedInotify()
                self._inotify.watchers.add(self)
            except OSError as error:
                self.errors = [error]
        return self

    def __exit__(self, *_: object) -> None:
        if self._inotify:
            self.follow({})
            self._inotify.leave(self)
            self._inotify = None

    def follow(self, directories: Mapping[str, Collection[re.Pattern[str]]]) -> bool:
        """Watches these directories and no others, each for the names that match one of its patterns.

        Returns whether anything is watched that was not before. If so, list the directories again: an entry may have
        come before its watch did.
        """
        if not self._inotify:
            return False
        before, self._names, self.errors = self._names, {}, []
        for directory, patterns in directories.items():
            try:
                # Asked each time, since a path may have come to name another directory.
                self._names.setdefault(self._inotify.add(directory, self), set()).update(patterns)
            except OSError as error:
                self.errors.append(error)
        for watch in before.keys() - self._names.keys():
            self._inotify.remove(watch, self)
        return any(not patterns <= before.get(watch, set()) for watch, patterns in self._names.items())


class _SharedInotify:
    def __init__(self) -> None:
        import asyncinotify  # late, since it runs ldconfig

        mask = asyncinotify.Mask
        self._mask = mask.CREATE | mask.DELETE | mask.MOVE | mask.MOVE_SELF | mask.ONLYDIR
        self._inotify = asyncinotify.Inotify(sync_timeout=0)
        self._listeners: dict[Watch, set[DirectoryWatcher]] = {}
        self.watchers: set[DirectoryWatcher] = set()
        self._loop = asyncio.get_running_loop()
        self._loop.add_reader(self._inotify.fd, self._deliver)
        _shared[self._loop] = self

    def add(self, directory: str, watcher: DirectoryWatcher) -> "Watch":
        watch = self._inotify.add_watch(directory, self._mask)
        self._listeners.setdefault(watch, set()).add(watcher)
        return watch

    def remove(self, watch: "Watch", watcher: DirectoryWatcher) -> None:
        self._listeners[watch].remove(watcher)
        if not self._listeners[watch]:
            del self._listeners[watch]
            with suppress(OSError):  # it went with its directory
                self._inotify.rm_watch(watch)

    def leave(self, watcher: DirectoryWatcher) -> None:
        self.watchers.remove(watcher)
        if not self.watchers:
            del _shared[self._loop]
            self._loop.remove_reader(self._inotify.fd)
            self._inotify.close()

    def _deliver(self) -> None:
        for event in self._inotify:
            # Without a watch the queue has overflowed, and without a name the directory itself has gone.
            watch, name = event.watch, event.name
            for watcher in self._listeners.get(watch, ()) if watch else self.watchers:
                if not watch or not name or any(each.fullmatch(str(name)) for each in watcher._names[watch]):
                    watcher.changed.set()


_shared: dict[asyncio.AbstractEventLoop, _SharedInotify] = {}
