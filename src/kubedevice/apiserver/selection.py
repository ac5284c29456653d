"""Which objects a list, a watch or a collection's deletion is about."""

import re
from dataclasses import dataclass
from typing import Any, NamedTuple

from kubedevice.apiserver.refusals import bad_request
from kubedevice.apiserver.resources import Resource
from kubedevice.model import names
from kubedevice.model.meta import Json
from kubedevice.model.problems import quoted

_FIELD_TERM = re.compile(r"([^!=]*)(!=|==|=)([^=]*)")
_LABEL_TERM = re.compile(
    r"(?P<absent>!\s*)?(?P<key>[^\s!=<>(),]+)"
    r"(?:\s*(?P<operator>!=|==|=|<|>)\s*(?P<value>\S*)|\s+(?P<set_operator>in|notin)\s*\((?P<values>[^()]*)\))?"
)
_LABEL_TERMS = re.compile(r"(?:^|,)((?:\([^)]*\)?|[^,(])*)")


class FieldTerm(NamedTuple):
    path: str
    value: str
    equal: bool = True


class LabelTerm(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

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


@dataclass(frozen=True, slots=True)
class Selection:
    fields: tuple[FieldTerm, ...] = ()
    labels: tuple[LabelTerm, ...] = ()

    def matches(self, obj: Json) -> bool:
        labels = obj["metadata"].get("labels") or {}
        return all((field_of(obj, term.path) == term.value) == term.equal for term in self.fields) and all(
            term.matches(labels) for term in self.labels
        )

    def required_value(self, path: str) -> str | None:
        """The value that every selected object has in that field, if there is one."""
        return next((term.value for term in self.fields if term.path == path and term.equal), None)


def field_of(obj: Json, path: str) -> str:
    """An unset field reads as empty."""
    value: Any = obj
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value if isinstance(value, str) else ""


def select(resource: Resource, namespace: str = "", field_selector: str = "", label_selector: str = "") -> Selection:
    fields = [_field_term(resource, term) for term in field_selector.split(",") if term]
    if namespace:
        fields.append(FieldTerm("metadata.namespace", namespace))
    labels = map(_label_term, _LABEL_TERMS.findall(label_selector)) if label_selector.strip() else ()
    return Selection(tuple(fields), tuple(labels))


def _field_term(resource: Resource, term: str) -> FieldTerm:
    found = _FIELD_TERM.fullmatch(term)
    if not found:
        raise bad_request(f"invalid field selector: {quoted(term)} is not field=value or field!=value")
    path, operator, value = found.groups()
    if path not in ("metadata.name", *["metadata.namespace"] * resource.kind.namespaced, *resource.fields):
        raise bad_request(f"field label not supported: {path}")
    return FieldTerm(path, value, operator != "!=")


def _label_term(term: str) -> LabelTerm:
    found = _LABEL_TERM.fullmatch(term.strip())
    if not found or (found["absent"] and (found["operator"] or found["set_operator"])):
        raise bad_request(f"invalid label selector: cannot read {quoted(term)}")
    operator = found["operator"] or found["set_operator"] or ("absent" if found["absent"] else "exists")
    values = [found["value"] or ""] if found["values"] is None else [v.strip() for v in found["values"].split(",")]
    problems = [names.label_key(found["key"]), *map(names.label_value, values)]
    if operator in ("<", ">") and not values[0].isdecimal():
        problems.append("the value must be a whole number")
    if problem := next(filter(None, problems), ""):
        raise bad_request(f"invalid label selector: {quoted(term)}: {problem}")
    return LabelTerm(found["key"], operator, tuple(values))
