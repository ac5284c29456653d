"""Label selectors, and whether they match."""

import re
from typing import NamedTuple

from kubedevice.model import names
from kubedevice.model.meta import StrictStruct
from kubedevice.model.problems import InputError, quoted

OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}
_LABEL_TERM = re.compile(
    r"(?P<absent>!\s*)?(?P<key>[^\s!=<>(),]+)"
    r"(?:\s*(?P<operator>!=|==|=|<|>)\s*(?P<value>\S*)|\s+(?P<set_operator>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_LABEL_TERMS = re.compile(r"(?:^|,)((?:\([^)]*\)?|[^,(])*)")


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


class LabelRequirement(StrictStruct, frozen=True):
    """A LabelSelectorRequirement: one entry of `matchExpressions`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()


class LabelSelector(StrictStruct, frozen=True):
    """A LabelSelector. An empty one matches everything, and an absent one usually nothing."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelRequirement, ...] = ()

    def terms(self) -> tuple[LabelTerm, ...]:
        """The conditions that must all hold. An unknown operator, which validation refuses, holds for nothing."""
        equal = (LabelTerm(key, "=", (value,)) for key, value in self.match_labels.items())
        others = (
            LabelTerm(each.key, OPERATORS.get(each.operator, "in"), each.values * (each.operator in OPERATORS))
            for each in self.match_expressions
        )
        return tuple(sorted((*equal, *others)))

    def matches(self, labels: dict[str, str]) -> bool:
        return all(term.matches(labels) for term in self.terms())

    def __str__(self) -> str:
        return ",".join(map(str, self.terms()))


def parse_selector(text: str) -> tuple[LabelTerm, ...]:
    """The terms of a selector as `kubectl -l` takes it. Raises InputError."""
    return tuple(map(_label_term, _LABEL_TERMS.findall(text))) if text.strip() else ()


def _label_term(term: str) -> LabelTerm:
    found = _LABEL_TERM.fullmatch(term.strip())
    if not found or (found["absent"] and (found["operator"] or found["set_operator"])):
        raise InputError(f"invalid label selector: cannot read {quoted(term)}")
    operator = found["operator"] or found["set_operator"] or ("absent" if found["absent"] else "exists")
    values = [found["value"] or ""] if found["values"] is None else [v.strip() for v in found["values"].split(",")]
    problems = [names.label_key(found["key"]), *map(names.label_value, values)]
    if operator in ("<", ">") and not values[0].isdecimal():
        problems.append("the value must be a whole number")
    if problem := next(filter(None, problems), ""):
        raise InputError(f"invalid label selector: {quoted(term)}: {problem}")
    return LabelTerm(found["key"], operator, tuple(values))
