"""A progress bar on standard error, for a run that passes a second on a terminal."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_QUIET_SECONDS = 1.0
_FRAME_SECONDS = 0.1
_WIDTH = 24
_CLEAR_LINE = "\r\x1b[K"


@contextmanager
def progress_bar(shown: bool = True) -> Iterator[Callable[[str, int, int], None]]:
    """A thread draws it, so that it also appears while a large file is being read."""
    state = [("reading", 0, 0)]
    finished = threading.Event()

    def draw() -> None:
        if finished.wait(_QUIET_SECONDS):
            return
        while True:
            stage, done, total = state[0]
            bar = f" [{'#' * (_WIDTH * done // total):-<{_WIDTH}}] {done}/{total}" if total else "..."
            sys.stderr.write(f"{_CLEAR_LINE}{stage}{bar}")
            sys.stderr.flush()
            if finished.wait(_FRAME_SECONDS):
                break
        sys.stderr.write(_CLEAR_LINE)
        sys.stderr.flush()

    def update(stage: str, done: int, total: int) -> None:
        state[0] = stage, done, total

    painter = threading.Thread(target=draw if shown and sys.stderr.isatty() else None, daemon=True)
    painter.start()
    try:
        yield update
    finally:
        finished.set()
        painter.join()
