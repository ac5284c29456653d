"""Times whole processes, and prints figures beside their bars."""

import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parent.parent
KUBEDEVICE = Path(sys.executable).with_name("kubedevice")
# An installed package has its bytecode cached.
ENVIRONMENT = {name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"}


class Cost(NamedTuple):
    seconds: float
    megabytes: float
    cpu_seconds: float = 0


def once(*command: object, status: int = 0) -> Cost:
    started = time.perf_counter()
    process = subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL, cwd=ROOT, env=ENVIRONMENT)
    _, wait_status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - started
    process.returncode = os.waitstatus_to_exitcode(wait_status)
    if process.returncode != status:
        sys.exit(f"{command} exited with status {process.returncode}")
    return Cost(seconds, megabytes(usage), usage.ru_utime + usage.ru_stime)


def megabytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def median(*command: object, runs: int, status: int = 0) -> Cost:
    """After one run that warms the caches."""
    costs = [once(*command, status=status) for _ in range(runs + 1)][1:]
    return Cost(*(statistics.median(values) for values in zip(*costs, strict=True)))


class Table:
    def __init__(self) -> None:
        self._missed = False

    def row(self, what: str, value: float, unit: str, bar: float | None = None, note: str = "") -> None:
        missed = bar is not None and value > bar
        self._missed |= missed
        verdict = "" if bar is None else f"{'MISSED' if missed else 'ok'}: at most {bar:g}"
        print(f"{what:<52}{value:>9.4g} {unit:<3} {verdict:<22}{note}".rstrip(), flush=True)

    def finish(self) -> None:
        sys.exit(self._missed)
