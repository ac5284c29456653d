"""Taking a claim's grants through the driver, with the checkpoint always a step ahead of the hardware."""

import dataclasses
import logging
import os
from collections.abc import Callable, Iterator, Sequence, Set
from contextlib import AbstractAsyncContextManager
from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from kubedevice.cdi.files import read_spec, write_spec
from kubedevice.cdi.spec import NO_EDITS, CdiError
from kubedevice.sdk.api.driver import Driver, call, overrides
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError, Taken, a_type
from kubedevice.sdk.api.grants import Claim, Grant
from kubedevice.sdk.state.cdi_edits import as_json, prepare_result
from kubedevice.sdk.state.checkpoint import Checkpoint, Stamp
from kubedevice.sdk.state.container_runtime import CdiSupport, check_host_paths
from kubedevice.sdk.state.exclusivity import ExclusivityGuard
from kubedevice.sdk.state.opaque_config import check_config_type, configured, configured_if_possible
from kubedevice.sdk.state.prepared import (
    PreparedClaim,
    PreparedDevice,
    cdi_file_name,
    cdi_spec,
    device_keys,
    is_plugin_holder,
    safe_token,
)
from kubedevice.system.clock import has_rebooted
from kubedevice.system.files import remove
from kubedevice.system.locks import KeyedLock

log = logging.getLogger(__name__)

T = TypeVar("T")


class StateManager:
    """The caller keeps calls for one claim apart, by `turn`; calls that share a device are kept apart here.

    Both hold between processes too, as in a rolling update. Failures are DriverError or OSError. A cancelled call
    leaves things as a crash would, for the next to finish.
    """

    def __init__(
        self, driver: Driver, directory: Path, cdi_dir: Path, boot_id: str, arbiter: ExclusivityGuard, cdi: CdiSupport
    ) -> None:
        check_config_type(driver)
        self._driver = driver
        self._directory = directory
        self._checkpoint = Checkpoint(directory / "claims")
        self._locks = KeyedLock(directory / "lock")
        self._cdi_dir = cdi_dir
        self.boot_id = boot_id
        self._arbiter = arbiter
        self._cdi = cdi
        self.needs_cdi: Callable[[PreparedClaim], bool] = lambda _: True
        self.refresh()

    def close(self) -> None:
        self._checkpoint.close()
        self._locks.close()

    def turn(self, uid: str) -> AbstractAsyncContextManager[None]:
        """Do not wait for one claim's turn during another's."""
        return self._locks.holding([f"claim {safe_token(uid)}"])

    def holdings(self) -> Iterator[PreparedClaim]:
        return self._checkpoint.holdings()

    def claims(self) -> Iterator[tuple[Claim, Stamp]]:
        """Those that hold something, without reading their records."""
        self.refresh()
        return self._checkpoint.claims()

    def stamp(self, uid: str) -> Stamp | None:
        return self._checkpoint.stamp(uid)

    def holding(self, uid: str) -> PreparedClaim | None:
        return self._configured(self._checkpoint.get(uid))

    @property
    def damaged(self) -> Set[str]:
        """The `safe_token` of each uid whose record is lost, until it is mended."""
        return self._checkpoint.damaged

    def unknown(self) -> set[str]:
        """The tokens of the records that are damaged or cannot be read. Their claims may hold any device."""
        self.refresh()
        return self._checkpoint.damaged | self._checkpoint.unreadable()

    def is_current(self, holding: PreparedClaim) -> bool:
        """Whether its set-up stands. A reboot undoes it, and may renumber device nodes."""
        return holding.ready and holding.boot_id == self.boot_id

    def write_cdi(self, holding: PreparedClaim) -> None:
        if self.needs_cdi(holding) and (spec := cdi_spec(self._driver.name, holding)):
            write_spec(self._cdi_path(holding.claim.uid), spec)

    async def hand_over(self, holding: PreparedClaim) -> None:
        """Write the CDI file for containers that are about to start. Raises if the runtime would not apply it."""
        outcomes = [each.outcome for each in holding.held]
        has_edits = any(each.edits != NO_EDITS for each in outcomes)
        if (has_edits and self.needs_cdi(holding)) or any(each.foreign_ids for each in outcomes):
            await self._cdi.require()
        self.write_cdi(holding)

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
            holding = None if self.has_cdi(uid) else self.holding(uid)
        except (DriverError, OSError):
            return False
        return bool(
            holding and self.is_current(holding) and self.needs_cdi(holding) and cdi_spec(self._driver.name, holding)
        )

    def refresh(self) -> None:
        """Learn what another instance has taken and released, and tell the arbiter."""
        for uid, holding in self._checkpoint.refresh().items():
            self._arbiter.note(uid, holding)

    async def acquire(self, claim: Claim, grants: Sequence[Grant], keep: bool = False) -> PreparedClaim:
        """Bind and prepare all of the grants, or undo what was done and raise.

        Nothing is undone while containers may be using an earlier preparation. `keep` says that they may.
        """
        return await self._take(claim, grants, prepare=True, keep=keep)

    async def bind(self, claim: Claim, grants: Sequence[Grant]) -> PreparedClaim:
        """The same without preparing, ahead of the pod."""
        holding = self.holding(claim.uid)
        return holding if holding and self.is_current(holding) else await self._take(claim, grants, prepare=False)

    async def release(self, uid: str, lost: PreparedClaim | None = None) -> None:
        """An unknown claim succeeds: the kubelet repeats this call, and makes it after a failed prepare too.

        `lost` stands in for a damaged record.
        """
        lost = self._configured(lost)
        if not (holding := self.holding(uid) or lost):
            self._forget(uid)
            return
        async with self._devices(holding.grants):
            if holding := self.holding(uid) or lost:
                if holding.ready or holding.is_rebuilt:
                    # Otherwise a crash halfway could leave a claim that passes for prepared.
                    holding = replace(holding, ready=False, is_rebuilt=False)
                    await self._put_if_possible(holding)
                await self._undo(holding)

    async def mend(self, token: str, holding: PreparedClaim | None) -> None:
        """Replace a damaged record with what its claim says, if there is one. An unreadable one is only guarded."""
        self.refresh()
        if holding and token in self._checkpoint.unreadable():
            self._checkpoint.stand_in(holding)
            self._arbiter.note(holding.claim.uid, holding)
        elif token in self.damaged and holding and not self.holding(holding.claim.uid):
            await self._put(holding)
            log.warning("rebuilt the checkpoint of %s", _described(holding.claim))
        self._checkpoint.dismiss_damage(token)

    def _configured(self, holding: PreparedClaim | None) -> PreparedClaim | None:
        if holding is None or self._driver.config_type is None:
            return holding
        held = (replace(each, grant=configured_if_possible(self._driver, each.grant)) for each in holding.held)
        return replace(holding, held=tuple(held))

    def _devices(self, grants: Sequence[Grant]) -> AbstractAsyncContextManager[None]:
        return self._locks.holding(f"device {pool} {name}" for pool, name in device_keys(grants))

    def _admit(self, holding: PreparedClaim) -> None:
        self.refresh()
        try:
            self._arbiter.admit(holding)
        except Taken:
            self._checkpoint.doubt()  # an operator may have removed the record
            self.refresh()
            self._arbiter.admit(holding)

    async def _take(self, claim: Claim, grants: Sequence[Grant], prepare: bool, keep: bool = False) -> PreparedClaim:
        grants = [configured(self._driver, each) for each in grants]
        async with self._devices(grants):
            earlier = self.holding(claim.uid)
            touched = self._resumed(earlier, grants)
            grants = [touched[each.id].grant if each.id in touched else each for each in grants]
            awaits_pod = not prepare and (earlier is None or earlier.awaits_pod)
            is_rebuilt = earlier is not None and earlier.is_rebuilt
            was_handed_over = earlier and earlier.ready and not has_rebooted(earlier.boot_id, self.boot_id)
            in_use = earlier if keep or is_rebuilt or was_handed_over else None

            def progress(ready: bool = False) -> PreparedClaim:
                held = tuple(touched.get(each.id, PreparedDevice(each)) for each in grants)
                return PreparedClaim(claim, self.boot_id, ready, held, awaits_pod, is_rebuilt and not ready)

            async with self._locks.holding(_overlaps(grants)):
                self._admit(progress())
                try:
                    await self._checkpoint.put(progress())
                except Exception:
                    if not earlier:
                        self._forget(claim.uid)
                    raise
            try:
                await self._bind(grants, touched)
                for batch in self._batches("prepare_claim", grants) if prepare else ():
                    await self._prepare_batch(batch, touched)
                    if batch[-1] is not grants[-1] and any(touched[each.id].grant.data is not None for each in batch):
                        await self._checkpoint.put(progress())
                if prepare:
                    await self.hand_over(progress())
                await self._put(holding := progress(ready=prepare))
            except Exception:
                if in_use:
                    await self._put_if_possible(replace(in_use, held=progress().held))
                else:
                    begun = tuple(touched[each.id] for each in grants if each.id in touched)
                    await self._roll_back(replace(progress(), held=begun))
                raise
            return holding

    def _resumed(self, earlier: PreparedClaim | None, grants: Sequence[Grant]) -> dict[str, PreparedDevice]:
        """What an earlier attempt has left of these grants."""
        before = {each.grant.id: each for each in earlier.held} if earlier else {}
        same_boot = earlier is not None and earlier.boot_id == self.boot_id
        return {
            each.id: replace(
                held, grant=dataclasses.replace(each, data=held.grant.data), bound=held.bound and same_boot
            )
            for each in grants
            if (held := before.get(each.id))
        }

    async def _bind(self, grants: Sequence[Grant], touched: dict[str, PreparedDevice]) -> None:
        for grant in grants:
            if (
                grant.device.binding_conditions
                and not (held := touched.setdefault(grant.id, PreparedDevice(grant))).bound
            ):
                if not grant.admin:  # it may be in use, and is only to be looked at
                    await call(self._driver, "bind", grant)
                touched[grant.id] = replace(held, bound=True)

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
                touched[grant.id] = replace(touched[grant.id], grant=with_data, set_up=True)
            for grant, edits in zip(batch, answers, strict=True):
                check_host_paths((outcome := prepare_result(edits)).edits, self._directory)
                touched[grant.id] = replace(touched[grant.id], outcome=outcome)
        except ValueError as error:
            raise DriverError(f"{method}() returned invalid Edits for {grant.device.name}: {error}") from None

    async def _roll_back(self, holding: PreparedClaim) -> None:
        try:
            await self._undo(holding)
        except (DriverError, OSError) as error:
            log.warning("could not undo the failed prepare of %s: %s", _described(holding.claim), error)

    async def _undo(self, holding: PreparedClaim) -> None:
        """Unprepare in reverse. What fails stays in the checkpoint, for the kubelet's next try."""
        failures: list[DriverError] = []
        kept: list[PreparedDevice] = []
        for batch in reversed(self._batches("unprepare_claim", holding.held)):
            try:
                if overrides(self._driver, "unprepare_claim") or overrides(self._driver, "unprepare"):
                    await call(self._driver, "unprepare_claim", [each.grant for each in batch])
            except DriverError as error:
                if any(each.set_up or each.bound for each in batch):
                    failures.append(error)
                    kept[:0] = batch
                else:  # there may be nothing to undo, and then no retry would ever succeed
                    log.info("ignored, as the grant was never fully prepared: %s", error)
        if failures:
            await self._put_if_possible(replace(holding, ready=False, held=tuple(kept)))
            raise failures[0]
        self._forget(holding.claim.uid)

    def _forget(self, uid: str) -> None:
        remove(self._cdi_path(uid))
        self._checkpoint.remove(uid)
        self._arbiter.note(uid, None)

    async def _put(self, holding: PreparedClaim) -> None:
        await self._checkpoint.put(holding)
        self._arbiter.note(holding.claim.uid, holding)

    async def _put_if_possible(self, holding: PreparedClaim) -> None:
        """A full disk must not keep pods from ending, since that is how it gets emptier."""
        try:
            await self._put(holding)
        except OSError as error:
            log.warning("cannot write the checkpoint: %s", error)

    def _batches(self, method: str, members: Sequence[T]) -> list[Sequence[T]]:
        """One at a time if the driver works that way, so that we know how far it came."""
        return [members] if overrides(self._driver, method) else [[each] for each in members]

    def _cdi_path(self, uid: str) -> str:
        return os.path.join(self._cdi_dir, cdi_file_name(self._driver.name, uid))


def _overlaps(grants: Sequence[Grant]) -> Iterator[str]:
    """Lock keys for what the devices have in common with others, so that two processes cannot both be admitted."""
    for grant in grants:
        yield from (f"counters {each.name}" for each in grant.device.counters)
        yield from (f"hardware {each}" for each in grant.device.hardware)


def _described(claim: Claim) -> str:
    return f"an allocation of {claim.name}" if is_plugin_holder(claim) else f"the claim {claim.namespace}/{claim.name}"


def _checked_answers(method: str, answers: object, count: int) -> Sequence[Edits]:
    if not isinstance(answers, list | tuple):
        raise DriverError(f"{method}() must return a list with one Edits per grant, not {a_type(answers)}")
    if len(answers) != count:
        raise DriverError(f"{method}() must return one Edits per grant, but returned {len(answers)} for {count}")
    for each in answers:
        if not isinstance(each, Edits):
            raise DriverError(f"{method}() must return Edits, not {a_type(each)}")
    return answers
