"""Checks the types of fields that the model does not have. One of the wrong type would break every Go client's list."""

import datetime
from collections.abc import Callable
from functools import cache
from typing import Any

from kubedevice.apiserver.protobuf.layout import Field, json_fields, kind_layout, layouts_of
from kubedevice.apiserver.raw import without_nulls
from kubedevice.model.meta import Json
from kubedevice.model.problems import FieldPath, MapKey, Problem, unknown_field, wrong_type
from kubedevice.model.quantity import Quantity

_Conformer = Callable[[Any, FieldPath, list[Problem]], Any]


def conform(obj: Json, problems: list[Problem]) -> Json:
    """The object without nulls and unknown fields, and with canonical quantities. Adds what is wrong to `problems`."""
    head = {name: obj[name] for name in ("apiVersion", "kind")}
    conformer = _of_type(*head.values()) if kind_layout(*head.values()) else lambda value, *_: without_nulls(value)
    body: Json = conformer({key: value for key, value in obj.items() if key not in head}, (), problems)
    return head | body


def _exactly(*types: type) -> Callable[[Any], Any]:
    def check(value: Any) -> Any:
        if type(value) not in types:
            raise ValueError
        return value

    return check


def _time(value: Any) -> Any:
    if not datetime.datetime.fromisoformat(value).tzinfo:
        raise ValueError
    return value


_SCALARS: dict[str, tuple[str, Callable[[Any], Any]]] = {
    "string": ("a string", _exactly(str)),
    "bytes": ("a string", _exactly(str)),
    "int": ("a whole number", _exactly(int)),
    "bool": ("true or false", _exactly(bool)),
    "intOrString": ("a whole number or a string", _exactly(int, str)),
    "quantity": ("a quantity", lambda value: str(Quantity.decode(value))),
    "time": ("a time", _time),
    "microTime": ("a time", _time),
}


@cache
def _of_type(api_version: str, name: str) -> _Conformer:
    layouts = layouts_of(api_version)
    if name in layouts:
        return _struct(api_version, {each.name: each for each in json_fields(layouts, layouts[name])})
    if name not in _SCALARS:
        return lambda value, path, problems: value
    wanted, check = _SCALARS[name]

    def scalar(value: Any, path: FieldPath, problems: list[Problem]) -> Any:
        try:
            return check(value)
        except (TypeError, ValueError):
            problems.append(wrong_type(path, wanted, value))

    return scalar


def _struct(api_version: str, fields: dict[str, Field]) -> _Conformer:
    def struct(value: Any, path: FieldPath, problems: list[Problem]) -> Any:
        if type(value) is not dict:
            return problems.append(wrong_type(path, "a mapping", value))
        kept = {}
        for name, item in value.items():
            if name not in fields:
                problems.append(unknown_field((*path, name)))
            elif item is not None:
                kept[name] = _field(api_version, fields[name], item, (*path, name), problems)
        return kept

    return struct


def _field(api_version: str, field: Field, value: Any, path: FieldPath, problems: list[Problem]) -> Any:
    member = _of_type(api_version, field.type)
    if field.form == "single":
        return member(value, path, problems)
    if field.form == "map" and type(value) is dict:
        return {key: member(each, (*path, MapKey(key)), problems) for key, each in value.items() if each is not None}
    if field.form != "map" and type(value) is list:
        return [member(each, (*path, index), problems) for index, each in enumerate(value) if each is not None]
    return problems.append(wrong_type(path, "a mapping" if field.form == "map" else "a list", value))
