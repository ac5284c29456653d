"""A child process, with whatever it starts."""

import contextlib
import os
import signal
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from kubedevice.system.guard import Guard

STOP_SECONDS = 2.0


class Child:
    """It has its own session, so that Ctrl-C does not reach it. It ends when we do, in whatever way.

    What it prints goes to our standard error, or to the descriptor `output`. By default it has our environment.
    """

    def __init__(
        self,
        command: Sequence[str],
        pass_fds: Sequence[int] = (),
        environment: Mapping[str, str] | None = None,
        output: int = 2,
    ) -> None:
        self._killed = False
        with contextlib.ExitStack() as stack:
            self._guard = stack.enter_context(Guard())
            self._process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=pass_fds,
                env={**(os.environ if environment is None else environment), **self._guard.variables},
                start_new_session=True,
            )
            self._guard.add_session(self._process.pid)
            self._guarding = stack.pop_all()
        self.pid = self._process.pid

    def processes(self) -> set[int]:
        """Those of it and its descendants that still run. It needs /proc."""
        return set() if self._killed else self._guard.processes()

    def ask_to_stop(self) -> None:
        """SIGTERM to all of its group, since a wrapper such as `go run` would not pass it on."""
        if not self._killed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGTERM)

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
            self._guard.note_sessions()
            self._process.terminate()
            self.ending(STOP_SECONDS)
        finally:
            self.kill()
            self._process.wait()

    def kill(self) -> None:
        """Once only: when the group has gone, its id may become another's."""
        if not self._killed:
            self._killed = True
            self._guarding.close()


def marked_processes(variable: str, value: str) -> list[int]:
    """Those that started with the variable so set, which finds a child's children even in other sessions."""
    mark, found = f"{variable}={value}".encode(), []
    for each in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (each / "environ").read_bytes().split(b"\0"):
                found.append(int(each.name))
    return found
