"""A program that is being judged, with the last of what it has printed."""

import asyncio
import os
from contextlib import suppress

from kubedevice.cluster.runners.command import CommandLine
from kubedevice.model.problems import InputError
from kubedevice.system.processes import Child

_KEPT_BYTES = 16384
_KEPT_LINES = 10


class Process:
    """One run of the driver's program. Like a container, it takes all that it started with it.

    Making one raises InputError if the program cannot be run.
    """

    def __init__(self, command: CommandLine, pod_uid: str = "") -> None:
        self.pod_uid = pod_uid
        self._printed = b""
        self._is_open = True
        self._pipe, theirs = os.pipe()
        try:
            self._child = Child(command.arguments, environment=command.environment, output=theirs)
        except OSError as error:
            os.close(self._pipe)
            raise InputError(f"cannot run {command.arguments[0]}: {error.strerror}") from None
        finally:
            os.close(theirs)
        os.set_blocking(self._pipe, False)
        asyncio.get_running_loop().add_reader(self._pipe, self._read)

    def ending(self) -> str:
        """Empty while it runs."""
        return self._child.ending()

    def last_output(self) -> list[str]:
        self._read()
        lines = [each for each in self._printed.decode(errors="replace").splitlines() if each.strip()]
        return lines[-_KEPT_LINES:]

    def ask_to_stop(self) -> None:
        self._child.ask_to_stop()

    def has_stopped(self) -> bool:
        """`ending` comes last, since it would kill a program that outlives its wrapper to clean up."""
        return not any(map(self._was_asked, self._child.processes())) and bool(self.ending())

    def _was_asked(self, pid: int) -> bool:
        """A daemon in a group of its own gets no SIGTERM, and ends with the container."""
        with suppress(ProcessLookupError):
            return os.getpgid(pid) == self._child.pid
        return False

    def kill(self) -> None:
        self._child.kill()
        self._child.ending(wait=5)
        self._read()
        self._close()

    def _read(self) -> None:
        if self._is_open:
            with suppress(BlockingIOError):
                if chunk := os.read(self._pipe, 1 << 20):
                    self._printed = (self._printed + chunk)[-_KEPT_BYTES:]
                else:
                    self._close()

    def _close(self) -> None:
        if self._is_open:
            self._is_open = False
            asyncio.get_running_loop().remove_reader(self._pipe)
            os.close(self._pipe)
