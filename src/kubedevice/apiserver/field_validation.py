"""Checks the types of fields that the model does not have. One of the wrong type would break every Go client's list."""

import datetime
from contextlib import suppress
from functools import cache, partial
from typing import Any

from kubedevice.apiserver.protobuf.layout import Field, json_fields, kind_layout, layouts_of
from kubedevice.apiserver.raw import without, without_nulls
from kubedevice.model.meta import Json
from kubedevice.model.problems import FieldPath, MapKey, Problem, unknown_field, wrong_type
from kubedevice.model.quantity import Quantity

_SCALARS: dict[str, tuple[str, tuple[type, ...]]] = {
    "string": ("a string", (str,)),
    "bytes": ("a string", (str,)),
    "int": ("a whole number", (int,)),
    "bool": ("true or false", (bool,)),
    "intOrString": ("a whole number or a string", (int, str)),
    "quantity": ("a quantity", ()),
    "time": ("a time", (str,)),
    "microTime": ("a time", (str,)),
}
"""What a message calls each, and the types that JSON has for it."""


def conform(obj: Json, problems: list[Problem]) -> Json:
    """Drops nulls and unknown fields, and makes quantities canonical. Adds what is wrong to `problems`."""
    api_version, kind, body = obj["apiVersion"], obj["kind"], without(obj, "apiVersion", "kind")
    is_known = kind_layout(api_version, kind)
    kept: Json = _value(api_version, kind, body, (), problems) if is_known else without_nulls(body)
    return {"apiVersion": api_version, "kind": kind} | kept


@cache
def _fields_of(api_version: str, type_name: str) -> dict[str, Field] | None:
    layouts = layouts_of(api_version)
    return {each.name: each for each in json_fields(layouts, layouts[type_name])} if type_name in layouts else None


def _value(api_version: str, type_name: str, value: Any, path: FieldPath, problems: list[Problem]) -> Any:
    if (fields := _fields_of(api_version, type_name)) is None:
        return _scalar(type_name, value, path, problems) if type_name in _SCALARS else value
    if type(value) is not dict:
        return problems.append(wrong_type(path, "a mapping", value))
    kept = {}
    for name, item in value.items():
        if name not in fields:
            problems.append(unknown_field((*path, name)))
        elif item is not None:
            kept[name] = _field(api_version, fields[name], item, (*path, name), problems)
    return kept


def _scalar(type_name: str, value: Any, path: FieldPath, problems: list[Problem]) -> Any:
    wanted, types = _SCALARS[type_name]
    with suppress(TypeError, ValueError):
        if type_name == "quantity":
            return str(Quantity.decode(value))
        if type(value) in types and (wanted != "a time" or datetime.datetime.fromisoformat(value).tzinfo):
            return value
    return problems.append(wrong_type(path, wanted, value))


def _field(api_version: str, field: Field, value: Any, path: FieldPath, problems: list[Problem]) -> Any:
    member = partial(_value, api_version, field.type)
    if field.form == "single":
        return member(value, path, problems)
    if field.form == "map" and type(value) is dict:
        return {key: member(each, (*path, MapKey(key)), problems) for key, each in value.items() if each is not None}
    if field.form != "map" and type(value) is list:
        return [member(each, (*path, index), problems) for index, each in enumerate(value) if each is not None]
    return problems.append(wrong_type(path, "a mapping" if field.form == "map" else "a list", value))
