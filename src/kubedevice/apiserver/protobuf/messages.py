"""Protobuf message classes, built from the layouts. A field is named `f` and its number."""

from functools import lru_cache
from typing import Any

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto, FileDescriptorProto

from kubedevice.apiserver.protobuf.layout import Field, Layout, layouts_of

_INSTANT = Layout((Field(1, "seconds", "int", keeps_zero=True), Field(2, "nanos", "int")), atomic=True)
WRAPPERS = {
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
_SCALARS = {
    "string": FieldDescriptorProto.TYPE_BYTES,
    "bytes": FieldDescriptorProto.TYPE_BYTES,
    "raw": FieldDescriptorProto.TYPE_BYTES,
    "int": FieldDescriptorProto.TYPE_INT64,
    "bool": FieldDescriptorProto.TYPE_BOOL,
}


@lru_cache(128)
def message_class(api_version: str, name: str) -> Any:
    return message_factory.GetMessageClass(_pool(api_version).FindMessageTypeByName(name))


@lru_cache(16)
def _pool(api_version: str) -> Any:
    layouts = layouts_of(api_version) | WRAPPERS
    file = FileDescriptorProto(name="layouts.proto", syntax="proto2")
    for name, layout in layouts.items():
        message = file.message_type.add(name=name)
        for field in layout.fields:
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
        type=_SCALARS.get(type_name, FieldDescriptorProto.TYPE_MESSAGE),
        type_name=None if type_name in _SCALARS else f".{type_name}",
    )
