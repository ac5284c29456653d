"""JSON patches, merge patches, and the strategic merge patches that `kubectl apply`, `edit` and `patch` send."""

import re
from collections import deque
from collections.abc import Iterable
from typing import Any

import msgspec

from kubedevice.apiserver.errors import PatchError
from kubedevice.apiserver.patching.schema import UNKNOWN, Schema, schema_of
from kubedevice.apiserver.raw import MAX_DEPTH, is_too_deep
from kubedevice.model.meta import Json


def check_object(value: Any, what: str) -> None:
    if not isinstance(value, dict):
        raise PatchError(f"{what} must be a JSON object")
    if is_too_deep(value):
        raise PatchError(f"{what} is nested more than {MAX_DEPTH} deep")


MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 * 2**20
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")


def merge_patch(obj: Json, patch: Any) -> Json:
    """Applies a patch of RFC 7386: objects merge, null removes, and anything else replaces."""
    check_object(patch, "a merge patch")
    return _merge(obj, patch)


def _merge(target: Any, patch: Json) -> Json:
    merged = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), value) if isinstance(value, dict) else value
    return merged


def json_patch(obj: Json, ops: Any) -> Json:
    """Applies a patch of RFC 6902. As in Kubernetes, an absent key reads as null, and a negative index counts back."""
    if not isinstance(ops, list) or not all(isinstance(each, dict) for each in ops):
        raise PatchError("a JSON patch must be a list of operations")
    if len(ops) > MAX_OPERATIONS:
        raise PatchError(f"The allowed maximum operations in a JSON patch is {MAX_OPERATIONS}, got {len(ops)}", 413)
    check_object({"": ops}, "the patch")
    document = _Document(obj)
    for number, operation in enumerate(ops, 1):
        try:
            document.perform(operation)
        except (LookupError, RecursionError) as error:
            raise PatchError(f"operation {number} of the JSON patch does not apply: {error.args[0]}", 422) from None
    check_object(document.root[""], "the patched object")
    patched: Json = document.root[""]
    return patched


def _copy(value: Any) -> Any:
    return msgspec.json.decode(msgspec.json.encode(value))


class _Document:
    def __init__(self, obj: Json) -> None:
        self.root: Json = {"": _copy(obj)}
        self._copied = 0

    def perform(self, operation: Json) -> None:
        path, source, value = operation.get("path"), operation.get("from"), _copy(operation.get("value"))
        match operation.get("op"):
            case "add":
                self._add(path, value)
            case "replace":
                parent, key = self._locate(path)
                parent[key] = value
            case "remove":
                self._remove(path)
            case "move":
                self._add(path, self._remove(source))
            case "copy":
                text = msgspec.json.encode(self._get(source))
                self._copied += len(text)
                if self._copied > MAX_COPIED_BYTES:
                    raise LookupError(f"the patch copies more than {MAX_COPIED_BYTES} bytes")
                self._add(path, msgspec.json.decode(text))
            case "test":
                found = self._get(path)
                # As text, because Python takes true for 1.
                if msgspec.json.encode(found, order="sorted") != msgspec.json.encode(value, order="sorted"):
                    raise LookupError(f"the value at {path!r:.200} is not the one tested for")
            case other:
                raise LookupError(f"there is no operation {other!r:.50}")

    def _get(self, path: Any) -> Any:
        parent, key = self._locate(path)
        return parent.get(key) if isinstance(parent, dict) else parent[key]

    def _add(self, path: Any, value: Any) -> None:
        parent, key = self._locate(path, adding=True)
        if isinstance(parent, list):
            parent.insert(key, value)
        else:
            parent[key] = value

    def _remove(self, path: Any) -> Any:
        parent, key = self._locate(path)
        if parent is self.root or (isinstance(parent, dict) and key not in parent):
            raise LookupError(f"there is nothing to remove at {path!r:.200}")
        return parent.pop(key)

    def _locate(self, path: Any, adding: bool = False) -> tuple[Any, Any]:
        """The container of what `path` names, and the key or index in it."""
        if not isinstance(path, str) or path[:1] not in ("", "/"):
            raise LookupError(f"a path must start with a slash, got {path!r:.200}")
        *steps, last = (each.replace("~1", "/").replace("~0", "~") for each in path.split("/"))
        parent: Any = self.root
        for step in steps:
            parent = parent.get(step) if isinstance(parent, dict) else parent[_index(step, len(parent), path)]
            if not isinstance(parent, dict | list):
                raise LookupError(f"the object lacks the path {path!r:.200}")
        if isinstance(parent, dict):
            return parent, last
        return parent, len(parent) if adding and last == "-" else _index(last, len(parent) + adding, path)


def _index(step: str, length: int, path: str) -> int:
    if not _INDEX.fullmatch(step) or not -length <= int(step) < length:
        raise LookupError(f"the list has no index {step!r:.50}, in {path!r:.200}")
    return int(step) % length


_PATCH, _RETAIN = "$patch", "$retainKeys"
_ORDER, _DELETE = "$setElementOrder/", "$deleteFromPrimitiveList/"
# A patch that names one list item again and again has that item's lists walked each time.
MAX_STEPS = 1_000_000


def strategic_patch(obj: Json, patch: Any) -> Json:
    """Applies a strategic merge patch, in which lists merge by their keys."""
    check_object(patch, "a strategic merge patch")
    return _Merger().mapping(obj, patch, schema_of(obj))


class _Merger:
    def __init__(self) -> None:
        self._steps = 0

    def _spend(self, steps: int) -> None:
        self._steps += steps
        if self._steps > MAX_STEPS:
            raise PatchError(f"the patch takes more than {MAX_STEPS} steps", 413)

    def mapping(self, original: Any, patch: Json, schema: Schema) -> Json:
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
            child = schema.child(key)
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

    def _list(self, original: Any, patch: list[Any], order: list[Any], schema: Schema) -> list[Any]:
        original = original if isinstance(original, list | tuple) else []
        self._spend(len(original) + len(patch) + len(order))
        key, item_schema = next(iter(schema.keys), None), schema.item or UNKNOWN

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
            group[0] = self.mapping(group[0], item, item_schema) if key else item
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
