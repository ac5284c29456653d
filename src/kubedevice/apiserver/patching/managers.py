"""`metadata.managedFields`: who wrote which field."""

from typing import Any

from kubedevice.apiserver.patching import field_sets
from kubedevice.apiserver.patching.errors import PatchError
from kubedevice.apiserver.patching.field_sets import FieldSet, compare, difference, union
from kubedevice.apiserver.patching.shapes import shape_of
from kubedevice.apiserver.protobuf.nesting import is_too_deep
from kubedevice.model.meta import Json

MAX_UPDATERS = 10
_UNOWNED_METADATA = frozenset(
    ("name", "namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "selfLink", "managedFields")
)
_TEXTS = ("manager", "operation", "apiVersion", "time", "subresource")

Identity = tuple[str, str, str, str]
Entries = dict[Identity, Json]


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
        changed, removed = compare(ownable(old or {}, subresource), ownable(new, subresource), shape_of(new))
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
    return (
        entry | {"fieldsType": "FieldsV1", "fieldsV1": fields} | ({"subresource": subresource} if subresource else {})
    )


def identity(entry: Json) -> Identity:
    """An applier is the same in every version. Sets need no conversion: versions differ only inside atomic lists."""
    version = entry["apiVersion"] if entry["operation"] == "Update" else ""
    return entry.get("manager", ""), entry["operation"], version, entry.get("subresource", "")


def entries_of(managed_fields: list[Json]) -> Entries:
    return {identity(entry): entry for entry in managed_fields if entry.get("fieldsV1")}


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


def _in_order(entries: Entries) -> list[Identity]:
    return sorted(entries, key=lambda who: (who[1], entries[who].get("time", ""), who))


def _add(entries: Entries, entry: Json) -> None:
    earlier = entries.get(who := identity(entry))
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
            and field_sets.is_sound(entry.get("fieldsV1", {}))
            for entry in sent
        )
    )
