"""Reads manifests that are to be converted, whole: the typed model would drop fields that it does not know."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec

from kubedevice.manifests.documents import load_config
from kubedevice.manifests.files import InputFile, read_files
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError


class _Shape(msgspec.Struct, rename="camel"):
    """Just the fields that the conversion reads, so that it can rely on their types."""


class _Meta(_Shape):
    name: str = ""
    namespace: str = ""
    annotations: dict[str, Any] | None = None


class _Object(_Shape):
    api_version: str
    kind: str
    metadata: _Meta = msgspec.field(default_factory=_Meta)


class _Named(_Shape):
    name: str


class _ConfigMap(_Shape):
    metadata: _Named
    data: dict[str, str] | None = None


class _Path(_Shape):
    path: str


class _Item(_Path):
    key: str


class _MapSource(_Named):
    items: list[_Item] | None = None


class _Volume(_Named):
    host_path: _Path = msgspec.field(default_factory=lambda: _Path(""))
    config_map: _MapSource | None = None


class _Mount(_Named):
    mount_path: Annotated[str, msgspec.Meta(min_length=1)]
    sub_path: str = ""


class _Resources(_Shape):
    requests: dict[str, str | int | float] | None = None
    limits: dict[str, str | int | float] | None = None


class _Container(_Named):
    command: list[str] | None = None
    args: list[str] | None = None
    env: list[_Named] | None = None
    volume_mounts: list[_Mount] | None = None
    resources: _Resources | None = None
    termination_message_path: str | None = None


class _Pod(_Shape):
    containers: list[_Container]
    init_containers: list[_Container] | None = None
    node_selector: dict[str, str] | None = None
    volumes: list[_Volume] | None = None


class _Template(_Shape):
    spec: _Pod


class _Strategy(_Shape):
    rolling_update: dict[str, str | int] | None = None


class _DaemonSetSpec(_Shape):
    template: _Template
    update_strategy: _Strategy | None = None


class _DaemonSet(_Shape):
    metadata: _Named
    spec: _DaemonSetSpec


_SHAPES = {"DaemonSet": _DaemonSet, "ConfigMap": _ConfigMap}


def read_originals(argument: str) -> list[Json]:
    """Reads the objects of a file, a directory or `-`. Raises InputError."""
    return [each for file in read_files([argument]) for each in _objects(file)]


def _objects(file: InputFile) -> Iterator[Json]:
    for number, each in enumerate(_flattened(load_config(file, lambda _: None).documents), 1):
        try:
            if shape := _SHAPES.get(msgspec.convert(each, _Object).kind):
                msgspec.convert(each, shape)
        except msgspec.ValidationError as error:
            raise InputError(f"{file.name}: object {number}: {error}") from None
        if file.has_invalid_bytes and "\ufffd" in str(each):
            raise InputError(f"{file.name}: object {number}: a value is not UTF-8")
        yield each


def _flattened(documents: list[Any]) -> Iterator[Any]:
    for each in documents:
        value = msgspec.json.decode(each) if isinstance(each, msgspec.Raw) else each
        if isinstance(value, dict) and value.get("kind") == "List" and isinstance(value.get("items"), list):
            yield from _flattened(value["items"])
        elif value is not None:
            yield value
