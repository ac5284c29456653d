"""The functions that a selector can call."""

from functools import lru_cache

from kubedevice.cel.library import conversions, operators, optionals, quantities, regexes, strings, versions
from kubedevice.cel.library.registry import Overload, full_name
from kubedevice.cel.values import name_of_type

# A module's `builtin` holds what the CEL library declares by itself, and its `library` what we declare to it.
_BUILTIN = (conversions.builtin, operators.builtin, optionals.builtin, regexes.builtin, strings.builtin)
_DECLARED = (
    operators.ordering,
    optionals.library,
    quantities.library,
    regexes.library,
    strings.library,
    versions.library,
)
DECLARED = [overload for library in _DECLARED for overload in library.overloads]
_ALL = DECLARED + [overload for library in _BUILTIN for overload in library.overloads]


@lru_cache(maxsize=4096)
def resolve(function: str, kinds: tuple[type, ...]) -> Overload | None:
    """The overload for arguments of these classes. Attributes have no static type, so this waits for the values."""
    names = [name_of_type(kind) for kind in kinds]
    for overload in _ALL:
        if overload.name == function and len(overload.parameters) == len(names):
            pairs = zip(overload.parameters, names, strict=True)
            if all(full_name(parameter) in (name, "T", "dyn") for parameter, name in pairs):
                return overload
    return None
