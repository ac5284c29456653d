"""Runs one replica of a controller."""

import asyncio
import logging
import os
import socket
import time
from collections import defaultdict
from collections.abc import Callable
from contextlib import AsyncExitStack
from dataclasses import KW_ONLY, dataclass
from itertools import count
from types import TracebackType
from typing import Any, Self

from kubedevice.kube import ApiError, Client, Informer
from kubedevice.kube.leader_election import LEASE_SECONDS, LeaderElector
from kubedevice.model.core import HOSTNAME, Node, NodeSpec
from kubedevice.model.meta import ObjectMeta
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.api.driver import call
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.api.settings import DEFAULTS, Timings
from kubedevice.sdk.controller.attacher import OUT_OF_SERVICE, Attacher, is_down
from kubedevice.sdk.controller.pools import PoolInventory
from kubedevice.sdk.controller.publisher import PoolPublisher, desired_pools
from kubedevice.sdk.inventory import keep_watching
from kubedevice.sdk.state.grants import check_config_type
from kubedevice.system.tasks import Background, backoff
from kubedevice.system.telemetry.histogram import Durations

log = logging.getLogger(__name__)


@dataclass
class ControllerManager:
    """A controller at work, as an async context manager. Its Leases are in the client's default namespace.

    Entering means that the pools are discovered, and published unless another replica leads. It raises DriverError
    otherwise. Leaving keeps the slices and the attachments, for a successor.

    A process with the `identity` of the last leader takes over at once, so no two may have the same one at a time.
    If the lead is lost during `bind` or `unbind`, the block ends with a DriverError: a call in a thread can be stopped
    only by ending the process. `on_deadline` is told by when, on the event loop's clock, that must have happened.
    """

    controller: Controller
    client: Client
    _: KW_ONLY
    identity: str = ""
    timings: Timings = DEFAULTS.timings
    lease_seconds: int = LEASE_SECONDS
    adopts_slices: bool = False
    """Whether those of a controller in another namespace are only copies, as in a cluster made from a dump."""
    on_deadline: Callable[[float | None], None] = lambda deadline: None

    async def __aenter__(self) -> Self:
        controller = self.controller
        check_config_type(controller)
        self.inventory = PoolInventory(controller)
        self.durations = defaultdict[str, Durations](Durations)
        self.attacher: Attacher | None = None
        self.publisher: PoolPublisher | None = None
        self._ready, self._has_led, self._calls = asyncio.Event(), asyncio.Event(), 0
        self.elector = LeaderElector(
            self.client,
            self.client.default_namespace,
            f"{controller.name.lower()}-controller",
            self.identity or f"{socket.gethostname()}-{os.urandom(4).hex()}",
            self.lease_seconds,
            on_waiting=self._ready.set,
            on_deadline=self.on_deadline,
            has_stopped=lambda: not self._calls,
        )
        async with AsyncExitStack() as stack:
            vars(controller)["_on_rescan"] = self.inventory.request_scan  # it may be a frozen dataclass
            stack.callback(vars(controller).pop, "_on_rescan", None)
            try:
                await self.inventory.scan()
            except DriverError as error:
                raise DriverError(f"the controller {controller.name} cannot start: {error}") from error
            self._scanned_at = time.monotonic()
            background = await stack.enter_async_context(Background())
            background.start(self._elect())
            background.start(self._watch_devices())
            await self._ready.wait()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._stack.__aexit__(kind, error, traceback)

    async def settled(self) -> None:
        """Returns when this replica leads, and each attachment is bound for a claim that still has its device."""
        for tries in count(1):
            try:
                if self.attacher and await self.attacher.is_settled():
                    return
            except ApiError as error:
                log.debug("cannot tell whether the attachments have settled: %s", error)
            await asyncio.sleep(backoff(tries, 0.01, 0.5))

    async def _watch_devices(self) -> None:
        """Once for all terms, since one in a thread cannot be stopped."""
        await self._has_led.wait()
        await keep_watching(self.controller)

    async def _elect(self) -> None:
        name = self.controller.name
        try:
            await self.elector.lead(self._lead)
        except ApiError as error:
            raise DriverError(f"the controller {name} cannot work: {error}") from error
        raise DriverError(f"the controller {name} has lost its lease during bind() or unbind(), and must end")

    async def _lead(self) -> None:
        self._has_led.set()
        if self._ready.is_set() or time.monotonic() - self._scanned_at > self.lease_seconds:
            self.inventory.pools = None  # we have waited for another leader, or for the API server
        for failures in count(1):
            try:
                await self._work()
            except ApiError as error:
                if not error.may_pass:
                    raise
                log.warning("the controller cannot start its watches yet: %s", error)
            finally:
                self.attacher = self.publisher = self.inventory.pools = None
                self.inventory.listeners.clear()
            await asyncio.sleep(backoff(failures, 0.1, 10))

    async def _work(self) -> None:
        controller, inventory = self.controller, self.inventory
        if (release := await self.client.release()) and release.has_v1alpha2:
            raise DriverError(
                f"Kubernetes {release} has no pools that belong to no node, which {controller.name} needs"
            )
        attacher = Attacher(controller, self.client, inventory, self._call)
        publisher = PoolPublisher(
            self.client, controller.name, self.elector.is_leading, attacher.held, self.timings, self.adopts_slices
        )
        await publisher.check_namespace()
        changed = asyncio.Event()
        attacher.on_allocation, attacher.on_stuck = publisher.follow_allocation, changed.set

        def node_changed(old: Node | None, new: Node | None) -> None:
            if old != new:
                changed.set()
                if old and is_down(new):
                    attacher.follow_node(old.name)

        def publish() -> None:
            changed.clear()
            hostnames = {each.name: each.metadata.labels[HOSTNAME] for each in nodes.objects.values()}
            stuck = {(each.grant.pool, each.grant.device.name) for each in attacher.stuck.values()}
            publisher.publish_pools(
                *desired_pools(inventory.pools or {}, hostnames, controller.partition_type_attribute, stuck)
            )

        inventory.listeners += attacher.follow_pools, changed.set
        nodes = Informer(self.client, Node, on_change=node_changed, keep=_essentials)
        # Attachments need no discover() to be undone, so one that fails does not hold them up.
        async with nodes, attacher.running(), Background() as background:
            self.attacher, self.publisher = attacher, publisher
            if inventory.pools is None:
                inventory.request_scan()
            background.start(inventory.keep_scanning())
            while inventory.pools is None:
                changed.clear()
                await changed.wait()
            publish()
            async with publisher.running():
                self._ready.set()
                while await changed.wait():
                    publish()

    async def _call(self, method: str, grant: Grant, node: str) -> Any:
        """A call that is cancelled stays counted, since it may go on in its thread."""
        if not self.elector.is_leading():
            await asyncio.Future()  # the elector is about to cancel us
        self._calls += 1
        started, slow = time.monotonic(), self.timings.bind_wait
        what = f"{method}() of {grant.pool}/{grant.device.name} on {node}"
        warning = asyncio.get_running_loop().call_later(slow, log.warning, "%s has not returned in %g s", what, slow)
        try:
            result = await call(self.controller, method, grant, node)
        except DriverError:
            self._calls -= 1
            self.durations[method].record(time.monotonic() - started, failed=True)
            raise
        finally:
            warning.cancel()
        self._calls -= 1
        self.durations[method].record(time.monotonic() - started)
        return result


def _essentials(node: Node) -> Node:
    labels = {HOSTNAME: node.metadata.labels.get(HOSTNAME, "")}
    taints = tuple(each for each in node.spec.taints if each.key == OUT_OF_SERVICE)
    return Node(ObjectMeta(node.name, uid=node.metadata.uid, labels=labels), NodeSpec(taints=taints))
