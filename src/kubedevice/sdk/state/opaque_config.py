"""From a claim's opaque parameters to the type that a driver declares."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import cache
from typing import TYPE_CHECKING, Any

import msgspec

from kubedevice.model.problems import did_you_mean, quoted
from kubedevice.model.quantity import Quantity
from kubedevice.sdk.api.driver import Driver
from kubedevice.sdk.api.errors import DriverError, summary
from kubedevice.sdk.api.grants import Grant

if TYPE_CHECKING:
    from msgspec.inspect import Type

_CUSTOMARY_KEYS = ("apiVersion", "kind")


def check_config_type(driver: Driver) -> None:
    """Raises DriverError, so that a mistake shows at the start and not with the first claim."""
    if driver.config_type is not None:
        try:
            fields = getattr(_shape_of(driver.config_type), "fields", None)
        except (TypeError, NameError) as error:
            raise DriverError(f"the config_type of {driver.name} cannot be used: {error}") from None
        if fields is None:
            raise DriverError(f"the config_type of {driver.name} must be a dataclass, not {driver.config_type!r}")


def configured(driver: Driver, grant: Grant) -> Grant:
    """Every config must be well formed, but only the last counts. Raises DriverError."""
    if (kind := driver.config_type) is None:
        return grant
    try:
        parsed = [_parse(each, kind) for each in grant.configs or [{}]]
    except Exception as error:  # `__post_init__` is the driver's code
        cause = error if isinstance(error, ValueError | msgspec.ValidationError) else summary(error)
        where = f" in the request {grant.request}" if grant.request else ""
        raise DriverError(f"invalid {kind.__name__} for {driver.name}{where}: {cause}") from None
    return replace(grant, config=parsed[-1])


def configured_if_possible(driver: Driver, grant: Grant) -> Grant:
    """For undoing, which must go on even if a later version of the driver refuses what an earlier one took."""
    for configs in (grant.configs, grant.configs[-1:], ()):
        try:
            return replace(grant, config=configured(driver, replace(grant, configs=configs)).config)
        except DriverError:
            continue
    return grant


@cache
def _shape_of(kind: type) -> "Type":
    from msgspec import inspect

    return inspect.type_info(kind)


def _parse(parameters: Mapping[str, Any], kind: type) -> object:
    spellings: dict[str, str] = {}
    try:
        return msgspec.convert(_keyed(parameters, _shape_of(kind), "", spellings), kind, dec_hook=_custom)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$")
        path = re.sub(r"\w+", lambda name: spellings.get(name[0], name[0]), path.strip(".`"))
        problem = re.sub(r"(?<=field `)\w+", lambda name: _camel(name[0]), problem)
        raise ValueError(f"{path}: {problem}" if path else problem) from None


def _custom(kind: type, value: Any) -> Quantity:
    if kind is not Quantity:
        raise TypeError(f"a config cannot hold a {kind.__name__}")
    return Quantity.decode(value)


def _camel(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])_([a-z0-9])", lambda found: found[1].upper(), name)


def _keyed(value: Any, shape: Any, path: str, spellings: dict[str, str]) -> Any:
    """The value under the keys that msgspec knows. It passes over unknown ones, so those raise here."""
    for each in getattr(shape, "types", (shape,)):
        each = getattr(each, "type", each)  # through Annotated
        if isinstance(value, list) and hasattr(each, "item_type"):
            return [_keyed(item, each.item_type, f"{path}[{index}]", spellings) for index, item in enumerate(value)]
        if isinstance(value, list) and len(getattr(each, "item_types", ())) == len(value):
            return [_keyed(item, each.item_types[i], f"{path}[{i}]", spellings) for i, item in enumerate(value)]
        if isinstance(value, Mapping) and hasattr(each, "value_type"):
            return {key: _keyed(item, each.value_type, f"{path}[{key}]", spellings) for key, item in value.items()}
        if isinstance(value, Mapping) and hasattr(each, "fields"):
            tag_field = getattr(each, "tag_field", None)
            if not tag_field or value.get(tag_field, each.tag) == each.tag:
                return _keyed_fields(value, each, path, spellings)
        if hasattr(each, "values") and value not in each.values and each is shape:
            raise ValueError(f"{path}: {quoted(value)} is not one of {', '.join(map(quoted, each.values))}")
    return value


def _keyed_fields(value: Mapping[str, Any], shape: Any, path: str, spellings: dict[str, str]) -> dict[str, Any]:
    fields = {key: field for field in shape.fields for key in (field.encode_name, _camel(field.encode_name))}
    kept = {}
    for key, item in value.items():
        where = f"{path}: " if path else ""
        if field := fields.get(key):
            if field.encode_name in kept:
                raise ValueError(f"{where}{quoted(key)} is given in two spellings")
            if item is not None or field.required:  # to Kubernetes, null means unset
                spellings[field.encode_name] = key
                kept[field.encode_name] = _keyed(item, field.type, f"{path}.{key}".lstrip("."), spellings)
        elif key == getattr(shape, "tag_field", None):
            kept[key] = item
        elif path or key not in _CUSTOMARY_KEYS:
            known = [_camel(each.encode_name) for each in shape.fields]
            hint = did_you_mean(key, known) or f"; the keys are {', '.join(known)}"
            raise ValueError(f"{where}unknown key {quoted(key)}{hint}")
    return kept
