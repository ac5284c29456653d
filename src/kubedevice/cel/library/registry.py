"""One table of functions, from which both the checker's declarations and run-time dispatch are made."""

import re
from collections.abc import Callable
from typing import NamedTuple, TypeVar

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.values import Value

Implementation = TypeVar("Implementation", bound=Callable[..., Value])
Cost = Callable[..., int]

_SIGNATURE = re.compile(r"(?:(\S+) )?(\S+)\((.*)\) -> (\S+)")
_SHORT_NAMES = {
    "duration": "google.protobuf.Duration",
    "timestamp": "google.protobuf.Timestamp",
    "null": "null_type",
    "optional": "optional_type",
    "quantity": "kubernetes.Quantity",
    "semver": "kubernetes.Semver",
    "url": "kubernetes.URL",
    "format": "kubernetes.NamedFormat",
    "ip": "net.IP",
    "cidr": "net.CIDR",
}


class Overload(NamedTuple):
    """One signature of a function, with its implementation and cost."""

    name: str  # with a leading dot for a method, as in the tree
    parameters: tuple[str, ...]
    result: str
    run: Callable[..., Value]
    cost: Cost | None  # steps for these arguments, where that is not simply their weight


def full_name(written: str) -> str:
    """The name of a type in a signature, without its parameters."""
    name = written.partition("<")[0]
    return _SHORT_NAMES.get(name, name)


def free(*_: Value) -> int:
    """The cost of a function whose work does not grow with its arguments."""
    return 0


def accepts(parse: Callable[..., Value]) -> Callable[..., bool]:
    """The test that goes with a parser, as `isQuantity` does with `quantity`."""

    def test(*arguments: Value) -> bool:
        try:
            parse(*arguments)
        except EvaluationError:
            return False
        return True

    return test


class Library:
    """Overloads by signature: `semver(string) -> semver` is a function, `semver major() -> int` a method.

    In a signature `T` is a type variable and `list<int>` has a parameter.
    """

    def __init__(self) -> None:
        self.overloads: list[Overload] = []

    def add(self, signature: str, run: Callable[..., Value], cost: Cost | None = None) -> None:
        found = _SIGNATURE.fullmatch(signature)
        assert found, signature
        receiver, name, listed, result = found.groups()
        parameters = tuple(listed.split(", ")) if listed else ()
        if receiver:
            name, parameters = f".{name}", (receiver, *parameters)
        self.overloads.append(Overload(name, parameters, result, run, cost))

    def __call__(self, *signatures: str, cost: Cost | None = None) -> Callable[[Implementation], Implementation]:
        def register(run: Implementation) -> Implementation:
            for signature in signatures:
                self.add(signature, run, cost)
            return run

        return register


builtin = Library()
"""The functions that the CEL library declares by itself."""
library = Library()
"""The functions that we declare to it."""
