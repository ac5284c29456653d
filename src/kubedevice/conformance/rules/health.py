"""The DRA health stream."""

import asyncio
import time
from contextlib import aclosing

from kubedevice.conformance.failures import Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Instance
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, dra_rule
from kubedevice.conformance.steps import new_claim, published, working_driver
from kubedevice.model.phrases import some
from kubedevice.model.releases import HEALTH_MESSAGE
from kubedevice.wire.dra import HealthClient

_REOPENINGS = 50
_LONGEST_MESSAGE = 1024


async def _require_health(harness: Harness, driver: Instance) -> None:
    timeouts = harness.timeouts
    wait = timeouts.brief if driver.health_version else driver.health_opened + timeouts.quiet - time.monotonic()
    await harness.happens(lambda: driver.health_reports or driver.health_ending, wait)
    if not driver.health_reports and not driver.health_version:
        raise Skip("the driver does not report health")


@dra_rule(
    "health-resent",
    "The health stream lists every device at once, and again within 30 s or the device's own timeout",
    "Pods show their devices' health as Unknown",
    Stage.HEALTH,
)
async def health_resent(harness: Harness) -> str | None:
    def unmentioned() -> list[str]:
        mentioned = set().union(*(devices for _, devices in driver.health_reports))
        return sorted("/".join(each) for each in allocator.local_devices - mentioned)

    driver = await harness.dra()
    await _require_health(harness, driver)
    allocator = await published(harness)
    harness.transcript.note(f"NodeWatchResources() -> {driver.health_ending or 'a stream'}")
    if not driver.health_reports:
        ending = driver.health_ending or "the stream is silent"
        raise Broken(f"health is advertised, but none came on {driver.health_service}: {ending}")
    if not await harness.happens(lambda: not unmentioned(), harness.timeouts.quiet):
        raise Broken(f"the stream leaves out {some(unmentioned())}")

    by_timeout: dict[float, set[tuple[str, str]]] = {}
    for each in allocator.local_devices:
        by_timeout.setdefault(driver.health_timeouts.get(each, harness.timeouts.health), set()).add(each)
    patience = max(harness.timeouts.health, harness.timeouts.step)
    for seconds in sorted(each for each in by_timeout if each <= patience):
        await _require_second_report(harness, driver, by_timeout[seconds], seconds)
    if (longest := max(by_timeout, default=0)) > patience:
        return f"did not wait for a second report on devices whose timeout is {longest:g} s: raise --timeout"
    return None


async def _require_second_report(
    harness: Harness, driver: Instance, devices: set[tuple[str, str]], seconds: float
) -> None:
    # What comes in the first moments is part of the first list, not a sign that it will be repeated.
    def missing() -> set[tuple[str, str]]:
        return devices.difference(*(each for moment, each in driver.health_reports if begin <= moment <= end))

    begin, end = (driver.health_reports[0][0] + seconds * share for share in (0.1, 1.1))
    await harness.happens(lambda: not missing() or driver.health_ending, end - time.monotonic())
    if names := sorted(map("/".join, missing())):
        ending = driver.health_ending and f", and the stream is over: {driver.health_ending}"
        raise Broken(f"{some(names)} got no second report within {seconds:g} s{ending}")


@dra_rule(
    "health-messages",
    "A device's health message is at most 1,024 bytes long",
    "The pod's status shows only its beginning",
    Stage.HEALTH,
    advice=True,
)
async def health_messages(harness: Harness) -> None:
    if not (release := harness.tested.configuration.release).has(HEALTH_MESSAGE):
        raise Skip(f"a kubelet of Kubernetes {release} reads no message: see --release")
    await _require_health(harness, driver := await harness.dra())
    if not driver.health_reports:
        raise Skip("needs a stream that reports: see health-resent")
    harness.transcript.note("NodeWatchResources() -> a stream")
    if (size := len(driver.longest_health_message.encode())) > _LONGEST_MESSAGE:
        raise Broken(f"a message has {size} bytes: {driver.longest_health_message[:40]}...")


@dra_rule(
    "health-reopens",
    "The health stream can be opened and dropped many times",
    "After some kubelet restarts the driver has no worker left, and pods stay in ContainerCreating",
    Stage.HEALTH,
)
async def health_reopens(harness: Harness) -> None:
    driver = await working_driver(harness)
    await _require_health(harness, driver)
    if not driver.health_reports:
        raise Skip("needs a stream that reports: see health-resent")
    async with HealthClient(driver.endpoint) as client:
        for number in range(1, _REOPENINGS + 1):
            async with aclosing(client.watch(driver.health_service)) as stream:
                try:
                    # A report may come only on the driver's next round, and a quiet stream is no fault.
                    seconds = harness.timeouts.quiet / 10 if number < _REOPENINGS else harness.timeouts.step
                    async with asyncio.timeout(seconds):
                        await harness.transcript.call("NodeWatchResources()", anext(stream, None))
                except TimeoutError:
                    if number == _REOPENINGS:
                        raise Broken(f"stream number {number} stayed silent for {harness.timeouts.step:g} s") from None
    await driver.prepared(await new_claim(harness), f"after {_REOPENINGS} streams")
