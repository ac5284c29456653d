"""Keeps one resource's socket in place and registered, through every restart of the kubelet."""

import asyncio
import hashlib
import logging
from contextlib import suppress

from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.device_plugin.service import PluginService
from kubedevice.system.files import identity
from kubedevice.wire.device_plugin import KUBELET_SOCKET, KubeletClient, Registration, plugin_service
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

POLL_SECONDS = 1.0
MOST_REFUSALS = 3
"""In a row. A refusal has no code of its own, and one may come of a kubelet that is still starting."""
_UNWATCHED_POLLS = 5
_WATCHED_POLLS = 5
_NO_ANSWER = ("UNAVAILABLE", "DEADLINE_EXCEEDED", "CANCELLED")


class Endpoint:
    def __init__(self, core: DriverContext, resource: str, service: PluginService) -> None:
        self._core, self._resource, self._service = core, resource, service
        digest = hashlib.sha256(f"{resource}\0{core.settings.instance}".encode()).hexdigest()[:12]
        self._socket = core.paths.device_plugins / f"kd-{digest}.sock"
        self._kubelet = core.paths.device_plugins / KUBELET_SOCKET
        self._refusals = 0
        self.has_served = asyncio.Event()

    async def run(self) -> None:
        """Raises DriverError."""
        services = [plugin_service(self._service, self._core.settings.plugin_version)]
        failures = 0
        while True:
            self._core.registered[self._resource] = False
            try:
                async with serving([self._socket], services):
                    self.has_served.set()
                    failures = 0
                    await self._stay_registered()
            except WireError as error:
                # A starting kubelet may delete the socket from under us.
                if (failures := failures + 1) == MOST_REFUSALS:
                    raise DriverError(str(error)) from error
            self._core.counts["restarts", self._resource] += 1

    async def _stay_registered(self) -> None:
        """Returns when our socket is gone, which is how a starting kubelet asks for a new one."""
        registered_with, unwatched = None, 0
        if not identity(self._kubelet):
            log.info("waiting for the kubelet's socket, %s", self._kubelet)
        while identity(self._socket):
            kubelet = identity(self._kubelet)
            # When our predecessor's stream ends, the kubelet drops ours, and never dials again.
            unwatched = 0 if self._service.watchers else unwatched + 1
            if kubelet and (kubelet != registered_with or unwatched > _UNWATCHED_POLLS):
                registered_with, unwatched = kubelet if await self._register() else None, 0
            self._core.registered[self._resource] = kubelet is not None and kubelet == registered_with
            await self._pause()

    async def _pause(self) -> None:
        """A kubelet that goes ends its stream, so there is little need to look while that lasts."""
        if not self._core.registered[self._resource]:
            await asyncio.sleep(POLL_SECONDS / 2)
        elif not self._service.watchers:
            await asyncio.sleep(POLL_SECONDS)
        else:
            self._service.hung_up.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(_WATCHED_POLLS * POLL_SECONDS):
                    await self._service.hung_up.wait()

    async def _register(self) -> bool:
        registration = Registration(self._core.settings.plugin_version, self._socket.name, self._resource)
        try:
            async with KubeletClient(self._kubelet) as kubelet:
                await kubelet.register(registration, self._service.options)
        except WireError as error:
            is_refusal = error.code not in _NO_ANSWER and identity(self._socket) is not None
            self._refusals = self._refusals + 1 if is_refusal else 0
            if self._refusals == MOST_REFUSALS:
                raise DriverError(f"the kubelet refuses {self._resource}: {error}") from error
            log.debug("cannot register %s yet: %s", self._resource, error)
            return False
        self._refusals = 0
        log.info("the kubelet has registered %s", self._resource)
        return True
