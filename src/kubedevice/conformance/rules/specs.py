"""Rules for the CDI files behind a driver's answers."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kubedevice.cdi.files import SUFFIXES, read_spec
from kubedevice.cdi.spec import CdiError
from kubedevice.cdi.validation import lowest_version
from kubedevice.conformance import steps
from kubedevice.conformance.failures import Advice, Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import cdi_ids
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import dra_rule
from kubedevice.wire.values import WireError


@contextmanager
def watching_writes(directories: Iterable[Path], on_write: Callable[[Path], None]) -> Iterator[None]:
    """Calls `on_write` for each file that is written or cut short, under the name that it has at that moment."""
    if sys.platform != "linux":
        raise Skip("watching files being written needs Linux")
    from asyncinotify import Inotify, Mask

    def deliver() -> None:
        while event := inotify.sync_get():
            if event.path and Mask.MODIFY in event.mask:
                on_write(event.path)

    with ExitStack() as stack:
        try:
            inotify = stack.enter_context(Inotify(sync_timeout=0))
            for each in directories:
                inotify.add_watch(each, Mask.MODIFY)
        except OSError as error:
            raise Skip(f"cannot watch files being written: {error}") from None
        asyncio.get_running_loop().add_reader(inotify.fd, deliver)
        stack.callback(asyncio.get_running_loop().remove_reader, inotify.fd)
        yield
        deliver()


NO_IDS = "the driver's answers have no CDI IDs"


@dra_rule(
    "cdi-ids-resolve",
    "When prepare returns, every CDI ID resolves, and what it names exists on the host",
    "The pod fails with CreateContainerError",
)
async def cdi_ids_resolve(harness: Harness) -> None:
    driver, ids = await steps.working_driver(harness), []
    async for claim in steps.samples(harness):
        devices = await driver.prepared(claim)
        steps.require_container(harness, devices, f"right after preparing {claim}")
        ids += cdi_ids(devices)
    if not ids:
        raise Skip(NO_IDS)


@dra_rule(
    "cdi-files-valid",
    "CDI files are valid, are renamed into place, and claim the lowest version that fits",
    "A runtime discards a file that is invalid, half written or too new, and the pod fails with CreateContainerError",
)
async def cdi_files_valid(harness: Harness) -> None:
    driver, advice, count = await steps.working_driver(harness), "", 0
    written: list[Path] = []
    with watching_writes(harness.disk.paths.cdi_dirs, written.append):
        async for claim in steps.samples(harness):
            await driver.prepared(claim)
            for path in harness.disk.spec_files():
                count += 1
                try:
                    spec = read_spec(path)
                except (CdiError, OSError) as error:
                    raise Broken(f"{path.name} is invalid: {error}") from None
                if spec.cdi_version != (lowest := lowest_version(spec)):
                    advice = f"{path.name} claims version {spec.cdi_version}, where {lowest} would do"
    if in_place := [each.name for each in written if each.suffix in SUFFIXES]:
        raise Broken(f"{in_place[0]} was written in place: write it under a name such as *.tmp, and rename it")
    if advice:
        raise Advice(advice)
    if not count:
        raise Skip("the driver writes no CDI files")


@dra_rule(
    "cdi-names-unique",
    "No two devices of a claim share their first CDI ID, and no two claims define the same ID",
    "With ResourceHealthStatus on, a repeated first ID gets the pod's status refused, and it shows ContainerCreating "
    "for good. An ID that is defined twice gives CreateContainerError, or another claim's edits",
)
async def cdi_names_unique(harness: Harness) -> None:
    driver = await steps.working_driver(harness)
    devices = await driver.prepared(await steps.wide_claim(harness))
    if not cdi_ids(devices):
        raise Skip(NO_IDS)
    owners: dict[str, str] = {}
    for each in (device for device in devices if device.cdi_ids):
        if (owner := owners.setdefault(each.cdi_ids[0], each.device)) != each.device:
            raise Broken(f"{owner} and {each.device} both have {each.cdi_ids[0]} first: put shared IDs last")
    await harness.release_claims()
    first, *others = await steps.new_claims(harness, 2)
    alone = await steps.container_of(harness, devices := await driver.prepared(first))
    for other in others:
        await driver.prepared(other)
        if steps.require_container(harness, devices, f"once {other} is prepared too") != alone:
            raise Broken(f"preparing {other} changed what the CDI IDs of {first} give a container")


@dra_rule(
    "failed-prepare",
    "A prepare that cannot write its CDI file fails, can be tried again, and leaks nothing",
    "After a full disk the pod fails with CreateContainerError, or the device is lost until the driver restarts",
)
async def failed_prepare(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.new_claim(harness)
    await steps.container_of(harness, await driver.prepared(claim))
    await driver.unprepared(claim)
    try:
        await driver.unprepared(claim)
    except (Broken, WireError):
        raise Skip("needs an unprepare that takes an unknown claim: see unprepare-repeatable") from None
    for is_retried in (True, False):
        claim = await steps.successor(harness, claim)
        with harness.disk.unwritable_cdi():
            harness.transcript.note("made the CDI directory unwritable for one call")
            has_failed = await driver.refuses(claim)
        if is_retried:
            when = "after its CDI file could not be written"
            steps.require_container(harness, await driver.prepared(claim, when), f"on preparing {claim} {when}")
        if not has_failed:
            raise Skip("prepare did not fail for want of a CDI directory")
        await driver.unprepared(claim, "after a failed prepare")
    await driver.prepared(await steps.successor(harness, claim), f"on the device for which {claim} failed")


@dra_rule(
    "unprepare-own-files",
    "Unprepare removes the claim's CDI files, and leaves those of other claims",
    "Files pile up until the node reboots, or another pod's container cannot restart",
)
async def unprepare_own_files(harness: Harness) -> None:
    driver = await steps.working_driver(harness)
    leaving, *staying = await steps.new_claims(harness, 2)
    if not cdi_ids(await driver.prepared(leaving)):
        raise Skip(NO_IDS)
    kept = [await driver.prepared(each) for each in staying]
    before = [await steps.container_of(harness, each) for each in kept]
    await driver.unprepared(leaving)
    if [
        steps.require_container(harness, each, f"for {staying[0]}, once {leaving} is unprepared") for each in kept
    ] != before:
        raise Broken(f"unpreparing {leaving} changed what {staying[0]} gives a container")
    if not await harness.happens(lambda: not harness.disk.specs_naming(leaving.ref.uid), harness.timeouts.quiet):
        raise Broken(f"{', '.join(harness.disk.specs_naming(leaving.ref.uid))} stayed after {leaving} was unprepared")
