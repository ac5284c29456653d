"""Taking a claim's grants through the driver, with the checkpoint always a step ahead of the hardware."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Protocol, TypeVar

from kubedevice.cdi.files import write_spec
from kubedevice.driver.base import Driver, overrides
from kubedevice.driver.calls import call
from kubedevice.driver.checkpoint import Checkpoint
from kubedevice.driver.edits import Edits
from kubedevice.driver.errors import DriverError, a_type
from kubedevice.driver.grants import Claim, Grant
from kubedevice.driver.holdings import (
    Held,
    Holding,
    cdi_file_name,
    cdi_spec,
    device_keys,
    exclusive_keys,
    is_plugin_holder,
)
from kubedevice.driver.outcome import as_json, outcome_of
from kubedevice.system.files import remove
from kubedevice.system.locks import KeyedLock

log = logging.getLogger(__name__)

T = TypeVar("T")


class Observer(Protocol):
    def admit(self, claim: Claim, grants: Sequence[Grant]) -> None:
        """Called before anything is recorded or set up. Raises DriverError to refuse."""

    def released(self, uid: str) -> None:
        """Called when an admitted claim holds nothing any more, also after a failed prepare."""


class Ledger:
    """The caller keeps calls for one claim apart; calls that share a device are kept apart here.

    Failures are DriverError or OSError. A cancelled call leaves things as a crash would, for the next to finish.
    """

    def __init__(self, driver: Driver, checkpoint: Checkpoint, cdi_dir: Path, boot_id: str) -> None:
        self._driver = driver
        self._checkpoint = checkpoint
        self._cdi_dir = cdi_dir
        self._boot_id = boot_id
        self._devices = KeyedLock()
        self.observer: Observer | None = None
        self.needs_cdi: Callable[[Holding], bool] = lambda _: True

    def holdings(self) -> Iterator[Holding]:
        return self._checkpoint.holdings()

    def holding(self, uid: str) -> Holding | None:
        return self._checkpoint.get(uid)

    def is_current(self, holding: Holding) -> bool:
        """Whether its set-up stands. A reboot undoes it, and may renumber device nodes."""
        return holding.ready and holding.boot_id == self._boot_id

    def write_cdi(self, holding: Holding) -> None:
        if self.needs_cdi(holding) and (spec := cdi_spec(self._driver.name, holding)):
            write_spec(self._cdi_path(holding.claim.uid), spec)

    async def acquire(self, claim: Claim, grants: Sequence[Grant]) -> Holding:
        """Prepare all of the grants, or undo what was done and raise."""
        async with self._devices.holding(device_keys(grants)):
            rival = self._checkpoint.rival(claim.uid, exclusive_keys(grants))
            # The kubelet gives an init container's devices to a later container too.
            if rival and not (is_plugin_holder(claim) and is_plugin_holder(rival[1].claim)):
                (_, device), other = rival[0], rival[1].claim
                raise DriverError(f"{device} is still held by the claim {other.namespace}/{other.name} ({other.uid})")
            if self.observer:
                self.observer.admit(claim, grants)
            earlier = self.holding(claim.uid)
            touched = {each.grant.id: each for each in earlier.held} if earlier else {}
            grants = [
                replace(each, data=touched[each.id].grant.data) if each.id in touched else each for each in grants
            ]

            def progress(ready: bool = False) -> Holding:
                return Holding(claim, self._boot_id, ready, tuple(touched.get(each.id, Held(each)) for each in grants))

            try:
                await self._checkpoint.put(progress())
                for batch in self._batches("prepare_claim", grants):
                    await self._prepare_batch(batch, touched)
                    if len(touched) < len(grants) and any(touched[each.id].grant.data is not None for each in batch):
                        await self._checkpoint.put(progress())
                self.write_cdi(progress())
                await self._checkpoint.put(holding := progress(ready=True))
            except Exception:
                await self._roll_back(replace(progress(), held=tuple(touched.values())))
                raise
            return holding

    async def release(self, uid: str) -> None:
        """An unknown claim succeeds: the kubelet repeats this call, and makes it after a failed prepare too."""
        if holding := self.holding(uid):
            async with self._devices.holding(device_keys(holding.grants)):
                if holding.ready:
                    # Otherwise a crash halfway could leave a claim that passes for prepared.
                    await self._put_if_possible(replace(holding, ready=False))
                await self._undo(holding)
        else:
            remove(self._cdi_path(uid))

    async def _prepare_batch(self, batch: Sequence[Grant], touched: dict[str, Held]) -> None:
        """Notes in `touched` how far each grant has come, also when it raises."""
        method = "prepare_claim" if overrides(self._driver, "prepare_claim") else "prepare"
        for grant in batch:
            touched.setdefault(grant.id, Held(grant))
        answers = _checked_answers(method, await call(self._driver, "prepare_claim", list(batch)), len(batch))
        try:
            # First what undoing needs, since the edits may turn out to be invalid.
            for grant, edits in zip(batch, answers, strict=True):
                touched[grant.id] = Held(replace(grant, data=as_json(edits.data, "data")), set_up=True)
            for grant, edits in zip(batch, answers, strict=True):
                touched[grant.id] = replace(touched[grant.id], outcome=outcome_of(edits))
        except ValueError as error:
            raise DriverError(f"{method}() returned invalid Edits for {grant.device.name}: {error}") from None

    async def _roll_back(self, holding: Holding) -> None:
        try:
            await self._undo(holding)
        except (DriverError, OSError) as error:
            claim = holding.claim
            log.warning("could not undo the failed prepare of %s/%s: %s", claim.namespace, claim.name, error)

    async def _undo(self, holding: Holding) -> None:
        """Unprepare in reverse. What fails stays in the checkpoint, for the kubelet's next try."""
        failures: list[DriverError] = []
        kept: list[Held] = []
        for batch in reversed(self._batches("unprepare_claim", holding.held)):
            try:
                if overrides(self._driver, "unprepare_claim") or overrides(self._driver, "unprepare"):
                    await call(self._driver, "unprepare_claim", [each.grant for each in batch])
            except DriverError as error:
                if any(each.set_up for each in batch):
                    failures.append(error)
                    kept[:0] = batch
                else:  # there may be nothing to undo, and then no retry would ever succeed
                    log.info("ignored, as the grant was never fully prepared: %s", error)
        if failures:
            await self._put_if_possible(replace(holding, ready=False, held=tuple(kept)))
            raise failures[0]
        remove(self._cdi_path(holding.claim.uid))
        self._checkpoint.remove(holding.claim.uid)
        if self.observer:
            self.observer.released(holding.claim.uid)

    async def _put_if_possible(self, holding: Holding) -> None:
        """A full disk must not keep pods from ending, since that is how it gets emptier."""
        try:
            await self._checkpoint.put(holding)
        except OSError as error:
            log.warning("cannot write the checkpoint: %s", error)

    def _batches(self, method: str, members: Sequence[T]) -> list[Sequence[T]]:
        """One at a time if the driver works that way, so that we know how far it came."""
        return [members] if overrides(self._driver, method) else [[each] for each in members]

    def _cdi_path(self, uid: str) -> Path:
        return self._cdi_dir / cdi_file_name(self._driver.name, uid)


def _checked_answers(method: str, answers: object, count: int) -> Sequence[Edits]:
    if not isinstance(answers, list | tuple):
        raise DriverError(f"{method}() must return a list with one Edits per grant, not {a_type(answers)}")
    if len(answers) != count:
        raise DriverError(f"{method}() must return one Edits per grant, but returned {len(answers)} for {count}")
    for each in answers:
        if not isinstance(each, Edits):
            raise DriverError(f"{method}() must return Edits, not {a_type(each)}")
    return answers
