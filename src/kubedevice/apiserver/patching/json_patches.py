"""The two patches that need no schema."""

import re
from typing import Any

import msgspec

from kubedevice.apiserver.patching.errors import PatchError, check_object
from kubedevice.model.meta import Json

MAX_OPERATIONS = 10_000
MAX_COPIED_BYTES = 3 * 2**20
_INDEX = re.compile(r"[-+]?[0-9]{1,18}")


def merge_patch(obj: Json, patch: Any) -> Json:
    """RFC 7386: objects merge, null removes, and anything else replaces."""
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
    """RFC 6902, as Kubernetes bends it: an absent key reads as null, and a negative index counts from the end."""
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
