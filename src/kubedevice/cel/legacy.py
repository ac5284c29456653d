"""The selectors of Kubernetes 1.30, which see an instance's attributes in seven maps, one for each type.

Each map is given to the rest of this package as a domain of the device, under a name that no real domain can have.
"""

from kubedevice.cel.source import tokens
from kubedevice.cel.tree import DEVICE
from kubedevice.model.slices import Attribute, Capacity, SliceDevice

VARIABLE = "attributes"
TYPES = {
    "quantity": "quantity",
    "bool": "bool",
    "int": "int",
    "intslice": "list<int>",
    "string": "string",
    "stringslice": "list<string>",
    "version": "semver",
}
DOMAINS = frozenset(f".{name}" for name in TYPES)
_FIELDS = {
    ".bool": "bool_value",
    ".int": "int_value",
    ".intslice": "ints",
    ".string": "string",
    ".stringslice": "strings",
    ".version": "version",
}


def is_legacy(expression: str) -> bool:
    """Whether an expression reads one of the maps of 1.30."""
    if VARIABLE not in expression:
        return False
    words = ["", *(token[0] for token in tokens(expression)), "", ""]
    return any(
        word == VARIABLE and words[at + 1] + words[at + 2] in DOMAINS and words[max(at - 2, 0) : at] != [DEVICE, "."]
        for at, word in enumerate(words)
    )


def section_of(domain: str) -> str:
    return "capacity" if domain == ".quantity" else "attributes"


def entries_in(device: SliceDevice) -> dict[tuple[str, str], Attribute | Capacity]:
    """A device's attributes and capacities, by domain and name."""
    from kubedevice.model.legacy.named_resources import named_entries

    return {(_domain(entry), name): entry for name, entry in named_entries(device).items()}


def _domain(entry: Attribute | Capacity) -> str:
    if isinstance(entry, Capacity):
        return ".quantity"
    return next((domain for domain, field in _FIELDS.items() if getattr(entry, field) is not None), "")
