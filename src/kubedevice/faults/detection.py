"""Finds the faults that a node's reports show, and decides when one has ended.

Only a readable report that says so ends a fault.
"""

from collections.abc import Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports, is_older
from kubedevice.faults.card_names import Card
from kubedevice.faults.reports import Alarm, DeviceInfo, NodeInfo, SwitchInfo
from kubedevice.faults.sources import Part

Severity = Literal["", "None", "NoSchedule", "NoExecute"]
"""A taint's effect, or nothing for a harmless report."""
_RISING: tuple[Severity, ...] = ("", "None", "NoSchedule", "NoExecute")

UNKNOWN_CARD = "unknown-card"
"""The key of a fault whose card we cannot tell from its name. It closes all of the node's cards, and evicts nobody."""

_HARMLESS = ("NotHandleFault", "NormalNPU", "NormalNetwork", "NotHandle")
# In upstream's rising order. A level that is not here is judged by the list of unhealthy cards.
_CARD_LEVELS: dict[str, tuple[str, Severity]] = {
    "SubHealthFault": ("degraded", "None"),
    "RestartRequest": ("fault", "NoExecute"),
    "RestartBusiness": ("fault", "NoExecute"),
    "RestartNPU": ("fault", "NoExecute"),
    "PreSeparateNPU": ("fault", "NoSchedule"),
    "SeparateNPU": ("fault", "NoExecute"),
    "ManuallySeparateNPU": ("isolated", "NoExecute"),
}
_NODE_LEVELS: dict[str, Severity] = {"PreSeparateFault": "NoSchedule", "SeparateFault": "NoExecute"}
_SWITCH_LEVELS: dict[str, Severity] = {
    "PreSeparate": "NoSchedule",
    "RestartRequest": "NoExecute",
    "Separate": "NoExecute",
}


class FaultId(NamedTuple):
    """What tells a fault from the others on its node."""

    card: int | None
    """None for the whole node."""
    key: str
    """Of its taint, without the prefix."""

    @property
    def part(self) -> Part:
        """The report that tells of it."""
        if self.card is not None or self.key in ("stale", UNKNOWN_CARD):
            return Part.DEVICE
        return Part.NODE if self.key == "node" else Part.SWITCH


class Fault(Struct, frozen=True, gc=False):
    """A fault of one card or of a whole node, with the taint effect that it calls for."""

    card: Card | None
    key: str
    level: str
    severity: Severity
    codes: tuple[str, ...] = ()
    since: float = 0
    """When it was raised, in Unix seconds, or zero."""
    reported: int = 0
    """The time of a report that showed it. No older one from the same object can end it."""
    uid: str = ""
    well_since: float | None = None
    """Since when reports have not shown it, during the hold-down."""

    @property
    def id(self) -> FaultId:
        return FaultId(self.card.id if self.card else None, self.key)

    def is_milder_than(self, other: "Fault") -> bool:
        return _RISING.index(self.severity) < _RISING.index(other.severity)


def find_faults(reports: NodeReports) -> dict[FaultId, Fault]:
    """The faults that the reports show. Several with the same id become the worst of them."""
    found: dict[FaultId, Fault] = {}
    for part, report, faults in (
        (Part.DEVICE, reports.device, _card_faults(reports.device) if reports.device else ()),
        (Part.SWITCH, reports.switch, _switch_faults(reports.switch) if reports.switch else ()),
        (Part.NODE, reports.node, _node_faults(reports.node) if reports.node else ()),
    ):
        for fault in faults:
            time = report.update_time if report else 0
            fault = replace(fault, reported=time, uid=reports.uids.get(part, ""))
            found[fault.id] = _merged(found[fault.id], fault) if fault.id in found else fault
    return {id: each if each.since else replace(each, since=each.reported) for id, each in found.items()}


def _merged(one: Fault, other: Fault) -> Fault:
    order = list(_CARD_LEVELS)
    worse = max(one, other, key=lambda f: (_RISING.index(f.severity), order.index(f.level) if f.level in order else -1))
    since = min(filter(None, (one.since, other.since)), default=0)
    return replace(worse, codes=tuple(sorted({*one.codes, *other.codes})), since=since)


def _fault(card: Card | None, key: str, level: str, severity: Severity, alarms: Iterable[Alarm]) -> Fault:
    alarms = list(alarms)
    since = min((each.raised for each in alarms if each.raised), default=0)
    return Fault(card, key, level, severity, tuple(sorted({each.code for each in alarms})), since)


def _card_faults(info: DeviceInfo) -> Iterator[Fault]:
    explained = {card.id for card in info.separated}
    unknown = set(info.unknown_closed)
    for entry in info.entries:
        # An entry's PreSeparateNPU can hide a level that moves work, so each code's own counts too.
        levels = {entry.level, *(each.level for each in entry.alarms if each.level)} - set(_HARMLESS)
        if (card := entry.card) is None:
            # An entry with neither a name nor a level is how the node as a whole is mentioned.
            if entry.type != "CardNetworkUnhealthy" and (levels if entry.name else any(levels)):
                unknown.add(entry.name or "no name")
            continue
        if entry.type == "CardNetworkUnhealthy":
            # Only the list decides.
            is_listed = card.is_among(info.network_unhealthy)
            yield _fault(
                card, "network" if is_listed else "", entry.level, "NoSchedule" if is_listed else "", entry.alarms
            )
            continue
        if not levels:
            yield _fault(card, "", entry.level, "", entry.alarms)
        for level in sorted(levels):
            key, severity = _CARD_LEVELS.get(level) or (
                "fault",
                "NoExecute" if card.is_among(info.unhealthy) else "NoSchedule",
            )
            explained.update([card.id] if key != "degraded" else [])
            yield _fault(card, key, level or "Unknown", severity, entry.alarms)
    yield from (
        Fault(card, "fault", "Unhealthy", "NoExecute") for card in sorted(info.unhealthy) if card.id not in explained
    )
    yield from (Fault(card, "isolated", "ManuallySeparateNPU", "NoExecute") for card in info.separated)
    yield from (Fault(card, "resetting", "Recovering", "NoSchedule") for card in info.recovering)
    yield from (Fault(card, "network", "NetworkUnhealthy", "NoSchedule") for card in info.network_unhealthy)
    if unknown:
        yield Fault(None, UNKNOWN_CARD, "UnknownCard", "NoSchedule", tuple(sorted(unknown)))


def _by_status(key: str, status: str, alarms: Iterable[Alarm]) -> Iterator[Fault]:
    """Only where no level explains it: ClusterD rewrites the status of a pre-separated node by whether it is busy."""
    severities: dict[str, Severity] = {"UnHealthy": "NoExecute", "PreSeparate": "NoSchedule"}
    if status in severities:
        yield _fault(None, key, status, severities[status], alarms)


def _switch_faults(info: SwitchInfo) -> Iterator[Fault]:
    levels = {info.level, *(each.level for each in info.alarms)}
    serious = [
        _fault(None, "switch", level, _SWITCH_LEVELS[level], info.alarms)
        for level in sorted(levels & _SWITCH_LEVELS.keys())
    ]
    yield from serious or _by_status("switch", info.status, info.alarms)
    if "SubHealthFault" in levels:
        yield _fault(None, "degraded", "SubHealthFault", "None", info.alarms)


def _node_faults(info: NodeInfo) -> Iterator[Fault]:
    serious = [
        _fault(None, "node", each.level, _NODE_LEVELS[each.level], map(Alarm, each.codes))
        for each in info.parts
        if each.level in _NODE_LEVELS
    ]
    yield from serious or _by_status("node", info.status, (Alarm(code) for each in info.parts for code in each.codes))


HOLD_DOWN_SECONDS = 60.0
STALE = FaultId(None, "stale")
_LISTS = {"network": "NetworkUnhealthy", "resetting": "Recovering"}
"""By a fault's key, the list that would name its card, if not `Unhealthy`."""

Faults = Mapping[FaultId, Fault]
"""Of one node."""


def advance(before: Faults, reports: NodeReports, now: float, hold_down: float, may_go_stale: bool = True) -> Faults:
    """The node's faults now. One that goes on as it was stays the same value, so that nothing is written for it."""
    current = find_faults(reports)
    is_silent = may_go_stale and reports.stale_at is not None and now >= reports.stale_at
    if is_silent:
        last = reports.device.update_time if reports.device else 0
        current[STALE] = before.get(STALE) or Fault(
            None, "stale", "NoReport", "NoSchedule", since=last or now, reported=last
        )
    after = dict(current)
    for id, fault in before.items():
        new = current.get(id)
        is_same = new and (fault.level, fault.severity, fault.codes) == (new.level, new.severity, new.codes)
        is_better = not new or new.is_milder_than(fault)
        is_in_doubt = id.part in reports.unreadable or (fault.card and FaultId(None, UNKNOWN_CARD) in current)
        if (
            is_same
            or not _speaks_of(reports, fault, now)
            or (is_better and (is_in_doubt or _leaves_out(reports, fault)))
        ):
            after[id] = replace(fault, well_since=None)
        elif not new and id.key in ("fault", UNKNOWN_CARD) and reports.device:
            is_down = fault.card and fault.card.is_among(reports.device.unhealthy | reports.device.recovering)
            since = now if fault.well_since is None else fault.well_since
            known_until = reports.stale_at if is_silent and reports.stale_at else now
            if is_down or known_until - since < hold_down:
                after[id] = replace(fault, well_since=None if is_down or is_silent else since)
    return after


def _speaks_of(reports: NodeReports, fault: Fault, now: float) -> bool:
    """Whether there is a report that is new enough to end or change the fault."""
    part = fault.id.part
    # A switch without a status is not monitored.
    switch = reports.switch if reports.switch and (reports.switch.status or reports.switch.level) else None
    report = {Part.DEVICE: reports.device, Part.SWITCH: switch, Part.NODE: reports.node}[part]
    if report is None:
        if part is Part.DEVICE or now < reports.moving_until.get(part, 0):
            return False
        # A healthy node has no node info, and ClusterD lists a switch only while it has something to say of it. But
        # the object that told of a switch's fault does not end it by leaving the key out.
        is_same_object = bool(fault.uid) and fault.uid in (reports.uids.get(Part.DEVICE), reports.uids.get(part))
        return part is Part.NODE or (reports.device is not None and not is_same_object)
    if fault.id == STALE:
        return report.update_time != fault.reported
    return not is_older(report, fault.reported) or reports.uids.get(part, "") != fault.uid


def _leaves_out(reports: NodeReports, fault: Fault) -> bool:
    """Whether the report lacks the very field that would tell of the fault, as one that was emptied does."""
    if fault.id.part is Part.NODE:
        return reports.node is not None and not (reports.node.status or reports.node.parts)
    if fault.id.part is Part.SWITCH:
        return False
    info = reports.device or DeviceInfo()
    if fault.id == STALE:
        return not info.lists
    is_free = fault.card and fault.key != "network" and fault.card.is_among(info.free or ())
    return not is_free and _LISTS.get(fault.key, "Unhealthy") not in info.lists


def deadlines(faults: Faults, reports: NodeReports, now: float, hold_down: float) -> Iterator[float]:
    """The times at which `advance` may give another answer with no new report."""
    yield from (each.well_since + hold_down for each in faults.values() if each.well_since is not None)
    yield from (each for each in reports.moving_until.values() if each > now)
    if reports.stale_at is not None and STALE not in faults:
        yield reports.stale_at
