"""Picks each container's devices when its pod is admitted, allocates them, and remembers the plugins' answers."""

import asyncio
import contextlib
import itertools
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from kubedevice.kubelet.devices.checkpoint import (
    FILE_NAME,
    Assignment,
    Assignments,
    encode_assignments,
    read_assignments,
)
from kubedevice.kubelet.devices.endpoints import DevicePlugins, Resource
from kubedevice.kubelet.state_file import StateFile
from kubedevice.kubelet.timings import Timings
from kubedevice.model.core import Container, Pod
from kubedevice.wire.values import WireError

_MOST_NUMA_NODES = 8
"""Beyond so many there are too many sets to try, and only single nodes are."""


class Need(NamedTuple):
    """What one container needs of one resource, and what there is to choose from."""

    total: int
    reused: Sequence[str]
    """From the pod's init containers. They are taken first."""
    free: Mapping[str, tuple[int, ...]]
    """With the NUMA nodes of each."""
    reused_on: Sequence[tuple[int, ...]] = ()

    @property
    def missing(self) -> int:
        return self.total - len(self.reused)

    def on(self, numa_nodes: Collection[int]) -> list[str]:
        return [each for each, nodes in self.free.items() if any(node in numa_nodes for node in nodes)]

    def fits(self, numa_nodes: Collection[int]) -> bool:
        covers_reused = all(any(node in numa_nodes for node in nodes) for nodes in self.reused_on if nodes)
        return covers_reused and len(self.on(numa_nodes)) >= self.missing


class Shortlist(NamedTuple):
    """The devices that a container may get. `taken` is settled, and the rest come from `candidates`."""

    taken: list[str]
    candidates: list[str]


def affinity(needs: Iterable[Need]) -> Collection[int]:
    """The fewest and lowest NUMA nodes that serve all of a container's needs. One without topology has no say."""
    placed = [each for each in needs if any(each.free.values()) or any(each.reused_on)]
    nodes = sorted({node for each in placed for nodes in (*each.free.values(), *each.reused_on) for node in nodes})
    sizes = range(1, len(nodes)) if len(nodes) <= _MOST_NUMA_NODES else (1,)
    sets = (each for size in sizes for each in sorted(itertools.combinations(nodes, size), key=lambda s: s[::-1]))
    return next((each for each in sets if all(need.fits(each) for need in placed)), nodes)


def shortlist(need: Need, numa_nodes: Collection[int], must_align: bool) -> Shortlist:
    """Aligned devices come first. With `must_align`, the plugin's preference cannot overrule that."""
    aligned = need.on(numa_nodes)
    aligned_first = list(dict.fromkeys([*aligned, *need.free]))
    if not must_align:
        return Shortlist([*need.reused], aligned_first)
    if len(aligned) > need.missing:
        return Shortlist([*need.reused], aligned)
    return Shortlist([*need.reused, *aligned], aligned_first[len(aligned) :])


PRE_START_SECONDS = 30.0


def choose(offered: Shortlist, count: int, preferred: Sequence[str]) -> list[str]:
    """Picks the devices: those that are settled, then the candidates that the plugin prefers, then the others."""
    allowed = set(offered.candidates)
    ranked = [*offered.taken, *(each for each in preferred if each in allowed), *offered.candidates]
    return list(dict.fromkeys(ranked))[:count]


class Rejected(Exception):
    """The pod cannot have its devices, and fails for good."""


class PluginError(Exception):
    """The pod cannot start now. A retry may help."""


class DeviceManager:
    """Admits pods that ask for the resources of device plugins, and keeps track of their devices."""

    def __init__(
        self,
        directory: Path,
        call_timeout: float,
        must_align: bool,
        on_change: Callable[[bool], None],
        timings: Timings,
    ) -> None:
        self.plugins = DevicePlugins(directory, self._plugins_changed, timings)
        self.assignments: Assignments = {}
        self._path = directory / FILE_NAME
        self._file = StateFile(self._path, self._encode)
        self._call_timeout, self._must_align, self._on_change = call_timeout, must_align, on_change
        self._admitting = asyncio.Lock()
        self._news = asyncio.Event()

    @contextlib.asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        self.assignments, names = read_assignments(self._path)
        try:
            async with self.plugins.background:
                self.plugins.expect(sorted(names))
                yield
        finally:
            self._file.flush()

    def assigned(self, pod_uid: str, container_name: str) -> Mapping[str, Assignment]:
        return self.assignments.get(pod_uid, {}).get(container_name, {})

    async def admit(self, pod: Pod) -> None:
        """Raises Rejected or PluginError. What an earlier kubelet assigned stays, and its plugin is not asked again."""
        names = {name for each in (*pod.spec.init_containers, *pod.spec.containers) for name in self._wants(pod, each)}
        if not names:
            return
        await self._await_return(names)
        async with self._admitting:
            reusable: dict[str, list[str]] = {name: [] for name in names}
            for container, ends in _in_order(pod):
                await self._serve(pod, container, reusable)
                for name, assignment in self.assigned(pod.metadata.uid, container.name).items():
                    others = [each for each in reusable.get(name, ()) if each not in assignment.ids]
                    reusable[name] = [*assignment.ids, *others] if ends else others

    async def pre_start(self, pod_uid: str, container_name: str) -> None:
        """Raises PluginError."""
        for name, assignment in self.assigned(pod_uid, container_name).items():
            resource = self.plugins.resources.get(name)
            if not resource or not resource.options.pre_start:
                continue
            if not resource.client:
                raise PluginError(f"the device plugin for {name} is not running")
            try:
                await resource.client.pre_start([*assignment.ids], min(self._call_timeout, PRE_START_SECONDS))
            except WireError as error:
                raise PluginError(f"the device plugin for {name} failed: {error}") from None

    def release(self, pod_uid: str) -> None:
        """Frees the pod's devices. As on a real node, no plugin hears of it, and the next write records it."""
        self.assignments.pop(pod_uid, None)

    def _wants(self, pod: Pod, container: Container) -> dict[str, int]:
        """Any other extended resource is served through DRA, or is only a number on the Node."""
        extended = pod.status.extended_resource_claim_status
        mappings = extended.request_mappings if extended else ()
        through_dra = {each.resource_name for each in mappings if each.container_name == container.name}
        held = self.assigned(pod.metadata.uid, container.name)
        return {
            name: int(amount)
            for name, amount in sorted(container.resources.limits.items())
            if (name in self.plugins.resources or name in held) and name not in through_dra and amount.nanos > 0
        }

    async def _await_return(self, names: set[str]) -> None:
        def absent() -> list[str]:
            return sorted(name for name, each in self.plugins.resources.items() if each.awaited and name in names)

        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(self._call_timeout):
                while absent():
                    await self._news.wait()
        if absent():
            raise PluginError(f"the device plugin for {absent()[0]} has not registered since the kubelet started")

    async def _serve(self, pod: Pod, container: Container, reusable: Mapping[str, Sequence[str]]) -> None:
        held = self.assigned(pod.metadata.uid, container.name)
        needs = {}
        for name, count in self._wants(pod, container).items():
            if name not in held:
                needs[name] = self._need(name, count, reusable.get(name, ())[:count])
            elif lost := held[name].ids.keys() - self._resource(name).healthy.keys():
                raise Rejected(f"the pod's devices of {name} are no longer healthy: {', '.join(sorted(lost))}")
        numa_nodes = affinity(needs.values())
        for name, need in needs.items():
            assignment = await self._allocate(name, need.total, shortlist(need, numa_nodes, self._must_align))
            self.assignments.setdefault(pod.metadata.uid, {}).setdefault(container.name, {})[name] = assignment
            self._file.save()

    def _resource(self, name: str) -> Resource:
        return self.plugins.resources.get(name) or Resource()

    def _need(self, name: str, count: int, reused: Sequence[str]) -> Need:
        resource = self._resource(name)
        containers = (each for pod in self.assignments.values() for each in pod.values() if name in each)
        in_use = {device_id for each in containers for device_id in each[name].ids}
        free = {key: each.numa_nodes or () for key, each in resource.healthy.items() if key not in in_use}
        if len(reused) + len(free) < count:
            raise Rejected(
                f"it asks for {count} of {name}, and the node has {len(reused) + len(free)} healthy and free"
            )
        return Need(count, reused, free, [_numa_nodes(resource, each) for each in reused])

    async def _allocate(self, name: str, count: int, offered: Shortlist) -> Assignment:
        resource = self._resource(name)
        if not (client := resource.client):
            raise Rejected(f"the device plugin for {name} is not running")
        try:
            preferred = []
            if resource.options.preference and len(offered.taken) < count:
                available = [*offered.taken, *offered.candidates]
                preferred = await client.prefer(available, offered.taken, count, self._call_timeout)
            ids = choose(offered, count, preferred)
            answers = await client.allocate([ids], self._call_timeout)
        except WireError as error:
            raise Rejected(f"the device plugin for {name} failed: {error}") from None
        if not answers:
            raise Rejected(f"the device plugin for {name} answered Allocate for no container")
        return Assignment({each: _numa_nodes(resource, each) for each in ids}, answers[0])

    def _plugins_changed(self, is_first_list: bool) -> None:
        self._file.rewrite()  # as a real kubelet does on each list, by which a plugin can have it brought up to date
        self._news.set()
        self._news.clear()
        self._on_change(is_first_list)

    def _encode(self) -> bytes:
        healthy = {name: each.healthy for name, each in self.plugins.resources.items()}
        return encode_assignments(self.assignments, healthy)


def _in_order(pod: Pod) -> Iterator[tuple[Container, bool]]:
    """Each container, with whether it ends before the next one starts and so can hand on its devices."""
    yield from ((each, not each.is_sidecar) for each in pod.spec.init_containers)
    yield from ((each, False) for each in pod.spec.containers)


def _numa_nodes(resource: Resource, device_id: str) -> tuple[int, ...]:
    return (device_id in resource.devices and resource.devices[device_id].numa_nodes) or ()
