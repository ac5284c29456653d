"""From protobuf to JSON, through message classes built from the layouts. Their fields are named `f` and a number."""

import base64
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import lru_cache
from typing import Any

import msgspec
from google.protobuf import descriptor_pool, empty_pb2, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto
from google.protobuf.message import DecodeError
from google.protobuf.unknown_fields import UnknownFieldSet

from kubedevice.apiserver.protobuf.layout import SPREAD, Field, Layout, kind_layout, layouts_of
from kubedevice.apiserver.raw import MAX_DEPTH, is_too_deep
from kubedevice.model.meta import Json

_INSTANT = Layout((Field(1, "seconds", "int", keeps_zero=True), Field(2, "nanos", "int")), atomic=True)
_WRAPPERS = {
    "quantity": Layout((Field(1, "string", "string"),), atomic=True),
    "time": _INSTANT,
    "microTime": _INSTANT,
    "json": Layout((Field(1, "raw", "raw"),), atomic=True),
    "intOrString": Layout(
        (Field(1, "isString", "bool"), Field(2, "int", "int"), Field(3, "string", "string")), atomic=True
    ),
}
"""Scalars in JSON that are messages in protobuf."""
# Strings are read as bytes, so that one which is not UTF-8 is refused with its place.
_WIRE_TYPES = {
    "string": FieldDescriptorProto.TYPE_BYTES,
    "bytes": FieldDescriptorProto.TYPE_BYTES,
    "raw": FieldDescriptorProto.TYPE_BYTES,
    "int": FieldDescriptorProto.TYPE_INT64,
    "bool": FieldDescriptorProto.TYPE_BOOL,
}


@lru_cache(128)
def _message_class(api_version: str, name: str) -> Any:
    return message_factory.GetMessageClass(_pool(api_version).FindMessageTypeByName(name))


@lru_cache(16)
def _pool(api_version: str) -> Any:
    layouts = layouts_of(api_version) | _WRAPPERS
    file = FileDescriptorProto(name="layouts.proto", syntax="proto2")
    for name, layout in layouts.items():
        message = file.message_type.add(name=name)
        for field in (each for each in layout.fields if each.number):
            type_name = f"{field.type}Entry" if field.form == "map" else field.type
            message.field.append(_descriptor(field.number, type_name, repeated=field.form != "single"))
    for value in {field.type for layout in layouts.values() for field in layout.fields if field.form == "map"}:
        file.message_type.add(name=f"{value}Entry", field=[_descriptor(1, "string"), _descriptor(2, value)])
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(file.SerializeToString())
    return pool


def _descriptor(number: int, type_name: str, repeated: bool = False) -> FieldDescriptorProto:
    return FieldDescriptorProto(
        name=f"f{number}",
        number=number,
        label=FieldDescriptorProto.LABEL_REPEATED if repeated else FieldDescriptorProto.LABEL_OPTIONAL,
        type=_WIRE_TYPES.get(type_name, FieldDescriptorProto.TYPE_MESSAGE),
        type_name=None if type_name in _WIRE_TYPES else f".{type_name}",
    )


MAGIC = b"k8s\x00"
# The largest valid slice has about a fifth of this. No layout is recursive, so depth is bounded too.
MAX_VALUES = 200_000
_MAX_UNKNOWN_DEPTH = 8


def decode(body: bytes) -> Json:
    if not body.startswith(MAGIC):
        raise ValueError("the body does not start as Kubernetes' protobuf does, with 'k8s' and a zero byte")
    envelope = _Reader("").read("Envelope", body[len(MAGIC) :])
    type_meta = envelope.get("typeMeta", {})
    api_version, kind = type_meta.get("apiVersion", ""), type_meta.get("kind", "")
    if encoding := envelope.get("contentEncoding"):
        raise ValueError(f"the content encoding {encoding[:100]!r} is not supported")
    if not kind_layout(api_version, kind):
        raise ValueError(f"no kind {kind[:100]!r} is known in version {api_version[:100]!r} as protobuf")
    return {"apiVersion": api_version, "kind": kind} | _Reader(api_version).read(kind, envelope.get("raw", b""))


def _time(parts: Json, precision: str) -> str | None:
    if not parts:
        return None
    since = timedelta(seconds=parts.get("seconds", 0), microseconds=parts.get("nanos", 0) // 1000)
    return (datetime(1970, 1, 1) + since).isoformat(timespec=precision) + "Z"


def _embedded_json(parts: Json) -> Any:
    value = msgspec.json.decode(parts.get("raw") or b"null")
    if is_too_deep(value):
        raise RecursionError
    return value


_CONVERSIONS: dict[str, Callable[[Any], Any]] = {
    "string": bytes.decode,
    "bytes": lambda data: base64.b64encode(data).decode(),
    "quantity": lambda parts: parts.get("string", "0"),
    "time": lambda parts: _time(parts, "seconds"),
    "microTime": lambda parts: _time(parts, "microseconds"),
    "intOrString": lambda parts: parts.get("string", "") if parts.get("isString") else parts.get("int", 0),
    "json": _embedded_json,
}


class _Reader:
    def __init__(self, api_version: str) -> None:
        self._api_version = api_version
        self._layouts = layouts_of(api_version) | _WRAPPERS
        self._left = MAX_VALUES

    def read(self, name: str, data: bytes) -> Json:
        try:
            message = _message_class(self._api_version, name).FromString(data)
        except DecodeError:
            raise ValueError(f"the protobuf of the {name} is damaged or cut short") from None
        return self._object(name, message, name)

    def _spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise ValueError(f"the body holds more than {MAX_VALUES} values")

    def _object(self, name: str, message: Any, path: str) -> Json:
        self._refuse_unknown(message, path)
        fields = self._layouts[name].fields
        result: Json = {}
        for descriptor, value in message.ListFields():
            field = fields[descriptor.index]
            if field.name == SPREAD:
                result |= self._object(field.type, value, path)
            elif (converted := self._field(field, value, f"{path}.{field.name}")) is not None:
                result[field.name] = converted
        return result

    def _field(self, field: Field, value: Any, path: str) -> Any:
        if field.form == "single":
            is_unset = isinstance(value, bytes | int) and not value and not field.keeps_zero
            return None if is_unset else self._value(field.type, value, path)
        if field.form != "map":
            return [self._value(field.type, item, f"{path}[{index}]") for index, item in enumerate(value)]
        entries = {}
        for entry in value:
            self._refuse_unknown(entry, path)
            key = self._value("string", entry.f1, path)
            entries[key] = self._value(field.type, entry.f2, f"{path}[{key[:100]}]")
        return entries

    def _value(self, type_name: str, value: Any, path: str) -> Any:
        self._spend(1)
        if type_name in self._layouts:
            value = self._object(type_name, value, path)
        try:
            return _CONVERSIONS[type_name](value) if type_name in _CONVERSIONS else value
        except RecursionError:
            raise ValueError(f"{path} is nested more than {MAX_DEPTH} deep") from None
        except (ValueError, OverflowError, msgspec.DecodeError) as error:
            raise ValueError(f"{path} is not a valid {type_name}: {error}") from None

    def _refuse_unknown(self, message: Any, path: str) -> None:
        for unknown in self._unknown(message):
            if not self._is_empty(unknown.data, _MAX_UNKNOWN_DEPTH):
                raise ValueError(f"{path} has the unknown protobuf field {unknown.field_number}; send it as JSON")

    def _unknown(self, message: Any) -> Any:
        fields: Any = UnknownFieldSet(message)
        self._spend(len(fields))
        return fields

    def _is_empty(self, data: Any, depth: int) -> bool:
        """Zero, or a message of zeros."""
        if not data:
            return True
        if not isinstance(data, bytes) or not depth:
            return False
        try:
            message = empty_pb2.Empty.FromString(data)
        except DecodeError:
            return False
        return all(self._is_empty(each.data, depth - 1) for each in self._unknown(message))
