"""Watches what the fault controller needs, cut down so that 5,000 nodes fit in memory."""

import asyncio
import dataclasses
import logging
from collections import Counter, defaultdict
from collections.abc import AsyncIterator, Callable, Iterable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Self

from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports, ReportCache
from kubedevice.faults.cards import PublishedDevice, published_in
from kubedevice.faults.reports import ReportError, Topology
from kubedevice.faults.rules import OWNER, TAINT_PREFIX, Policy, fault_in
from kubedevice.faults.sources import TOPOLOGY, Part, home_of, last_written, source_of, watched
from kubedevice.kube import ApiError, Client, Informer, NoResourceMatch
from kubedevice.kube.config_maps import CachedConfigMap
from kubedevice.model.core import ConfigMap, Node, NodeSpec
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.releases import RELEASES, Release
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice, SliceDevice
from kubedevice.system.clock import steady_clock
from kubedevice.system.tasks import Background

log = logging.getLogger(__name__)


class Timings(NamedTuple):
    """How long the fault controller waits, in seconds. Tests pass shorter times."""

    catch_up: float = 5.0
    """For the watch to show a report as the server has it."""
    confirm_again: float = 5.0
    """Before it asks again about a report that the server did not confirm."""
    discovery: float = 60.0
    """Between checks of whether the cluster serves DeviceTaintRules."""
    restart: float = 2.0
    """Before a leader that could not list its objects tries again."""


TIMINGS = Timings()
_CONFIRMED_SECONDS = 1.0
"""An aggregate is large, and many of its nodes may recover at once."""


def _trimmed(config_map: ConfigMap) -> ConfigMap:
    times = tuple({"time": each.get("time")} for each in config_map.metadata.managed_fields)
    return replace(config_map, metadata=replace(config_map.metadata, managed_fields=times, annotations={}))


class ReportFeed:
    """Keeps a cluster's fault reports current, by node.

    Entering lists the reports, or raises ApiError. `on_news` is called with each node whose reports changed.
    """

    def __init__(
        self,
        client: Client,
        *,
        clusterd: bool = False,
        verify: bool = True,
        on_news: Callable[[str], object] = lambda node: None,
        clock: Callable[[], float] | None = None,
        timings: Timings = TIMINGS,
    ) -> None:
        clock = clock or steady_clock()
        self.cache = ReportCache(verify, clusterd)
        self._on_news, self._clock, self._timings = on_news, clock, timings
        namespace, label = watched(clusterd)
        self._informer = Informer(client, ConfigMap, namespace, "", self._changed, label_selector=label, keep=_trimmed)
        self._client, self._clusterd = client, clusterd
        self._confirmed: dict[str, float] = {}
        self._has_listed = False
        self._topology_source = CachedConfigMap(client, *TOPOLOGY, clock=clock)
        self._topology: tuple[ConfigMap | None, Topology] = None, Topology()

    async def __aenter__(self) -> Self:
        await self._informer.__aenter__()
        self._has_listed = True
        return self

    async def __aexit__(self, *details: object) -> None:
        await self._informer.__aexit__(*details)

    def look_up(self, nodes: Iterable[str]) -> dict[str, NodeReports]:
        """The latest reports of these nodes."""
        return self.cache.look_up(nodes)

    async def is_current(self, node: str, parts: Iterable[Part]) -> bool:
        """Whether the server confirms what we have of these reports, or that there are none.

        A watch can fail or lag, and it reports as deleted an object that has only lost its label.
        """
        try:
            async with asyncio.timeout(self._timings.catch_up):
                for name in {name for part in parts for name in self._config_maps_with(node, part)}:
                    await self._catch_up(name)
        except (ApiError, TimeoutError) as error:
            log.warning(
                "cannot confirm the reports of %s: %s", node, str(error) or "our watch does not show the latest"
            )
            return False
        return True

    def _config_maps_with(self, node: str, part: Part) -> list[str]:
        """The names of the ConfigMaps that would have the report."""
        if not self._clusterd:
            return [(part if part is Part.NODE else Part.DEVICE).prefix + node]
        if owner := self.cache.owner_of(part, node):
            return [owner]
        return [each.name for each in self._informer.objects.values() if source_of(each) == (part, "")]

    async def _catch_up(self, name: str) -> None:
        began, namespace = self._clock(), home_of(name)
        if name in self._confirmed and began - self._confirmed[name] < _CONFIRMED_SECONDS:
            return
        listed = await self._client.list(ConfigMap, namespace, field_selector=f"metadata.name={name}")

        def has_caught_up() -> bool:
            ours = self._informer.objects.get((namespace, name))
            if not (ours and listed):
                return not ours and not listed
            return int(ours.metadata.resource_version) >= int(listed[0].metadata.resource_version)

        await self._informer.until(has_caught_up)
        if self._clusterd:
            self._confirmed[name] = began

    async def topology(self) -> Topology:
        """The cluster's topology, at most a minute old.

        It is empty if the cluster has none, and a malformed one leaves the last good one.
        """
        source, (read_from, topology) = await self._topology_source.get(), self._topology
        if source != read_from:
            try:
                topology = Topology.read(source.data) if source else Topology()
            except ReportError as error:
                log.warning("the topology is ignored: %s", error)
            self._topology = source, topology
        return topology

    def _changed(self, old: ConfigMap | None, new: ConfigMap | None) -> None:
        if changed := new or old:
            now = self._clock()
            # A report is no fresher for our having just started.
            heard = now if self._has_listed else min(now, last_written(changed) or now)
            update = self.cache.apply(changed, heard) if new else self.cache.remove(changed, now)
            for rejection in update.rejections:
                log.warning("a report is ignored: %s", rejection.message)
            for remark in update.remarks:
                log.warning("%s", remark)
            for node in update.nodes:
                self._on_news(node)


def _identity_of(obj: Object) -> ObjectMeta:
    meta = obj.metadata
    return ObjectMeta(meta.name, namespace=meta.namespace, uid=meta.uid, resource_version=meta.resource_version)


def _bare_node(node: Node) -> Node:
    ours = tuple(each for each in node.spec.taints if each.key.startswith(TAINT_PREFIX))
    return Node(_identity_of(node), NodeSpec(taints=ours))


def _bare_slice(source: ResourceSlice) -> ResourceSlice:
    devices = (
        SliceDevice(d.name, {k: v for k, v in d.attributes.items() if k.endswith("physicId")})
        for d in source.spec.devices
    )
    return ResourceSlice(_identity_of(source), replace(source.spec, devices=tuple(devices), shared_counters=()))


class Informers:
    """Keeps the reports, nodes, slices and our own rules current, and calls `on_news` with each node that changed."""

    def __init__(
        self,
        client: Client,
        policy: Policy,
        clusterd: bool,
        on_news: Callable[[str], None],
        clock: Callable[[], float],
        timings: Timings,
    ) -> None:
        self._client, self._on_news, self._timings = client, on_news, timings
        self.reports = ReportFeed(
            client, clusterd=clusterd, verify=policy.verify, on_news=on_news, clock=clock, timings=timings
        )
        self.cache = self.reports.cache
        self.release: Release | None = None
        """As far as rules go. None if the cluster serves none."""
        self.rules: dict[str, dict[str, DeviceTaintRule]] = defaultdict(dict)
        """Our own, by node and name."""
        self._slices: dict[str, dict[str, ResourceSlice]] = defaultdict(dict)
        self._nodes = Informer(client, Node, on_change=self._node_changed, keep=_bare_node)
        of_driver = f"spec.driver={policy.driver}"
        self._published = Informer(
            client, ResourceSlice, "", of_driver, self._slice_changed, keep=_bare_slice, optional=True
        )
        self._own_rules = Informer(
            client, DeviceTaintRule, on_change=self._rule_changed, label_selector="=".join(OWNER), optional=True
        )

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        """Lists everything, and watches it until the block ends."""
        self.release = await rules_release(self._client)
        async with self._published, self._own_rules, self._nodes, self.reports, Background() as background:
            background.start(self._follow_release())
            yield

    async def _follow_release(self) -> None:
        """An upgrade may turn rules on, or allow another effect."""
        while True:
            await asyncio.sleep(self._timings.discovery)
            with suppress(ApiError):
                if (release := await rules_release(self._client)) and release != self.release:
                    self.release = release
                    for node in self.cache.nodes | self.rules.keys():
                        self._on_news(node)

    def node(self, name: str) -> Node | None:
        """The node, with only our taints on it."""
        return self._nodes.objects.get(("", name))

    def node_names(self) -> set[str]:
        return {name for _, name in self._nodes.objects}

    def published(self, node: str) -> list[PublishedDevice]:
        return [each for source in self._slices.get(node, {}).values() for each in published_in(source)]

    def whole_pools(self, node: str) -> set[str]:
        """The node's pools that have all their slices. A kubelet that starts deletes them, and they return singly."""
        counts = Counter(each.spec.pool for each in self._slices.get(node, {}).values())
        lacking = {pool.name for pool, count in counts.items() if count < pool.resource_slice_count}
        return {pool.name for pool in counts} - lacking

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if (node := new or old) and (not old or not new or old.spec != new.spec):
            self._on_news(node.name)

    def _slice_changed(self, old: ResourceSlice | None, new: ResourceSlice | None) -> None:
        if source := new or old:
            node = source.spec.node_name or source.spec.pool.name
            self._slices[node].pop(source.name, None)
            self._slices[node].update({source.name: new} if new else {})
            self._on_news(node)

    def _rule_changed(self, old: DeviceTaintRule | None, new: DeviceTaintRule | None) -> None:
        if old and (found := fault_in(old)):
            self.rules[found[0]].pop(old.name, None)
            self._on_news(found[0])
        if new and (found := fault_in(new)):
            self.rules[found[0]][new.name] = new
            self._on_news(found[0])


async def rules_release(client: Client) -> Release | None:
    """The cluster's release, with only the version in which it serves DeviceTaintRules. None if it serves none.

    A server that does not tell its release is taken for the oldest that has that version.
    """
    try:
        version = await client.version_of(DeviceTaintRule)
    except NoResourceMatch:
        return None
    known = (await client.release(), *RELEASES.values())
    release = next(each for each in known if each and version in each.versions_of("devicetaintrules"))
    return dataclasses.replace(release, resources={version: ("devicetaintrules",)})
