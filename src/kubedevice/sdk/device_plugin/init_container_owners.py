"""Keeps the witnesses of init containers' leases, for a successor that cannot rely on the kubelet's checkpoint."""

import logging
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from kubedevice.sdk.device_plugin.leases import Lease
from kubedevice.sdk.state.manager import StateManager
from kubedevice.system.files import Identity, StateFile, identity, load_state, remove, save_state

log = logging.getLogger(__name__)


class _File(StateFile):
    format: Literal[1]
    witnesses: dict[str, list[str]]


class WitnessFile:
    """Other processes keep their leases in it too."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._ours: dict[str, list[str]] | None = None
        self._loaded: tuple[Identity | None, dict[str, list[str]]] = None, {}

    def load(self) -> dict[str, list[str]]:
        if (version := identity(self._path)) != self._loaded[0]:
            found = load_state(self._path, _File, "only the kubelet's checkpoint tells of init containers")
            self._loaded = version, found.witnesses if found else {}
        return self._loaded[1]

    async def save(self, leases: Collection[Lease], ledger: StateManager) -> None:
        if (ours := {each.uid: sorted(each.witnesses) for each in leases if each.witnesses}) == self._ours:
            return
        try:
            async with ledger.turn(self._path.name):
                others = {claim.uid for claim, _ in ledger.claims()} - {each.uid for each in leases}
                if witnesses := {uid: pods for uid, pods in self.load().items() if uid in others} | ours:
                    save_state(self._path, _File(1, witnesses))
                else:
                    remove(self._path)
            self._ours = ours
        except OSError as error:
            log.warning("cannot write %s: %s", self._path, error)
