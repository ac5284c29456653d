"""`kubedevice faults show`."""

import time
from collections.abc import Sequence

from kubedevice.analysis.fault_reports import read_reports
from kubedevice.analysis.permissions import device_gaps, permission_reason
from kubedevice.cli.command_options import FaultsShowOptions
from kubedevice.cli.inputs import gather_inputs
from kubedevice.cli.program import is_kubectl_plugin
from kubedevice.cli.render import show, table, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.faults.fleet import Fleet
from kubedevice.faults.rules import taint_for
from kubedevice.faults.sources import last_written
from kubedevice.manifests.findings import describe
from kubedevice.model.codec import encode
from kubedevice.model.phrases import counted, some
from kubedevice.model.releases import parse_release
from kubedevice.remedy.show import NO_RULES, Row, age, read_live_reports, remarks, rows_of, rule_version, unknown_names
from kubedevice.system.text import printable

_HEADINGS = ("NODE", "CARD", "LEVEL", "CODES", "AGE", "TAINT", "PODS")


def show_faults(options: FaultsShowOptions) -> int:
    policy, target = options.faults.policy(), parse_release(options.release)
    sources, clusterd = options.sources, options.faults.clusterd
    inputs = gather_inputs(sources, heeds_reports=False, live_by_default=is_kubectl_plugin())
    is_live = inputs.is_live and not inputs.manifests.dumps
    now = time.time() if options.now is None and is_live else options.now
    fleet, problems, notes = Fleet(policy, now), list[str](), list[str]()
    if is_live:
        config_maps, served = read_live_reports(sources.connection.kubeconfig, sources.connection.context, clusterd)
        problems += (
            f"a report is ignored: {text}" for each in config_maps for text in fleet.read(each, last_written(each))
        )
        target, notes = served or target, [NO_RULES] * (served is None)
    if hidden := device_gaps(inputs.gaps):
        notes.append(f"affected pods may be missing: {permission_reason(hidden).message}")
    problems += describe(read_reports(fleet, inputs.manifests.config_maps))
    objects = [each.object for each in inputs.manifests.items]
    rows = rows_of(fleet, objects, policy, target)
    if not fleet.cache.nodes and not problems and not fleet.topology.places:
        notes.append(
            "there are no fault reports" + ("; does this cluster need --clusterd?" * (is_live and not clusterd))
        )
    unknown = unknown_names(fleet, objects, rows, policy)
    warn(*problems, *unknown, *notes, *remarks(rows, policy))
    if options.output == "text":
        _show_table(rows, len(fleet.cache.nodes), len(problems), bool(unknown), now)
    else:
        items = [encode(rule, rule_version(target)) for row in rows for rule in row.decision.rules]
        show_document({"apiVersion": "v1", "kind": "List", "items": items}, options.output)
    return int(bool(problems or unknown))


def _show_table(rows: Sequence[Row], nodes: int, ignored: int, has_unknown_names: bool, now: float | None) -> None:
    cells = [[printable(each).replace("\n", " ") for each in _cells(row, now)] for row in rows]
    lines = table(cells, _HEADINGS)
    faulty = len({row.decision.node for row in rows if row.decision.effect})
    summary = f"{faulty} of {counted(nodes, 'node')} with faults"
    summary += f"; {counted(ignored, 'report')} ignored" if ignored else ""
    show(*lines, summary + "; not every card's name was understood" * has_unknown_names)


def _cells(row: Row, now: float | None) -> list[str]:
    decision, fault = row.decision, row.decision.fault
    taint = taint_for(fault, decision.effect)
    notes = {
        "only reported": not decision.rules,
        "capped": decision.is_capped,
        "in hold-down": fault.well_since is not None,
    }
    shown = f"{taint.key}:{taint.effect}" + "".join(f" ({note})" for note, applies in notes.items() if applies)
    pods = [each.pod.full_name + "?" * (each.cards is None and fault.card is not None) for each in row.pods]
    return [
        decision.node,
        str(fault.card or "all"),
        fault.level[:40],
        some([each[:40] for each in fault.codes]) or "-",
        age(fault.since, now),
        shown if decision.effect else "-",
        some(pods) or "-",
    ]
