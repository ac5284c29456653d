"""When a fault has ended. Silence never ends one."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubedevice.faults.cache import NodeReports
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
        if not _speaks_of(reports, fault):
            after[id] = fault
        elif id in current:
            if (fault.level, fault.severity, fault.codes) == (
                current[id].level,
                current[id].severity,
                current[id].codes,
            ):
                after[id] = replace(fault, well_since=None)
        elif id.key == "fault" and reports.device and fault.card:
            is_down = any(each.id == id.card for each in reports.device.unhealthy | reports.device.recovering)
            since = None if is_down else now if fault.well_since is None else fault.well_since
            if since is None or now - since < hold_down:
                after[id] = replace(fault, well_since=since)
    return after


def _speaks_of(reports: NodeReports, fault: Fault) -> bool:
    """Whether there is a report that is new enough to end or change the fault."""
    part = fault.id.part
    report = {Part.DEVICE: reports.device, Part.SWITCH: reports.switch, Part.NODE: reports.node}[part]
    if report is None:
        # A healthy node has no node info, and ClusterD lists a switch only while it has something to say of it.
        return part not in reports.unreadable and (
            part is Part.NODE or (part is Part.SWITCH and reports.device is not None)
        )
    if fault.id == STALE:
        return report.update_time != fault.reported
    return not 0 < report.update_time < fault.reported or reports.uids.get(part, "") != fault.uid


def deadlines(faults: Faults, reports: NodeReports, hold_down: float) -> Iterator[float]:
    """When `advance` may give something else with no new report."""
    yield from (each.well_since + hold_down for each in faults.values() if each.well_since is not None)
    if reports.stale_at is not None and STALE not in faults:
        yield reports.stale_at
