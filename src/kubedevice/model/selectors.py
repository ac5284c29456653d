"""Node selectors and label selectors, and whether they match."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

import msgspec

from kubedevice.model.core import Node, NodeSelector, NodeSelectorTerm, Requirement, is_beyond


def only_node(name: str) -> NodeSelector:
    """The selector of one node by its name, as the scheduler writes it in an allocation."""
    return NodeSelector((NodeSelectorTerm(match_fields=(Requirement("metadata.name", "In", (name,)),)),))


def selects(selector: NodeSelector, node: Node, any_labels: bool = False) -> bool:
    """Whether the selector matches the node. With `any_labels`, the node has whatever labels are asked for."""
    return any(_term_selects(term, node, any_labels) for term in selector.node_selector_terms)


def _term_selects(term: NodeSelectorTerm, node: Node, any_labels: bool) -> bool:
    return (
        bool(term.match_expressions or term.match_fields)
        and all(_holds(each, {"metadata.name": node.name}) for each in term.match_fields)
        and (any_labels or all(_holds(each, node.metadata.labels) for each in term.match_expressions))
    )


def _holds(requirement: Requirement, labels: Mapping[str, str]) -> bool:
    value = labels.get(requirement.key)
    match requirement.operator:
        case "In":
            return value in requirement.values
        case "NotIn":
            return value not in requirement.values
        case "Exists":
            return value is not None
        case "DoesNotExist":
            return value is None
    return value is not None and is_beyond(value, requirement.operator, requirement.values[0])


_OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}


class LabelTerm(NamedTuple):
    """One term of a label selector, such as `tier in (a,b)`, like Kubernetes' `labels.Requirement`."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def __str__(self) -> str:
        if self.operator in ("in", "notin"):
            return f"{self.key} {self.operator} ({','.join(sorted(self.values))})"
        return {"exists": self.key, "absent": f"!{self.key}"}.get(
            self.operator
        ) or self.key + self.operator + self.values[0]

    def matches(self, labels: dict[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "exists":
                return value is not None
            case "absent":
                return value is None
            case "in" | "=" | "==":
                return value in self.values
            case "notin" | "!=":
                return value not in self.values
        if value is None or not value.isdecimal():
            return False
        return int(value) > int(self.values[0]) if self.operator == ">" else int(value) < int(self.values[0])


class _Expression(msgspec.Struct, frozen=True):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]
    values: tuple[str, ...] = ()


class LabelSelector(msgspec.Struct, frozen=True, rename="camel"):
    """A meta/v1 LabelSelector, as a workload has it."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[_Expression, ...] = ()

    def terms(self) -> list[LabelTerm]:
        equal = (LabelTerm(key, "=", (value,)) for key, value in self.match_labels.items())
        others = (LabelTerm(x.key, _OPERATORS[x.operator], x.values) for x in self.match_expressions)
        return sorted((*equal, *others))

    def __str__(self) -> str:
        return ",".join(map(str, self.terms()))
