"""Serves a driver over DRA: its sockets, its registration, its health stream and its slices."""

import asyncio
import logging
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from typing import Final

from msgspec import Struct

from kubedevice.kube import ApiError, Client, NotFound
from kubedevice.model.core import Node
from kubedevice.model.releases import Release, release_of
from kubedevice.sdk.api.driver import node_work, nri_methods
from kubedevice.sdk.api.errors import ApiChanged, DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.registration import Registrar
from kubedevice.sdk.dra.service import DraService
from kubedevice.sdk.resourceslice.desired import DesiredDevices
from kubedevice.sdk.resourceslice.devices import slice_taint
from kubedevice.sdk.resourceslice.publisher import Publisher
from kubedevice.sdk.state.prepared import Api
from kubedevice.system.tasks import Background
from kubedevice.wire import dra
from kubedevice.wire.dra import HEALTH_VERSIONS, health_services
from kubedevice.wire.values import DeviceHealth, WireError

log = logging.getLogger(__name__)

_GONE: Final = "unhealthy", "the device is gone"
_MOVED: Final = "unknown", "the device is in a pod's sandbox"


class HealthStreams:
    """The streams on which the kubelet hears of the devices' health.

    A driver that says nothing of health keeps each open and silent. The kubelet opens one whether it is advertised or
    not, and logs an error every 5 s if that is refused.
    """

    def __init__(self, context: DriverContext) -> None:
        self._context = context
        self._streams: set[asyncio.Event] = set()
        self._is_closed = False
        self._last: list[DeviceHealth] = []
        context.on_change(self._send_if_changed)

    async def reports(self) -> AsyncGenerator[list[DeviceHealth], None]:
        self._streams.add(due := asyncio.Event())
        try:
            while not self._is_closed:
                due.clear()
                if is_reported := self._context.health.is_reported:  # a test's `break_device` may turn it on
                    self._context.state.refresh()
                    self._last = self._report()
                    yield self._last
                with suppress(TimeoutError):
                    async with asyncio.timeout(self._context.settings.timings.health_resend if is_reported else None):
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
        if self._streams and self._context.health.is_reported and self._report() != self._last:
            self.send_again()

    def _report(self) -> list[DeviceHealth]:
        context, present = self._context, self._context.inventory.devices
        found = ((name, context.health.of(name)) for name in present)
        gone = context.guard.device_names() - present.keys()
        unseen = (use for use in (context.guard.uses() if gone else ()) if use.device.name in gone)
        moved = {use.device.name for use in unseen if context.state.is_in_sandbox(use.holder.uid)}
        return [
            *(DeviceHealth(context.node_name, name, health.state, health.message) for name, health in found),
            *(DeviceHealth(context.node_name, name, *(_MOVED if name in moved else _GONE)) for name in sorted(gone)),
        ]


ASKING_SECONDS = 2.0


@asynccontextmanager
async def serving_dra(
    context: DriverContext, client: Client, publish: bool, registration_wait: float
) -> AsyncIterator[None]:
    """Serves the driver over DRA for as long as the block lasts.

    Publishing first waits up to `registration_wait` seconds for the kubelet. A pod that is scheduled before that has
    registered the driver fails to prepare, and the kubelet does not try it again for over a minute.
    """
    driver = context.driver
    context.registered["dra"] = False
    release = await _server_release(client)
    if is_1_30 := bool(release and release.has_v1alpha2):
        from kubedevice.kube.legacy import TranslatingClient

        client = TranslatingClient(client)
    service = DraService(context, client)
    context.durations.update(service.durations)
    registrar = Registrar(context, await _instance_tag(context, client))
    streams = HealthStreams(context)
    registrar.listeners.append(streams.send_again)  # the kubelet forgets all health when any instance's stream ends
    services = [*dra.dra_services(service), *health_services(streams.reports)]
    versions = dra.VERSIONS + (HEALTH_VERSIONS if context.health.is_reported else ())
    instance, close_streams = _Instance(context, registrar, registration_wait), streams.close
    if is_1_30:
        from kubedevice.sdk.legacy.named_resources import Listings
        from kubedevice.wire import legacy

        listings = Listings(driver.name, partial(_desired_devices, context), instance.held)
        context.on_change(listings.look_again)
        services = [legacy.named_service(service, listings.stream if publish else None)]
        versions, close_streams, publish = legacy.VERSIONS, listings.close, False
    async with AsyncExitStack() as stack:
        if driver.device_metadata is True:
            from kubedevice.sdk.dra.metadata_updates import MetadataUpdates

            stack.callback((updates := MetadataUpdates(context, client)).close)
            vars(driver)["_on_metadata"] = updates.submit  # a driver may be a frozen dataclass
        if nri_methods(driver):
            from kubedevice.sdk.dra.nri.plugin import NriPlugin

            service.requirements.append((nri := NriPlugin(context, client, registrar.leads)).require)
            await nri.start()
            stack.push_async_callback(nri.finish)  # once the kubelet can prepare no more
        try:
            await stack.enter_async_context(registrar.serving(services, versions))
        except WireError as error:
            raise DriverError(str(error)) from error
        stack.callback(close_streams)
        (await stack.enter_async_context(Background())).start(_follow_release(context, client, release))
        if registration_wait and not await registrar.registered_since(0, registration_wait):
            log.warning(
                "no kubelet has registered %s within %g s; publishing anyway. Does one run, with the directory %s?",
                driver.name,
                registration_wait,
                context.paths.kubelet_dir,
            )
        if publish:
            publisher = Publisher(client, driver.name, context.node_name, instance, context.settings.timings)
            registrar.listeners.append(publisher.look_again)
            context.on_change(lambda: publisher.publish(_desired_devices(context)))
            publisher.publish(_desired_devices(context))
            context.obstacles.append(publisher.obstacle)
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


async def _follow_release(context: DriverContext, client: Client, release: Release | None) -> None:
    """A server that is known to be modern is asked again only while something is amiss."""
    while True:
        await asyncio.sleep(context.settings.timings.release_check)
        if not release or release.has_v1alpha2 or any(each() for each in context.obstacles):
            with suppress(ApiError):
                _check_same_api(release, now := await client.release())
                release = now or release


def _check_same_api(before: Release | None, now: Release | None) -> None:
    if now and now.has_v1alpha2 != bool(before and before.has_v1alpha2):
        raise ApiChanged(f"the API server is now Kubernetes {now}, which has another DRA API")


async def _instance_tag(context: DriverContext, client: Client) -> str:
    """Empty unless the kubelet is known to take two instances: 1.31 refuses the second, and 1.32 drops both when the
    first one goes. Taking over the first one's sockets works with every kubelet."""
    if not context.settings.instance:
        return ""
    try:
        async with asyncio.timeout(ASKING_SECONDS):
            release = await _kubelet_release(client, context.node_name)
    except (ApiError, TimeoutError) as error:
        log.info("cannot learn the kubelet's release: %s", str(error) or "the API server does not answer")
        release = None
    if release and release.has_rolling_update:
        return context.paths.instance_tag(context.driver.name, context.settings.instance)
    log.info("taking over the sockets of any earlier instance, since the kubelet may not take two")
    return ""


async def _kubelet_release(client: Client, node_name: str) -> Release | None:
    """The server's own, where no kubelet has reported."""
    try:
        version = (await client.get(Node, node_name)).status.node_info.kubelet_version
    except NotFound:
        version = ""
    return release_of(version) if version else await client.release()


def _desired_devices(context: DriverContext) -> DesiredDevices:
    devices, guard, driver = context.inventory.devices, context.guard, context.driver
    taken = {name for name, each in devices.items() if guard.is_kept_from(each.device, Api.DRA)}
    overlaps = {name: rivals for name, each in devices.items() if (rivals := guard.overlapping(each.device))}
    for name, rivals in overlaps.items():
        if any(each.api is Api.DEVICE_PLUGIN or each.device.name not in devices for each in rivals):
            taken.add(name)
    return DesiredDevices(
        devices=list(devices.values()),
        faults={name: slice_taint(taint) for name in devices if (taint := context.health.taint_of(name))},
        taken=taken,
        overlapped=overlaps.keys() - taken,
        partition_type_attribute=driver.partition_type_attribute,
        # Beside the device plugin API, only the calls tell us which devices claims have.
        skips_node_operations=driver.skip_node_operations is True
        and context.settings.api == "dra"
        and not node_work(driver),
    )


class _Instance(Struct, frozen=True):
    context: DriverContext
    registrar: Registrar
    registration_wait: float

    def leads(self) -> bool:
        return self.registrar.leads()

    def held(self) -> set[str]:
        self.context.state.refresh()
        return {use.device.name for use in self.context.guard.uses() if use.pool == self.context.node_name}

    async def after_wipe(self) -> None:
        """A kubelet that starts wipes the slices about when it registers its drivers, mostly just before."""
        if self.registrar.registered_at is not None:
            timings = self.context.settings.timings
            patience = min(self.registration_wait, timings.reregistration)
            await self.registrar.registered_since(time.monotonic() - timings.wipe_lag, patience)
