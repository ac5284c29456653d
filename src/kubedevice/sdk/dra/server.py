"""A driver served over DRA: its sockets, its registration, its health stream and its slices.

The devices' health, as the kubelet hears of it over DRA.
"""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial

from msgspec import Struct

from kubedevice.kube import ApiError, Client, NotFound
from kubedevice.model.core import Node
from kubedevice.model.releases import Release, release_of
from kubedevice.sdk.api.errors import ApiChanged, DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.registration import Registrar
from kubedevice.sdk.dra.service import DraService
from kubedevice.sdk.resourceslice.desired import DesiredDevices
from kubedevice.sdk.resourceslice.devices import slice_taint
from kubedevice.sdk.resourceslice.publisher import RELEASE_SECONDS, Publisher
from kubedevice.system.tasks import Background
from kubedevice.wire import dra
from kubedevice.wire.dra import HEALTH_VERSIONS, health_services
from kubedevice.wire.values import DeviceHealth, WireError

RESEND_SECONDS = 10.0
"""The kubelet takes a device that was not mentioned for 30 s as unknown."""


class HealthStreams:
    """A driver that says nothing of health keeps each stream open and silent.

    The kubelet opens one whether it is advertised or not, and logs an error every 5 s if that is refused.
    """

    def __init__(self, core: DriverContext) -> None:
        self._core = core
        self._streams: set[asyncio.Event] = set()
        self._is_closed = False
        self._last: list[DeviceHealth] = []
        core.on_change(self._send_if_changed)

    async def reports(self) -> AsyncGenerator[list[DeviceHealth], None]:
        self._streams.add(due := asyncio.Event())
        try:
            while not self._is_closed:
                due.clear()
                if is_reported := self._core.health.is_reported:  # a test's `break_device` may turn it on
                    self._core.ledger.refresh()
                    self._last = self._report()
                    yield self._last
                with suppress(TimeoutError):
                    async with asyncio.timeout(RESEND_SECONDS if is_reported else None):
                        await due.wait()
        finally:
            self._streams.remove(due)

    def send_again(self) -> None:
        for due in self._streams:
            due.set()

    def close(self) -> None:
        """Ends the streams, for which a server that stops would wait."""
        self._is_closed = True
        self.send_again()

    def _send_if_changed(self) -> None:
        if self._streams and self._core.health.is_reported and self._report() != self._last:
            self.send_again()

    def _report(self) -> list[DeviceHealth]:
        core, present = self._core, self._core.inventory.offers
        found = ((name, core.health.of(name)) for name in present)
        gone = core.arbiter.device_names() - present.keys()
        return [
            *(DeviceHealth(core.node_name, name, health.state, health.message) for name, health in found),
            *(DeviceHealth(core.node_name, name, "unhealthy", "the device is gone") for name in sorted(gone)),
        ]


log = logging.getLogger(__name__)

ASKING_SECONDS = 2.0
REREGISTRATION_SECONDS = 5.0
_WIPE_LAG_SECONDS = 1.0


@asynccontextmanager
async def serving_dra(
    core: DriverContext, client: Client, publish: bool, registration_wait: float
) -> AsyncIterator[None]:
    """Publishing first waits up to `registration_wait` seconds for the kubelet.

    A pod that is scheduled before that has registered the driver fails to prepare, and the kubelet does not try it
    again for over a minute.
    """
    driver = core.driver
    core.registered["dra"] = False
    release = await _server_release(client)
    if is_1_30 := bool(release and release.has_v1alpha2):
        from kubedevice.kube.legacy import TranslatingClient

        client = TranslatingClient(client)
    service = DraService(core, client)
    core.durations.update(service.durations)
    tag = await _instance_tag(core, client)
    presence = Registrar(core.paths, driver.name, tag, partial(core.registered.__setitem__, "dra"))
    core.sockets.extend(presence.sockets)
    streams = HealthStreams(core)
    presence.listeners.append(streams.send_again)  # the kubelet forgets all health when any instance's stream ends
    services = [*dra.dra_services(service), *health_services(streams.reports)]
    versions = dra.VERSIONS + (HEALTH_VERSIONS if core.health.is_reported else ())
    surroundings, close_streams = _Surroundings(core, presence, registration_wait), streams.close
    if is_1_30:
        from kubedevice.sdk.legacy.named_resources import Listings
        from kubedevice.wire import legacy

        listings = Listings(driver.name, partial(_stock, core), surroundings.held)
        core.on_change(listings.look_again)
        services = [legacy.named_service(service, listings.stream if publish else None)]
        versions, close_streams, publish = legacy.VERSIONS, listings.close, False
    async with AsyncExitStack() as stack:
        try:
            await stack.enter_async_context(presence.serving(services, versions))
        except WireError as error:
            raise DriverError(str(error)) from error
        stack.callback(close_streams)
        (await stack.enter_async_context(Background())).start(_follow_release(core, client, release))
        if registration_wait and not await presence.registered_since(0, registration_wait):
            log.warning(
                "no kubelet has registered %s within %g s; publishing anyway. Does one run, with the directory %s?",
                driver.name,
                registration_wait,
                core.paths.kubelet_dir,
            )
        if publish:
            publisher = Publisher(client, driver.name, core.node_name, surroundings)
            presence.listeners.append(publisher.look_again)
            core.on_change(lambda: publisher.publish(_stock(core)))
            publisher.publish(_stock(core))
            core.obstacles.append(publisher.obstacle)
            try:
                await stack.enter_async_context(publisher.running())
            except DriverError:
                _check_same_api(release, await _server_release(client))
                raise
        yield


async def _server_release(client: Client) -> Release | None:
    """None if the server is away or does not tell. It is then taken to be modern."""
    with suppress(ApiError, TimeoutError):
        async with asyncio.timeout(ASKING_SECONDS):
            return await client.release()
    return None


async def _follow_release(core: DriverContext, client: Client, release: Release | None) -> None:
    """A server that is known to be modern is asked again only while something is amiss."""
    while True:
        await asyncio.sleep(RELEASE_SECONDS)
        if not release or release.has_v1alpha2 or any(each() for each in core.obstacles):
            with suppress(ApiError):
                _check_same_api(release, now := await client.release())
                release = now or release


def _check_same_api(before: Release | None, now: Release | None) -> None:
    if now and now.has_v1alpha2 != bool(before and before.has_v1alpha2):
        raise ApiChanged(f"the API server is now Kubernetes {now}, which has another DRA API")


async def _instance_tag(core: DriverContext, client: Client) -> str:
    """Empty unless the kubelet is known to take two instances: 1.31 refuses the second, and 1.32 drops both when the
    first one goes. Taking over the first one's sockets works with every kubelet."""
    if not core.settings.instance:
        return ""
    try:
        async with asyncio.timeout(ASKING_SECONDS):
            release = await _kubelet_release(client, core.node_name)
    except (ApiError, TimeoutError) as error:
        log.info("cannot learn the kubelet's release: %s", str(error) or "the API server does not answer")
        release = None
    if release and release.has_rolling_update:
        return core.paths.instance_tag(core.driver.name, core.settings.instance)
    log.info("taking over the sockets of any earlier instance, since the kubelet may not take two")
    return ""


async def _kubelet_release(client: Client, node_name: str) -> Release | None:
    """The server's own, where no kubelet has reported."""
    try:
        version = (await client.get(Node, node_name)).status.node_info.kubelet_version
    except NotFound:
        version = ""
    return release_of(version) if version else await client.release()


def _stock(core: DriverContext) -> DesiredDevices:
    offers, arbiter = core.inventory.offers, core.arbiter
    taken = {name for name, each in offers.items() if arbiter.is_kept_from(each.device, for_plugin=False)}
    overlaps = {name: rivals for name, each in offers.items() if (rivals := arbiter.overlapping(each.device))}
    for name, rivals in overlaps.items():
        if any(each.by_plugin or each.device.name not in offers for each in rivals):
            taken.add(name)
    return DesiredDevices(
        offers=list(offers.values()),
        faults={name: slice_taint(taint) for name in offers if (taint := core.health.taint_of(name))},
        taken=taken,
        overlapped=overlaps.keys() - taken,
    )


class _Surroundings(Struct, frozen=True):
    core: DriverContext
    presence: Registrar
    registration_wait: float

    def leads(self) -> bool:
        return self.presence.leads()

    def held(self) -> set[str]:
        self.core.ledger.refresh()
        return {use.device.name for each in self.core.arbiter.holders.values() for use in each.uses}

    async def after_wipe(self) -> None:
        """A kubelet that starts wipes the slices about when it registers its drivers, mostly just before."""
        if self.presence.registered_at is not None:
            patience = min(self.registration_wait, REREGISTRATION_SECONDS)
            await self.presence.registered_since(time.monotonic() - _WIPE_LAG_SECONDS, patience)
