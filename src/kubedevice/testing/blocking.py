"""The cluster as a test holds it. It runs in a thread of its own, so that a test may block, or have its own loop."""

import asyncio
import functools
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from kubedevice.cluster.embedded import Options
from kubedevice.model.configuration import DEFAULT, configure
from kubedevice.model.releases import parse_release
from kubedevice.testing.operations import Operations

P = ParamSpec("P")
T = TypeVar("T")
_Method = Callable[Concatenate[Operations, P], Coroutine[Any, Any, T]]


def _blocking(method: _Method[P, T]) -> "Callable[Concatenate[Cluster, P], T]":
    @functools.wraps(method)
    def call(self: "Cluster", /, *args: P.args, **kwargs: P.kwargs) -> T:
        __tracebackhide__ = True
        return asyncio.run_coroutine_threadsafe(method(self._operations, *args, **kwargs), self._loop).result()

    return call


def _awaiting(method: _Method[P, T]) -> "Callable[Concatenate[AsyncCluster, P], Coroutine[Any, Any, T]]":
    @functools.wraps(method)
    async def call(self: "AsyncCluster", /, *args: P.args, **kwargs: P.kwargs) -> T:
        work = method(self._cluster._operations, *args, **kwargs)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(work, self._cluster._loop))

    return call


class Cluster:
    """An embedded cluster that runs while its `with` block lasts. Leaving unprepares what the drivers still hold.

    Every feature is on, unless `release` or `feature_gates` is given; they are as for `kubedevice cluster`.
    """

    def __init__(self, *, nodes: int = 1, release: str = "", feature_gates: str = "", timeout: float = 45) -> None:
        chosen = configure(parse_release(release or "1.34"), feature_gates) if release or feature_gates else DEFAULT
        self._nodes, self._options = nodes, Options(timeout=timeout, configuration=chosen)

    def __enter__(self) -> Self:
        ready: Future[None] = Future()
        self._ended: Future[None] = Future()
        threading.Thread(target=lambda: asyncio.run(self._live(ready)), name="cluster", daemon=True).start()
        ready.result()
        return self

    def __exit__(self, *_: object) -> None:
        if not self._ended.done():
            self._loop.call_soon_threadsafe(self._stop.set)
        self._ended.result()

    async def _live(self, ready: Future[None]) -> None:
        self._loop, self._stop = asyncio.get_running_loop(), asyncio.Event()
        try:
            async with Operations.running(self._nodes, self._options) as self._operations:
                ready.set_result(None)
                await self._stop.wait()
        except BaseException as error:
            (self._ended if ready.done() else ready).set_exception(error)
        else:
            self._ended.set_result(None)

    @property
    def kubeconfig(self) -> Path:
        """For kubectl, or any other client."""
        return self._operations.kubeconfig

    @property
    def asynchronous(self) -> "AsyncCluster":
        return AsyncCluster(self)

    add_driver = _blocking(Operations.add_driver)
    add_controller = _blocking(Operations.add_controller)
    add_command = _blocking(Operations.add_command)
    apply = _blocking(Operations.apply)
    run_pod = _blocking(Operations.run_pod)
    wait_for_pod = _blocking(Operations.wait_for_pod)
    delete_pod = _blocking(Operations.delete_pod)
    get = _blocking(Operations.get)
    devices = _blocking(Operations.devices)
    restart_drivers = _blocking(Operations.restart_drivers)
    restart_kubelet = _blocking(Operations.restart_kubelet)
    restart_runtime = _blocking(Operations.restart_runtime)
    reboot = _blocking(Operations.reboot)
    break_device = _blocking(Operations.break_device)
    repair_device = _blocking(Operations.repair_device)


class AsyncCluster:
    """A running `Cluster`, with methods to await."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.kubeconfig = cluster.kubeconfig

    add_driver = _awaiting(Operations.add_driver)
    add_controller = _awaiting(Operations.add_controller)
    add_command = _awaiting(Operations.add_command)
    apply = _awaiting(Operations.apply)
    run_pod = _awaiting(Operations.run_pod)
    wait_for_pod = _awaiting(Operations.wait_for_pod)
    delete_pod = _awaiting(Operations.delete_pod)
    get = _awaiting(Operations.get)
    devices = _awaiting(Operations.devices)
    restart_drivers = _awaiting(Operations.restart_drivers)
    restart_kubelet = _awaiting(Operations.restart_kubelet)
    restart_runtime = _awaiting(Operations.restart_runtime)
    reboot = _awaiting(Operations.reboot)
    break_device = _awaiting(Operations.break_device)
    repair_device = _awaiting(Operations.repair_device)
