"""Which objects a list, a watch or a collection's deletion is about."""

import re
from dataclasses import dataclass
from typing import NamedTuple

from kubedevice.apiserver.errors import bad_request
from kubedevice.model.labels import LabelTerm, parse_selector
from kubedevice.model.problems import InputError, quoted

_FIELD_TERM = re.compile(r"([^!=]*)(!=|==|=)([^=]*)")


class FieldTerm(NamedTuple):
    position: int
    value: str
    equal: bool = True


@dataclass(frozen=True, slots=True)
class Selection:
    """A request's field and label selectors, parsed."""

    fields: tuple[FieldTerm, ...] = ()
    labels: tuple[LabelTerm, ...] = ()

    def matches(self, fields: tuple[str, ...], labels: dict[str, str]) -> bool:
        for position, value, equal in self.fields:
            if (fields[position] == value) != equal:
                return False
        return not self.labels or all(term.matches(labels) for term in self.labels)

    def required_value(self, position: int) -> str | None:
        """The value that every selected object has in that field, if there is one."""
        return next((term.value for term in self.fields if term.position == position and term.equal), None)


def select(
    selectable: tuple[str, ...], namespace: str = "", field_selector: str = "", label_selector: str = ""
) -> Selection:
    """Parses the selectors. `selectable` are the paths of the fields that `Selection.matches` will be given."""
    fields = [_field_term(selectable, term) for term in field_selector.split(",") if term]
    if namespace:
        fields.append(FieldTerm(selectable.index("metadata.namespace"), namespace))
    try:
        return Selection(tuple(fields), parse_selector(label_selector))
    except InputError as error:
        raise bad_request(str(error)) from None


def _field_term(selectable: tuple[str, ...], term: str) -> FieldTerm:
    found = _FIELD_TERM.fullmatch(term)
    if not found:
        raise bad_request(f"invalid field selector: {quoted(term)} is not field=value or field!=value")
    path, operator, value = found.groups()
    if path not in selectable:
        raise bad_request(f"field label not supported: {path}")
    return FieldTerm(selectable.index(path), value, operator != "!=")
