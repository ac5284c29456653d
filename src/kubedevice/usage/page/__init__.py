"""Renders usage as one self-contained HTML page.

The page holds its data as JSON. Its script builds the view from that, and only ever inserts text.
"""

import base64
import hashlib
import json
from collections.abc import Iterator, Sequence
from importlib.resources import files
from string import Template

from kubedevice.analysis.answers import Plan, PodPlan
from kubedevice.analysis.inputs import Inputs
from kubedevice.analysis.planning import Progress, answer_with_state
from kubedevice.analysis.question import Question
from kubedevice.model.meta import Json
from kubedevice.model.phrases import some
from kubedevice.system.text import printable
from kubedevice.usage.cluster import pending_after, usage_after
from kubedevice.usage.devices import MARKS, DeviceUse, Usage, by_place, in_words

_Fact = tuple[str, str, str]
"""A heading, a label and a value."""


def plan_page(inputs: Inputs, question: Question, progress: Progress) -> tuple[Plan, str]:
    """Makes a plan, and the page of how it leaves the cluster. Raises InputError."""
    plan, planner = answer_with_state(inputs, question, progress)
    usage = usage_after(inputs, planner)
    usage.warnings[:0] = plan.warnings
    return plan, usage_page("After the plan", usage, pending_after(inputs, plan, question, progress))


def usage_page(title: str, usage: Usage, pending: Sequence[PodPlan] | None) -> str:
    """The page's HTML. `pending` is None where it cannot be known."""
    style, script, skeleton = (files(__name__).joinpath(f"page.{end}").read_text() for end in ("css", "js", "html"))
    data = {
        "title": title,
        "marks": [(each, in_words(each)) for each in MARKS],
        **_map(usage.devices),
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


def _hash(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"


def _map(devices: Sequence[DeviceUse]) -> Json:
    """Each fact is stored once, which keeps the page small and lets a search read it once."""
    numbers: dict[_Fact, int] = {}

    def row(device: DeviceUse) -> list[object]:
        facts = [numbers.setdefault(each, len(numbers)) for each in _facts(device)]
        return [printable(device.title), MARKS.index(device.mark), device.count, facts]

    places = [(printable(name), list(map(row, group))) for name, group in by_place(devices).items()]
    return {"places": places, "facts": [list(map(printable, each)) for each in numbers]}


def _facts(device: DeviceUse) -> Iterator[_Fact]:
    for holder in device.holders:
        heading = "Admin access" if holder.admin_access else "Held by"
        if holder.claim:
            yield heading, "claim", f"{holder.namespace}/{holder.claim}"
        yield from ((heading, "pod", f"{holder.namespace}/{pod}") for pod in holder.pods)
        more = {"container": holder.container, "replica": holder.replica, **holder.capacity}
        yield from ((heading, label, str(value)) for label, value in more.items() if value != "")
    for taint in device.taints:
        yield "Taints", "taint", str(taint)
        yield "Taints", "from", taint.source
    yield from (("Overlaps", "device", each) for each in device.blocked_by)
    identity = {"driver": device.driver, "pool": device.pool, "resource": device.resource}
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
