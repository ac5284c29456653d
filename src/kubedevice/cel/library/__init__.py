"""The functions that a selector can call.

Each module adds its overloads to the two tables in `registry` as it is imported. The type checker is told of those
in `DECLARED`, and the evaluator picks one with `resolve`.
"""

from functools import lru_cache

from kubedevice.cel.library import formats, lists, network, quantities, standard, strings, times, versions  # noqa: F401
from kubedevice.cel.library.registry import Overload, builtin, full_name, library
from kubedevice.cel.values import name_of_type

# Kubernetes has more overloads of these than the CEL library, which lets a function be replaced but not extended.
REPLACED = ("_<_", "_<=_", "_>_", "_>=_", "string")
DECLARED = library.overloads + [overload for overload in builtin.overloads if overload.name in REPLACED]


@lru_cache(maxsize=4096)
def resolve(function: str, kinds: tuple[type, ...]) -> Overload | None:
    """The overload for arguments of these classes. Attributes have no static type, so this waits for the values."""
    names = [name_of_type(kind) for kind in kinds]
    for overload in builtin.overloads + library.overloads:
        if overload.name == function and len(overload.parameters) == len(names):
            pairs = zip(overload.parameters, names, strict=True)
            if all(full_name(parameter) in (name, "T", "dyn") for parameter, name in pairs):
                return overload
    return None
