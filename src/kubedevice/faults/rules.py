"""Faults as DeviceTaintRules, and back: a controller that restarts finds its state in its rules."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import msgspec
from msgspec.structs import replace

from kubedevice.faults.cards import DRIVER, USUAL_CARDS, PublishedDevice, device_name
from kubedevice.faults.detection import HOLD_DOWN_SECONDS, Fault, Severity
from kubedevice.faults.reports import DeviceInfo
from kubedevice.model.core import Taint
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import label_value, stable_uid
from kubedevice.model.phrases import some
from kubedevice.model.slices import ORIGIN_ANNOTATION, DeviceTaintRule, TaintRuleSelector, TaintRuleSpec

TAINT_PREFIX = "kubedevice/"
NODE_TAINT_KEYS = (TAINT_PREFIX + "node", TAINT_PREFIX + "switch")
OWNER = ("app.kubernetes.io/managed-by", "kubedevice-faults")
MOST_EVICTIONS = 64
FORMAT = 1
_STATE = "kubedevice.io/fault-state"
_MOST_CODES = 64


@dataclass(frozen=True, kw_only=True)
class Policy:
    """What to do about faults, as the flags of `faults` set it."""

    evict: bool = False
    most_evictions: int = MOST_EVICTIONS
    """How many devices may be under a new NoExecute taint, or on a newly tainted node, at once."""
    hold_down: float = HOLD_DOWN_SECONDS
    degraded: Severity = "None"
    taint_nodes: bool = False
    driver: str = DRIVER
    verify: bool = True

    def wanted_effect(self, fault: Fault) -> Severity:
        severity = self.degraded if fault.key == "degraded" else fault.severity
        return "NoSchedule" if severity == "NoExecute" and not self.evict else severity


class _State(msgspec.Struct):
    format: int
    node: str
    fault: Fault


def describe(node: str, fault: Fault) -> str:
    """The fault in words, for messages and events."""
    codes = f" ({some(fault.codes)})" if fault.codes else ""
    return f"{fault.level}{codes} on {f'{fault.card} of ' if fault.card else ''}{node}"


def taint_for(fault: Fault, effect: str) -> Taint:
    """The taint that stands for the fault."""
    return Taint(TAINT_PREFIX + fault.key, "Unknown" if label_value(fault.level) else fault.level, effect)


def targets_of(fault: Fault, driver: str, published: Sequence[PublishedDevice]) -> list[TaintRuleSelector]:
    """Selectors for the published devices that the fault is about."""
    if fault.card is None:
        return [TaintRuleSelector(driver=driver, pool=pool) for pool in sorted({each.pool for each in published})]
    devices = sorted({each[:2] for each in published if each.card == fault.card.id})
    return [TaintRuleSelector(driver=driver, pool=pool, device=device) for pool, device in devices]


def usual_target(node: str, fault: Fault, driver: str) -> TaintRuleSelector:
    """A selector for what the driver would publish. It always has a pool: an empty one would match every device."""
    return TaintRuleSelector(driver=driver, pool=node, device=device_name(fault.card) if fault.card else "")


def rule_for(node: str, fault: Fault, effect: str, target: TaintRuleSelector) -> DeviceTaintRule:
    """The DeviceTaintRule for a fault, with the fault in an annotation so that `fault_in` can read it back."""
    words = re.sub(r"[^a-z0-9]+", "-", f"{fault.key}-{target.pool}-{target.device}".lower())[:200].strip("-")
    name = f"kubedevice-{words}-{stable_uid(node, fault.key, target.driver, target.pool, target.device)[:6]}"
    saved = replace(
        fault, codes=tuple(each[:100] for each in fault.codes[:_MOST_CODES]), level=fault.level[:100], well_since=None
    )
    saved = replace(saved, since=float(saved.since))  # as a successor reads it, or it would write the rule again
    annotations = {
        ORIGIN_ANNOTATION: describe(node, saved),
        _STATE: msgspec.json.encode(_State(FORMAT, node, saved)).decode(),
    }
    metadata = ObjectMeta(name, labels=dict([OWNER]), annotations=annotations)
    return DeviceTaintRule(metadata, TaintRuleSpec(target, taint_for(fault, effect)))


def fault_in(rule: DeviceTaintRule) -> tuple[str, Fault] | None:
    """The node and the fault of a rule that we made, or None for anybody else's."""
    if OWNER in rule.metadata.labels.items() and rule.name.startswith("kubedevice-"):
        with suppress(msgspec.DecodeError):
            state = msgspec.json.decode(rule.metadata.annotations.get(_STATE, ""), type=_State)
            return (state.node, state.fault) if state.format <= FORMAT else None
    return None


def admit(sizes: Iterable[int], room: int) -> list[bool]:
    """Which of these faults may evict, by their number of devices. One that is too large does not block the rest."""
    admitted = []
    for size in sizes:
        admitted.append(size <= room)
        room -= size * admitted[-1]
    return admitted


def size_of(fault: Fault, published: Sequence[PublishedDevice], info: DeviceInfo | None) -> int:
    """How many devices the fault is about, as far as can be known."""
    if fault.card:
        return max(1, sum(each.card == fault.card.id for each in published))
    return len(published) or max([USUAL_CARDS, *(card.id + 1 for card in (info.cards if info else ()))])
