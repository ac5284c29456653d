"""A checkpoint that is rewritten whole."""

import asyncio
import logging
from collections.abc import Callable
from pathlib import Path

from kubedevice.system.files import write_atomically

log = logging.getLogger(__name__)

LARGE_BYTES = 64 << 10
DELAY_SECONDS = 1.0


class StateFile:
    """A checkpoint file whose content comes from `render`.

    A large one, of more pods than a real node has, is saved once a second: else the work would be quadratic.
    """

    def __init__(self, path: Path, render: Callable[[], bytes]) -> None:
        self._path = path
        self._render = render
        self._written = b""
        self._timer: asyncio.TimerHandle | None = None

    def save(self) -> None:
        if len(self._written) < LARGE_BYTES:
            self._write()
        elif not self._timer:
            self._timer = asyncio.get_running_loop().call_later(DELAY_SECONDS, self.flush)

    def rewrite(self) -> None:
        """Writes the file now, even if it is large or has not changed."""
        self._written = b""
        self._write()

    def flush(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None
            self._write()

    def _write(self) -> None:
        if (content := self._render()) != self._written and store(self._path, content):
            self._written = content


def store(path: Path, content: bytes) -> bool:
    """A failure costs only the next kubelet's memory, so it stops no pod."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        write_atomically(path, content)
    except OSError as error:
        log.warning("cannot write %s: %s", path, error.strerror)
        return False
    return True
