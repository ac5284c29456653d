"""Sets of fields, kept as `managedFields` writes them so that nothing needs converting.

A set is a tree of `f:name`, `k:{key}` and `v:value`. A node is itself a member if it is empty or has the child ".".
The root never is. Trees are shared, and never changed.
"""

from collections.abc import Iterator
from typing import Any

from kubedevice.apiserver.patching.shapes import Shape

FieldSet = dict[str, "FieldSet"]
SELF = "."


def is_member(node: FieldSet) -> bool:
    return not node or SELF in node


def _opened(node: FieldSet) -> FieldSet:
    return node or {SELF: {}}


def _put(parent: FieldSet, element: str, opened: FieldSet) -> None:
    if not opened:
        parent.pop(element, None)
    else:
        parent[element] = {} if len(opened) == 1 and SELF in opened else opened


def union(left: FieldSet, right: FieldSet) -> FieldSet:
    result = left | right
    for element in left.keys() & right.keys() - {SELF}:
        _put(result, element, union(_opened(left[element]), _opened(right[element])))
    return result


def difference(left: FieldSet, right: FieldSet) -> FieldSet:
    if not (shared := left.keys() & right.keys()):
        return left
    result = dict(left)
    for element in shared:
        _put(result, element, {} if element == SELF else difference(_opened(left[element]), _opened(right[element])))
    return result


def intersection(left: FieldSet, right: FieldSet) -> FieldSet:
    return difference(left, difference(left, right))


def members(fields: FieldSet) -> Iterator[tuple[str, ...]]:
    """A node's own members come before those further down, as in Kubernetes' messages."""
    elements = sorted(fields.keys() - {SELF})
    yield from ((each,) for each in elements if is_member(fields[each]))
    yield from ((each, *rest) for each in elements for rest in members(fields[each]))


def stated(value: Any, shape: Shape) -> FieldSet:
    """What an applied configuration claims. A struct or a list is claimed only through what it holds."""
    result: FieldSet = {}
    for element, child in shape.parts(value).items():
        child_shape = shape.part(element)
        if child_shape.is_granular(child) and child != {}:
            own: FieldSet = {} if element[0] == "f" and element[2:] in shape.fields else {SELF: {}}
            _put(result, element, own | stated(child, child_shape))
        else:
            result[element] = {}
    return result


def _everything(value: Any, shape: Shape) -> FieldSet:
    if not value or not shape.is_granular(value):
        return {}
    parts = shape.parts(value).items()
    return {SELF: {}} | {name: _everything(child, shape.part(name)) for name, child in parts if child is not None}


def compare(old: Any, new: Any, shape: Shape) -> tuple[FieldSet, FieldSet]:
    """What is new or changed, and what is gone, between two granular values. Equal parts are not entered."""
    changed: FieldSet = {}
    removed: FieldSet = {}
    before, after = shape.parts(old), shape.parts(new)
    for element in before | after:
        was, now = before.get(element), after.get(element)
        if was is now or was == now:
            continue
        child = shape.part(element)
        if child.always_there:
            was, now = _or_empty(was, now, child), _or_empty(now, was, child)
        if now is None:
            removed[element] = _everything(was, child)
        elif child.is_granular(was) and child.is_granular(now):
            inner_changed, inner_removed = compare(was, now, child)
            _put(changed, element, inner_changed)
            _put(removed, element, inner_removed)
        elif was is not None or now not in ([], {}) or child.item is None:
            changed[element] = _everything(now, child)
    return changed, removed


def _or_empty(value: Any, other: Any, shape: Shape) -> Any:
    return type(other)() if value is None and shape.is_granular(other) else value


def is_sound(raw: Any) -> bool:
    return isinstance(raw, dict) and all(
        child == {} if element == SELF else element[:2] in ("f:", "k:", "v:", "i:") and is_sound(child)
        for element, child in raw.items()
    )
