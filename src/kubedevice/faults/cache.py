"""The latest good reports of each node. A bad or older one changes nothing."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from kubedevice.faults.reports import DeviceInfo, NodeInfo, ReportError, SwitchInfo
from kubedevice.faults.sources import (
    CheckCodeError,
    Part,
    Report,
    Source,
    read_per_node,
    read_record,
    records_of,
    source_of,
)
from kubedevice.model.core import ConfigMap
from kubedevice.model.phrases import some

STALE_SECONDS = 900.0
"""The device plugin writes at least every five minutes."""
_MOVING_SECONDS = 30.0
"""A node that has left one of ClusterD's shards may be about to appear in another."""

Cause = Literal["malformed", "check-code", "older"]


class Rejection(NamedTuple):
    """Why a report was ignored."""

    cause: Cause
    message: str


class CacheUpdate(NamedTuple):
    """What one ConfigMap did to the cache: the nodes that it bore on, and what was wrong with it."""

    nodes: list[str]
    rejections: list[Rejection]
    remarks: list[str]
    """On what was not understood in a report that is used."""


@dataclass(slots=True)
class _Entry:
    report: Report
    owner: str
    """The ConfigMap's name."""
    uid: str
    heard: float
    """When its time last moved on, by our own clock."""
    text_hash: int = 0


@dataclass(frozen=True)
class NodeReports:
    """The latest reports of one node, each of which is None if we have none."""

    device: DeviceInfo | None = None
    switch: SwitchInfo | None = None
    node: NodeInfo | None = None
    uids: dict[Part, str] = field(default_factory=dict)
    stale_at: float | None = None
    """When the device info goes stale, unless more comes."""
    unreadable: frozenset[Part] = frozenset()
    """Parts whose latest report we lack, though one may well exist."""
    moving_until: dict[Part, float] = field(default_factory=dict)
    """For parts that have left a shard: until when their absence means nothing."""


def is_older(report: Report, time: int) -> bool:
    """Whether the report is from before that time. Only node and switch info may come without a time."""
    return report.update_time < time and (report.update_time != 0 or isinstance(report, DeviceInfo))


def unknown_cards(node: str, names: Iterable[str]) -> str:
    """The message for names that do not tell which card is meant."""
    return f"cannot tell which card of {node} is meant by {_quoted(names)}; a card's name is FAMILY-NUMBER"


def _quoted(texts: Iterable[str]) -> str:
    return some([repr(each[:80]) for each in sorted(texts)])


class ReportCache:
    """Keeps the latest good reports of each node, from its own ConfigMaps or from ClusterD's aggregates."""

    def __init__(self, verify: bool = True, clusterd: bool = False) -> None:
        self._verify = verify
        self._entries: dict[Part, dict[str, _Entry]] = {part: {} for part in Part}
        self._by_shard: dict[str, set[str]] = {}
        self._gone: dict[str, dict[Part, float]] = {}
        """By node: from when each part that was removed counts as absent."""
        self._unreadable: dict[str, set[Source]] = {}
        """By ConfigMap."""
        self._unreadable_sources = Counter[Source]()
        self._without_aggregate = set(Part) if clusterd else set()
        """ClusterD blanks an aggregate that has nothing to say, so one that is missing tells of no recovery."""
        self.rejected = Counter[Cause]()

    @property
    def nodes(self) -> set[str]:
        lost = {node for node, parts in self._gone.items() if Part.DEVICE in parts}
        return lost.union(*self._entries.values())

    def look_up(self, nodes: Iterable[str]) -> dict[str, NodeReports]:
        return {node: self.of(node) for node in nodes}

    def of(self, node: str) -> NodeReports:
        entries = {part: each[node] for part, each in self._entries.items() if node in each}
        reports: dict[str, Any] = {part.value: entry.report for part, entry in entries.items()}
        gone = {part: time for part, time in self._gone.get(node, {}).items() if part not in entries}
        return NodeReports(
            **reports,
            uids={part: entry.uid for part, entry in entries.items()},
            stale_at=entries[Part.DEVICE].heard + STALE_SECONDS if Part.DEVICE in entries else gone.get(Part.DEVICE),
            unreadable=frozenset(part for part in Part if self._is_unreadable(part, node)),
            moving_until=gone,
        )

    def owner_of(self, part: Part, node: str) -> str:
        """The name of the ConfigMap from which we have the report, or nothing."""
        return entry.owner if (entry := self._entries[part].get(node)) else ""

    def _is_unreadable(self, part: Part, node: str) -> bool:
        if owner := self.owner_of(part, node):
            rejected = self._unreadable.get(owner)
            return rejected is not None and any(Source(each, name) in rejected for each in Part for name in (node, ""))
        return part in self._without_aggregate or any(
            self._unreadable_sources[Source(part, name)] for name in (node, "")
        )

    def apply(self, config_map: ConfigMap, now: float | None) -> CacheUpdate:
        """Takes in a new or changed ConfigMap. Without `now`, a report counts as heard at its own time."""
        update, source = CacheUpdate([], [], []), source_of(config_map)
        if source is None:
            return update
        self._forget_rejections(config_map.name, update)
        try:
            if source.node:
                reports = read_per_node(config_map, source.part, self._verify)
                entries = {part: self._entry(config_map, each, now) for part, each in reports.items()}
                if self._is_current(source.part, source.node, entries[source.part], update):
                    for part, entry in entries.items():
                        self._store(part, source.node, entry, update)
            else:
                self._apply_shard(config_map, source.part, now, update)
        except ReportError as error:
            self._reject(config_map, source, error, update)
        return update

    def remove(self, config_map: ConfigMap, now: float) -> CacheUpdate:
        update, source = CacheUpdate([], [], []), source_of(config_map)
        if source is not None:
            self._forget_rejections(config_map.name, update)
            nodes = [source.node] if source.node else self._by_shard.pop(config_map.name, set())
            if not source.node:
                self._without_aggregate.add(source.part)
            for node in nodes:
                self._drop(config_map.name, node, now, update)
        return update

    def forget(self, node: str) -> None:
        """The node has left the cluster, so the loss of its report means nothing."""
        self._gone.pop(node, None)

    def _apply_shard(self, config_map: ConfigMap, part: Part, now: float | None, update: CacheUpdate) -> None:
        records, strays = records_of(config_map, part)
        if strays:
            error = ReportError(f"the key of a record must be {part.prefix}NODE, unlike {_quoted(strays)}")
            self._reject(config_map, Source(part, ""), error, update)
        if part in self._without_aggregate:
            self._without_aggregate.remove(part)
            update.nodes.extend(self.nodes.union(self._gone))
        for node, record in records.items():
            known, text_hash = self._entries[part].get(node), hash(bytes(record))
            if known and (known.text_hash, known.owner) == (text_hash, config_map.name):
                continue
            try:
                entry = self._entry(config_map, read_record(part, record), now)
            except ReportError as error:
                self._reject(config_map, Source(part, node), ReportError(f"for {node}, {error}"), update)
                continue
            entry.text_hash = text_hash
            if self._is_current(part, node, entry, update):
                self._store(part, node, entry, update)
        missing = self._by_shard.get(config_map.name, set()) - records.keys()
        self._by_shard[config_map.name] = set(records)
        if strays:  # any of which may be the record of a missing node
            self._by_shard[config_map.name] |= missing
        else:
            for node in missing:
                self._drop(config_map.name, node, now, update)

    def _entry(self, config_map: ConfigMap, report: Report, now: float | None) -> _Entry:
        return _Entry(report, config_map.name, config_map.metadata.uid, report.update_time if now is None else now)

    def _is_current(self, part: Part, node: str, entry: _Entry, update: CacheUpdate) -> bool:
        """An object that was made anew may come from a clock that was set back."""
        known = self._entries[part].get(node)
        if not known or not is_older(entry.report, known.report.update_time):
            return True
        if known.owner == entry.owner:
            if known.uid != entry.uid:
                return True
            behind = known.report.update_time - entry.report.update_time
            self._count(
                Rejection("older", f"{entry.owner}: the report for {node} is {behind} s older than the last"), update
            )
        return False

    def _store(self, part: Part, node: str, entry: _Entry, update: CacheUpdate) -> None:
        known = self._entries[part].get(node)
        if known and known.report.update_time == entry.report.update_time:
            entry.heard = known.heard
        self._entries[part][node] = entry
        if isinstance(entry.report, DeviceInfo) and entry.report.unknown_names:
            update.remarks.append(f"{entry.owner}: {unknown_cards(node, entry.report.unknown_names)}")
        update.nodes.append(node)

    def _drop(self, owner: str, node: str, now: float | None, update: CacheUpdate) -> None:
        is_shard = owner.startswith("cluster-info-") and not owner.endswith("-cm")
        for part, entries in self._entries.items():
            if node in entries and entries[node].owner == owner:
                del entries[node]
                self._gone.setdefault(node, {})[part] = 0 if now is None else now + _MOVING_SECONDS * is_shard
        update.nodes.append(node)

    def _forget_rejections(self, name: str, update: CacheUpdate) -> None:
        for source in self._unreadable.pop(name, ()):
            self._unreadable_sources[source] -= 1
            update.nodes.extend([source.node] if source.node else self.nodes)

    def _reject(self, config_map: ConfigMap, source: Source, error: ReportError, update: CacheUpdate) -> None:
        self._unreadable.setdefault(config_map.name, set()).add(source)
        update.nodes.extend([source.node] if source.node else self._by_shard.get(config_map.name, ()))
        self._unreadable_sources[source] += 1
        cause: Cause = "check-code" if isinstance(error, CheckCodeError) else "malformed"
        self._count(Rejection(cause, f"{config_map.name}: {error}"), update)

    def _count(self, rejection: Rejection, update: CacheUpdate) -> None:
        self.rejected[rejection.cause] += 1
        update.rejections.append(rejection)
