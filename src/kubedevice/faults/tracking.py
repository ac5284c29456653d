"""When a fault has ended. Silence never ends one."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports, is_older
from kubedevice.faults.findings import Fault, FaultId, find_faults
from kubedevice.faults.sources import Part

HOLD_DOWN_SECONDS = 60.0
STALE = FaultId(None, "stale")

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
        if not _speaks_of(reports, fault, now):
            after[id] = replace(fault, well_since=None)
        elif new := current.get(id):
            if (fault.level, fault.severity, fault.codes) == (new.level, new.severity, new.codes):
                after[id] = replace(fault, well_since=None)
        elif id.key == "fault" and reports.device:
            is_down = any(each.id == id.card for each in reports.device.unhealthy | reports.device.recovering)
            since = now if fault.well_since is None else fault.well_since
            known_until = reports.stale_at if is_silent and reports.stale_at else now
            if is_down or known_until - since < hold_down:
                after[id] = replace(fault, well_since=None if is_down or is_silent else since)
    return after


def _speaks_of(reports: NodeReports, fault: Fault, now: float) -> bool:
    """Whether there is a report that is new enough to end or change the fault."""
    part = fault.id.part
    report = {Part.DEVICE: reports.device, Part.SWITCH: reports.switch, Part.NODE: reports.node}[part]
    if report is None:
        if part is Part.DEVICE or part in reports.unreadable or now < reports.moving_until.get(part, 0):
            return False
        # A healthy node has no node info, and ClusterD lists a switch only while it has something to say of it. But
        # the object that told of a switch's fault does not end it by leaving the key out.
        is_same_object = bool(fault.uid) and fault.uid == reports.uids.get(Part.DEVICE)
        return part is Part.NODE or (reports.device is not None and not is_same_object)
    if fault.id == STALE:
        return report.update_time != fault.reported
    return not is_older(report, fault.reported) or reports.uids.get(part, "") != fault.uid


def deadlines(faults: Faults, reports: NodeReports, now: float, hold_down: float) -> Iterator[float]:
    """When `advance` may give something else with no new report."""
    yield from (each.well_since + hold_down for each in faults.values() if each.well_since is not None)
    yield from (each for each in reports.moving_until.values() if each > now)
    if reports.stale_at is not None and STALE not in faults:
        yield reports.stale_at
