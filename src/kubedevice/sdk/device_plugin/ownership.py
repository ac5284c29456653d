"""Which holdings are this process's, where several with one driver name serve different resources on a node."""

import time
from collections.abc import Callable, Iterable
from contextlib import closing
from pathlib import Path

from kubedevice.sdk.state.prepared import safe_token
from kubedevice.system.locks import SharedLock

ORPHAN_SECONDS = 600.0
"""Longer than the kubelet waits before it restarts a container that keeps failing."""


class Ownership:
    """Methods raise OSError."""

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._served: dict[str, SharedLock] = {}
        self._unserved_since: dict[str, float] = {}

    def close(self) -> None:
        while self._served:
            self._served.popitem()[1].close()

    def serve(self, resources: Iterable[str]) -> None:
        """For good, as a resource stays registered when it has lost its devices."""
        for each in resources:
            if each not in self._served:
                self._served[each] = self._attend(each)

    def covers(self, resource: str, is_wanted: Callable[[], bool]) -> bool:
        """One that nobody serves any more is ours too: after a while, or at once if we now offer its devices."""
        if resource in self._served:
            return True
        with closing(self._attend(resource)) as visit:
            if not visit.is_alone():
                self._unserved_since.pop(resource, None)
                return False
        now = time.monotonic()
        return now - self._unserved_since.setdefault(resource, now) >= ORPHAN_SECONDS or is_wanted()

    def _attend(self, resource: str) -> SharedLock:
        return SharedLock(self._directory / f"resource-{safe_token(resource)}.lock")
