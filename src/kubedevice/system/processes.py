"""A child process, with whatever it starts."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence

STOP_SECONDS = 2.0


class Child:
    """It has its own session, so that Ctrl-C does not reach it. What it prints goes to our standard error."""

    def __init__(
        self, command: Sequence[str], pass_fds: Sequence[int] = (), environment: Mapping[str, str] | None = None
    ) -> None:
        self._killed = False
        self._process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=2, pass_fds=pass_fds, start_new_session=True, env=environment
        )

    def ending(self, wait: float = 0) -> str:
        """How it ended, as in `was ended by SIGSEGV`. Empty if it still runs after `wait` seconds."""
        try:
            status = self._process.wait(wait)
        except subprocess.TimeoutExpired:
            return ""
        self.kill()
        names = {each.value: each.name for each in signal.Signals}
        if status >= 0:
            return f"exited with status {status}"
        return f"was ended by {names.get(-status, f'signal {-status}')}"

    def stop(self) -> None:
        """Asks first, then insists."""
        try:
            self._process.terminate()
            self.ending(STOP_SECONDS)
        finally:
            self.kill()
            self._process.wait()

    def kill(self) -> None:
        """Once only: when the group has gone, its id may become another's."""
        if not self._killed:
            self._killed = True
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
