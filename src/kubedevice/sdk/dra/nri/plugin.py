"""Keeps a driver connected to the container runtime, and answers each event before the runtime gives up on it."""

import asyncio
import logging
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from kubedevice.kube import Client
from kubedevice.sdk.api import containers as api
from kubedevice.sdk.api.driver import nri_methods
from kubedevice.sdk.api.errors import DriverError, message_of
from kubedevice.sdk.api.grants import Grant
from kubedevice.sdk.context import DriverContext
from kubedevice.sdk.dra.nri.adjustments import Adjuster, parse_cpu_list
from kubedevice.sdk.dra.nri.sandboxes import Sandboxes
from kubedevice.sdk.dra.nri.setup import nri_grants, pod_of
from kubedevice.sdk.state.nri_guard import guards
from kubedevice.sdk.state.prepared import safe_token
from kubedevice.wire.nri import STILL_AT_WORK, Container, Cpuset, Event, Reply, Sandbox, State, serve_plugin
from kubedevice.wire.ttrpc import Refusal
from kubedevice.wire.values import WireError

log = logging.getLogger(__name__)

_SHARE = 0.8
"""Of the runtime's time limit. Past that limit it would go on as if we had agreed."""
_SETTING = (
    'Turn NRI on: in containerd, disable = false under [plugins."io.containerd.nri.v1.nri"]; '
    "in CRI-O, enable_nri = true under [crio.nri]"
)
_SANDBOX_EVENTS = frozenset({Event.RunPodSandbox, Event.StopPodSandbox})
_CONTAINER_EVENTS = frozenset({Event.StartContainer, Event.UpdateContainer, Event.StopContainer, Event.RemoveContainer})
_REFUSABLE = frozenset({Event.RunPodSandbox, Event.CreateContainer, Event.UpdateContainer})


class NriPlugin:
    """In a rolling update both instances hear every event. Only the one that `leads` acts, or they would conflict."""

    def __init__(self, context: DriverContext, client: Client, leads: Callable[[], bool]) -> None:
        self._context, self._leads, self._name = context, leads, context.driver.name
        methods = set(nri_methods(context.driver))
        self._adjuster = Adjuster(context.driver) if "adjust_container" in methods else None
        self._sandboxes = Sandboxes(context, client, lambda: self._connected.is_set() and leads())
        self._has_sandbox_work = bool(methods - {"adjust_container"})
        self.events = {Event.CreateContainer}
        self.events |= _SANDBOX_EVENTS if self._has_sandbox_work else set()
        self.events |= _CONTAINER_EVENTS if self._adjuster else set()
        self._connected, self._tried = asyncio.Event(), asyncio.Event()
        self._cause = "it does not answer"
        self._incomplete: dict[str, tuple[Container, Sandbox]] = {}
        """The containers with a grant whose record was lost or unreadable, and may yet be repaired."""
        context.state.leave_sandboxes = self._sandboxes.release
        context.obstacles.append(self._problem)

    async def start(self) -> None:
        """Returns after the first try to connect, so that we hear of the first pod that the kubelet prepares."""
        self._context.background.start(self._stay_connected())
        if self._has_sandbox_work:
            self._context.background.start(self._sandboxes.keep_up())
        await self._wait(self._tried)

    async def finish(self) -> None:
        """Stays a moment for pods between their prepare and their set-up, which an update would otherwise miss."""
        with suppress(TimeoutError, DriverError, OSError):
            async with asyncio.timeout(self._context.settings.timings.sandbox_grace):
                while self._has_sandbox_work and self._sandboxes.expects_work():
                    await asyncio.sleep(0.05)

    async def require(self) -> None:
        """Raises DriverError, with what to change, unless the runtime is connected or soon will be."""
        await self._wait(self._connected)
        if problem := self._problem():
            raise DriverError(problem)

    async def synchronize(
        self, pods: Sequence[Sandbox], containers: Sequence[Container], seconds: float
    ) -> dict[str, Cpuset]:
        updates: dict[str, Cpuset] = {}
        self._sandboxes.synchronize(pods)
        if self._adjuster:
            by_id, self._incomplete = {each.id: each for each in pods}, {}
            live = (each for each in containers if each.state is not State.STOPPED)
            known = [self._container(each, by_id.get(each.sandbox_id) or Sandbox(id="")) for each in live]
            try:
                async with asyncio.timeout(seconds * _SHARE):
                    updates = await self._adjuster.synchronize(known)
            except TimeoutError:
                log.warning("%s", _too_slow(seconds))
        log.info("the container runtime has registered %s through NRI", self._name)
        self._connected.set()
        self._tried.set()
        return updates

    async def handle(self, event: Event, pod: Sandbox, container: Container | None, seconds: float) -> Reply:
        deadline = asyncio.get_running_loop().time() + seconds * _SHARE
        leads = self._leads()
        try:
            if container is None:
                with suppress(TimeoutError):  # the work goes on, and containers wait for it
                    async with asyncio.timeout_at(deadline):
                        await self._sandbox_event(event, pod, leads)
                return Reply()
            if event is Event.CreateContainer and leads:
                await self._await_sandbox(pod, container, deadline)
            try:
                async with asyncio.timeout_at(deadline):
                    reply = await self._container_event(event, pod, container)
            except (DriverError, TimeoutError) as error:
                message = _too_slow(seconds) if isinstance(error, TimeoutError) else message_of(error)
                if event in _REFUSABLE and self._lets_pass(pod, container, message, leads):
                    return Reply()
                raise DriverError(message) from error
            return reply if leads else Reply()
        except (DriverError, OSError) as error:
            message = message_of(error)
            log.warning("%s of the pod %s/%s: %s", event.name, pod.namespace, pod.name, message)
            if leads and event in _REFUSABLE:
                raise Refusal(f"the driver {self._name}: {message}") from error
            return Reply()

    async def _sandbox_event(self, event: Event, pod: Sandbox, leads: bool) -> None:
        if event is Event.RunPodSandbox:
            self._sandboxes.note(pod)
            if leads:
                await self._sandboxes.start(pod)
        else:
            self._sandboxes.forget(pod)
            await self._sandboxes.stop(pod)
            if not leads:  # it may lead again, and must then know of a link that the other has brought back
                self._context.driver.rescan()

    async def _await_sandbox(self, pod: Sandbox, container: Container, deadline: float) -> None:
        """Raises unless all that the container is to get stands. We may have missed the start of its sandbox."""
        grants = self._grants(wanted := guards(container.mounts, self._name))
        if missing := wanted.keys() - {each.id for each in grants}:
            raise DriverError(f"the grant {min(missing)} is not prepared")
        if self._has_sandbox_work:
            self._sandboxes.note(pod)
            try:
                async with asyncio.timeout_at(deadline):
                    await self._sandboxes.start(pod, {each.claim.uid for each in grants if each.claim})
            except TimeoutError:
                raise DriverError(self._sandboxes.last_failure(pod) or STILL_AT_WORK) from None

    async def _container_event(self, event: Event, pod: Sandbox, container: Container) -> Reply:
        updates = await self._updates(self._adjuster, event, pod, container) if self._adjuster else {}
        if event is not Event.CreateContainer:
            return Reply(updates=updates)
        mounts = tuple(guards(container.mounts, self._name).values())
        return Reply(mounts=mounts, cpuset=updates.pop(container.id, Cpuset()), updates=updates)

    async def _updates(self, adjuster: Adjuster, event: Event, pod: Sandbox, container: Container) -> dict[str, Cpuset]:
        incomplete, self._incomplete = self._incomplete, {}
        for each in (pair for key, pair in incomplete.items() if key != container.id):
            adjuster.note(self._container(*each))
        if event is Event.StartContainer:  # one that was being created as we connected is in no listing
            adjuster.note(self._container(container, pod))
        elif event is Event.RemoveContainer:
            adjuster.forget(container.id)
        elif event is Event.StopContainer:
            return await adjuster.remove(container.id)
        else:
            return await adjuster.adjust(self._container(container, pod))
        return {}

    def _lets_pass(self, pod: Sandbox, container: Container, failure: str, leads: bool) -> bool:
        """A broken `adjust_container` stops no container without grants unless it might get another's CPUs.

        Nor does it stop the driver's own pods, or its fix could not be rolled out.
        """
        is_own = pod.labels.get("app.kubernetes.io/instance") == self._name.lower()
        if not self._adjuster or guards(container.mounts, self._name) or (self._adjuster.has_grants() and not is_own):
            return False
        self._adjuster.note(self._container(container, pod))
        log.warning("%s", message := f"the container {container.name} goes on without an adjustment: {failure}")
        if leads and (events := self._context.events):
            self._context.background.start(events.warn_pod(pod.namespace, pod.name, pod.uid, "NotAdjusted", message))
        return True

    def _container(self, container: Container, pod: Sandbox) -> api.Container:
        grants = self._grants(wanted := guards(container.mounts, self._name))
        if len(grants) < len(wanted):
            self._incomplete[container.id] = container, pod
        return api.Container(
            id=container.id,
            name=container.name,
            pod=pod_of(pod),
            grants=grants,
            cpus=parse_cpu_list(container.cpuset.cpus),
            memory_nodes=parse_cpu_list(container.cpuset.mems),
        )

    def _grants(self, ids: Collection[str]) -> tuple[Grant, ...]:
        """Those of them that are prepared. A grant's id begins with its claim's token."""
        state = self._context.state
        grants: list[Grant] = []
        for claim, _ in list(state.claims()) if ids else ():
            token = safe_token(claim.uid)
            with suppress(DriverError, OSError):  # the checkpoint has logged why it cannot be read
                if any(each.startswith(token) for each in ids) and (prepared := state.get(claim.uid)):
                    grants += nri_grants(state, self._name, prepared)
        return tuple(each for each in grants if each.id in ids)

    async def _stay_connected(self) -> None:
        reported = ""
        while True:
            try:
                await serve_plugin(self._context.paths.nri_socket, self._name, self)
                self._cause = "the runtime has closed the connection"
            except WireError as error:
                self._cause = str(error)
            finally:
                was_connected = self._connected.is_set()
                self._connected.clear()
            if was_connected:
                reported = ""
                log.info("NRI: %s", self._cause)
            elif reported != self._cause:
                reported = self._cause
                log.warning("%s", self._problem())
                if self._context.events and not self._tried.is_set():
                    await self._context.events.warn_node("NRIDisabled", self._problem())
            self._tried.set()
            await asyncio.sleep(self._context.settings.timings.nri_retry)

    def _problem(self) -> str:
        if self._connected.is_set():
            return ""
        return f"the driver needs the container runtime's NRI, but {self._cause}. {_SETTING}"

    async def _wait(self, event: asyncio.Event) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(self._context.settings.timings.nri_wait):
                await event.wait()


def _too_slow(seconds: float) -> str:
    return f"adjust_container() is too slow for the runtime's plugin_request_timeout of {round(seconds, 1):g} s"
