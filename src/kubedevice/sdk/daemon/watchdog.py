"""A thread that keeps watch on the event loop, which a driver's `async def` can block."""

import logging
import os
import select
import signal
import socket
import sys
import threading
import time
import traceback
from asyncio import AbstractEventLoop, get_running_loop
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from types import FrameType

from kubedevice.sdk.api.errors import place_among

log = logging.getLogger(__name__)

STOP_SECONDS = 5.0
_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


@contextmanager
def watchdog(stop: Callable[[], None], own_files: Collection[str], patience: float = 3.0) -> Iterator[None]:
    """Warns when the loop is blocked. SIGTERM and SIGINT call `stop` in it, and end the process if that does not."""
    heard, told = socket.socketpair()
    told.setblocking(False)
    # Python's handler cannot run while the main thread is in a C library, and a driver may take the wake-up
    # descriptor for signals of its own. So both tell.
    handlers = {each: signal.signal(each, lambda number, _: told.send(bytes([number]))) for each in _STOP_SIGNALS}
    wakeup = signal.set_wakeup_fd(told.fileno())
    arguments = get_running_loop(), heard, stop, own_files, patience
    threading.Thread(target=_watch, args=arguments, name="watchdog", daemon=True).start()
    try:
        yield
    finally:
        signal.set_wakeup_fd(wakeup)
        for each, handler in handlers.items():
            signal.signal(each, handler)
        told.close()


def _watch(
    loop: AbstractEventLoop, heard: socket.socket, stop: Callable[[], None], own_files: Collection[str], patience: float
) -> None:
    answered = threading.Event()
    answered.set()
    warned = False
    with heard, suppress(RuntimeError):  # the loop has closed
        while True:
            if select.select([heard], [], [], patience)[0]:
                if not (number := heard.recv(1)):
                    return
                if number[0] in _STOP_SIGNALS:
                    break
            elif _is_idle():
                continue  # waking the loop would cost more than all the rest of this thread
            elif answered.is_set():
                answered.clear()
                warned = False
                loop.call_soon_threadsafe(answered.set)
            elif not warned:
                warned = True
                log.warning("the driver answers nothing%s: an `async def` must not block", _where(own_files))
        loop.call_soon_threadsafe(stop)
        time.sleep(STOP_SECONDS)
        log.error("the driver has not stopped within %g s%s, and is ended", STOP_SECONDS, _where(own_files))
        os._exit(1)


def _main_frame() -> FrameType | None:
    return sys._current_frames().get(threading.main_thread().ident or 0)


def _is_idle() -> bool:
    """Whether the loop itself is waiting for events. A driver that blocks may be in `select` too."""
    frame = _main_frame()
    caller = frame.f_back if frame and frame.f_code.co_name == "select" else None
    return caller is not None and caller.f_globals.get("__name__") == "asyncio.base_events"


def _where(own_files: Collection[str]) -> str:
    frame = _main_frame()
    found = place_among(reversed(list(traceback.walk_stack(frame))), own_files) if frame else ""
    return f" (it is at {found})" if found else ""
