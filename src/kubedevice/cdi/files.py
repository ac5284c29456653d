"""Spec files on disk, and where this machine keeps them."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from kubedevice.cdi.spec import CdiError, Spec
from kubedevice.cdi.validation import validate
from kubedevice.system.files import write_atomically

SUFFIXES = (".json", ".yaml")


def write_spec(path: Path | str, spec: Spec) -> None:
    """Validate, then replace the file in one step. Raises CdiError or OSError."""
    validate(spec)
    content = msgspec.json.format(msgspec.json.encode(spec)) + b"\n"
    with suppress(OSError), open(path, "rb") as file:
        if file.read() == content:  # a write would make runtimes read all files again, and fail on a full disk
            return
    os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
    write_atomically(path, content)


def read_spec(path: Path) -> Spec:
    """Parse strictly and validate. Raises CdiError or OSError."""
    content = path.read_bytes()
    try:
        document = msgspec.json.decode(content) if path.suffix == ".json" else msgspec.yaml.decode(content)
        spec = msgspec.convert(_without_nulls(document), Spec)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise CdiError(str(error)) from None
    validate(spec)
    return spec


def _without_nulls(value: Any) -> Any:
    """Go writes null for an empty list, and reads null as an absent key."""
    if isinstance(value, dict):
        return {key: _without_nulls(each) for key, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def host_directories() -> tuple[Path, ...]:
    """The directories with the specs that others have written, in a runtime's order: a later one wins."""
    listed = os.environ.get("KUBEDEVICE_CDI_DIRS") or "/etc/cdi:/var/run/cdi"
    return tuple(Path(each).absolute() for each in listed.split(":") if each)
