"""Parses opaque parameters into a `config_type`. `lint` uses this too, and `deploy.config_policy` follows its rules."""

import re
from collections.abc import Mapping
from copy import deepcopy
from functools import cache
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from kubedevice.model.problems import FieldPath, MapKey, did_you_mean, field_name, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.errors import summary

if TYPE_CHECKING:
    from msgspec.inspect import Field, Type

T = TypeVar("T")

CUSTOMARY_KEYS = ("apiVersion", "kind")
"""Any config may have these at its top."""
_ANY_KEY = "..."


class ConfigError(ValueError):
    """What is wrong with opaque parameters. `path` leads to the value, and `below` on to a key that is named."""

    def __init__(self, path: FieldPath, problem: str, below: FieldPath = ()) -> None:
        super().__init__(f"{field_name(path)}: {problem}" if path else problem)
        self.path, self.problem, self.below = path, problem, below


@cache
def shape_of(kind: type) -> "Type":
    from msgspec import inspect

    return inspect.type_info(kind)


def alternatives(shape: Any) -> list[Any]:
    """The members of a union, or else the type alone, without what `Annotated` adds for documentation."""
    shape = getattr(shape, "type", shape)
    return [each for member in shape.types for each in alternatives(member)] if hasattr(shape, "types") else [shape]


def fields_by_key(shape: Any) -> dict[str, "Field"]:
    """The fields of a class, each under every spelling that a config may use."""
    return {key: field for field in shape.fields for key in (field.encode_name, camel(field.encode_name))}


def camel(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z0-9])", lambda found: found[1].upper(), name)


def parse_config(parameters: Mapping[str, Any], kind: type) -> object:
    """The parameters as an instance of that class. Raises ConfigError."""
    try:
        return convert_config(_keyed(parameters, shape_of(kind), ()), kind)
    except ConfigError as error:
        problem = re.sub(r"(?<=field `)\w+", lambda name: camel(name[0]), error.problem)
        raise ConfigError(_as_written(error.path, parameters), problem, error.below) from None
    except Exception as error:  # `__post_init__` is the driver's code
        raise ConfigError((), str(error) if isinstance(error, ValueError) else summary(error)) from None


def convert_config(parameters: Mapping[str, Any], kind: type[T]) -> T:
    """The same for parameters whose keys are exactly those that msgspec knows. Raises ConfigError."""
    try:
        return msgspec.convert(parameters, kind, dec_hook=_custom)
    except msgspec.ValidationError as error:
        problem, _, where = str(error).replace(" - at `key` in `$", " for a key - at `$").partition(" - at `$")
        path = tuple(name or (int(at) if at.isdigit() else MapKey(at)) for name, at in _STEP.findall(where))
        path = _with_map_keys(path, parameters, kind, str(error))
        unknown = re.fullmatch("Object contains unknown field `(.*)`", problem)
        raise ConfigError(path, problem, unknown.groups() if unknown else ()) from None


_STEP = re.compile(r"\.([^.\[`]+)|\[(\d+|\.\.\.)\]")


def _with_map_keys(path: FieldPath, parameters: Mapping[str, Any], kind: type, message: str) -> FieldPath:
    """msgspec does not say which entry of a map is wrong, so this tries each alone."""
    if _ANY_KEY not in path:
        return path
    whole = deepcopy(parameters)
    value: Any = whole
    found = list(path)
    for position, step in enumerate(path):
        for key, item in list(value.items()) if step == _ANY_KEY and isinstance(value, dict) else ():
            value.clear()
            value[key] = item
            try:
                msgspec.convert(whole, kind, dec_hook=_custom)
            except msgspec.ValidationError as error:
                if str(error) == message:
                    found[position] = MapKey(key)
                    break
        value = item_at(value, found[position])
    return tuple(found)


def item_at(value: Any, step: str | int) -> Any:
    """One step into JSON, or None if nothing is there."""
    if isinstance(value, list) and isinstance(step, int) and step < len(value):
        return value[step]
    return value.get(step) if isinstance(value, Mapping) else None


def _as_written(path: FieldPath, value: Any) -> FieldPath:
    steps: list[str | int] = []
    for step in path:
        if type(step) is str and isinstance(value, Mapping) and value.get(step) is None and camel(step) in value:
            step = camel(step)
        steps.append(step)
        value = item_at(value, step)
    return tuple(steps)


def _custom(kind: type, value: Any) -> Quantity:
    if kind is not Quantity:
        raise TypeError(f"a config cannot hold a {kind.__name__}")
    return Quantity.decode(value)


def _keyed(value: Any, shape: Any, path: FieldPath) -> Any:
    """The value under the keys that msgspec knows. It passes over unknown ones, so those raise here."""
    for each in (members := alternatives(shape)):
        if isinstance(value, list) and hasattr(each, "item_type"):
            return [_keyed(item, each.item_type, (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, list) and len(getattr(each, "item_types", ())) == len(value):
            return [_keyed(item, each.item_types[index], (*path, index)) for index, item in enumerate(value)]
        if isinstance(value, Mapping) and hasattr(each, "value_type"):
            return {key: _keyed(item, each.value_type, (*path, MapKey(key))) for key, item in value.items()}
        if isinstance(value, Mapping) and hasattr(each, "fields"):
            tag_field = getattr(each, "tag_field", None)
            if not tag_field or value.get(tag_field, each.tag) == each.tag:
                return _keyed_fields(value, each, path)
    _check_choice(value, members, path)
    return value


def _check_choice(value: Any, members: list[Any], path: FieldPath) -> None:
    """For a `Literal` or an enum, since msgspec does not say what the choices are."""
    from msgspec import inspect

    match [each for each in members if value is None or not isinstance(each, inspect.NoneType)]:
        case [inspect.LiteralType(values=choices)] if value not in choices:
            pass
        case [inspect.EnumType(cls=kind)] if not _is_member(value, kind):
            choices = tuple(each.value for each in kind)
        case _:
            return
    raise ConfigError(path, f"{quoted(value)} is not one of {', '.join(map(quoted, choices))}")


def _is_member(value: Any, kind: type) -> bool:
    try:
        msgspec.convert(value, kind)
    except msgspec.ValidationError:
        return False
    return True


def _keyed_fields(value: Mapping[str, Any], shape: Any, path: FieldPath) -> dict[str, Any]:
    fields = fields_by_key(shape)
    kept = {}
    for key, item in value.items():
        if field := fields.get(key):
            if item is not None or field.required:  # to Kubernetes, null means unset
                if field.encode_name in kept:
                    raise ConfigError(path, f"{quoted(key)} is given in two spellings", (key,))
                kept[field.encode_name] = _keyed(item, field.type, (*path, key))
        elif key == getattr(shape, "tag_field", None):
            kept[key] = item
        elif path or key not in CUSTOMARY_KEYS:
            known = [camel(each.encode_name) for each in shape.fields]
            hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
            raise ConfigError(path, f"unknown key {quoted(key)}{hint}", (key,))
    return kept
