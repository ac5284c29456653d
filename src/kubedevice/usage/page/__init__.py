"""Renders usage as one self-contained HTML page.

The page holds its data as JSON. Its script builds the view from that, and only ever inserts text.
"""

import base64
import hashlib
import json
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from functools import cache
from importlib.resources import files
from string import Template

from kubedevice.analysis.answering import Progress
from kubedevice.analysis.answers import Plan, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.planning import answer_with_state
from kubedevice.analysis.question import Question
from kubedevice.model.meta import Json
from kubedevice.model.phrases import some
from kubedevice.system.text import printable
from kubedevice.usage.cluster import pending_after, usage_after
from kubedevice.usage.devices import MARKS, DeviceUse, Usage, by_place, in_words
from kubedevice.usage.page.fleet import notices, plan_tables, steps_of
from kubedevice.usage.report import Report, Selection, report
from kubedevice.usage.tables import Table, tables

_Fact = tuple[str, str, str]
"""A heading, a label and a value."""


def plan_page(inputs: Inputs, question: Question, progress: Progress) -> tuple[Plan, str]:
    """Makes a plan, and the page of how it leaves the cluster. Raises InputError."""
    plan, planner = answer_with_state(inputs, question, progress)
    usage = usage_after(inputs, planner)
    usage.warnings[:0] = plan.warnings
    asked = [f"{x.kind} {x.namespace}/{x.name}" for x in plan.workloads if plan.is_asked_about(x) and x.placed]
    pending = pending_after(inputs, plan, question, progress)
    result = report(usage, Selection(), "namespace")
    workload = asked[0] if len(asked) == 1 else ""
    return plan, usage_page("After the plan", result, pending, question.within or "", workload, plan)


def usage_page(
    title: str,
    result: Report,
    pending: Sequence[PodPlan] | None,
    label: str = "",
    workload: str = "",
    plan: Plan | None = None,
) -> str:
    """The page's HTML, which opens grouped by that label and with that workload marked.

    `pending` is None where it cannot be known. `plan` is the one that leads to this state, if any does.
    """
    usage, moves = result.usage, plan.moves or () if plan else ()
    style, script, skeleton = (files(__name__).joinpath(f"page.{end}").read_text() for end in ("css", "js", "html"))
    data = {
        "title": title,
        "marks": [(each, in_words(each)) for each in MARKS],
        "notices": list(map(printable, notices(plan))) if plan else [],
        "tables": [_printable_table(each) for each in (*(plan_tables(plan) if plan else ()), *tables(result))],
        "steps": [printable(each, "") for each in steps_of(plan)] if plan else [],
        "moves": [[printable(x) for x in (each.pod, each.from_node, each.to_node)] for each in moves],
        **_map(usage),
        "groupBy": printable(label),
        "marked": printable(workload),
        "pending": None if pending is None else _grouped(pending),
        "warnings": [printable(each) for each in usage.warnings],
    }
    return Template(skeleton).substitute(
        policy=f"default-src 'none'; style-src {_hash(style)}; script-src {_hash(script)}; img-src data:",
        style=style,
        script=script,
        # Without a "<", nothing in it can end its element.
        data=json.dumps(data, separators=(",", ":")).replace("<", "\\u003c"),
    )


def _printable_table(table: Table) -> Json:
    return {
        "title": printable(table.title),
        "headings": list(map(printable, table.headings)),
        "rows": [list(map(printable, row)) for row in table.rows],
        "notes": list(map(printable, table.notes)),
    }


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _map(usage: Usage) -> Json:
    """Each fact is stored once, which keeps the page small and lets a search read it once."""
    numbers: dict[_Fact, int] = {}
    owners = {pod: workload for workload, pods in usage.workloads.items() for pod, _ in pods}
    classes = {name: number for number, name in enumerate(sorted({each.class_name for each in usage.devices}))}

    shown = cache(printable)

    def row(device: DeviceUse) -> list[object]:
        facts = [numbers.setdefault(each, len(numbers)) for each in _facts(device, owners)]
        return [shown(device.title), MARKS.index(device.mark), device.count, facts, classes[device.class_name]]

    places = by_place(usage.devices)
    rows = [(printable(name), list(map(row, group))) for name, group in places.items()]
    holding = {value for _, label, value in numbers if label == "workload"}
    return {
        "classes": list(map(printable, classes)),
        "places": rows,
        "facts": [list(map(shown, each)) for each in numbers],
        "labels": _groupings([usage.node_labels.get(name, {}) for name in places]),
        "workloads": [
            (printable(name), [list(map(printable, each)) for each in usage.workloads[name]])
            for name in sorted(holding)
        ],
    }


def _groupings(labels: Sequence[Mapping[str, str]]) -> list[tuple[str, list[tuple[str, list[int]]]]]:
    """For each label that some places share and that tells others from them, the places by its value."""
    found: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    counts = Counter[str]()
    for index, own in enumerate(labels):
        counts.update(own.keys())
        for key, value in own.items():
            found[key][value].append(index)
    nodes = sum(map(bool, labels))
    return [
        (printable(key), [(printable(value), places) for value, places in values.items()])
        for key, values in sorted(found.items())
        if len(values) < nodes and (len(values) > 1 or counts[key] < nodes)
    ]


def _facts(device: DeviceUse, owners: Mapping[str, str]) -> Iterator[_Fact]:
    for holder in device.holders:
        heading = "Admin access" if holder.admin_access else "Held by"
        if holder.claim:
            yield heading, "claim", f"{holder.namespace}/{holder.claim}"
        pods = [f"{holder.namespace}/{pod}" for pod in holder.pods]
        yield from ((heading, "pod", pod) for pod in pods)
        yield from ((heading, "workload", each) for each in dict.fromkeys(map(owners.get, pods)) if each)
        more = {"container": holder.container, "replica": holder.replica, **holder.capacity}
        yield from ((heading, label, str(value)) for label, value in more.items() if value != "")
    for taint in device.taints:
        yield "Taints", "taint", str(taint)
        yield "Taints", "from", taint.source
    yield from (("Overlaps", "device", each) for each in device.blocked_by)
    yield from (("Device", "class", each) for each in device.device_classes)
    identity = {"node": device.node_state, "driver": device.driver, "pool": device.pool, "resource": device.resource}
    yield from (("Device", label, value) for label, value in identity.items() if value)
    if not device.published:
        yield "Device", "slice", "none has it"
    yield from (("Capacity", name, str(amount)) for name, amount in device.capacity.items())
    for name, value in device.attributes.items():
        yield "Attributes", name, value if isinstance(value, str) else json.dumps(value)


def _grouped(pods: Sequence[PodPlan]) -> list[Json]:
    """Pods with the same story are told once, and those that would fit last."""
    groups: dict[object, Json] = {}
    for pod in sorted(pods, key=lambda each: each.fits):
        message = "" if pod.reasons else pod.message
        if (story := (pod.verdict, message, pod.reasons)) not in groups:
            reasons = [
                {
                    "message": printable(each.message),
                    "nodes": printable(some(each.nodes)),
                    "details": list(map(printable, each.details)),
                    "fixes": list(map(printable, each.fixes)),
                }
                for each in pod.reasons or ()
            ]
            groups[story] = {"verdict": pod.verdict, "message": printable(message), "reasons": reasons, "pods": []}
        groups[story]["pods"].append(printable(f"{pod.namespace}/{pod.name}"))
    return list(groups.values())
