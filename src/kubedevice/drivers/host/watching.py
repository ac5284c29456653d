"""Says when the machine may have changed: at once by inotify, and now and then in any case."""

import asyncio
import logging
import sys
import time
from collections.abc import Awaitable, Callable, Collection, Mapping
from contextlib import ExitStack, suppress
from typing import TYPE_CHECKING

from kubedevice.drivers.host.globs import compile_glob

if TYPE_CHECKING:
    from asyncinotify import Inotify, Watch

log = logging.getLogger(__name__)

Interests = Mapping[str, Collection[str]]

_BURST_SECONDS = 0.01
_SETTLE_SECONDS = 0.25
_IDLE_SHARE_OF_CPU = 0.0003
_MOST_INTERVALS = 6


async def keep_looking(look: Callable[[], Awaitable[Interests]], interval: float) -> None:
    """`look` scans, and returns the directories and globs on which its result depends.

    Where looks are costly, the periodic ones come less often than `interval`.
    """
    with ExitStack() as stack:
        events = _Events(stack)
        had_event = False
        while True:
            started = time.process_time()
            if events.follow(await look()):
                continue  # something may have come between the look and the new watch
            affordable = min((time.process_time() - started) / _IDLE_SHARE_OF_CPU, _MOST_INTERVALS * interval)
            # A node goes before its entry in sysfs does, so an event is followed by a second look.
            had_event = await events.wait(_SETTLE_SECONDS if had_event else max(interval, affordable))


class _Events:
    def __init__(self, stack: ExitStack) -> None:
        self._inotify: Inotify | None = None
        self._globs: dict[Watch, set[str]] = {}
        self._has_warned = False
        self._seen = asyncio.Event()
        if sys.platform == "linux":
            import asyncinotify

            try:
                self._inotify = stack.enter_context(asyncinotify.Inotify(sync_timeout=0))
            except OSError as error:
                self._warn(error)
            else:
                loop = asyncio.get_running_loop()
                loop.add_reader(self._inotify.fd, self._read, self._inotify)
                stack.callback(loop.remove_reader, self._inotify.fd)

    def follow(self, interests: Interests) -> bool:
        """Whether anything is watched now that was not before."""
        if self._inotify is None:
            return False
        from asyncinotify import Mask

        before, self._globs = self._globs, {}
        for directory, globs in interests.items():
            try:
                # Asked each time, since a path may have come to name another directory.
                watch = self._inotify.add_watch(directory, Mask.CREATE | Mask.DELETE | Mask.MOVE | Mask.ONLYDIR)
            except (FileNotFoundError, NotADirectoryError):
                continue  # its parent is watched
            except OSError as error:
                self._warn(error)
                continue
            self._globs.setdefault(watch, set()).update(globs)
        for watch in before.keys() - self._globs.keys():
            with suppress(OSError):  # it went with its directory
                self._inotify.rm_watch(watch)
        return any(not globs <= before.get(watch, set()) for watch, globs in self._globs.items())

    async def wait(self, seconds: float) -> bool:
        """Whether an event came in that time."""
        try:
            async with asyncio.timeout(seconds):
                await self._seen.wait()
        except TimeoutError:
            return False
        await asyncio.sleep(_BURST_SECONDS)
        self._seen.clear()
        return True

    def _read(self, inotify: "Inotify") -> None:
        while event := inotify.sync_get():
            # One without a name is an overflow, or the end of a watched directory.
            globs = self._globs.get(event.watch, ()) if event.watch else ()
            if not event.name or any(compile_glob(each).fullmatch(str(event.name)) for each in globs):
                self._seen.set()

    def _warn(self, error: OSError) -> None:
        if not self._has_warned:
            log.warning("inotify failed, so some changes are seen only by the periodic scan: %s", error)
        self._has_warned = True
