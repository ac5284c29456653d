"""Holds raw JSON against a type and says precisely what does not fit.

msgspec does this far faster, but stops at the first mistake, hides map keys, and refuses the `null` that
Kubernetes takes as unset. So this runs only on what msgspec has refused.
"""

from functools import cache
from typing import Any

from msgspec import inspect

from kubedevice.model.problems import (
    FieldPath,
    Key,
    Problem,
    Reason,
    did_you_mean,
    quoted,
    required,
    unknown_field,
    wrong_type,
)
from kubedevice.model.quantity import Quantity

_SCALARS: dict[type, tuple[type, str]] = {
    inspect.StrType: (str, "a string"),
    inspect.IntType: (int, "a whole number"),
    inspect.BoolType: (bool, "true or false"),
}
_shape_of = cache(inspect.type_info)


def conform(raw: Any, target: Any) -> tuple[Any, list[Problem]]:
    """`raw` without nulls and unknown fields, and every problem with it."""
    problems: list[Problem] = []
    return _conform(raw, _shape_of(target), (), problems), problems


def _conform(value: Any, shape: inspect.Type, path: FieldPath, problems: list[Problem]) -> Any:
    if isinstance(shape, inspect.UnionType):
        shape = next(member for member in shape.types if not isinstance(member, inspect.NoneType))
    if scalar := _SCALARS.get(type(shape)):
        return _conform_scalar(value, *scalar, path, problems)
    if isinstance(shape, inspect.CustomType):
        try:
            return Quantity.decode(0 if value is None else value)
        except ValueError as error:
            problems.append(Problem(path, Reason.WRONG_TYPE, str(error)))
    elif isinstance(shape, inspect.CollectionType):
        if isinstance(value, list | tuple):
            return [_conform(item, shape.item_type, (*path, i), problems) for i, item in enumerate(value)]
        problems.append(wrong_type(path, "a list", value))
    elif isinstance(shape, inspect.StructType | inspect.DictType):
        value = {} if value is None else value
        if not isinstance(value, dict):
            problems.append(wrong_type(path, "a mapping", value))
        elif isinstance(shape, inspect.StructType):
            return _conform_struct(value, shape, path, problems)
        else:
            return {key: _conform(item, shape.value_type, (*path, Key(key)), problems) for key, item in value.items()}
    return value


def _conform_scalar(value: Any, wanted: type, description: str, path: FieldPath, problems: list[Problem]) -> Any:
    if value is None:
        return wanted()
    if wanted is int and type(value) is float and value.is_integer():
        return int(value)
    if type(value) is not wanted:
        needs_quotes = wanted is str and isinstance(value, int | float)
        problems.append(wrong_type(path, description, value, "; put it in quotes" if needs_quotes else ""))
    return value


def _conform_struct(value: dict[str, Any], shape: inspect.StructType, path: FieldPath, problems: list[Problem]) -> Any:
    fields = {field.encode_name: field for field in shape.fields}
    kept = {}
    for name, item in value.items():
        if name not in fields:
            if shape.forbid_unknown_fields:
                problems.append(unknown_field((*path, name), _hint(name, fields)))
        elif item is not None:
            kept[name] = _conform(item, fields[name].type, (*path, name), problems)
    problems.extend(required((*path, name)) for name, field in fields.items() if field.required and name not in kept)
    return kept


def _hint(name: str, fields: dict[str, inspect.Field]) -> str:
    """A wrong indentation, or the layout of another version, is as common as a typing mistake."""
    for parent, field in fields.items():
        for shape in field.type.types if isinstance(field.type, inspect.UnionType) else (field.type,):
            if isinstance(shape, inspect.StructType) and any(child.encode_name == name for child in shape.fields):
                return f"; it belongs under {quoted(parent)}"
    return did_you_mean(name, fields)
