"""Ends the driver even if `check` is killed outright, as by a time limit in CI. As a program, it is the guard."""

import os
import shutil
import signal
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from kubedevice.system.processes import marked_processes

_MARK = "KUBEDEVICE_CHECK_RUN"


@contextmanager
def guarding(scratch: Path) -> Iterator[dict[str, str]]:
    """Gives the variables to start the driver with. The directory `scratch` goes after the driver."""
    mark = uuid.uuid4().hex
    command, nowhere = [sys.executable, "-P", "-m", __name__, mark, str(scratch)], subprocess.DEVNULL
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, start_new_session=True):
        yield {_MARK: mark}


def kill_marked(variable: str, value: str) -> None:
    """With their groups, for children that have cleared their environment. The driver has a session of its own."""
    for pid in marked_processes(variable, value):
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(os.getpgid(pid), signal.SIGKILL)


if __name__ == "__main__":
    sys.stdin.read()  # returns when `check` has gone, in whatever way
    kill_marked(_MARK, sys.argv[1])
    shutil.rmtree(sys.argv[2], ignore_errors=True)
