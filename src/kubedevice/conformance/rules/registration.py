"""Becoming known to the kubelet, and staying so."""

import asyncio
from contextlib import aclosing, suppress

from kubedevice.conformance.disk import is_listening
from kubedevice.conformance.failures import Advice, Blocked, Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Instance, newest_release
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.conformance.steps import new_claim, published
from kubedevice.kube import NotFound
from kubedevice.model import names
from kubedevice.model.slices import ResourceSlice
from kubedevice.wire import dra
from kubedevice.wire.dra import HEALTH_VERSIONS, HealthClient
from kubedevice.wire.values import WireError

_GO_REPAIR_SECONDS = 90
"""It trusts its memory of a new slice for 60 s, and waits 30 s after a deletion."""


@dra_rule(
    "registration-socket",
    "A socket appears in the registry, without a leading dot, also when POD_UID lengthens its name",
    "The kubelet never finds the driver, and its pods stay in ContainerCreating",
    Stage.INSTANCES,
)
async def registration_socket(harness: Harness) -> None:
    try:
        await harness.instances(1)
    except Broken as error:
        raise Broken(f"with POD_UID set, {error}") from None


@dra_rule(
    "get-info-in-time",
    "GetInfo answers within 1 s every time, also during a prepare",
    "The kubelet does not register the driver, and tries again after up to two minutes",
)
async def get_info_in_time(harness: Harness) -> None:
    async def ask() -> None:
        try:
            await driver.get_info()
        except WireError:
            await driver.get_info()  # once may be the fault of a busy machine

    driver = await harness.dra()
    for _ in range(3):
        await ask()
    with suppress(Skip):
        claim = await new_claim(harness)
        preparing = asyncio.gather(driver.prepare(claim), return_exceptions=True)
        try:
            while not preparing.done():
                await ask()
                await asyncio.wait([preparing], timeout=0.05)
        finally:
            await preparing


@dra_rule(
    "plugin-info",
    "GetInfo gives the right type and name, and an absolute endpoint that is already serving",
    "The kubelet cannot call the driver, and its pods stay in ContainerCreating",
)
async def plugin_info(harness: Harness) -> None:
    driver = await harness.dra()
    if problem := names.driver_name(driver.info.name):
        raise Broken(f"the name {driver.info.name!r} {problem}")
    if not driver.was_serving:
        raise Broken(f"GetInfo answered before anything listened on {driver.endpoint}")
    try:
        await published(harness)
    except Blocked as obstacle:
        if obstacle.culprit == "plugin-info":
            raise


@dra_rule(
    "advertised-services",
    "Every advertised version of a service is served, and the newest is listed first",
    "A kubelet that picks the missing version gets UNIMPLEMENTED, and does not try another",
)
async def advertised_services(harness: Harness) -> None:
    driver = await harness.dra()
    versions = driver.info.supported_versions
    if problem := driver.version_problem():
        raise Broken(problem)
    for version in versions:
        try:
            if version in HEALTH_VERSIONS:
                await _open_health(harness, driver, version)
            elif newest_release([version]):
                await driver.unprepare(version=version)
        except WireError as error:
            if error.code == "UNIMPLEMENTED":
                raise Broken(f"{version} is advertised, but not served") from None
    listed = [each for each in versions if each in dra.VERSIONS[:2]]
    if listed != sorted(listed, key=dra.VERSIONS.index):
        raise Advice(f"{listed[0]} is listed before {listed[-1]}, and the kubelet takes the first that it knows")


async def _open_health(harness: Harness, driver: Instance, version: str) -> None:
    with suppress(TimeoutError):
        async with (
            asyncio.timeout(harness.timeouts.quiet),
            HealthClient(driver.endpoint) as client,
            aclosing(client.watch(version)) as stream,
        ):
            await harness.transcript.call(f"{version} NodeWatchResources()", anext(stream, None))


@dra_rule(
    "kubelet-restart",
    "The driver lives through a refusal, and registers again when the kubelet restarts",
    "The node loses the driver until someone restarts it",
)
async def kubelet_restart(harness: Harness) -> None:
    before = (driver := await harness.dra()).info
    with suppress(WireError):  # Go's library answers a refusal with an error
        await driver.notify("refused on purpose, by kubedevice check")
    await harness.watch_for(harness.timeouts.quiet / 3)
    driver = await harness.dra()
    if (after := await driver.get_info(harness.timeouts.step)).name != before.name:
        raise Broken(f"the name changed from {before.name!r} to {after.name!r}")
    await driver.notify()
    if not is_listening(driver.endpoint):
        raise Broken(f"nothing listens on {driver.endpoint} any more")


@dra_rule(
    "stale-sockets",
    "The driver starts over the sockets that a killed process has left",
    "After one crash the driver stays in CrashLoopBackOff",
    Stage.RESTARTS,
)
async def stale_sockets(harness: Harness) -> None:
    await harness.dra()
    harness.kill(leave_sockets=True)
    harness.start()
    await harness.dra()


async def two_instances(harness: Harness) -> tuple[Instance, Instance]:
    try:
        first = (await harness.instances(1) if len(harness.processes) < 2 else await harness.instances(2))[0]
    except Broken:
        raise Skip("needs a driver that starts with POD_UID set: see registration-socket") from None
    if first.socket == harness.usual_socket:
        raise Skip("the driver does not name its sockets after POD_UID, so two instances never overlap")
    try:
        older, newer, *_ = await harness.instances(2)
    except Broken as error:
        harness.kill()
        raise Skip(f"a second instance does not start beside the first, perhaps over a port: {error}") from None
    return older, newer


@dra_rule(
    "shutdown-sockets",
    "SIGTERM removes the process's registration socket, and none of its successor's",
    "Before 1.34 the slices of a removed driver stay, or after an update the kubelet cannot reach the new pod",
    Stage.LAST_INSTANCES,
)
async def shutdown_sockets(harness: Harness) -> str | None:
    try:
        older, newer = await two_instances(harness)
    except Skip as reason:
        await _stop(harness, await harness.dra())
        return f"judged on one instance: {reason}"
    await _stop(harness, older)
    for socket in (newer.socket, newer.endpoint):
        if not is_listening(socket):
            raise Broken(f"the older instance took its successor's {socket} with it")
    return None


async def _stop(harness: Harness, driver: Instance) -> None:
    await harness.terminate_oldest()
    if driver.socket.exists():
        raise Broken(f"{driver.socket} is still there after SIGTERM")


@dra_rule(
    "any-authority",
    "Calls are accepted with the socket's path as their :authority",
    "The kubelet's calls are reset, and the driver is never registered",
)
async def any_authority(harness: Harness) -> None:
    driver = await harness.dra()
    await driver.get_info(harness.timeouts.step, authority=str(driver.socket))


@dra_rule(
    "publishes-devices",
    "The driver publishes devices, and again when its slices are deleted, even twice in a row",
    "After a kubelet restart the node's devices are gone, and pods stay Pending",
)
async def publishes_devices(harness: Harness) -> None:
    async def own_slices() -> list[ResourceSlice]:
        selector = f"spec.nodeName={harness.node.name},spec.driver={allocator.driver}"
        given = {each.name for each in harness.tested.objects.slices}
        return [each for each in await harness.client.list(ResourceSlice, "", selector) if each.name not in given]

    async def are_back() -> bool:
        return len(await own_slices()) >= len(before)

    allocator, driver = await published(harness), await harness.dra()
    if not (before := await own_slices()):
        raise Skip("none of the driver's slices belongs to the node, so the kubelet would not delete them")
    seconds = 3 * harness.timeouts.step
    hint = f" (Go's library may take {_GO_REPAIR_SECONDS} s: raise --timeout)" * (seconds <= _GO_REPAIR_SECONDS)
    for when in ("", " just after their creation"):
        for each in await own_slices():
            with suppress(NotFound):
                await harness.client.delete(ResourceSlice, each.name)
        harness.transcript.note(f"deleted the node's slices{when}, as a kubelet does when it starts")
        with suppress(WireError):
            await driver.get_info(harness.timeouts.step)
            await driver.notify()
        if not await harness.happens(are_back, seconds):
            raise Broken(f"slices that were deleted{when} are not back after {seconds:g} s{hint}")
