"""`metadata.managedFields`: who wrote which field.

Sets of fields are kept as it writes them, so that nothing needs converting. A set is a tree of `f:name`, `k:{key}` and
`v:value`. A node is itself a member if it is empty or has the child ".". The root never is. Trees are shared, and never
changed.
"""

from collections.abc import Iterator
from typing import Any

from kubedevice.apiserver.errors import PatchError
from kubedevice.apiserver.patching.schema import Schema, schema_of
from kubedevice.apiserver.raw import is_too_deep
from kubedevice.model.meta import Json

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


def stated(value: Any, schema: Schema) -> FieldSet:
    """What an applied configuration claims. A struct or a list is claimed only through what it holds."""
    result: FieldSet = {}
    for element, child in schema.parts(value).items():
        child_schema = schema.part(element)
        if child_schema.is_granular(child) and child != {}:
            own: FieldSet = {} if element[0] == "f" and element[2:] in schema.fields else {SELF: {}}
            _put(result, element, own | stated(child, child_schema))
        else:
            result[element] = {}
    return result


def _everything(value: Any, schema: Schema) -> FieldSet:
    if not value or not schema.is_granular(value):
        return {}
    parts = schema.parts(value).items()
    return {SELF: {}} | {name: _everything(child, schema.part(name)) for name, child in parts if child is not None}


def compare(old: Any, new: Any, schema: Schema) -> tuple[FieldSet, FieldSet]:
    """What is new or changed, and what is gone, between two granular values. Equal parts are not entered."""
    changed: FieldSet = {}
    removed: FieldSet = {}
    before, after = schema.parts(old), schema.parts(new)
    for element in before | after:
        was, now = before.get(element), after.get(element)
        if was is now or was == now:
            continue
        child = schema.part(element)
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


def _or_empty(value: Any, other: Any, schema: Schema) -> Any:
    return type(other)() if value is None and schema.is_granular(other) else value


def is_sound(raw: Any) -> bool:
    return isinstance(raw, dict) and all(
        child == {} if element == SELF else element[:2] in ("f:", "k:", "v:", "i:") and is_sound(child)
        for element, child in raw.items()
    )


MAX_UPDATERS = 10
_UNOWNED_METADATA = frozenset(
    ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields")
)
_TEXTS = ("manager", "operation", "apiVersion", "time", "subresource")

ManagerId = tuple[str, str, str, str]
Entries = dict[ManagerId, Json]


def record_update(old: Json | None, new: Json, manager: str, subresource: str, now: str) -> Json:
    """`new` with `manager` owning what it changed, for any write but an apply. Call it after filling in defaults.

    A client may rewrite `managedFields`, as kubectl does when it moves to server-side apply, or clear them with `[{}]`.
    """
    stored, sent = metadata_of(old or {}).get("managedFields") or [], metadata_of(new).get("managedFields")
    if not subresource and sent in ([], [{}]):
        stored = []
    elif not subresource and sent and sent != stored and _are_sound(sent):
        stored = sent
    if old is not None and not stored:
        return with_entries(new, {})  # Untracked until somebody applies.
    try:
        changed, removed = compare(ownable(old or {}, subresource), ownable(new, subresource), schema_of(new))
    except RecursionError:
        raise PatchError("the object is nested too deep") from None
    entries = without(entries_of(stored), union(changed, removed))
    if changed:
        _add(entries, new_entry(manager, "Update", new, subresource, changed) | {"time": now})
    return with_entries(new, _capped(entries))


def differs_only_in_times(old: Json, new: Json) -> bool:
    """Whether a write changes nothing but when its managers last wrote. Kubernetes does not store such a write.

    An apply looks like a change when defaults are missing from a list that it replaces whole.
    """

    def timeless(obj: Json) -> tuple[Json, Entries]:
        entries = entries_of(metadata_of(obj).get("managedFields") or [])
        return with_entries(obj, {}), {who: entry | {"time": ""} for who, entry in entries.items()}

    return timeless(old) == timeless(new)


def metadata_of(obj: Json) -> Json:
    metadata = obj.get("metadata")
    return metadata if isinstance(metadata, dict) else {}


def ownable(obj: Json, subresource: str) -> Json:
    """Without what identifies the object, and without the part that a write to this subresource cannot change."""
    ignored = ("apiVersion", "kind", "spec" if subresource == "status" else "status")
    metadata = {key: value for key, value in metadata_of(obj).items() if key not in _UNOWNED_METADATA}
    is_frozen = subresource == "status" and str(obj.get("apiVersion")).startswith("resource.k8s.io/")
    rest = {key: value for key, value in obj.items() if key not in ignored and key != "metadata"}
    return rest | {"metadata": metadata} if metadata and not is_frozen else rest


def new_entry(manager: str, operation: str, obj: Json, subresource: str, fields: FieldSet) -> Json:
    entry = {"manager": manager, "operation": operation, "apiVersion": obj.get("apiVersion", "")}
    through = {"subresource": subresource} if subresource else {}
    return entry | {"fieldsType": "FieldsV1", "fieldsV1": fields} | through


def manager_id(entry: Json) -> ManagerId:
    """An applier is the same in every version. Sets need no conversion: versions differ only inside atomic lists."""
    version = entry["apiVersion"] if entry["operation"] == "Update" else ""
    return entry.get("manager", ""), entry["operation"], version, entry.get("subresource", "")


def entries_of(managed_fields: list[Json]) -> Entries:
    return {manager_id(entry): entry for entry in managed_fields if entry.get("fieldsV1")}


def without(entries: Entries, fields: FieldSet) -> Entries:
    remains = ((who, entry, difference(entry["fieldsV1"], fields)) for who, entry in entries.items())
    return {who: entry | {"fieldsV1": left} for who, entry, left in remains if left}


def with_entries(obj: Json, entries: Entries) -> Json:
    if not isinstance(obj.get("metadata", {}), dict):
        return obj  # Validation will refuse it.
    metadata = {key: value for key, value in metadata_of(obj).items() if key != "managedFields"}
    if entries:
        metadata["managedFields"] = [entries[who] for who in _in_order(entries)]
    return obj | {"metadata": metadata}


def _in_order(entries: Entries) -> list[ManagerId]:
    return sorted(entries, key=lambda who: (who[1], entries[who].get("time", ""), who))


def _add(entries: Entries, entry: Json) -> None:
    earlier = entries.get(who := manager_id(entry))
    entries[who] = entry | {"fieldsV1": union(earlier["fieldsV1"], entry["fieldsV1"])} if earlier else entry


def _capped(entries: Entries) -> Entries:
    """The oldest updaters become one, so that ever new names cannot grow an object without end."""
    if len(entries) <= MAX_UPDATERS:
        return entries
    updaters = [who for who in _in_order(entries) if who[1] == "Update"]
    if len(updaters) <= MAX_UPDATERS:
        return entries
    oldest = [entries.pop(who) for who in updaters[: 1 - MAX_UPDATERS]]
    sets = [entry["fieldsV1"] for entry in oldest]
    while len(sets) > 1:  # In pairs, which stays fast for thousands.
        sets = [union(sets[at], sets[at + 1] if at + 1 < len(sets) else {}) for at in range(0, len(sets), 2)]
    time = {"time": oldest[-1]["time"]} if "time" in oldest[-1] else {}
    _add(entries, new_entry("ancient-changes", "Update", oldest[-1], "", sets[0]) | time)
    return entries


def _are_sound(sent: Any) -> bool:
    return (
        isinstance(sent, list)
        and not is_too_deep(sent)
        and all(
            isinstance(entry, dict)
            and all(isinstance(entry.get(key, ""), str) for key in _TEXTS)
            and entry.get("operation") in ("Apply", "Update")
            and entry.get("apiVersion")
            and entry.get("fieldsType") == "FieldsV1"
            and is_sound(entry.get("fieldsV1", {}))
            for entry in sent
        )
    )
