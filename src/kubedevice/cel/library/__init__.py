"""The functions that a selector can call."""

from functools import lru_cache

from kubedevice.cel.library import (
    addresses,
    conversions,
    formats,
    lists,
    operators,
    optionals,
    printing,
    quantities,
    regexes,
    strings,
    times,
    urls,
    versions,
)
from kubedevice.cel.library.registry import Overload, full_name
from kubedevice.cel.values import name_of_type

# A module's `builtin` holds what the CEL library declares by itself, and its `library` what we declare to it.
_BUILTIN = [
    overload
    for module in (conversions, lists, operators, optionals, regexes, strings, times)
    for overload in module.builtin.overloads
]
_ADDED = [
    overload
    for module in (addresses, formats, lists, optionals, printing, quantities, regexes, strings, urls, versions)
    for overload in module.library.overloads
]
# Kubernetes has more overloads of these than the CEL library, which lets a function be replaced but not extended.
REPLACED = ("_<_", "_<=_", "_>_", "_>=_", "string")
DECLARED = _ADDED + [overload for overload in _BUILTIN if overload.name in REPLACED]
_ALL: list[Overload] = _BUILTIN + _ADDED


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
