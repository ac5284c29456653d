"""The registered DRA drivers, and calls to them with the checks that a kubelet makes of their answers."""

import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from kubedevice.kube import Client
from kubedevice.kubelet.health import DriverHealth
from kubedevice.kubelet.plugins import Refused
from kubedevice.model.releases import Release
from kubedevice.system.tasks import Background
from kubedevice.wire.dra import DraClient
from kubedevice.wire.values import ClaimRef, ClaimResult, PluginInfo, WireError

Verb = Literal["prepare", "unprepare"]
OnSilence = Callable[[str, bool], None]
"""Hears of a call that got no answer: the driver's name, and whether it was the deadline that ended the call."""


class ClaimError(Exception):
    """A pod's claims cannot be prepared or unprepared now. The message is for the user, and a retry may help."""


class _Instance:
    """One process of a driver. There are two during a rolling update."""

    def __init__(self, client: DraClient) -> None:
        self.client = client
        self.connected = True


class Drivers:
    """`on_presence` hears whether a driver has an instance that can be called, whenever that may have changed."""

    def __init__(
        self,
        call_timeout: float,
        release: Release,
        health: DriverHealth,
        on_presence: Callable[[str, bool], None],
        on_silence: OnSilence | None,
        client: Client,
        node_name: str,
    ) -> None:
        self._client, self._node_name = client, node_name
        self._call_timeout = call_timeout
        self._release = release
        self._health = health
        self._on_presence = on_presence
        self._on_silence = on_silence
        self._instances: dict[str, list[_Instance]] = {}

    @contextlib.asynccontextmanager
    async def register(self, info: PluginInfo, endpoint: Path) -> AsyncIterator[None]:
        if not info.name:
            raise Refused("the plugin has no name")
        instances = self._instances.setdefault(info.name, [])
        if any(each.client.socket == endpoint for each in instances):
            raise Refused(f"the driver {info.name} is already registered with the endpoint {endpoint}")
        if instances and self._release.refuses_second_instance:
            raise Refused(f"the driver {info.name} is already registered, and {self._release} takes one instance")
        try:
            instance = _Instance(self._dial(info, endpoint))
        except WireError as error:
            raise Refused(str(error)) from None
        async with instance.client, Background() as background:
            if self._release.has_v1alpha2:
                from kubedevice.kubelet.legacy import start_publishing

                await start_publishing(instance.client, background)
            instances.append(instance)
            self._note_presence(info.name)
            background.start(self._health.follow(info.name, endpoint, info.supported_versions))
            if self._release.monitors_driver_connections:
                background.start(self._stay_connected(info.name, instance))
            try:
                yield
            finally:
                # Before 1.33 a kubelet knows a driver by name alone, and either instance takes the other with it.
                instances[:] = [each for each in instances if each is not instance and self._release.has_rolling_update]
                self._note_presence(info.name)
                await instance.client.drain()  # a driver that shuts down may still answer

    def _dial(self, info: PluginInfo, endpoint: Path) -> DraClient:
        if not self._release.has_v1alpha2:
            return DraClient(endpoint, info.supported_versions, self._release)
        from kubedevice.kubelet.legacy import NamedDriver

        return NamedDriver(self._client, self._node_name, info.name, endpoint, info.supported_versions)

    async def _stay_connected(self, driver: str, instance: _Instance) -> None:
        async for connected in instance.client.connectivity():
            instance.connected = connected
            self._note_presence(driver)

    def _note_presence(self, driver: str) -> None:
        self._on_presence(driver, any(each.connected for each in self._instances[driver]))

    def require(self, driver: str) -> None:
        if not self._instances.get(driver):
            raise ClaimError(f"the driver {driver} is not registered on this node")

    async def call(self, verb: Verb, driver: str, claims: Sequence[ClaimRef]) -> Mapping[str, ClaimResult]:
        """One successful result for each claim, by uid, from the latest connected instance. Raises ClaimError."""
        self.require(driver)
        instance = max(reversed(self._instances[driver]), key=lambda each: each.connected)
        method = instance.client.prepare if verb == "prepare" else instance.client.unprepare
        try:
            results = await method(claims, self._call_timeout)
        except WireError as error:
            if self._on_silence and error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                self._on_silence(driver, error.code == "DEADLINE_EXCEEDED")
            if error.code == "UNAVAILABLE":
                raise ClaimError(f"the driver {driver} is not running, or ended during the call to {verb}") from None
            raise ClaimError(f"the driver {driver} failed: {error}") from None
        if fault := fault_in(results, verb, claims):
            raise ClaimError(f"the driver {driver} {fault}")
        return results


def fault_in(results: Mapping[str, ClaimResult], verb: Verb, claims: Sequence[ClaimRef]) -> str:
    for claim in claims:
        if claim.uid not in results:
            return f"was asked to {verb} the claim {claim} and did not answer for it"
        if error := results[claim.uid].error:
            return f"could not {verb} the claim {claim}: {error}"
    if strays := results.keys() - {claim.uid for claim in claims}:
        return f"answered for the claim uid {min(strays)}, which it was not asked to {verb}"
    return ""
