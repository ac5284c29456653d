"""One pod's life on the node: prepare until it starts, wait for its end, unprepare until it can go."""

import asyncio
import contextlib
import itertools
import logging
from collections.abc import Awaitable
from dataclasses import dataclass

from kubedevice.cdi.resolver import Resolver
from kubedevice.kube import ApiError, Client, Conflict, NotFound, record_event
from kubedevice.kubelet import status
from kubedevice.kubelet.claims import Claims
from kubedevice.kubelet.containers import PodStart, start_containers
from kubedevice.kubelet.drivers import ClaimError
from kubedevice.model.core import Pod
from kubedevice.model.meta import Json
from kubedevice.system.backoff import backoff
from kubedevice.system.clock import timestamp

log = logging.getLogger(__name__)

LONGEST_DELAY = 90.0


@dataclass(frozen=True, slots=True)
class NodeServices:
    client: Client
    claims: Claims
    resolver: Resolver
    retry_seconds: float | None


class PodWorker:
    """`first_start` and `first_stop` hold the outcome of the first attempt at each, once the API server knows it."""

    def __init__(self, pod: Pod, node: NodeServices) -> None:
        self.first_start = asyncio.Future[PodStart]()
        self.first_stop = asyncio.Future[str]()
        self.ending = asyncio.Event()
        self._pod = pod
        self._node = node
        self._gone = False
        self._nudged = asyncio.Event()
        self.observe(pod)

    def observe(self, pod: Pod | None) -> None:
        """The pod's latest state, or None once the API server no longer has it."""
        self._pod, self._gone = pod or self._pod, not pod
        if not self.ending.is_set() and (not pod or pod.finished or pod.metadata.deletion_timestamp):
            self.ending.set()
            self.nudge()

    def nudge(self) -> None:
        """Cut short the wait for the next attempt."""
        self._nudged.set()

    async def run(self) -> None:
        await self._start()
        if not self.first_start.done():
            self.first_start.set_result(
                PodStart(error="the pod had finished or was being deleted before it could start")
            )
        await self.ending.wait()
        await self._stop()

    async def _start(self) -> None:
        for failures in itertools.count(1):
            if self.ending.is_set():
                return
            self._nudged.clear()
            outcome, reported = await self._try_to_start()
            if not self.first_start.done():
                self.first_start.set_result(outcome)
            if (reported and not outcome.error) or not await self._wait_to_retry(failures):
                return

    async def _try_to_start(self) -> tuple[PodStart, bool]:
        try:
            devices = await self._node.claims.prepare(self._pod)
        except ClaimError as error:
            return await self._not_started("FailedPrepareDynamicResources", "ContainerCreating", str(error))
        outcome = start_containers(self._pod, devices, self._node.resolver)
        if outcome.error:
            return await self._not_started("Failed", "CreateContainerError", outcome.error)
        return outcome, await self._set_status(status.running(self._pod, timestamp()))

    async def _not_started(self, event: str, waiting_reason: str, error: str) -> tuple[PodStart, bool]:
        log.info("the pod %s cannot start: %s", self._pod.full_name, error)
        await record_event(self._node.client, self._pod, "Warning", event, error, "kubelet")
        return PodStart(error=error), await self._set_status(
            status.waiting(self._pod, waiting_reason, error, timestamp())
        )

    async def _stop(self) -> None:
        for failures in itertools.count(1):
            self._nudged.clear()
            error = await self._try_to_unprepare()
            done = not error and await self._finish_deletion()
            if not self.first_stop.done():
                self.first_stop.set_result(error)
            if done or not await self._wait_to_retry(failures):
                return

    async def _try_to_unprepare(self) -> str:
        try:
            await self._node.claims.unprepare(self._pod.metadata.uid)
        except ClaimError as error:
            log.info("the pod %s cannot stop: %s", self._pod.full_name, error)
            return str(error)
        return ""

    async def _finish_deletion(self) -> bool:
        pod = self._pod
        if self._gone or not pod.metadata.deletion_timestamp:
            return True
        # A finalizer keeps the object, and then only its phase tells the controllers that its claims are free.
        lingers = pod.metadata.finalizers and not pod.finished
        if lingers and not await self._set_status(status.stopped(pod, timestamp())):
            return False
        return await self._write(self._node.client.delete(Pod, pod.name, pod.namespace, pod.metadata.uid, 0))

    async def _set_status(self, new: Json) -> bool:
        pod = self._pod
        if pod.finished:
            return True
        patch = {"metadata": {"uid": pod.metadata.uid}, "status": new}
        return await self._write(self._node.client.patch(Pod, pod.name, patch, pod.namespace, status=True))

    async def _write(self, call: Awaitable[object]) -> bool:
        """Whether there is no need to repeat the call, which is also so if the pod is gone or has been replaced."""
        try:
            await call
        except (NotFound, Conflict):
            pass
        except ApiError as error:
            log.warning("cannot update the pod %s: %s", self._pod.full_name, error)
            return False
        return True

    async def _wait_to_retry(self, failures: int) -> bool:
        if self._node.retry_seconds is None:
            return False
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(backoff(failures, self._node.retry_seconds, LONGEST_DELAY)):
                await self._nudged.wait()
        return True
