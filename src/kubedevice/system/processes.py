"""Child processes that end when we do, even if we are killed outright, as by a time limit in CI.

Run as a program, this file is the clean-up after such a death. So it may import only the standard library.
"""

import os
import shlex
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import NamedTuple, Self


class Guard:
    """Kills some processes and their descendants when the block ends, or when we die.

    Start them with `variables`, each in a session of its own. The guard is an idle shell, whose standard input ends
    when we do. It then also removes the directory `scratch`.
    """

    def __init__(self, scratch: Path | None = None) -> None:
        # Each guard has a name of its own, so that a process can be under several.
        self._mark, self._scratch, self._sessions = f"KUBEDEVICE_GUARD_{os.urandom(8).hex()}", scratch, set[int]()
        self.variables = {self._mark: "1"}
        nowhere = subprocess.DEVNULL
        self._shell = subprocess.Popen(
            ["/bin/sh"], bufsize=0, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True
        )
        self._instruct()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._shell:
            _kill_all(self._mark, self._sessions)
            self._shell.kill()

    def add_session(self, leader: int) -> None:
        """For a program that clears its environment, and for systems without /proc."""
        self._sessions.add(leader)
        self._instruct()

    def note_sessions(self) -> None:
        """Call it before ending a process, which may be all that leads to its children."""
        self._sessions.update(each.session for each in _family(self._mark, self._sessions))

    def processes(self) -> set[int]:
        """Those that still run. It needs /proc."""
        return {each.pid for each in _family(self._mark, self._sessions)}

    def _instruct(self) -> None:
        assert self._shell.stdin
        arguments = self._mark, str(self._scratch or ""), *map(str, self._sessions)
        command = [sys.executable, "-I", "-S", __file__, *arguments]
        self._shell.stdin.write(os.fsencode(f"trap {shlex.quote(shlex.join(command))} EXIT\n"))


class _Process(NamedTuple):
    pid: int
    parent: int
    session: int
    is_marked: bool


def _running(entry: str) -> list[_Process]:
    """All that run. Those with the entry in their environment are marked."""
    found = []
    for directory in Path("/proc").glob("[0-9]*"):
        with suppress(OSError, ValueError):
            state, parent, _, session = (directory / "stat").read_bytes().rpartition(b")")[2].split()[:4]
            is_marked = False
            with suppress(OSError):
                is_marked = entry.encode() in (directory / "environ").read_bytes().split(b"\0")
            if state != b"Z":
                found.append(_Process(int(directory.name), int(parent), int(session), is_marked))
    return found


def _family(mark: str, sessions: set[int]) -> set[_Process]:
    """Those with the mark or in one of the sessions, and then their children and the rest of their sessions."""
    own_session = os.getsid(0)
    others = {each for each in _running(f"{mark}=1") if each.session not in (0, own_session)}
    found = set[_Process]()
    more = {each for each in others if each.is_marked or each.session in sessions}
    while more:
        found |= more
        leads = {id for each in more for id in (each.pid, each.session)}
        more = {each for each in others - found if each.parent in leads or each.session in leads}
    return found


def _kill_all(mark: str, sessions: set[int]) -> None:
    """All are stopped first: a living process may start another, and a dead one no longer leads to its children."""
    stopped = set[int]()
    while more := {each.pid for each in _family(mark, sessions)} - stopped:
        _send(signal.SIGSTOP, more)
        stopped |= more
    _send(signal.SIGKILL, stopped | {-each for each in sessions})


def _send(number: signal.Signals, pids: set[int]) -> None:
    for pid in pids:
        with suppress(ProcessLookupError, PermissionError):
            os.kill(pid, number)


STOP_SECONDS = 2.0


class Child:
    """A child process that ends when we do, in whatever way. It has its own session, so Ctrl-C does not reach it.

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
        with ExitStack() as stack:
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
            with suppress(ProcessLookupError, PermissionError):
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
    """Finds the processes that started with the variable so set: a child's children, even in other sessions."""
    return [each.pid for each in _running(f"{variable}={value}") if each.is_marked]


if __name__ == "__main__":
    _kill_all(sys.argv[1], set(map(int, sys.argv[3:])))
    if sys.argv[2]:
        shutil.rmtree(sys.argv[2], ignore_errors=True)
