"""The result of `faults show`, for people."""

from collections.abc import Sequence

from kubedevice.cli.render.terminal import show
from kubedevice.faults.rules import taint_for
from kubedevice.model.phrases import counted, some
from kubedevice.remedy.show import Row, age
from kubedevice.system.text import printable

_HEADINGS = ("NODE", "CARD", "LEVEL", "CODES", "AGE", "TAINT", "PODS")


def show_faults(rows: Sequence[Row], nodes: int, ignored: int, has_unknown_names: bool, now: float | None) -> None:
    table = [_HEADINGS, *([printable(each).replace("\n", " ") for each in _cells(row, now)] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = ["  ".join(map(str.ljust, cells, widths)).rstrip() for cells in table] if rows else []
    faulty = len({row.verdict.node for row in rows if row.verdict.effect})
    summary = f"{faulty} of {counted(nodes, 'node')} with faults"
    summary += f"; {counted(ignored, 'report')} ignored" if ignored else ""
    show("\n".join([*lines, summary + "; not every card's name was understood" * has_unknown_names]))


def _cells(row: Row, now: float | None) -> list[str]:
    verdict, fault = row.verdict, row.verdict.fault
    taint = taint_for(fault, verdict.effect)
    notes = {
        "only reported": not verdict.rules,
        "capped": verdict.is_capped,
        "in hold-down": fault.well_since is not None,
    }
    shown = f"{taint.key}:{taint.effect}" + "".join(f" ({note})" for note, applies in notes.items() if applies)
    pods = [each.pod.full_name + "?" * (each.cards is None and fault.card is not None) for each in row.pods]
    return [
        verdict.node,
        str(fault.card or "all"),
        fault.level[:40],
        some([each[:40] for each in fault.codes]) or "-",
        age(fault.since, now),
        shown if verdict.effect else "-",
        some(pods) or "-",
    ]
