"""What NodePrepareResources and NodeUnprepareResources answer."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.conformance import steps
from kubedevice.conformance.claims import Claim
from kubedevice.conformance.failures import Advice, Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Answers, Devices, Instance, describe_devices
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.model.claims import AllocationConfig, DeviceAllocation, DeviceClaim, DeviceResult
from kubedevice.model.slices import Opaque
from kubedevice.wire.values import WireError

_STUCK = "The pod stays in ContainerCreating"
_TERMINATING = "The pod stays Terminating, and its devices stay taken"
_STRANGER = "stranger.example.net"


@dra_rule(
    "one-answer-per-claim",
    "A call with several claims gets exactly one entry for each uid",
    "A pod with several claims stays in ContainerCreating, or Terminating",
)
async def one_answer_per_claim(harness: Harness) -> None:
    driver, claims = await steps.working_driver(harness), await steps.new_claims(harness, 3)
    _require_entries(await driver.prepare(*claims), claims, "NodePrepareResources")
    _require_entries(await driver.unprepare(*claims), claims, "NodeUnprepareResources")


def _require_entries(answers: Answers, claims: Sequence[Claim], method: str) -> None:
    if missing := [str(each) for each in claims if each.ref.uid not in answers]:
        raise Broken(f"{method} has no entry for {', '.join(missing)}")
    if extra := answers.keys() - {each.ref.uid for each in claims}:
        raise Broken(f"{method} has an entry for the uid {min(extra)!r}, which was not asked for")


@dra_rule(
    "per-claim-errors",
    "One bad claim among good ones gets an error of its own",
    "The pod's event does not say which of its claims is at fault",
    advice=True,
)
async def per_claim_errors(harness: Harness) -> None:
    driver, good, missing = (
        await steps.working_driver(harness),
        await steps.new_claim(harness),
        harness.claims.unknown(),
    )
    try:
        answers = await driver.prepare(good, missing)
    except WireError as error:
        raise Broken(f"the whole call failed because {missing} does not exist: {error}") from None
    if (answer := answers.get(good.ref.uid)) and answer.error:
        raise Broken(f"{good} failed because {missing} does not exist: {answer.error}")


@dra_rule(
    "replaced-claim",
    "A claim is refused if its name now has another uid, or if it is not allocated",
    "The pod starts with the devices of another claim, or with none",
)
async def replaced_claim(harness: Harness) -> None:
    driver, current = await steps.working_driver(harness), await steps.new_claim(harness)
    harness.transcript.note(f"the next call names {current}, but with another uid")
    if not await driver.refuses(harness.claims.unknown(current.ref.name)):
        raise Broken(f"{current} was prepared for a uid that is not its own")
    if not await driver.refuses(pending := harness.claims.create(current.spec, None)):
        raise Broken(f"{pending} was prepared, though it is not allocated")


@dra_rule(
    "own-results-only",
    "In a claim that spans two drivers, the other's devices and config are left alone",
    "A pod whose claim has, say, a GPU and a NIC stays in ContainerCreating",
)
async def own_results_only(harness: Harness) -> None:
    driver, allocator = await steps.working_driver(harness), await steps.working_allocator(harness)
    spec = allocator.one_device()
    [own] = allocator.allocate([spec], ["mixed"], [])
    result = DeviceResult("other", _STRANGER, "other-pool", "other-device")
    config = AllocationConfig("FromClaim", (), Opaque(_STRANGER, {"apiVersion": f"{_STRANGER}/v1", "kind": "Other"}))
    devices = DeviceAllocation((result, *own.devices.results), (*own.devices.config, config))
    requests = (replace(spec.devices.requests[0], name="other"), *spec.devices.requests)
    claim = harness.claims.create(replace(spec, devices=DeviceClaim(requests)), replace(own, devices=devices))
    await steps.bound(harness, [claim])
    if any(each.device == result.device for each in await driver.prepared(claim, f"with a device of {_STRANGER}")):
        raise Broken(f"the answer includes {result.device}, which belongs to {_STRANGER}")


@dra_rule(
    "devices-match",
    "Each device in the answer has the pool and name of one in the allocation",
    "The pod's status shows the device's health as Unknown, and monitoring cannot tell who holds it",
)
async def devices_match(harness: Harness) -> None:
    driver, seen = await steps.working_driver(harness), 0
    async for claim in steps.samples(harness):
        allocated = {(each.pool, each.device) for each in claim.results}
        for each in await driver.prepared(claim):
            seen += 1
            if (each.pool, each.device) not in allocated:
                raise Broken(f"the device {each.device!r} of the pool {each.pool!r} is not allocated to {claim}")
    if not seen:
        raise Skip("the driver's answers list no devices")


@dra_rule(
    "request-names",
    "Each device names the request that it was allocated for, without the /subrequest",
    "A container that names one request gets no device, or also those of the others",
)
async def request_names(harness: Harness) -> None:
    driver, seen = await steps.working_driver(harness), 0
    async for claim in steps.samples(harness):
        requests: dict[tuple[str, str], set[str]] = {}
        for result in claim.results:
            requests.setdefault((result.pool, result.device), set()).add(result.request.partition("/")[0])
        everyone = set().union(*requests.values())
        reached: dict[tuple[str, str], set[str]] = {}
        for each in await driver.prepared(claim):
            if each.cdi_ids and (key := (each.pool, each.device)) in requests:
                reached.setdefault(key, set()).update(each.requests or everyone)
        for key, names in reached.items():
            seen += 1
            if names & everyone != requests[key]:
                raise Broken(f"{key[1]} was allocated for {sorted(requests[key])}, but goes to {sorted(names)}")
    if not seen:
        raise Skip("the driver's answers give no allocated device a CDI ID")


@dra_rule(
    "share-ids",
    "A share of a device is answered with the share ID of its allocation",
    "Monitoring cannot tell the shares of one device apart, or puts one down to the wrong pod",
)
async def share_ids(harness: Harness) -> None:
    if not (release := harness.tested.configuration.release).reads_share_id:
        raise Skip(f"a kubelet of Kubernetes {release} reads no share ID: see --release")
    driver, advice, seen = await steps.working_driver(harness), "", 0
    async for claim in steps.samples(harness):
        shares: dict[tuple[str, str], set[str]] = {}
        for result in claim.results:
            shares.setdefault((result.pool, result.device), set()).add(result.share_id)
        for each in await driver.prepared(claim):
            wanted = shares.get((each.pool, each.device), {each.share_id})
            seen += any(wanted)
            if each.share_id and each.share_id not in wanted:
                raise Broken(f"{each.device} has the share ID {each.share_id}, which is not one of {claim}")
            if each.share_id not in wanted:
                advice = f"the answer for a share of {each.device} has no share ID"
    if advice:
        raise Advice(advice)
    if not seen:
        raise Skip("the claims got no share of a device")


def _require_same(first: Devices, later: Devices, when: str) -> None:
    def content(devices: Devices) -> set[object]:
        return {(each.pool, each.device, frozenset(each.requests), frozenset(each.cdi_ids)) for each in devices}

    if content(first) != content(later) or len(first) != len(later):
        raise Broken(f"{when} the answer was {describe_devices(later) or 'empty'}, not {describe_devices(first)}")


@dra_rule(
    "prepare-repeatable",
    "Preparing a claim again gives the same answer, also after the driver has restarted",
    "After a kubelet restart or a reboot, the pod stays in ContainerCreating or gets other devices",
    Stage.RESTARTS,
)
async def prepare_repeatable(harness: Harness) -> None:
    driver, restarted = await steps.working_driver(harness), False
    async for claim in steps.samples(harness):
        first = await driver.prepared(claim)
        for _ in range(2):
            _require_same(first, await driver.prepared(claim, "again"), "on repeating the call")
        if not restarted:
            harness.kill()
            driver, restarted = await harness.dra(), True
            _require_same(first, await driver.prepared(claim, "again after a restart"), "after a restart")


@dra_rule(
    "prepare-in-time",
    "Prepare succeeds within the kubelet's deadline, also after a call that was cancelled",
    f"{_STUCK}, with one FailedPrepareDynamicResources event after another",
)
async def prepare_in_time(harness: Harness) -> None:
    async def succeeds() -> bool:
        return not await driver.refuses(claim)  # "still in progress" is a fair answer for a while

    driver, seconds = await steps.working_driver(harness), 0.0
    async for claim in steps.samples(harness):
        started = time.monotonic()
        await driver.prepared(claim)
        seconds = seconds or time.monotonic() - started
    for share in (0.4, 0.7):
        await harness.release_claims()
        claim = await steps.new_claim(harness)
        with suppress(TimeoutError):
            async with asyncio.timeout(seconds * share):
                await driver.prepare(claim)
        if not await harness.happens(succeeds, harness.timeouts.step):
            raise Broken(f"after a cancelled call, {claim} could not be prepared for {harness.timeouts.step:g} s")


@dra_rule(
    "overlapping-calls",
    "Calls that overlap, for the same claim and for others, agree and leave the state sound",
    "Pods that start together get the wrong devices, or leave some taken for good",
)
async def overlapping_calls(harness: Harness) -> None:
    driver, claims = await steps.working_driver(harness), await steps.new_claims(harness, 2)
    calls = claims * 3
    answers = await asyncio.gather(*(driver.prepare(each) for each in calls), return_exceptions=True)
    settled = {each: await driver.prepared(each, "after calls that overlapped") for each in claims}
    for claim, answer in zip(calls, answers, strict=True):
        if isinstance(answer, WireError) and answer.code == "DEADLINE_EXCEEDED":
            raise answer
        # To refuse a call while another is under way is safe: the kubelet tries again.
        if not isinstance(answer, BaseException) and (own := answer.get(claim.ref.uid)) and not own.error:
            try:
                _require_same(settled[claim], own.devices, "in calls that overlapped")
            except Broken:
                await _skip_unless_repeatable(harness, driver)
                raise
    endings = await asyncio.gather(*(driver.unprepared(each) for each in claims), return_exceptions=True)
    for claim, failure in zip(claims, endings, strict=True):
        if failure:
            await driver.unprepared(claim, "after calls that overlapped")
        await steps.require_released(harness, driver, claim, "after calls that overlapped")


async def _skip_unless_repeatable(harness: Harness, driver: Instance) -> None:
    await harness.release_claims()
    first = await driver.prepared(claim := await steps.new_claim(harness))
    try:
        _require_same(first, await driver.prepared(claim), "")
    except Broken:
        raise Skip("needs answers that agree without any overlap: see prepare-repeatable") from None


@dra_rule(
    "exclusive-devices",
    "A device that one claim holds is refused to another",
    "When a pod is deleted by force, its successor shares the device with it",
    advice=True,
)
async def exclusive_devices(harness: Harness) -> None:
    driver, holder = await steps.working_driver(harness), await steps.new_claim(harness)
    if holder.results[0].share_id:
        raise Skip("the driver's devices are meant to be shared")
    if harness.controller and harness.controller.binds(holder.results[0]):
        raise Skip("a second claim's prepare waits for the controller, which binds a device for one claim at a time")
    await driver.prepared(holder)
    if not await driver.refuses(rival := harness.claims.create(holder.spec, holder.allocation)):
        raise Broken(f"{holder.results[0].device} was prepared for {rival} while {holder} held it")


@dra_rule("unprepare-repeatable", "Unpreparing an unknown or finished claim succeeds", _TERMINATING)
async def unprepare_repeatable(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.new_claim(harness)
    await driver.unprepared(claim, "that was never prepared")
    await driver.prepared(claim)
    await driver.unprepared(claim)
    await driver.unprepared(claim, "a second time")


@dra_rule("unprepare-without-claim", "Unprepare works when the claim is gone from the API server", _TERMINATING)
async def unprepare_without_claim(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.new_claim(harness)
    await driver.prepared(claim)
    await harness.claims.delete(claim)
    harness.transcript.note(f"deleted {claim}")
    await driver.unprepared(claim, "after its deletion")
    await steps.require_released(harness, driver, claim, "after its deletion")
