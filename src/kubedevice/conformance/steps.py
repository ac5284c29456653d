"""What many DRA rules begin with: a driver that can prepare, and claims for it."""

import time
import uuid
from collections.abc import AsyncIterator, Sequence
from contextlib import suppress

from kubedevice.cdi.merge import Injection
from kubedevice.cdi.spec import CdiError
from kubedevice.conformance import pools
from kubedevice.conformance.claims import Claim, ClaimAllocator
from kubedevice.conformance.failures import Blocked, Broken, Skip
from kubedevice.conformance.fake_kubelet import POLL_SECONDS
from kubedevice.conformance.fake_kubelet.dra import Devices, Instance, cdi_ids
from kubedevice.conformance.harness import Harness
from kubedevice.model.claims import ClaimSpec
from kubedevice.model.configuration import UNNAMED
from kubedevice.model.problems import InputError
from kubedevice.model.slices import NODE_PREPARE, NODE_UNPREPARE, ResourceSlice
from kubedevice.wire.values import WireError


async def working_driver(harness: Harness) -> Instance:
    await working_allocator(harness)
    return await harness.dra()


async def working_allocator(harness: Harness) -> ClaimAllocator:
    """The allocator for the driver's devices. Raises Blocked unless the driver can prepare and unprepare one."""
    harness.allocator = harness.allocator or await harness.once("prepare", lambda: _try_one_claim(harness))
    return harness.allocator


async def published(harness: Harness) -> ClaimAllocator:
    """Waits until the driver has published a device that can be allocated. Raises Blocked."""

    async def look() -> bool:
        slices[:] = await harness.client.list(ResourceSlice)
        found[:] = [allocator := ClaimAllocator(name, harness.node, slices, tested.objects.classes, configuration)]
        return bool(allocator.allocate([allocator.one_device()], ["any"], []))

    async def wait() -> None:
        if await harness.happens(look, harness.timeouts.step):
            return
        if not found[0].is_empty:
            why = "they are tainted, in an incomplete pool, for another node, or not in the class"
            raise Blocked("publishes-devices", f"none of the devices of {name} can be allocated: {why}")
        if others := {each.spec.driver for each in slices} - {name}:
            raise Blocked("plugin-info", f"the driver registers as {name!r}, but its slices name {min(others)!r}")
        raise Blocked("publishes-devices", f"{name} has published no device within {harness.timeouts.step:g} s")

    with suppress(Skip):  # it has no controller, or that binds nothing
        await pools.binding_controller(harness)
    name, tested = (await harness.dra()).info.name, harness.tested
    configuration = tested.configuration if tested.configuration.is_named else UNNAMED
    slices: list[ResourceSlice] = []
    found: list[ClaimAllocator] = []
    await harness.once("publish", wait)
    return found[0]


async def _try_one_claim(harness: Harness) -> ClaimAllocator:
    driver, allocator = await harness.dra(), await published(harness)
    if problem := driver.version_problem():
        raise Blocked("advertised-services", problem)
    _check_users_claims(harness, allocator)
    [claim] = await _created(harness, allocator, [allocator.one_device()])
    if any(each.skips(NODE_PREPARE) or each.skips(NODE_UNPREPARE) for each in claim.results):
        await harness.claims.delete(claim)
        harness.claims.live.remove(claim)
        raise Skip("the driver's slices have skipNodeOperations, so the kubelet does not make the calls")
    culprit = "prepare-in-time"
    try:
        await driver.prepared(claim)
        had_specs, culprit = harness.disk.specs_naming(claim.ref.uid), "unprepare-repeatable"
        await harness.release_claims()
    except WireError as error:
        raise Blocked("advertised-services" if error.code == "UNIMPLEMENTED" else culprit, str(error)) from None
    except Broken as error:
        hint = f". If a claim needs config, give it in a DeviceClass {allocator.driver} with -f"
        raise Blocked(culprit, f"{error}{hint * (culprit == 'prepare-in-time')}") from None
    harness.removes_specs = bool(had_specs) and not harness.disk.specs_naming(claim.ref.uid)
    return allocator


async def _created(
    harness: Harness, allocator: ClaimAllocator, specs: Sequence[ClaimSpec], origin: str = ""
) -> list[Claim]:
    """All, or none if there is no room."""
    found = allocator.allocate(specs, [str(uuid.uuid4()) for _ in specs], harness.claims.held())
    claims = [harness.claims.create(spec, allocation, origin) for spec, allocation in zip(specs, found, strict=False)]
    await bound(harness, claims)
    return claims


async def bound(harness: Harness, claims: Sequence[Claim]) -> None:
    if harness.controller:
        try:
            for each in claims:
                await harness.controller.bound(each)
        except Broken as error:
            raise Blocked("bind-and-unbind", str(error)) from None
    if not await harness.happens(lambda: harness.claims.are_bound(claims), harness.timeouts.step):
        raise Skip(f"the devices' binding conditions were not met within {harness.timeouts.step:g} s")


async def new_claims(harness: Harness, most: int, least: int = 1) -> list[Claim]:
    """Creates as many claims for one device each as the devices allow, up to `most`."""
    allocator = await working_allocator(harness)
    for count in range(most, least - 1, -1):
        if claims := await _created(harness, allocator, [allocator.one_device()] * count):
            return claims
    raise Skip(f"the driver's devices do not suffice for {least} claims at once")


async def new_claim(harness: Harness) -> Claim:
    return (await new_claims(harness, 1))[0]


async def wide_claim(harness: Harness) -> Claim:
    """Creates a claim with two requests, or with one if the devices do not suffice."""
    allocator = await working_allocator(harness)
    two = await _created(harness, allocator, [allocator.requests(2)])
    return (two or await _created(harness, allocator, [allocator.requests(1)]))[0]


async def successor(harness: Harness, claim: Claim, pod_claim: str = "") -> Claim:
    """Replaces an unprepared claim with another that has the same devices."""
    await harness.claims.delete(claim)
    harness.claims.live.remove(claim)
    await bound(harness, [heir := harness.claims.create(claim.spec, claim.allocation, pod_claim=pod_claim)])
    return heir


async def samples(harness: Harness) -> AsyncIterator[Claim]:
    """A claim of ours, one for a controller's device, then each of the user's, each alone on the node."""
    allocator = await working_allocator(harness)
    yield await wide_claim(harness)
    if harness.controller and allocator.local_devices:  # which that claim will have got
        await harness.release_claims()
        of_pools = pools.pool_allocator(harness, harness.controller)
        for claim in await _created(harness, of_pools, [of_pools.one_device()]):
            yield claim
    for name, spec in harness.tested.objects.claims.items():
        await harness.release_claims()
        yield (await _created(harness, allocator, [spec], name))[0]


def _check_users_claims(harness: Harness, allocator: ClaimAllocator) -> None:
    for name, spec in harness.tested.objects.claims.items():
        try:
            if not allocator.allocate([spec], [name], []):
                raise InputError("the driver's devices do not satisfy it; `kubedevice why` explains such claims")
        except InputError as error:
            raise InputError(f"cannot allocate the claim {name}: {error}") from None


async def container_of(harness: Harness, devices: Devices) -> Injection:
    """What a container would get. A failure is a Skip, since the calling rule only builds on this."""
    deadline = time.monotonic() + harness.timeouts.quiet
    while True:
        try:
            return harness.disk.create_container(cdi_ids(devices))
        except CdiError:
            if time.monotonic() > deadline:
                raise Skip("needs CDI IDs that resolve: see cdi-ids-resolve") from None
        await harness.watch_for(POLL_SECONDS)


def require_container(harness: Harness, devices: Devices, when: str) -> Injection:
    try:
        return harness.disk.create_container(cdi_ids(devices))
    except CdiError as error:
        raise Broken(f"{when}, the container cannot be created: {error}") from None


async def require_released(harness: Harness, driver: Instance, claim: Claim, when: str) -> None:
    """Checks that an unprepare has done its work, as far as can be seen from outside."""
    if harness.removes_specs and (left := harness.disk.specs_naming(claim.ref.uid)):
        raise Broken(f"unpreparing {claim} {when} left {', '.join(left)}, unlike an ordinary unprepare")
    await driver.prepared(await successor(harness, claim), f"on the devices that {claim} gave back {when}")
