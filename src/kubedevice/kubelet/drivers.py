"""The registered DRA drivers, and calls to them with the checks that a kubelet makes of their answers."""

import asyncio
import contextlib
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from pathlib import Path
from typing import Literal

from kubedevice.kubelet.plugins import Refused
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
        self.calls: set[asyncio.Future[None]] = set()


class Drivers:
    def __init__(self, call_timeout: float, on_silence: OnSilence | None = None) -> None:
        self._on_silence = on_silence
        self._call_timeout = call_timeout
        self._instances: dict[str, list[_Instance]] = {}

    @contextlib.asynccontextmanager
    async def register(self, info: PluginInfo, endpoint: Path) -> AsyncIterator[None]:
        if not info.name:
            raise Refused("the plugin has no name")
        instances = self._instances.setdefault(info.name, [])
        if any(each.client.socket == endpoint for each in instances):
            raise Refused(f"the driver {info.name} is already registered with the endpoint {endpoint}")
        try:
            instance = _Instance(DraClient(endpoint, info.supported_versions))
        except WireError as error:
            raise Refused(str(error)) from None
        async with instance.client:
            instances.append(instance)
            try:
                yield
            finally:
                instances.remove(instance)
                # A driver that shuts down may still answer, and closing the channel would cancel those who wait.
                if instance.calls:
                    await asyncio.wait(instance.calls)

    def require(self, driver: str) -> None:
        if not self._instances.get(driver):
            raise ClaimError(f"the driver {driver} is not registered on this node")

    async def call(self, verb: Verb, driver: str, claims: Sequence[ClaimRef]) -> Mapping[str, ClaimResult]:
        """One successful result for each claim, by uid, from the instance that registered last. Raises ClaimError."""
        self.require(driver)
        instance = self._instances[driver][-1]
        method = instance.client.prepare if verb == "prepare" else instance.client.unprepare
        instance.calls.add(done := asyncio.Future[None]())
        try:
            results = await method(claims, self._call_timeout)
        except WireError as error:
            if self._on_silence and error.code in ("UNAVAILABLE", "DEADLINE_EXCEEDED"):
                self._on_silence(driver, error.code == "DEADLINE_EXCEEDED")
            if error.code == "UNAVAILABLE":
                raise ClaimError(f"the driver {driver} is not running, or ended during the call to {verb}") from None
            raise ClaimError(f"the driver {driver} failed: {error}") from None
        finally:
            instance.calls.remove(done)
            done.set_result(None)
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
