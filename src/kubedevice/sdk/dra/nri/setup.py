"""Takes one claim's grants into a sandbox and out again, with the record always a step ahead of the driver."""

import logging
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from kubedevice.model.claims import DeviceStatus
from kubedevice.sdk.api.containers import Pod
from kubedevice.sdk.api.driver import Driver, call
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.dra.nri.records import FORMAT, Progress, Record, Records
from kubedevice.sdk.state.cdi_edits import device_status
from kubedevice.sdk.state.manager import StateManager
from kubedevice.sdk.state.nri_guard import has_guard
from kubedevice.sdk.state.prepared import Phase, PreparedClaim, safe_token
from kubedevice.wire.nri import Sandbox

log = logging.getLogger(__name__)


def pod_of(sandbox: Sandbox | Record, network_namespace: str = "") -> Pod:
    """The pod as a driver sees it."""
    return Pod(
        uid=sandbox.uid,
        namespace=sandbox.namespace,
        name=sandbox.name,
        network_namespace=network_namespace,
        labels=dict(sandbox.labels),
        annotations=dict(sandbox.annotations),
    )


def nri_grants(state: StateManager, driver: str, prepared: PreparedClaim) -> list[Grant]:
    """Those of a claim's grants that containers may use now, and that NRI applies to."""
    if prepared.phase is Phase.REBUILT:  # its edits are lost
        return [each for each in prepared.grants if not each.admin]
    return [each.grant for each in prepared.devices if has_guard(each, driver) and state.is_current(prepared)]


class SandboxSetup:
    """Calls `sandbox_started` and `sandbox_stopping`. The caller holds the claim's lock.

    Failures are DriverError or OSError. A cancelled call leaves things as a crash would, for the next to finish.
    """

    def __init__(self, driver: Driver, state: StateManager, records: Records) -> None:
        self._driver, self._state, self._records = driver, state, records
        self.unreported: set[str] = set()
        """The claims whose status has changed in the checkpoint."""

    def is_started(self, prepared: PreparedClaim, sandbox: Sandbox) -> bool:
        begun = next((each.grants for each in self._records.of(prepared.claim.uid, ()) if each.id == sandbox.id), {})
        grants = nri_grants(self._state, self._driver.name, prepared)
        return all(begun.get(each.id, Progress()).started for each in grants)

    async def start(self, prepared: PreparedClaim, sandbox: Sandbox) -> None:
        """Sets all of the claim's grants up, or undoes what was done and raises."""
        uid, grants = prepared.claim.uid, nri_grants(self._state, self._driver.name, prepared)
        # The pod's earlier sandbox goes first. So does a start that was cut short, and thus need not bear repeating.
        await self.stop(prepared, lambda each: each.uid == sandbox.uid or each.id == safe_token(sandbox.id))
        names = ("id", "uid", "namespace", "name", "labels", "annotations", "network_namespace")
        record = Record(FORMAT, **{each: getattr(sandbox, each) for each in names})
        try:
            for grant in grants:
                record = await self._start_grant(uid, record, grant)
        except Exception:
            try:
                await self.stop(prepared, lambda each: each.id == sandbox.id)
            except (DriverError, OSError) as error:
                log.warning("cannot yet undo the failed start of %s/%s: %s", record.namespace, record.name, error)
            raise
        log.info("set up %s in the pod %s/%s", _names(grants), record.namespace, record.name)

    async def stop(self, prepared: PreparedClaim, chosen: Callable[[Record], bool]) -> None:
        """What fails keeps its record and its namespace, for another try."""
        uid, grants = prepared.claim.uid, [each for each in prepared.grants if not each.admin]
        failures: list[DriverError] = []
        for record in filter(chosen, self._records.of(uid, [each.id for each in grants])):
            try:
                for grant in reversed([each for each in grants if each.id in record.grants]):
                    record = await self._stop_grant(uid, record, grant)
                self._records.remove(uid, record)
            except DriverError as error:
                failures.append(error)
        if failures:
            raise failures[0]

    async def _start_grant(self, uid: str, record: Record, grant: Grant) -> Record:
        others = self._others(uid, record, grant)
        progress = Progress(status_before=others[0].status_before if others else self._status(uid, grant))
        self._records.put(uid, record := replace(record, grants=record.grants | {grant.id: progress}))
        self._records.pin(uid, record)
        try:
            status = device_status(await self._call("sandbox_started", uid, record, grant))
        except ValueError as error:
            raise DriverError(f"sandbox_started() returned a bad Status for {grant.device.name}: {error}") from None
        if status:
            await self._set_status(uid, grant, status)
        progress = replace(progress, started=True, status=status)
        self._records.put(uid, record := replace(record, grants=record.grants | {grant.id: progress}))
        return record

    async def _stop_grant(self, uid: str, record: Record, grant: Grant) -> Record:
        progress = record.grants[grant.id]
        await self._call("sandbox_stopping", uid, record, grant)
        self._driver.rescan()  # a `discover` that sees only the host's links has dropped this one
        log.info("took %s out of the pod %s/%s", grant.device.name, record.namespace, record.name)
        record = replace(record, grants={key: each for key, each in record.grants.items() if key != grant.id})
        with suppress(OSError):  # a full disk must not keep pods from ending
            shown = self._status(uid, grant)
            if shown and shown != progress.status_before and (progress.status or not progress.started):
                others = self._others(uid, record, grant)
                await self._set_status(uid, grant, others[-1].status if others else withdrawn(shown, progress))
            self._records.put(uid, record)
        return record

    async def _call(self, method: str, uid: str, record: Record, grant: Grant) -> Any:
        async with self._state.lock_devices([grant]):
            return await call(self._driver, method, grant, pod_of(record, self._records.network_namespace(uid, record)))

    def _others(self, uid: str, record: Record, grant: Grant) -> list[Progress]:
        """Of the claim's other pods, those that have reported a status for the grant."""
        found = (each.grants.get(grant.id) for each in self._records.of(uid, ()) if each.id != record.id)
        return [each for each in found if each and each.status]

    def _current(self, uid: str) -> PreparedClaim | None:
        prepared = self._state.get(uid)
        return prepared if prepared and self._state.is_current(prepared) else None

    def _status(self, uid: str, grant: Grant) -> DeviceStatus | None:
        devices = prepared.devices if (prepared := self._current(uid)) else ()
        return next((each.result.status for each in devices if each.grant.id == grant.id), None)

    async def _set_status(self, uid: str, grant: Grant, status: DeviceStatus | None) -> None:
        if prepared := self._current(uid):
            self.unreported.add(uid)
            await self._state.amend(prepared.claim, grant.id, lambda result: replace(result, status=status))


def withdrawn(shown: DeviceStatus, progress: Progress) -> DeviceStatus:
    """The status from before the sandbox. A condition cannot be taken back, so the sandbox's own become unknown."""
    before = progress.status_before or DeviceStatus()
    kept = {each.type for each in before.conditions}
    ended = (each for each in shown.conditions if each.type not in kept)
    unknown = (replace(each, status="Unknown", reason="SandboxStopped", message="") for each in ended)
    return replace(before, conditions=(*before.conditions, *unknown))


def _names(grants: Sequence[Grant]) -> str:
    return ", ".join(each.device.name for each in grants)
