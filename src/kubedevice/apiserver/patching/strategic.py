"""Strategic merge patches: what client-side `kubectl apply`, `edit` and `patch` send."""

from collections import deque
from collections.abc import Iterable
from typing import Any

from kubedevice.apiserver.patching.errors import PatchError, check_object
from kubedevice.apiserver.patching.shapes import UNKNOWN, Shape, shape_of
from kubedevice.model.meta import Json

_PATCH, _RETAIN = "$patch", "$retainKeys"
_ORDER, _DELETE = "$setElementOrder/", "$deleteFromPrimitiveList/"
# A patch that names one list item again and again has that item's lists walked each time.
MAX_STEPS = 1_000_000


def strategic_patch(obj: Json, patch: Any) -> Json:
    check_object(patch, "a strategic merge patch")
    return _Merger().mapping(obj, patch, shape_of(obj))


class _Merger:
    def __init__(self) -> None:
        self._steps = 0

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise PatchError(f"the patch takes more than {MAX_STEPS} steps", 413)

    def mapping(self, original: Any, patch: Json, shape: Shape) -> Json:
        directive = patch.get(_PATCH)
        if directive == "delete":
            return {}
        if directive not in (None, "replace"):
            raise PatchError(f"unknown patch type: {directive!r:.50}")
        merged = dict(original) if isinstance(original, dict) and not directive else {}
        self._spend(len(merged) + len(patch))
        changes = {key: value for key, value in patch.items() if not key.startswith((_PATCH, _RETAIN, _ORDER, _DELETE))}
        if _RETAIN in patch:
            merged = _retain(merged, _list_at(patch, _RETAIN), changes)
        ordered = (key.removeprefix(_ORDER) for key in patch if key.startswith(_ORDER))
        reordered: Json = {key: [] for key in ordered if key in merged}
        for key, value in (reordered | changes).items():
            child = shape.child(key)
            if value is None or (key not in merged and isinstance(value, dict) and value.get(_PATCH) == "delete"):
                merged.pop(key, None)
            elif isinstance(value, dict):
                merged[key] = self.mapping(merged.get(key), value, child)
            elif isinstance(value, list) and child.strategic:
                merged[key] = self._list(merged.get(key), value, _list_at(patch, _ORDER + key), child)
            elif key in changes:
                merged[key] = value
        for key in patch:
            if key.startswith(_DELETE) and isinstance(values := merged.get(name := key.removeprefix(_DELETE)), list):
                unwanted = set(map(repr, _list_at(patch, key)))
                self._spend(len(values))
                merged[name] = [each for each in values if repr(each) not in unwanted]
        return merged

    def _list(self, original: Any, patch: list[Any], order: list[Any], shape: Shape) -> list[Any]:
        original = original if isinstance(original, list | tuple) else []
        self._spend(len(original) + len(patch) + len(order))
        key, item_shape = next(iter(shape.keys), None), shape.item or UNKNOWN

        def identity(item: Any) -> str:
            if key and not (isinstance(item, dict) and key in item):
                raise PatchError(f"a list item does not contain its merge key {key!r}: {item!r:.200}")
            return repr(item[key] if key else item)

        directives = [each for each in patch if isinstance(each, dict) and _PATCH in each]
        plain = [each for each in patch if not (isinstance(each, dict) and _PATCH in each)]
        if unknown := [each[_PATCH] for each in directives if each[_PATCH] not in ("delete", "replace")]:
            raise PatchError(f"unknown patch type in a list: {unknown[0]!r:.50}")
        if any(each[_PATCH] == "replace" for each in directives):
            return plain
        deleted = set(map(identity, directives))
        # Several items may share a key, as one port over TCP and UDP does. The patch goes to the first.
        groups: dict[str, list[Any]] = {}
        for item in original:
            name = repr(item.get(key) if key and isinstance(item, dict) else item)
            if name not in deleted:
                groups.setdefault(name, []).append(item)
        places = {name: place for place, name in enumerate(groups)}
        for item in plain:
            group = groups.setdefault(identity(item), [None])
            group[0] = self.mapping(group[0], item, item_shape) if key else item
        patched, wanted = list(map(identity, plain)), list(map(identity, order))
        remaining = iter(wanted)
        if order and not all(name in remaining for name in patched):
            raise PatchError("the order in the patch's list does not match its $setElementOrder")
        named = dict.fromkeys(name for name in wanted or patched if name in groups)
        others = (name for name in groups if name not in named)
        return [item for name in _interleave(others, named, places) for item in groups[name]]


def _interleave(untouched: Iterable[str], named: Iterable[str], places: dict[str, int]) -> list[str]:
    """Both keep their order. An untouched item goes first only if it already stood before the other."""
    waiting, result = deque(untouched), []
    for name in named:
        while waiting and places[waiting[0]] < places.get(name, -1):
            result.append(waiting.popleft())
        result.append(name)
    return [*result, *waiting]


def _list_at(patch: Json, key: str) -> list[Any]:
    if not isinstance(value := patch.get(key, []), list):
        raise PatchError(f"{key:.100} must be a list")
    return value


def _retain(original: Json, names: list[Any], changes: Json) -> Json:
    kept = set(map(str, names))
    if strays := [key for key, value in changes.items() if value is not None and key not in kept]:
        raise PatchError(f"the patch sets {strays[0]!r:.100}, which its {_RETAIN} leaves out")
    return {key: value for key, value in original.items() if key in kept}
