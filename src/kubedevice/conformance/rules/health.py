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
from kubedevice.wire.dra import HEALTH_VERSIONS, HealthClient

_REOPENINGS = 50


async def _require_health(harness: Harness, driver: Instance) -> None:
    timeouts = harness.timeouts
    wait = timeouts.brief if driver.health_version else driver.health_opened + timeouts.quiet - time.monotonic()
    await harness.happens(lambda: driver.health_reports or driver.health_ending, wait)
    if not driver.health_reports and not driver.health_version:
        raise Skip("the driver does not report health")


@dra_rule(
    "health-resent",
    "The health stream lists every device at once, and again within 30 s",
    "Pods show their devices' health as Unknown",
    Stage.HEALTH,
)
async def health_resent(harness: Harness) -> None:
    def unmentioned(start: int, stop: int | None = None) -> list[str]:
        mentioned = set().union(*(devices for _, devices in driver.health_reports[start:stop]))
        return sorted("/".join(each) for each in allocator.local_devices - mentioned)

    driver = await harness.dra()
    await _require_health(harness, driver)
    allocator = await published(harness)
    harness.transcript.note(f"NodeWatchResources() -> {driver.health_ending or 'a stream'}")
    if not driver.health_reports:
        raise Broken(f"health is advertised, but none came: {driver.health_ending or 'the stream is silent'}")
    if not await harness.happens(lambda: not unmentioned(0), harness.timeouts.quiet):
        raise Broken(f"the stream leaves out {some(unmentioned(0))}")

    # What comes in the first moments is part of the first list, not a sign that it will be repeated.
    def later() -> int:
        return sum(moment < first + harness.timeouts.health / 10 for moment, _ in driver.health_reports)

    first = driver.health_reports[0][0]
    left = first + harness.timeouts.health * 1.1 - time.monotonic()
    await harness.happens(lambda: not unmentioned(later()) or driver.health_ending, left)
    if missing := unmentioned(later()):
        ending = driver.health_ending and f", and the stream is over: {driver.health_ending}"
        raise Broken(f"{some(missing)} got no second report within {harness.timeouts.health:g} s{ending}")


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
            async with aclosing(client.watch(driver.health_version or HEALTH_VERSIONS[-1])) as stream:
                try:
                    # A report may come only on the driver's next round, and a quiet stream is no fault.
                    seconds = harness.timeouts.quiet / 10 if number < _REOPENINGS else harness.timeouts.step
                    async with asyncio.timeout(seconds):
                        await harness.transcript.call("NodeWatchResources()", anext(stream, None))
                except TimeoutError:
                    if number == _REOPENINGS:
                        raise Broken(f"stream number {number} stayed silent for {harness.timeouts.step:g} s") from None
    await driver.prepared(await new_claim(harness), f"after {_REOPENINGS} streams")
