"""Label selectors, and whether they match."""

from typing import NamedTuple

from kubedevice.model.meta import StrictStruct

OPERATORS = {"In": "in", "NotIn": "notin", "Exists": "exists", "DoesNotExist": "absent"}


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
