"""Reading and changing objects as JSON. A change gives a new object and leaves the argument alone."""

from typing import Any

from kubedevice.model.meta import Json, NamespacedName


def at(value: Any, path: str) -> Any:
    """The field at a dotted path, or None."""
    for step in path.split("."):
        value = value.get(step) if isinstance(value, dict) else None
    return value


def text_at(obj: Json, path: str) -> str:
    """An unset field reads as empty."""
    value = at(obj, path)
    return value if isinstance(value, str) else ""


def key_of(obj: Json) -> NamespacedName:
    return obj["metadata"].get("namespace") or "", obj["metadata"]["name"]


def is_terminating(obj: Json) -> bool:
    return bool(obj["metadata"].get("deletionTimestamp"))


def without(raw: Json, *keys: str) -> Json:
    return {key: value for key, value in raw.items() if key not in keys}


def with_metadata(obj: Json, **fields: object) -> Json:
    """None or an empty list removes a field."""
    metadata = obj["metadata"] | fields
    for name, value in fields.items():
        if value is None or value == []:
            del metadata[name]
    return obj | {"metadata": metadata}


def without_nulls(value: Any) -> Any:
    if type(value) is dict:
        return {key: without_nulls(each) for key, each in value.items() if each is not None}
    return [without_nulls(each) for each in value if each is not None] if type(value) is list else value


MAX_DEPTH = 100


def is_too_deep(value: Any) -> bool:
    """Whether a client's JSON is nested deeper than the bound that lets the rest of the code recurse."""
    level = [value]
    for _ in range(MAX_DEPTH):
        nested = (each for each in level if isinstance(each, dict | list))
        if not (level := [item for each in nested for item in (each.values() if isinstance(each, dict) else each)]):
            return False
    return True
