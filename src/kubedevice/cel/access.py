"""Reading an entry of a map or an item of a list."""

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.values import NUMBERS, Domains, Optional, Value, name_of_type, no_overload, to_key

_MAX_KEY_SHOWN = 200


def look_up(container: Value, key: Value) -> Value:
    """`container[key]`. Once a chain of lookups is optional, it stays so."""
    if type(container) is Optional:
        return look_up_optional(container, key)
    if found := _find(container, key):
        return found[0]
    if type(container) is tuple:
        raise EvaluationError(f"index out of bounds: {_shown(key)}")
    raise EvaluationError(f"no such key: {_shown(key)}")


def look_up_optional(container: Value, key: Value) -> Optional:
    return Optional(_find(container, key))


def has(container: Value, field: str) -> bool:
    return bool(_find(container, field))


def _find(container: Value, key: Value) -> tuple[()] | tuple[Value]:
    if type(container) is Optional:
        if not container.content:
            return ()
        container = container.content[0]
    kind = type(container)
    if kind is dict or kind is Domains:
        key = to_key(key)
        return (container[key],) if key in container or kind is Domains else ()
    if kind is tuple:
        if type(key) not in NUMBERS or key % 1:
            raise no_overload()
        return (container[int(key)],) if 0 <= key < len(container) else ()
    return ()


def _shown(key: Value) -> str:
    if type(key) is bool:
        return str(key).lower()
    if type(key) is str:
        return key[:_MAX_KEY_SHOWN]
    return str(key) if type(key) in NUMBERS else f"a {name_of_type(type(key))}"
