"""Reports devices that go away while a pod holds them."""

import asyncio
import logging
from collections.abc import Mapping, Sequence

from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Proxy
from kubedevice.sdk.api.grants import Claim
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.state.prepared import Api, api_of

log = logging.getLogger(__name__)


def what_is_wrong(held: Device, host_paths: Sequence[str], devices: Mapping[str, Device]) -> str:
    """Empty if the device is still as it was prepared. `host_paths` are what its containers were given."""
    if (now := devices.get(held.name)) is None:
        return "is gone: it was unplugged, or the driver no longer offers it by that name"
    if held.hardware and now.hardware and held.hardware[0] not in now.hardware:
        return f"has come back as {now.hardware[0]}, but its containers have {held.hardware[0]}: recreate their pod"
    # What they were not given may go for a good reason, as a tty does when they claim its USB interface.
    lost = (each for each in held.hardware if each not in now.hardware) if now.hardware else ()
    if given := [each for each in lost if any(f"{each}/".startswith(f"{path}/") for path in host_paths)]:
        return f"has lost {', '.join(given)}"
    return ""


def missing_devices(context: DriverContext) -> dict[tuple[Claim, str], str]:
    """What is wrong, by holder and device name. Another process's holders are left to it."""
    if isinstance(context.driver, Proxy):
        return {}
    devices = context.guard.devices
    return {
        (holder.claim, use.device.name): problem
        for holder in context.guard.holders.values()
        for use, host_paths in zip(holder.uses, holder.host_paths, strict=True)
        if use.pool == context.node_name
        # After a reboot its nodes are looked up again.
        and (use.device.name not in devices or holder.boot_id == context.state.boot_id)
        and (problem := what_is_wrong(use.device, host_paths, devices))
        and (use.device.name in devices or not context.state.is_in_sandbox(holder.claim.uid))
        and (context.settings.serves_dra if use.api is Api.DRA else holder.claim.name in context.registered)
    }


async def keep_reporting_missing(context: DriverContext) -> None:
    """Tells of each held device that goes away: in the log, and in events on the node and on its claim's pods."""
    reported: dict[tuple[Claim, str], str] = {}
    scanned = asyncio.Event()
    context.inventory.listeners.append(scanned.set)
    while True:
        scanned.clear()
        before, reported = reported, missing_devices(context)
        news = [
            (holder, f"the device {name}, held by {context.guard.described(holder, name)}, {problem}")
            for (holder, name), problem in reported.items()
            if before.get((holder, name)) != problem
        ]
        for _, message in news:
            log.warning("%s", message)
        for holder, message in news:
            if context.events:
                await context.events.warn_node("DeviceMissing", message)
                if api_of(holder) is Api.DRA:
                    await context.events.warn_holder(holder, "DeviceMissing", message)
        await scanned.wait()
