"""Validation of a node's taints and resources."""

from kubedevice.model import names
from kubedevice.model.core import NodeSpec, NodeStatus
from kubedevice.model.problems import MapKey, required, unsupported
from kubedevice.model.validation import resources, rules
from kubedevice.model.validation.rules import Problems

TAINT_EFFECTS = ("NoExecute", "NoSchedule", "PreferNoSchedule")


def node_spec(spec: NodeSpec) -> Problems:
    yield from rules.unique(("spec", "taints"), (f"{taint.key}:{taint.effect}" for taint in spec.taints))
    for index, taint in enumerate(spec.taints):
        yield from rules.name(("spec", "taints", index, "key"), taint.key, names.label_key)
        yield from rules.optional_name(("spec", "taints", index, "value"), taint.value, names.label_value)
        if not taint.effect:
            yield required(("spec", "taints", index, "effect"))
        elif taint.effect not in TAINT_EFFECTS:
            yield unsupported(("spec", "taints", index, "effect"), taint.effect, TAINT_EFFECTS)


def new_node_status(status: NodeStatus) -> Problems:
    for field, amounts in (("capacity", status.capacity), ("allocatable", status.allocatable)):
        for name, given in amounts.items():
            yield from resources.amount(("status", field, MapKey(name)), name, given)
