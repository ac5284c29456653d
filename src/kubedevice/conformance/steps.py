"""What many DRA rules begin with: a driver that can prepare, and claims for it."""

import time
import uuid
from collections.abc import AsyncIterator, Sequence

from kubedevice.cdi.merge import Injection
from kubedevice.cdi.spec import CdiError
from kubedevice.conformance.allocations import Stock
from kubedevice.conformance.claims import Claim
from kubedevice.conformance.fake_kubelet.dra import POLL_SECONDS, Devices, Instance, cdi_ids, newest_release
from kubedevice.conformance.harness import NODE, Harness
from kubedevice.conformance.rule import Blocked, Broken, Skip
from kubedevice.model.claims import ClaimSpec
from kubedevice.model.problems import InputError
from kubedevice.model.slices import ResourceSlice
from kubedevice.wire.values import WireError


async def working_driver(rig: Harness) -> Instance:
    await stock_of(rig)
    return await rig.dra()


async def stock_of(rig: Harness) -> Stock:
    """Raises Blocked unless the driver publishes a device, and can prepare and unprepare it."""
    if not rig.stock:
        await rig.once("prepare", lambda: _try_one_claim(rig))
    assert rig.stock
    return rig.stock


async def published(rig: Harness) -> Stock:
    """As soon as a device can be allocated. Raises Blocked."""

    async def look() -> bool:
        slices[:] = await rig.client.list(ResourceSlice)
        found[:] = [stock := Stock(name, NODE, slices, rig.subject.extras.classes)]
        return bool(stock.allocate([stock.one_device()], ["any"], []))

    async def wait() -> None:
        if await rig.happens(look, rig.patience.step):
            return
        if not found[0].is_empty:
            why = "they are tainted, in an incomplete pool, for another node, or not in the class"
            raise Blocked("publishes-devices", f"none of the devices of {name} can be allocated: {why}")
        if others := {each.spec.driver for each in slices} - {name}:
            raise Blocked("plugin-info", f"the driver registers as {name!r}, but its slices name {min(others)!r}")
        raise Blocked("publishes-devices", f"{name} has published no device within {rig.patience.step:g} s")

    name = (await rig.dra()).info.name
    slices: list[ResourceSlice] = []
    found: list[Stock] = []
    await rig.once("publish", wait)
    return found[0]


async def _try_one_claim(rig: Harness) -> None:
    driver, stock = await rig.dra(), await published(rig)
    if not newest_release(versions := driver.info.supported_versions):
        raise Blocked("advertised-services", f"no kubelet since 1.31 knows any of the versions {[*versions]}")
    _check_users_claims(rig, stock)
    [claim] = await _created(rig, stock, [stock.one_device()])
    culprit = "prepare-in-time"
    try:
        await driver.prepared(claim)
        had_specs, culprit = rig.disk.specs_naming(claim.ref.uid), "unprepare-repeatable"
        await rig.release_claims()
    except WireError as error:
        raise Blocked("advertised-services" if error.code == "UNIMPLEMENTED" else culprit, str(error)) from None
    except Broken as error:
        hint = f". If a claim needs config, give it in a DeviceClass {stock.driver} with -f"
        raise Blocked(culprit, f"{error}{hint * (culprit == 'prepare-in-time')}") from None
    rig.stock, rig.removes_specs = stock, bool(had_specs) and not rig.disk.specs_naming(claim.ref.uid)


async def _created(rig: Harness, stock: Stock, specs: Sequence[ClaimSpec], origin: str = "") -> list[Claim]:
    """All, or none if there is no room."""
    found = stock.allocate(specs, [str(uuid.uuid4()) for _ in specs], rig.claims.held())
    claims = [rig.claims.create(spec, allocation, origin) for spec, allocation in zip(specs, found, strict=False)]
    await bound(rig, claims)
    return claims


async def bound(rig: Harness, claims: Sequence[Claim]) -> None:
    if not await rig.happens(lambda: rig.claims.are_bound(claims), rig.patience.step):
        raise Skip(f"the devices' binding conditions were not met within {rig.patience.step:g} s")


async def new_claims(rig: Harness, most: int, least: int = 1) -> list[Claim]:
    """For one device each."""
    stock = await stock_of(rig)
    for count in range(most, least - 1, -1):
        if claims := await _created(rig, stock, [stock.one_device()] * count):
            return claims
    raise Skip(f"the driver's devices do not suffice for {least} claims at once")


async def new_claim(rig: Harness) -> Claim:
    return (await new_claims(rig, 1))[0]


async def wide_claim(rig: Harness) -> Claim:
    """With two requests, if the devices suffice."""
    stock = await stock_of(rig)
    claims = await _created(rig, stock, [stock.requests(2)]) or await _created(rig, stock, [stock.requests(1)])
    return claims[0]


async def successor(rig: Harness, claim: Claim) -> Claim:
    """Replaces an unprepared claim with another that has the same devices."""
    await rig.claims.delete(claim)
    rig.claims.live.remove(claim)
    await bound(rig, [heir := rig.claims.create(claim.spec, claim.allocation)])
    return heir


async def samples(rig: Harness) -> AsyncIterator[Claim]:
    """A claim of ours, then each of the user's, each alone on the node."""
    stock = await stock_of(rig)
    yield await wide_claim(rig)
    for name, spec in rig.subject.extras.claims.items():
        await rig.release_claims()
        yield (await _created(rig, stock, [spec], name))[0]


def _check_users_claims(rig: Harness, stock: Stock) -> None:
    for name, spec in rig.subject.extras.claims.items():
        try:
            if not stock.allocate([spec], [name], []):
                raise InputError("the driver's devices do not satisfy it; `kubedevice why` explains such claims")
        except InputError as error:
            raise InputError(f"cannot allocate the claim {name}: {error}") from None


async def container_of(rig: Harness, devices: Devices) -> Injection:
    """For a rule that only builds on this, and so must not fail for it."""
    deadline = time.monotonic() + rig.patience.quiet
    while True:
        try:
            return rig.disk.create_container(cdi_ids(devices))
        except CdiError:
            if time.monotonic() > deadline:
                raise Skip("needs CDI IDs that resolve: see cdi-ids-resolve") from None
        await rig.watch_for(POLL_SECONDS)


def require_container(rig: Harness, devices: Devices, when: str) -> Injection:
    try:
        return rig.disk.create_container(cdi_ids(devices))
    except CdiError as error:
        raise Broken(f"{when}, the container cannot be created: {error}") from None


async def require_released(rig: Harness, driver: Instance, claim: Claim, when: str) -> None:
    """That an unprepare has done its work, as far as can be seen from outside."""
    if rig.removes_specs and (left := rig.disk.specs_naming(claim.ref.uid)):
        raise Broken(f"unpreparing {claim} {when} left {', '.join(left)}, unlike an ordinary unprepare")
    await driver.prepared(await successor(rig, claim), f"on the devices that {claim} gave back {when}")
