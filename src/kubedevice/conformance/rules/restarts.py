"""Prepared claims through crashes, reboots and updates."""

import asyncio
from pathlib import Path

from kubedevice.cdi.merge import Injection
from kubedevice.cdi.spec import CdiError
from kubedevice.conformance import steps
from kubedevice.conformance.claims import Claim
from kubedevice.conformance.failures import Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Devices, cdi_ids
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.conformance.rules.registration import two_instances
from kubedevice.conformance.rules.specs import NO_IDS, watching_writes


def broken_by_reboot(harness: Harness, message: str) -> Exception:
    if harness.disk.remembers_real_boot():
        return Skip("the driver tells a reboot by the kernel's boot id, which only --standard-paths can change")
    return Broken(message)


async def _prepared_after_reboot(harness: Harness, claim: Claim) -> Devices:
    harness.reboot()
    return await (await harness.dra()).prepared(claim, "again after a reboot")


@dra_rule(
    "cdi-after-reboot",
    "After a reboot, preparing a claim again writes its CDI files again",
    "Where CDI files are in /var/run/cdi, every pod that ran before a reboot fails with CreateContainerError for good",
    Stage.RESTARTS,
)
async def cdi_after_reboot(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.wide_claim(harness)
    if not cdi_ids(devices := await driver.prepared(claim)):
        raise Skip(NO_IDS)
    await steps.container_of(harness, devices)
    devices = await _prepared_after_reboot(harness, claim)
    try:
        harness.disk.resolve(cdi_ids(devices))
    except CdiError as error:
        raise broken_by_reboot(harness, f"prepare succeeded after a reboot, but left {error}") from None


@dra_rule(
    "setup-after-reboot",
    "After a reboot, preparing a claim again sets its devices up again",
    "After a reboot the pod gets a device that is not set up, or cannot start",
    Stage.RESTARTS,
)
async def setup_after_reboot(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.wide_claim(harness)
    if not _lost_in_reboot(harness, await steps.container_of(harness, await driver.prepared(claim))):
        raise Skip("the container gets nothing from under TMPDIR, the only set-up that a pretended reboot can undo")
    devices = await _prepared_after_reboot(harness, claim)
    try:
        container = harness.disk.resolve(cdi_ids(devices))
    except CdiError:
        raise Skip("needs CDI IDs that resolve after a reboot: see cdi-after-reboot") from None
    if gone := [each for each in _lost_in_reboot(harness, container) if not each.exists()]:
        raise broken_by_reboot(harness, f"prepare succeeded after a reboot, but did not make {gone[0]} again")


def _lost_in_reboot(harness: Harness, container: Injection) -> list[Path]:
    sources = [*(each.host_path for each in container.mounts), *(each.host_path for each in container.device_nodes)]
    return [Path(each) for each in sources if Path(each).is_relative_to(harness.disk.temporary)]


@dra_rule(
    "remembers-claims",
    "A claim that was prepared before the driver was killed can be unprepared afterwards",
    "Each restart of the driver leaks the files and set-up of the pods that were running",
    Stage.RESTARTS,
)
async def remembers_claims(harness: Harness) -> None:
    driver, claim = await steps.working_driver(harness), await steps.new_claim(harness)
    await driver.prepared(claim)
    harness.kill()
    await (driver := await harness.dra()).unprepared(claim, "after a restart")
    await steps.require_released(harness, driver, claim, "after a restart")


@dra_rule(
    "crash-while-writing",
    "The driver starts and goes on after being killed while it writes its state",
    "After one crash the driver stays in CrashLoopBackOff, or fails every claim",
    Stage.RESTARTS,
)
async def crash_while_writing(harness: Harness) -> None:
    def crash(path: Path) -> None:
        if harness.processes:
            harness.kill()
            harness.transcript.note(f"that was while it wrote {path}")

    driver, claim = await steps.working_driver(harness), await steps.new_claim(harness)
    state = harness.disk.paths.plugins
    with watching_writes([state, *filter(Path.is_dir, state.rglob("*"))], crash):
        await asyncio.gather(driver.prepare(claim), return_exceptions=True)
    if harness.processes:
        raise Skip(f"prepare writes no state under {state}")
    await (driver := await harness.dra()).prepared(claim, "after a crash")
    await driver.unprepared(claim, "after a crash")
    await steps.require_released(harness, driver, claim, "after a crash")


@dra_rule(
    "shutdown-keeps-claims",
    "SIGTERM leaves prepared claims as they are",
    "While the driver is being updated, running pods lose their devices and their containers cannot restart",
    Stage.RESTARTS,
)
async def shutdown_keeps_claims(harness: Harness) -> None:
    driver = await steps.working_driver(harness)
    if not cdi_ids(devices := await driver.prepared(await steps.new_claim(harness))):
        raise Skip(NO_IDS)
    before = await steps.container_of(harness, devices)
    await harness.terminate_oldest()
    if steps.require_container(harness, devices, "once the driver has stopped") != before:
        raise Broken("stopping the driver changed what the claim gives a container")


@dra_rule(
    "instances-share-state",
    "In a rolling update, each instance can unprepare what the other has prepared",
    "Each update leaks the files and set-up of the pods that start meanwhile",
    Stage.INSTANCES,
)
async def instances_share_state(harness: Harness) -> None:
    await steps.working_allocator(harness)
    older, newer = await two_instances(harness)
    turns = list(zip(await steps.new_claims(harness, 2), ((older, newer), (newer, older)), strict=False))
    await asyncio.gather(*(one.prepare(claim) for claim, (one, _) in turns), return_exceptions=True)
    for claim, (one, _) in turns:
        await one.prepared(claim)
    for claim, (one, other) in turns:
        await other.unprepared(claim, "on the other instance")
        await steps.require_released(harness, one, claim, "on the other instance")
