"""Type checks on what a driver hands over. Each raises ValueError, naming the field."""

import os
from collections.abc import Collection, Mapping
from typing import Any, TypeVar

from kubedevice.sdk.api.errors import a_type

T = TypeVar("T")


def expect(value: object, kind: type[T], what: str) -> T:
    """The value, if it is of that kind."""
    if not isinstance(value, kind):
        raise ValueError(f"{what} must be {kind.__name__}, not {a_type(value)}")
    return value


def items(value: object, what: str) -> list[Any]:
    """The members of a list or the like. A lone string is a common slip, and is not one."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Collection):
        raise ValueError(f"{what} must be a list, not {a_type(value)}")
    return list(value)


def list_of(value: object, kind: type[T], what: str) -> list[T]:
    """The members of a list, if all are of that kind."""
    return [expect(each, kind, f"{what}[{index}]") for index, each in enumerate(items(value, what))]


def entries(value: object, what: str) -> list[tuple[str, Any]]:
    """The items of a mapping, if all of its keys are text."""
    if not isinstance(value, Mapping):
        raise ValueError(f"{what} must be a dict, not {a_type(value)}")
    return [(text(key, f"a key of {what}"), each) for key, each in value.items()]


def text(value: object, what: str) -> str:
    """A plain `str` that survives JSON and `execve`."""
    found = expect(value, str, what)
    try:
        encoded = found.encode()
    except UnicodeEncodeError:
        raise ValueError(f"{what} is not valid Unicode: {found!r}") from None
    if b"\0" in encoded:
        raise ValueError(f"{what} contains a NUL character")
    return encoded.decode()


def texts(value: object, what: str) -> tuple[str, ...]:
    """The members of a list, if all are text."""
    return tuple(text(each, f"{what}[{index}]") for index, each in enumerate(items(value, what)))


def absolute_path(value: object, what: str) -> str:
    """The path as text, if it is absolute."""
    path = text(os.fspath(value) if isinstance(value, os.PathLike) else value, what)
    if not path.startswith("/"):
        raise ValueError(f"{what} must be an absolute path, not {path!r}")
    return path
