"""Follows the node's sandboxes: finds the claims of each, and sees that what was started is stopped in the end."""

import asyncio
import logging
import os
from collections.abc import Callable, Iterable, Set
from contextlib import suppress
from functools import partial
from pathlib import Path

from kubedevice.kube import ApiError, Client
from kubedevice.sdk.api.errors import DriverError, message_of
from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.claim_status import fetch_claim, report_again
from kubedevice.sdk.dra.nri.records import Record, Records
from kubedevice.sdk.dra.nri.setup import SandboxSetup, nri_grants
from kubedevice.sdk.state.prepared import PreparedClaim, safe_token
from kubedevice.wire.nri import Sandbox

log = logging.getLogger(__name__)

ASKING_SECONDS = 1.0
"""For the API server, while the runtime waits and starts no other pod."""
PATIENT_SECONDS = 10.0
_LATE = (
    "the pod's devices are being set up late, since the driver or the API server was away when its sandbox started. "
    "A container that does not name their claim in resources.claims may have started without them"
)


class _Live:
    """A sandbox that has not ended, as far as we know."""

    def __init__(self, sandbox: Sandbox) -> None:
        self.sandbox = sandbox
        self._was_visible = os.path.exists(sandbox.network_namespace or "")
        self.claims: set[str] | None = None
        """Those that are set up in it. None until it is known which it has."""
        self.is_settled = False
        """Whether there is nothing to try again."""
        self.job: asyncio.Task[None] | None = None
        self.failure = ""
        self.is_late = False
        """Whether containers may have started in it that we could not hold back."""
        self.warned_of: set[str] = set()

    def has_vanished(self) -> bool:
        """containerd does not tell of the end of a sandbox from before its own restart."""
        return self._was_visible and not os.path.exists(self.sandbox.network_namespace or "")


class Sandboxes:
    """The work belongs to the driver's background, not to the runtime's call, which can wait only a moment."""

    def __init__(self, context: DriverContext, client: Client, is_in_charge: Callable[[], bool]) -> None:
        self._context, self._client, self._is_in_charge = context, client, is_in_charge
        self._state = context.state
        self._records = Records(Path(context.state.sandboxes_dir))
        self._setup = SandboxSetup(context.driver, context.state, self._records)
        self._live: dict[str, _Live] = {}
        self._begun: set[str] = set()
        """The prepared claims for which a sandbox has come."""
        self._due = asyncio.Event()

    def synchronize(self, sandboxes: Iterable[Sandbox]) -> None:
        """Takes the runtime's list, and catches up on what was missed."""
        earlier, self._live = self._live, {}
        for each in sandboxes:
            if each.network_namespace is not None:
                live = self._live[each.id] = earlier.get(each.id) or _Live(each)
                live.is_late = True
        self._setup.unreported |= {claim.uid for claim, _ in self._state.claims()}
        self._due.set()

    def note(self, sandbox: Sandbox) -> None:
        if sandbox.network_namespace is not None and sandbox.id not in self._live:
            self._live[sandbox.id] = _Live(sandbox)

    def forget(self, sandbox: Sandbox) -> None:
        self._live.pop(sandbox.id, None)

    async def start(self, sandbox: Sandbox, named: Set[str] = frozenset()) -> None:
        """Returns once the pod's claims are set up in it, and those with the `named` uids. Raises DriverError."""
        live = self._live.get(sandbox.id)
        while live and self._live.get(sandbox.id) is live:
            if live.claims is not None and named <= live.claims:
                return
            await asyncio.shield(self._job(live, named, _Reservations(self._context, self._client, ASKING_SECONDS)))
            if live.failure:
                raise DriverError(live.failure)
        if named:
            raise DriverError(f"the sandbox of the pod {sandbox.namespace}/{sandbox.name} has ended")

    def last_failure(self, sandbox: Sandbox) -> str:
        return live.failure if (live := self._live.get(sandbox.id)) else ""

    def expects_work(self) -> bool:
        """Whether a sandbox is being set up, or a prepared claim has had none yet."""
        if not self._is_in_charge():
            return False
        state, driver = self._state, self._context.driver.name
        waiting = (state.get(claim.uid) for claim, _ in list(state.claims()) if claim.uid not in self._begun)
        is_busy = any(each.job and not each.job.done() for each in self._live.values())
        return is_busy or any(each and nri_grants(state, driver, each) for each in waiting)

    async def stop(self, sandbox: Sandbox) -> None:
        """A failure is tried again later, and at the latest before `unprepare`."""
        chosen = partial(_is_of, sandbox)
        claims = (each for each in self._records.claims() if self._has_any(each, chosen))
        if jobs := [self._context.background.start(self._tidy(each, chosen)) for each in claims]:
            await asyncio.wait(jobs)

    async def release(self, prepared: PreparedClaim) -> None:
        """Stops all of a claim's sandboxes. The caller holds its lock."""
        await self._setup.stop(prepared, lambda _: True)
        if any(each.device.name not in self._context.inventory.devices for each in prepared.grants):
            self._context.driver.rescan()  # in a rolling update, the other instance may have brought it back
        await self._report(prepared.claim.uid, ASKING_SECONDS)
        self._begun.discard(prepared.claim.uid)
        for each in self._live.values():
            if each.claims:
                each.claims.discard(prepared.claim.uid)

    async def keep_up(self) -> None:
        """Does what no event has, and tries again what has failed. A call that hangs holds up only its own claim."""
        tidying: dict[str, asyncio.Task[None]] = {}
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(self._context.settings.timings.sandbox_check):
                    await self._due.wait()
            self._due.clear()
            self._live = {key: each for key, each in self._live.items() if not each.has_vanished()}
            if not self._is_in_charge():
                continue
            tidying = {uid: each for uid, each in tidying.items() if not each.done()}
            ended = {each for each in self._records.claims() if self._has_any(each, self._has_ended)}
            for uid in (ended | self._setup.unreported) - tidying.keys():
                tidying[uid] = self._context.background.start(self._tidy(uid, self._has_ended, PATIENT_SECONDS))
            reservations = _Reservations(self._context, self._client, PATIENT_SECONDS)
            for live in self._live.values():
                if not live.is_settled:
                    self._job(live, frozenset(), reservations)

    def _job(self, live: _Live, named: Set[str], reservations: "_Reservations") -> asyncio.Task[None]:
        if not live.job or live.job.done():
            live.job = self._context.background.start(self._start(live, named, reservations))
        return live.job

    async def _start(self, live: _Live, named: Set[str], reservations: "_Reservations") -> None:
        sandbox = live.sandbox
        try:
            found, is_sure = await self._claims_of(sandbox, reservations)
            for uid in sorted(found | named):
                async with self._state.lock(uid):
                    if self._live.get(sandbox.id) is live and (prepared := self._state.get(uid)):
                        await self._start_claim(prepared, live)
        except (DriverError, OSError) as error:
            live.failure, live.is_settled = message_of(error), False
            log.warning("cannot set up the pod %s/%s: %s", sandbox.namespace, sandbox.name, live.failure)
            await self._warn_if_late(live, "FailedSandboxSetup", f"cannot set up the pod's devices: {live.failure}")
        else:
            live.claims, live.failure, live.is_settled = found | named | (live.claims or set()), "", is_sure
            live.is_late |= not is_sure

    async def _start_claim(self, prepared: PreparedClaim, live: _Live) -> None:
        self._begun.add(prepared.claim.uid)
        if self._setup.is_started(prepared, sandbox := live.sandbox):
            return
        # First, since it may be `sandbox_started` that has ended the driver, and will again.
        await self._warn_if_late(live, "LateSandboxSetup", _LATE)
        await self._setup.stop(prepared, self._has_ended)
        if (path := sandbox.network_namespace) and not os.path.exists(path):
            raise DriverError(
                f"the driver does not see the pod's network namespace {path}. "
                f"Its pod must mount {os.path.dirname(path)} with mountPropagation: HostToContainer"
            )
        await self._setup.start(prepared, sandbox)
        await self._report(prepared.claim.uid, ASKING_SECONDS / 2)

    async def _warn_if_late(self, live: _Live, reason: str, message: str) -> None:
        """The kubelet reports what we refuse, but knows nothing of what a pod that runs is lacking."""
        if live.is_late and reason not in live.warned_of and (events := self._context.events):
            live.warned_of.add(reason)
            pod = live.sandbox
            writing = self._context.background.start(events.warn_pod(pod.namespace, pod.name, pod.uid, reason, message))
            await asyncio.wait([writing], timeout=ASKING_SECONDS / 2)

    async def _claims_of(self, sandbox: Sandbox, reservations: "_Reservations") -> tuple[set[str], bool]:
        """The uids of the pod's prepared claims, and whether those are surely all.

        The kubelet prepares a claim only for its first pod, so only the claim itself tells of the others.
        """
        claims = [each for each, _ in self._state.claims() if each.namespace == sandbox.namespace]
        likely = [each for each in claims if sandbox.name in each.pods or not each.pod_claim_name]
        found = {each.uid for each in likely if self._has_any(each.uid, partial(_is_of, sandbox), unreadable=False)}
        unknown = (each for each in likely if each.uid not in found)
        asked = [(each, reservations.of(each, is_needed=sandbox.name in each.pods)) for each in unknown]
        is_sure = True
        for claim, answer in asked:
            if (pods := await asyncio.shield(answer)) is None:
                if sandbox.name in claim.pods:
                    raise DriverError(f"cannot read the claim {claim.namespace}/{claim.name} from the API server")
                is_sure = False  # it is most likely another pod's, and this one must start without the API server
            elif sandbox.uid in pods:
                found.add(claim.uid)
        return found, is_sure

    def _has_ended(self, record: Record) -> bool:
        is_listed = any(_is_of(each.sandbox, record) and not each.has_vanished() for each in self._live.values())
        return not is_listed and not os.path.exists(record.network_namespace)

    def _has_any(self, uid: str, chosen: Callable[[Record], bool], unreadable: bool = True) -> bool:
        """`unreadable` is the answer for records that cannot be read, of which the work then tells."""
        with suppress(DriverError, OSError):
            return any(map(chosen, self._records.of(uid, ())))
        return unreadable

    async def _tidy(self, uid: str, chosen: Callable[[Record], bool], patience: float = ASKING_SECONDS) -> None:
        async with self._state.lock(uid):
            try:
                if prepared := self._state.get(uid):
                    await self._setup.stop(prepared, chosen)
                elif safe_token(uid) not in self._state.unknown():  # someone has deleted the claim's record
                    for record in filter(chosen, self._records.of(uid, ())):
                        self._records.remove(uid, record)
            except (DriverError, OSError) as error:
                log.warning("cannot yet take the claim %s out of a pod: %s", uid, message_of(error))
            await self._report(uid, patience)

    async def _report(self, uid: str, patience: float) -> None:
        try:
            if uid in self._setup.unreported and (prepared := self._state.get(uid)):
                async with asyncio.timeout(patience):
                    await report_again(self._client, self._context.driver.name, prepared)
        except TimeoutError:
            self._due.set()
        except (ApiError, DriverError, OSError) as error:
            log.warning("cannot yet report device status in the claim %s: %s", uid, error)
        else:
            self._setup.unreported.discard(uid)


def _is_of(sandbox: Sandbox, record: Record) -> bool:
    """A damaged record has only the token."""
    return record.id in (sandbox.id, safe_token(sandbox.id))


class _Reservations:
    """The pods that claims are reserved for. Each claim is read once, however many sandboxes ask."""

    def __init__(self, context: DriverContext, client: Client, patience: float) -> None:
        self._background, self._client, self._patience = context.background, client, patience
        self._answers: dict[str, asyncio.Future[set[str] | None]] = {}

    def of(self, claim: Claim, is_needed: bool) -> asyncio.Future[set[str] | None]:
        """Their uids, or None if the API server does not tell. It has longer if the pod cannot start without them."""
        if claim.uid not in self._answers:
            self._answers[claim.uid] = asyncio.get_running_loop().create_future()
            self._background.start(self._ask(claim, PATIENT_SECONDS if is_needed else self._patience))
        return self._answers[claim.uid]

    async def _ask(self, claim: Claim, patience: float) -> None:
        pods: set[str] | None = None
        try:
            async with asyncio.timeout(patience):
                found = await fetch_claim(self._client, claim.namespace, claim.name, claim.uid)
            pods = {each.uid for each in found.status.reserved_for} if found else set()
        except (ApiError, TimeoutError) as error:
            log.debug("cannot read the claim %s/%s: %r", claim.namespace, claim.name, error)
        self._answers[claim.uid].set_result(pods)
