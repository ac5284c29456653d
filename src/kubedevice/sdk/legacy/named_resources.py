"""A driver on Kubernetes 1.30, whose kubelet asks for the devices and publishes them itself."""

import asyncio
import logging
from collections.abc import AsyncGenerator, Callable, Collection

from kubedevice.model.legacy.named_resources import instance_of
from kubedevice.model.legacy.v1alpha2 import NamedResources
from kubedevice.sdk.resourceslice.desired import DesiredDevices, publishable
from kubedevice.wire.legacy import Listing

log = logging.getLogger(__name__)


class Listings:
    """The streams on which a 1.30 kubelet hears of the devices.

    1.30 has none of the gated features, so the devices fall back as on any cluster that lacks them.
    """

    def __init__(self, driver: str, desired: Callable[[], DesiredDevices], held: Callable[[], Collection[str]]) -> None:
        self._driver, self._desired, self._held = driver, desired, held
        self._changed = asyncio.Event()
        self._is_closed = False
        self._shortfalls: list[str] = []

    def look_again(self) -> None:
        self._changed.set()
        self._changed = asyncio.Event()

    def close(self) -> None:
        """Ends the streams, for which a server that stops would wait."""
        self._is_closed = True
        self.look_again()

    async def stream(self) -> AsyncGenerator[Listing, None]:
        sent = None
        while not self._is_closed:
            changed = self._changed
            if (listing := self._listing()) != sent:
                yield (sent := listing)
            await changed.wait()

    def _listing(self) -> Listing:
        devices, notes = publishable(self._desired(), (), self._held())
        for each in notes:
            if each not in self._shortfalls:
                log.warning("%s: %s", self._driver, each)
        self._shortfalls = notes
        return [NamedResources(tuple(instance_of(each.entry) for each in devices))]
