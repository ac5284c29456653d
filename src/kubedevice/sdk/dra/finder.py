"""Finds the devices that an allocation names, on this node or in a pool that belongs to none."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from kubedevice.kube import Client
from kubedevice.model.claims import ResourceClaim
from kubedevice.sdk.api.devices import Device
from kubedevice.sdk.api.driver import Proxy, overrides
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.state.grants import results_of

if TYPE_CHECKING:
    from kubedevice.sdk.dra.pools import RemotePools

Find = Callable[[str, str], Device]
"""Gives the device with a pool and a name, or raises DriverError."""


class DeviceFinder:
    """It is also the state manager's `Attachments`. What other pools need is loaded only once a claim has one."""

    def __init__(self, context: DriverContext, client: Client) -> None:
        self._context, self._client = context, client

    @cached_property
    def _pools(self) -> "RemotePools":
        from kubedevice.sdk.dra.pools import RemotePools

        context = self._context
        return RemotePools(self._client, context.driver.name, context.node_name, context.settings.timings)

    async def for_claim(self, claim: ResourceClaim, to_prepare: bool) -> Find:
        """`to_prepare` waits until the controller has bound its devices, and raises DriverError if it has not."""
        driver, inventory = self._context.driver, self._context.inventory
        if isinstance(driver, Proxy):
            return driver.find
        if not (results := [each for each in results_of(claim, driver.name) if self.is_remote(each.pool)]):
            return inventory.find
        found = await (self._pools.ready if to_prepare else self._pools.known)(claim, results)
        return lambda pool, name: found.get((pool, name)) or inventory.find(pool, name)

    def is_remote(self, pool: str) -> bool:
        return pool != self._context.node_name and not isinstance(self._context.driver, Proxy)

    async def held(self) -> list[Grant]:
        """What the node holds by the controller's records. A driver that shows no sign of such pools does not ask."""
        has_sign = self._context.settings.has_controller or "_pools" in vars(self)
        if not has_sign and overrides(self._context.driver, "discover"):
            return []
        return [each.grant for each in await self._pools.held()]

    async def hold(self, grant: Grant) -> None:
        await self._pools.hold(grant)

    async def release(self, grant: Grant) -> None:
        await self._pools.release(grant)
