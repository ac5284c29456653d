"""The devices' health, as the kubelet hears of it over DRA."""

import asyncio
from collections.abc import AsyncGenerator
from contextlib import suppress

from kubedevice.sdk.context import DriverContext
from kubedevice.wire.values import DeviceHealth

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
