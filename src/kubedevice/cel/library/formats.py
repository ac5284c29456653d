"""Named formats, such as `format.dns1123Label()`, against which text can be validated."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from kubedevice.cel.library.network import is_url
from kubedevice.cel.library.registry import accepts, free, library
from kubedevice.cel.library.times import parse_timestamp
from kubedevice.cel.values import Opaque, Optional

# The complaints about a text.
Rule = Callable[[str], list[str]]
_LABEL = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_NAME = r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?"
_is_timestamp = accepts(parse_timestamp)


@dataclass(frozen=True, slots=True)
class Format(Opaque):
    type_name = "kubernetes.NamedFormat"
    name: str


def _rule(holds: Callable[[str], object], wanted: str) -> Rule:
    return lambda text: [] if holds(text) else [f"must be {wanted}"]


def _shaped(pattern: str, wanted: str, longest: int | None = None) -> Rule:
    shape = _rule(lambda text: re.fullmatch(pattern, text), wanted)
    length = _rule(lambda text: not longest or len(text.encode()) <= longest, f"no more than {longest} characters")
    return lambda text: length(text) + shape(text)


def _as_prefix(rule: Rule) -> Rule:
    """A prefix may end in a dash, since more will follow. Kubernetes then also overlooks the character before it."""
    return lambda text: rule(f"{text[:-2]}a" if len(text) > 1 and text.endswith("-") else text)


def _qualified_name(text: str) -> list[str]:
    prefix, slash, name = text.rpartition("/")
    complaints = _RULES["dns1123Subdomain"](prefix) if slash else []
    return complaints + _shaped(_NAME, "letters and digits, with '-', '_' or '.' only between them", 63)(name)


def _is_date_time(text: str) -> bool:
    found = re.fullmatch(r"(?ai)(.{10})t([01]\d|2[0-3])(:[0-5]\d){2}(.\d+)?(z|[-+]\d\d:\d\d)", text)
    return bool(found and _is_date(found[1]))


def _is_date(text: str) -> bool:
    return _is_timestamp(f"{text}T00:00:00Z")


_RULES: dict[str, Rule] = {
    "dns1123Label": _shaped(_LABEL, "lower-case letters and digits, with '-' only between them", 63),
    "dns1123Subdomain": _shaped(rf"{_LABEL}(?:\.{_LABEL})*", "lower-case DNS labels joined by '.'", 253),
    "dns1035Label": _shaped(rf"(?=[a-z]){_LABEL}", "a lower-case DNS label that starts with a letter", 63),
}
_RULES |= {f"{name}Prefix": _as_prefix(rule) for name, rule in _RULES.items()}
_RULES |= {
    "qualifiedName": _qualified_name,
    "labelValue": _shaped(f"(?:{_NAME})?", "empty, or letters and digits with '-', '_' or '.' only between them", 63),
    "uri": _rule(is_url, "an absolute URL or an absolute path"),
    "uuid": _shaped(r"(?ai)[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", "a UUID"),
    "byte": _shaped(r"(?=.)(?:[A-Za-z0-9+/]{4})*+(?:[A-Za-z0-9+/]{2}==|[A-Za-z0-9+/]{3}=)?", "base64"),
    "date": _rule(_is_date, "a date such as 2006-01-02"),
    "datetime": _rule(_is_date_time, "a date and time such as 2006-01-02T15:04:05Z"),
}


@library("format validate(string) -> optional<list<string>>", cost=lambda _, text: 10 + len(text))
def _validate(named: Format, text: str) -> Optional:
    complaints = tuple(_RULES[named.name](text))
    return Optional((complaints,) if complaints else ())


@library("format.named(string) -> optional<format>")
def _named(name: str) -> Optional:
    return Optional((Format(name),) if name in _RULES else ())


for _name in _RULES:
    library.add(f"format.{_name}() -> format", partial(Format, _name), free)
