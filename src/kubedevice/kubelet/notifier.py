"""Word that a directory has changed, from one inotify instance for all the kubelets of an event loop.

A user gets only 128 instances by default, for all their programs, and closing one takes milliseconds.
"""

import asyncio
import contextlib
from collections.abc import Iterator
from pathlib import Path

try:
    import asyncinotify
except ImportError:
    HAS_INOTIFY = False
else:
    HAS_INOTIFY = True


class Notifier:
    def __init__(self) -> None:
        self._inotify = asyncinotify.Inotify(sync_timeout=0)
        self._listeners: dict[asyncinotify.Watch, set[asyncio.Event]] = {}
        self._watches: dict[asyncio.Event, set[asyncinotify.Watch]] = {}
        asyncio.get_running_loop().add_reader(self._inotify.fd, self._deliver)

    def watch(self, directory: Path, changed: asyncio.Event) -> bool:
        """Set `changed` whenever an entry comes or goes. False if the directory cannot be watched."""
        mask = asyncinotify.Mask
        try:
            watch = self._inotify.add_watch(directory, mask.CREATE | mask.DELETE | mask.MOVE | mask.MOVE_SELF)
        except OSError:
            return False
        self._listeners.setdefault(watch, set()).add(changed)
        self._watches[changed].add(watch)
        return True

    @staticmethod
    @contextlib.contextmanager
    def shared(changed: asyncio.Event) -> Iterator["Notifier | None"]:
        """The loop's notifier, or None where inotify is missing or used up. The watches for `changed` end here."""
        loop = asyncio.get_running_loop()
        if HAS_INOTIFY and loop not in _shared:
            with contextlib.suppress(OSError):
                _shared[loop] = Notifier()
        notifier = _shared.get(loop)
        if not notifier:
            yield None
            return
        notifier._watches[changed] = set()
        try:
            yield notifier
        finally:
            notifier._forget(changed)
            if not notifier._watches:
                del _shared[loop]
                loop.remove_reader(notifier._inotify.fd)
                notifier._inotify.close()

    def _forget(self, changed: asyncio.Event) -> None:
        for watch in self._watches.pop(changed):
            self._listeners[watch].remove(changed)
            if not self._listeners[watch]:
                del self._listeners[watch]
                with contextlib.suppress(OSError):  # it went with its directory
                    self._inotify.rm_watch(watch)

    def _deliver(self) -> None:
        for event in self._inotify:
            # An event without a watch says that the queue overflowed, and then anyone may have missed something.
            for changed in self._listeners.get(event.watch, ()) if event.watch else self._watches:
                changed.set()


_shared: dict[asyncio.AbstractEventLoop, Notifier] = {}
