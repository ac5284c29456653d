"""Taking a claim's grants through the driver, with the checkpoint always a step ahead of the hardware."""

import dataclasses
import logging
import os
from collections.abc import Awaitable, Callable, Iterator, Sequence, Set
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import Protocol, TypeVar

from msgspec.structs import replace

from kubedevice.cdi.files import read_spec, write_spec
from kubedevice.cdi.spec import NO_EDITS, CdiError
from kubedevice.sdk.api.driver import Driver, call, nri_methods, overrides
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError, Taken, a_type
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.cdi_edits import as_json, cdi_file_name, cdi_spec, prepare_result
from kubedevice.sdk.state.checkpoint import Checkpoint, Stamp
from kubedevice.sdk.state.container_runtime import CdiSupport, check_host_paths
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.grants import check_config_type, configured, configured_if_possible
from kubedevice.sdk.state.prepared import (
    NEXT_PHASE,
    Api,
    Done,
    Phase,
    PreparedClaim,
    PreparedDevice,
    PrepareResult,
    Step,
    api_of,
    safe_token,
)
from kubedevice.system.clock import has_rebooted
from kubedevice.system.files import remove
from kubedevice.system.locks import KeyedLock

log = logging.getLogger(__name__)

T = TypeVar("T")


class Attachments(Protocol):
    """The node's hold on devices that a controller binds. Methods raise DriverError."""

    def is_remote(self, pool: str) -> bool:
        """Whether the pool belongs to no node."""

    async def hold(self, grant: Grant) -> None:
        """Keeps the device bound to this node, or raises if it is not bound."""

    async def release(self, grant: Grant) -> None:
        """Undoes `hold`, if that was done."""


class StateManager:
    """Prepares and unprepares claims, and moves their records through `NEXT_PHASE`.

    The caller keeps calls for one claim apart, by `lock`; calls that share a device are kept apart here. Both hold
    between processes too, as in a rolling update. Failures are DriverError or OSError. A cancelled call leaves things
    as a crash would, for the next to finish.
    """

    def __init__(
        self, driver: Driver, directory: Path, cdi_dir: Path, boot_id: str, guard: ExclusivityGuard, cdi: CdiSupport
    ) -> None:
        check_config_type(driver)
        self._driver = driver
        self._directory = directory
        self._checkpoint = Checkpoint(directory / "claims")
        self._locks = KeyedLock(directory / "lock")
        self._cdi_dir = cdi_dir
        self._metadata_dir = os.path.join(directory, "dra-device-metadata")
        self.sandboxes_dir = os.path.join(directory, "sandboxes")
        self.boot_id = boot_id
        self._guard = guard
        self._cdi = cdi
        self.attachments: Attachments | None = None
        self.needs_cdi: Callable[[PreparedClaim], bool] = lambda _: True
        self.leave_sandboxes: Callable[[PreparedClaim], Awaitable[None]] | None = None
        """With NRI, what must succeed before a claim is unprepared, or prepared again after a reboot."""
        self.refresh()

    def close(self) -> None:
        self._checkpoint.close()
        self._locks.close()

    def lock(self, uid: str) -> AbstractAsyncContextManager[None]:
        """The lock of one claim. Do not wait for it while you hold another's."""
        return self._locks.holding([f"claim {safe_token(uid)}"])

    def lock_devices(self, grants: Sequence[Grant]) -> AbstractAsyncContextManager[None]:
        """Keeps the driver's calls for one device apart. Take it after the claim's lock."""
        return self._locks.holding({f"device {each.pool} {each.device.name}" for each in grants})

    def prepared_claims(self) -> Iterator[PreparedClaim]:
        return self._checkpoint.read_all()

    def claims(self) -> Iterator[tuple[Claim, Stamp]]:
        """Those that hold something, without reading their records."""
        self.refresh()
        return self._checkpoint.claims()

    def stamp(self, uid: str) -> Stamp | None:
        return self._checkpoint.stamp(uid)

    def get(self, uid: str) -> PreparedClaim | None:
        """The claim's record, if it has one that can be read."""
        return self._configured(self._checkpoint.get(uid))

    @property
    def damaged(self) -> Set[str]:
        """The `safe_token` of each uid whose record is lost, until it is repaired."""
        return self._checkpoint.damaged

    def unknown(self) -> set[str]:
        """The tokens of the records that are damaged or cannot be read. Their claims may hold any device."""
        self.refresh()
        return self._checkpoint.damaged | self._checkpoint.unreadable()

    def is_current(self, prepared: PreparedClaim) -> bool:
        """Whether its set-up stands. A reboot undoes it, and may renumber device nodes."""
        return prepared.phase is Phase.PREPARED and prepared.boot_id == self.boot_id

    def is_in_sandbox(self, uid: str) -> bool:
        """Whether `sandbox_started` has had the claim's devices, and may have moved them out of `discover`'s sight."""
        return os.path.isdir(os.path.join(self.sandboxes_dir, safe_token(uid)))

    def write_cdi(self, prepared: PreparedClaim) -> None:
        """Writes the claim's CDI file, after the device metadata files that it mounts."""
        if any(each.result.metadata is not None for each in prepared.devices):
            from kubedevice.sdk.state.metadata_files import write_files

            write_files(self._driver.name, prepared, self._metadata_path(prepared.claim.uid))
        if self.needs_cdi(prepared) and (spec := cdi_spec(self._driver.name, prepared)):
            write_spec(self._cdi_path(prepared.claim.uid), spec)

    async def hand_over(self, prepared: PreparedClaim) -> None:
        """Write the CDI file for containers that are about to start. Raises if the runtime would not apply it."""
        results = [each.result for each in prepared.devices]
        has_edits = any(each.edits != NO_EDITS for each in results)
        if (has_edits and self.needs_cdi(prepared)) or any(each.foreign_ids for each in results):
            await self._cdi.require()
        self.write_cdi(prepared)

    def has_cdi(self, uid: str) -> bool:
        return os.path.exists(self._cdi_path(uid))

    def cdi_names(self, uid: str) -> list[str]:
        """The ids of the grants in the claim's CDI file, if it can be read."""
        try:
            return [each.name for each in read_spec(Path(self._cdi_path(uid))).devices]
        except (OSError, CdiError):
            return []

    def has_lost_cdi(self, uid: str) -> bool:
        try:
            prepared = None if self.has_cdi(uid) else self.get(uid)
        except (DriverError, OSError):
            return False
        return bool(
            prepared
            and self.is_current(prepared)
            and self.needs_cdi(prepared)
            and cdi_spec(self._driver.name, prepared)
        )

    def refresh(self) -> None:
        """Learn what another instance has taken and released, and tell the guard."""
        for uid, prepared in self._checkpoint.refresh().items():
            self._guard.note(uid, prepared)

    async def acquire(self, claim: Claim, grants: Sequence[Grant], keep: bool = False) -> PreparedClaim:
        """Bind and prepare all of the grants, or undo what was done and raise.

        Nothing is undone while containers may be using an earlier preparation. `keep` says that they may.
        """
        return await self._take(claim, grants, Step.BEGIN_PREPARE, keep)

    async def bind(self, claim: Claim, grants: Sequence[Grant]) -> PreparedClaim:
        """The same without preparing, ahead of the pod."""
        prepared = self.get(claim.uid)
        return prepared if prepared and self.is_current(prepared) else await self._take(claim, grants, Step.BIND)

    async def release(self, uid: str, lost: PreparedClaim | None = None) -> None:
        """An unknown claim succeeds: the kubelet repeats this call, and makes it after a failed prepare too.

        `lost` stands in for a damaged record.
        """
        lost = self._configured(lost)
        if not (prepared := self.get(uid) or lost):
            self._forget(uid)
            return
        if self.leave_sandboxes:
            await self.leave_sandboxes(prepared)
        async with self.lock_devices(prepared.grants):
            if prepared := self.get(uid) or lost:
                if (phase := NEXT_PHASE[prepared.phase, Step.BEGIN_UNPREPARE]) is not prepared.phase:
                    await self._put_if_possible(prepared := replace(prepared, phase=phase))
                await self._undo(prepared)

    async def amend(
        self, claim: Claim, grant_id: str, change: Callable[[PrepareResult], PrepareResult]
    ) -> PreparedClaim:
        """Changes what preparing one grant came to. The record leads, so a crash leaves its files to be caught up."""
        prepared = self.get(claim.uid)
        if not prepared or not self.is_current(prepared) or all(each.id != grant_id for each in prepared.grants):
            raise DriverError(f"it is not prepared for {_described(claim)}")
        held = (replace(it, result=change(it.result)) if it.grant.id == grant_id else it for it in prepared.devices)
        if (changed := replace(prepared, devices=tuple(held))) != prepared:
            await self._put(changed)
        self.write_cdi(changed)
        return changed

    async def remove_stray_metadata(self) -> None:
        """Of claims whose record was lost, or that a release without such files has unprepared."""
        for token in os.listdir(self._metadata_dir) if os.path.isdir(self._metadata_dir) else ():
            if not self.has_cdi(token):  # or a container may yet be started with it
                async with self.lock(token):
                    if not self.stamp(token) and token not in self.unknown():
                        self._remove_metadata(token)

    async def repair(self, token: str, prepared: PreparedClaim | None) -> None:
        """Replace a damaged record with what its claim says, if there is one. An unreadable one is only guarded."""
        self.refresh()
        if prepared and token in self._checkpoint.unreadable():
            self._checkpoint.stand_in(prepared)
            self._guard.note(prepared.claim.uid, prepared)
        elif token in self.damaged and prepared and not self.get(prepared.claim.uid):
            await self._put(prepared)
            log.warning("rebuilt the checkpoint of %s", _described(prepared.claim))
        self._checkpoint.dismiss_damage(token)

    def _configured(self, prepared: PreparedClaim | None) -> PreparedClaim | None:
        if prepared is None or self._driver.config_type is None:
            return prepared
        held = (replace(each, grant=configured_if_possible(self._driver, each.grant)) for each in prepared.devices)
        return replace(prepared, devices=tuple(held))

    def _admit(self, prepared: PreparedClaim) -> None:
        self.refresh()
        try:
            self._guard.admit(prepared)
        except Taken:
            self._checkpoint.doubt()  # an operator may have removed the record
            self.refresh()
            self._guard.admit(prepared)

    async def _take(self, claim: Claim, grants: Sequence[Grant], step: Step, keep: bool = False) -> PreparedClaim:
        grants = [configured(self._driver, each) for each in grants]
        if self.leave_sandboxes and (earlier := self.get(claim.uid)) and has_rebooted(earlier.boot_id, self.boot_id):
            await self.leave_sandboxes(earlier)
        async with self.lock_devices(grants):
            earlier = self.get(claim.uid)
            touched = self._resumed(earlier, grants)
            grants = [touched[each.id].grant if each.id in touched else each for each in grants]
            phase = NEXT_PHASE[earlier.phase if earlier else None, step]
            in_use = earlier if earlier and (keep or self._may_have_containers(earlier)) else None

            def progress(phase: Phase = phase) -> PreparedClaim:
                held = tuple(touched.get(each.id, PreparedDevice(each)) for each in grants)
                return PreparedClaim(claim, self.boot_id, phase, held)

            async with self._locks.holding(_overlaps(grants)):
                self._admit(progress())
                try:
                    await self._checkpoint.put(progress())
                except Exception:
                    if not earlier:
                        self._forget(claim.uid)
                    raise
            try:
                await self._bind(grants, touched, step)
                if step is Step.BEGIN_PREPARE:
                    for batch in self._batches("prepare_claim", grants):
                        await self._prepare_batch(batch, touched)
                        has_data = any(touched[each.id].grant.data is not None for each in batch)
                        if has_data and batch[-1] is not grants[-1]:
                            await self._checkpoint.put(progress())
                    await self.hand_over(progress())
                    phase = NEXT_PHASE[phase, Step.END_PREPARE]
                await self._put(prepared := progress(phase))
            except Exception:
                if in_use:
                    await self._put_if_possible(replace(in_use, devices=progress().devices))
                else:
                    begun = tuple(touched[each.id] for each in grants if each.id in touched)
                    await self._roll_back(replace(progress(), devices=begun))
                raise
            return prepared

    def _may_have_containers(self, prepared: PreparedClaim) -> bool:
        was_handed_over = prepared.phase is Phase.PREPARED and not has_rebooted(prepared.boot_id, self.boot_id)
        return was_handed_over or prepared.phase is Phase.REBUILT

    def _resumed(self, earlier: PreparedClaim | None, grants: Sequence[Grant]) -> dict[str, PreparedDevice]:
        """What an earlier attempt has left of these grants."""
        before = {each.grant.id: each for each in earlier.devices} if earlier else {}
        lasting = Done.BIND | Done.PREPARE if earlier and earlier.boot_id == self.boot_id else Done.PREPARE
        return {
            each.id: replace(held, grant=dataclasses.replace(each, data=held.grant.data), done=held.done & lasting)
            for each in grants
            if (held := before.get(each.id))
        }

    async def _bind(self, grants: Sequence[Grant], touched: dict[str, PreparedDevice], step: Step) -> None:
        for grant in grants:
            remote = self._attachments_of(grant)
            if not grant.device.binding_conditions or (remote and step is Step.BIND):
                continue
            # A hold is taken each time, since an unprepare that was cut short may have released it.
            if Done.BIND not in (held := touched.setdefault(grant.id, PreparedDevice(grant))).done or remote:
                if not grant.admin:  # it may be in use, and is only to be looked at
                    await (remote.hold(grant) if remote else call(self._driver, "bind", grant))
                touched[grant.id] = replace(held, done=held.done | Done.BIND)

    def _attachments_of(self, grant: Grant) -> Attachments | None:
        return self.attachments if self.attachments and grant.claim and self.attachments.is_remote(grant.pool) else None

    async def _prepare_batch(self, batch: Sequence[Grant], touched: dict[str, PreparedDevice]) -> None:
        """Notes in `touched` how far each grant has come, also when it raises."""
        method = "prepare_claim" if overrides(self._driver, "prepare_claim") else "prepare"
        for grant in batch:
            touched.setdefault(grant.id, PreparedDevice(grant))
        answers = _checked_answers(method, await call(self._driver, "prepare_claim", list(batch)), len(batch))
        try:
            # First what undoing needs, since the edits may turn out to be invalid.
            for grant, edits in zip(batch, answers, strict=True):
                with_data = dataclasses.replace(grant, data=as_json(edits.data, "data"))
                touched[grant.id] = replace(held := touched[grant.id], grant=with_data, done=held.done | Done.PREPARE)
            for grant, edits in zip(batch, answers, strict=True):
                check_host_paths((result := prepare_result(edits)).edits, self._directory)
                if result.edits.net_devices:
                    result = replace(result, edits=await self._cdi.with_link_checks(result.edits))
                if self._driver.device_metadata is True and (claim := grant.claim):
                    from kubedevice.sdk.state.metadata_files import with_metadata

                    directory = self._metadata_path(claim.uid)
                    result = with_metadata(result, edits.attributes, self._driver.name, claim, grant, directory)
                if nri_methods(self._driver) and not grant.admin:
                    from kubedevice.sdk.state.nri_guard import with_guard

                    result = with_guard(result, self._driver.name, grant.id)
                touched[grant.id] = replace(touched[grant.id], result=result)
        except ValueError as error:
            raise DriverError(f"{method}() returned invalid Edits for {grant.device.name}: {error}") from None

    async def _roll_back(self, prepared: PreparedClaim) -> None:
        try:
            await self._undo(prepared)
        except (DriverError, OSError) as error:
            log.warning("could not undo the failed prepare of %s: %s", _described(prepared.claim), error)

    async def _undo(self, prepared: PreparedClaim) -> None:
        """Unprepare in reverse. What fails stays in the checkpoint, for the kubelet's next try."""
        failures: list[DriverError] = []
        kept: list[PreparedDevice] = []
        for batch in reversed(self._batches("unprepare_claim", prepared.devices)):
            try:
                if overrides(self._driver, "unprepare_claim") or overrides(self._driver, "unprepare"):
                    await call(self._driver, "unprepare_claim", [each.grant for each in batch])
            except DriverError as error:
                if any(each.done for each in batch):
                    failures.append(error)
                    kept[:0] = batch
                    continue
                # There may be nothing to undo, and then no retry would ever succeed.
                log.info("ignored, as the grant was never fully prepared: %s", error)
            try:
                for each in batch:
                    if remote := self._attachments_of(each.grant):
                        await remote.release(each.grant)
            except DriverError as error:
                failures.append(error)
                kept[:0] = batch
        if failures:
            await self._put_if_possible(replace(prepared, devices=tuple(kept)))
            raise failures[0]
        self._forget(prepared.claim.uid)

    def _forget(self, uid: str) -> None:
        remove(self._cdi_path(uid))
        self._remove_metadata(uid)
        self._checkpoint.remove(uid)
        self._guard.note(uid, None)

    def _remove_metadata(self, uid: str) -> None:
        """Also without the option, which an earlier version of the driver may have had."""
        if os.path.isdir(directory := self._metadata_path(uid)):
            from kubedevice.sdk.state.metadata_files import remove_files

            remove_files(directory)

    async def _put(self, prepared: PreparedClaim) -> None:
        await self._checkpoint.put(prepared)
        self._guard.note(prepared.claim.uid, prepared)

    async def _put_if_possible(self, prepared: PreparedClaim) -> None:
        """A full disk must not keep pods from ending, since that is how it gets emptier."""
        try:
            await self._put(prepared)
        except OSError as error:
            log.warning("cannot write the checkpoint: %s", error)

    def _batches(self, method: str, members: Sequence[T]) -> list[Sequence[T]]:
        """One at a time if the driver works that way, so that we know how far it came."""
        return [members] if overrides(self._driver, method) else [[each] for each in members]

    def _metadata_path(self, uid: str) -> str:
        return os.path.join(self._metadata_dir, safe_token(uid))

    def _cdi_path(self, uid: str) -> str:
        return os.path.join(self._cdi_dir, cdi_file_name(self._driver.name, uid))


def _overlaps(grants: Sequence[Grant]) -> Iterator[str]:
    """Lock keys for what the devices have in common with others, so that two processes cannot both be admitted."""
    for grant in grants:
        yield from (f"counters {each.name}" for each in grant.device.counters)
        yield from (f"hardware {each}" for each in grant.device.hardware)


def _described(claim: Claim) -> str:
    return (
        f"an allocation of {claim.name}"
        if api_of(claim) is Api.DEVICE_PLUGIN
        else f"the claim {claim.namespace}/{claim.name}"
    )


def _checked_answers(method: str, answers: object, count: int) -> Sequence[Edits]:
    if not isinstance(answers, list | tuple):
        raise DriverError(f"{method}() must return a list with one Edits per grant, not {a_type(answers)}")
    if len(answers) != count:
        raise DriverError(f"{method}() must return one Edits per grant, but returned {len(answers)} for {count}")
    for each in answers:
        if not isinstance(each, Edits):
            raise DriverError(f"{method}() must return Edits, not {a_type(each)}")
    return answers
