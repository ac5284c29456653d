"""A cluster's fault reports by node, kept current."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from typing import Self

from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports, ReportCache
from kubedevice.faults.gojson import ReportError
from kubedevice.faults.reports import Topology
from kubedevice.faults.sources import TOPOLOGY, Part, home_of, last_written, source_of, watched
from kubedevice.kube import ApiError, Client, Informer
from kubedevice.kube.config_maps import CachedConfigMap
from kubedevice.model.coordination import ConfigMap
from kubedevice.system.clock import steady_clock

log = logging.getLogger(__name__)

_CATCH_UP_SECONDS = 5.0
_CONFIRMED_SECONDS = 1.0
"""An aggregate is large, and many of its nodes may recover at once."""


def _trimmed(config_map: ConfigMap) -> ConfigMap:
    times = tuple({"time": each.get("time")} for each in config_map.metadata.managed_fields)
    return replace(config_map, metadata=replace(config_map.metadata, managed_fields=times, annotations={}))


class ReportFeed:
    """Entering has listed the reports, or raises ApiError. `on_news` is told each node whose reports changed."""

    def __init__(
        self,
        client: Client,
        *,
        clusterd: bool = False,
        verify: bool = True,
        on_news: Callable[[str], object] = lambda node: None,
        clock: Callable[[], float] | None = None,
    ) -> None:
        clock = clock or steady_clock()
        self.cache = ReportCache(verify, clusterd)
        self._on_news, self._clock = on_news, clock
        namespace, label = watched(clusterd)
        self._informer = Informer(
            client,
            ConfigMap,
            namespace,
            on_change=self._changed,
            label_selector=label,
            keep=_trimmed,
        )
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
        return self.cache.look_up(nodes)

    async def is_current(self, node: str, parts: Iterable[Part]) -> bool:
        """Whether the server confirms what we have of these reports, or that there are none.

        A watch can fail or lag, and it reports as deleted an object that has only lost its label.
        """
        try:
            async with asyncio.timeout(_CATCH_UP_SECONDS):
                for name in {name for part in parts for name in self._carriers(node, part)}:
                    await self._catch_up(name)
        except (ApiError, TimeoutError) as error:
            log.warning(
                "cannot confirm the reports of %s: %s", node, str(error) or "our watch does not show the latest"
            )
            return False
        return True

    def _carriers(self, node: str, part: Part) -> list[str]:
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
        """At most a minute old. Empty if the cluster has none; a malformed one leaves the last good one."""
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
            effect = self.cache.apply(changed, heard) if new else self.cache.remove(changed, now)
            for rejection in effect.rejections:
                log.warning("a report is ignored: %s", rejection.message)
            for remark in effect.remarks:
                log.warning("%s", remark)
            for node in effect.nodes:
                self._on_news(node)
