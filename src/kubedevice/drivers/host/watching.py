"""Says when the machine may have changed: at once by inotify, and now and then in any case."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Collection, Mapping

from kubedevice.drivers.host.globs import compile_glob
from kubedevice.system.fswatch import DirectoryWatcher

log = logging.getLogger(__name__)

Interests = Mapping[str, Collection[str]]
_BURST_SECONDS = 0.01
_SETTLE_SECONDS = 0.25
_IDLE_SHARE_OF_CPU = 0.0003
_MOST_INTERVALS = 6


async def keep_looking(look: Callable[[], Awaitable[Interests]], interval: float) -> None:
    """Calls `look` whenever the machine may have changed. It returns the directories and globs that it depends on.

    Where looks are costly, the periodic ones come less often than `interval`.
    """
    with DirectoryWatcher() as watcher:
        had_event = has_warned = False
        while True:
            started = time.process_time()
            is_new = watcher.follow({path: list(map(compile_glob, globs)) for path, globs in (await look()).items()})
            # A directory that is missing is no loss, since its parent is watched.
            errors = [each for each in watcher.errors if not isinstance(each, FileNotFoundError | NotADirectoryError)]
            if errors and not has_warned:
                log.warning("inotify failed, so some changes are seen only by the periodic scan: %s", errors[0])
                has_warned = True
            if not is_new:
                affordable = min((time.process_time() - started) / _IDLE_SHARE_OF_CPU, _MOST_INTERVALS * interval)
                # A node goes before its entry in sysfs does, so an event is followed by a second look.
                had_event = await _comes(watcher.changed, _SETTLE_SECONDS if had_event else max(interval, affordable))


async def _comes(event: asyncio.Event, seconds: float) -> bool:
    try:
        async with asyncio.timeout(seconds):
            await event.wait()
    except TimeoutError:
        return False
    await asyncio.sleep(_BURST_SECONDS)
    event.clear()
    return True
