"""Waiting for the control plane's word on a pod, which always comes."""

import asyncio
from contextlib import suppress

from kubedevice.controllers.cache import Cache, Key
from kubedevice.controllers.scheduler import refusal_of
from kubedevice.kube import ApiError
from kubedevice.model.core import Pod
from kubedevice.placement.outcome import Outcome, Verdict

# Counted in short waits rather than by the clock, since a long search holds the event loop.
_WAITS = 300
_WAIT_SECONDS = 0.1


class Decisions:
    def __init__(self) -> None:
        self._refusals: dict[Key, ApiError] = {}

    def note_stuck(self, pod: Key, error: ApiError) -> None:
        self._refusals[pod] = error

    async def on(self, key: Key, cache: Cache) -> Pod | Outcome:
        """The pod once it is bound, or why it will not be."""

        def decided() -> Pod | Outcome | None:
            pod = cache.pods.objects.get(key)
            if pod and (decision := pod if pod.spec.node_name else refusal_of(pod)):
                return decision
            if error := self._refusals.get(key):
                return Outcome(Verdict.ERROR, f"the API server refuses what the pod needs: {error}")
            return None

        for _ in range(_WAITS):
            with suppress(TimeoutError):
                async with asyncio.timeout(_WAIT_SECONDS):
                    return await cache.pods.until(decided)
        return decided() or Outcome(Verdict.ERROR, "the scheduler has neither placed nor refused the pod")
