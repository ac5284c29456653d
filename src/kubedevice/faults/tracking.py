"""When a fault has ended. Only a readable report that says so ends one."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports, is_older
from kubedevice.faults.findings import UNKNOWN_CARD, Fault, FaultId, find_faults
from kubedevice.faults.reports import DeviceInfo
from kubedevice.faults.sources import Part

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
    """When `advance` may give something else with no new report."""
    yield from (each.well_since + hold_down for each in faults.values() if each.well_since is not None)
    yield from (each for each in reports.moving_until.values() if each > now)
    if reports.stale_at is not None and STALE not in faults:
        yield reports.stale_at
