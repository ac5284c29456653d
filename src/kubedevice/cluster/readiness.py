"""Waits until a driver that has been started is of use: registered, with its devices published and a class."""

import asyncio
from collections.abc import Awaitable, Callable, Collection, Mapping, Sequence
from contextlib import suppress
from functools import partial

from kubedevice.cluster.runners.base import Runner
from kubedevice.kube import ApiError, Client, Conflict
from kubedevice.kubelet import Kubelet
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, ResourceSlice, Selector

_POLL_SECONDS = 0.01
_QUIET_SECONDS = 0.4
"""A program may register several resources, and does not say when it is done."""
_PUBLISHING_SECONDS = 10.0


async def create_classes(client: Client, runner: Runner, classes: Mapping[str, str]) -> None:
    """Through the API, which checks them as on a real cluster. A class that exists comes first."""
    for name, expression in classes.items():
        resource = runner.extended_resources.get(name, "")
        spec = DeviceClassSpec((Selector(CelSelector(expression)),), extended_resource_name=resource)
        try:
            with suppress(Conflict):
                await client.create(DeviceClass(ObjectMeta(name), spec))
        except ApiError as error:
            raise InputError(f"the driver {runner.spec} has a device class that is refused: {error}") from None


async def wait_for_arrival(
    client: Client,
    runner: Runner,
    kubelets: Sequence[Kubelet],
    expected: Collection[str],
    others: set[str],
    timeout: float,
) -> Collection[str]:
    """Returns the names that it has registered under. With none `expected`, any but the `others` are its own."""

    async def until(step: str, condition: Callable[[], Awaitable[object]], seconds: float = timeout) -> None:
        try:
            async with asyncio.timeout(seconds):
                while not await condition():
                    if ending := await runner.ending():
                        raise InputError(f"the driver {runner.spec} {ending} before it could {step}")
                    await asyncio.sleep(_POLL_SECONDS)
        except TimeoutError:
            raise InputError(f"the driver {runner.spec} did not {step} within {seconds:g} s") from None

    async def own_names() -> set[str]:
        return kubelets[0].plugin_names() - others

    if is_stranger := not expected:
        await until("register with the kubelet (does its command use the placeholders?)", own_names)
        while expected != (latest := await own_names()):
            expected = latest
            await asyncio.sleep(_QUIET_SECONDS * any("/" in each for each in latest))

    async def is_registered() -> bool:
        return all(each.plugin_names() >= set(expected) for each in kubelets)

    await until("register with the kubelet", is_registered)
    # A resource has a slash in its name, and a DRA driver does not.
    for driver in (each for each in expected if is_stranger and "/" not in each):
        runner.name = driver
        await create_classes(client, runner, {driver.lower(): f'device.driver == "{driver}"'})
        await until(
            "publish a slice",
            partial(_has_published, client, driver, kubelets),
            min(timeout, _PUBLISHING_SECONDS),
        )
    runner.name = runner.name or min(expected)
    for kubelet in kubelets:
        await kubelet.settled()
    return expected


async def _has_published(client: Client, driver: str, kubelets: Sequence[Kubelet]) -> bool:
    """Every pool is complete, and each node has one or shares one."""
    slices = [each.spec for each in await client.list(ResourceSlice, field_selector=f"spec.driver={driver}")]
    pools = [each.pool for each in slices]
    served = {each.node_name for each in slices}
    is_complete = all(pools.count(each) >= each.resource_slice_count for each in pools)
    return is_complete and ("" in served or served >= {each.node_name for each in kubelets})
