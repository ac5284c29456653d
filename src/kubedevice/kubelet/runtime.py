"""What a container runtime would remember while the kubelet is away: which pods run, and with what."""

import contextlib
import hashlib
import logging
from pathlib import Path
from typing import Literal

import msgspec

from kubedevice.kubelet.containers import PodStart
from kubedevice.kubelet.state_file import store
from kubedevice.system.clock import timestamp
from kubedevice.system.files import remove

log = logging.getLogger(__name__)


class Sandbox(msgspec.Struct, frozen=True, rename="camel"):
    """A release must read what earlier ones wrote."""

    format: Literal[1]
    pod_uid: str
    started_at: str
    restarts: int
    start: PodStart | None
    """None once a reboot has ended the containers."""


class Runtime:
    def __init__(self, kubelet_dir: Path) -> None:
        self._directory = kubelet_dir / "sandboxes"
        self.sandboxes: dict[str, Sandbox] = {}

    def load(self, rebooted: bool) -> None:
        for path in sorted(self._directory.glob("*.json")):
            try:
                sandbox = msgspec.json.decode(path.read_bytes(), type=Sandbox)
            except (OSError, ValueError, msgspec.DecodeError) as error:
                log.warning("cannot read %s, so its pod starts again: %s", path, error)
                continue
            self.sandboxes[sandbox.pod_uid] = sandbox
            if rebooted:
                self._keep(msgspec.structs.replace(sandbox, start=None))

    def running(self, pod_uid: str) -> PodStart | None:
        return self.sandboxes[pod_uid].start if pod_uid in self.sandboxes else None

    def run(self, pod_uid: str, start: PodStart) -> None:
        earlier = self.sandboxes.get(pod_uid)
        self._keep(Sandbox(1, pod_uid, timestamp(), earlier.restarts + 1 if earlier else 0, start))

    def stop(self, pod_uid: str) -> Sandbox | None:
        if sandbox := self.sandboxes.pop(pod_uid, None):
            with contextlib.suppress(OSError):  # the next kubelet finds that the pod has ended, and tries again
                remove(self._path_of(pod_uid))
        return sandbox

    def _keep(self, sandbox: Sandbox) -> None:
        self.sandboxes[sandbox.pod_uid] = sandbox
        store(self._path_of(sandbox.pod_uid), msgspec.json.encode(sandbox))

    def _path_of(self, pod_uid: str) -> Path:
        """A uid from a file may be any text."""
        return self._directory / f"{hashlib.sha256(pod_uid.encode()).hexdigest()[:32]}.json"
