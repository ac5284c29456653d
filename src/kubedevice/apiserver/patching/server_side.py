"""Server-side apply."""

from collections import deque
from contextlib import suppress
from typing import Any

import msgspec

from kubedevice.apiserver.errors import ApplyConflict, PatchError
from kubedevice.apiserver.patching import managed_fields
from kubedevice.apiserver.patching.managed_fields import FieldSet, compare, metadata_of, ownable, stated, union
from kubedevice.apiserver.patching.patches import check_object
from kubedevice.apiserver.patching.schema import UNKNOWN, Schema, schema_of
from kubedevice.model.meta import LAST_APPLIED, Json
from kubedevice.model.quantity import Quantity

_KUBECTL = "kubectl"


def apply(live: Json | None, applied: Any, manager: str, force: bool, subresource: str, now: str) -> Json:
    """`live` with the applied fields set, and without those that only `manager` owned and no longer states.

    Raises ApplyConflict if that changes another manager's field, unless `force` takes the field over.
    """
    _check(live, applied)
    schema = schema_of(applied)
    config = _normalised(applied, schema, "")
    claimed = stated(ownable(config, subresource), schema)
    entry = managed_fields.new_entry(manager, "Apply", applied, subresource, claimed)
    others = _entries(live, subresource, now)
    previous = others.pop(managed_fields.manager_id(entry), {})
    merged = _merge(live or {}, config, schema)
    if previous:
        owners: list[FieldSet] = [claimed, {"f:metadata": {}}, *(each["fieldsV1"] for each in others.values())]
        merged = _prune(merged, previous["fieldsV1"], owners, schema)
    changed, removed = compare(ownable(live or {}, subresource), ownable(merged, subresource), schema)
    if live and not force:
        contested = (
            managed_fields.difference(changed, _applied_on_the_client(live, schema)) if manager == _KUBECTL else changed
        )
        _refuse_conflicts(others, contested)
    entries = managed_fields.without(others, union(changed, removed))
    if claimed:
        time = now if changed or removed else previous.get("time")
        entries[managed_fields.manager_id(entry)] = entry | {"time": time} if time else entry
    if manager == _KUBECTL and _annotations(merged).get(LAST_APPLIED):
        merged = _with_last_applied(merged, applied)
    return managed_fields.with_entries(merged, entries)


def _check(live: Json | None, applied: Any) -> None:
    check_object(applied, "an applied configuration")
    for key in ("apiVersion", "kind"):
        if not applied.get(key) or not isinstance(applied[key], str):
            raise PatchError(f"an applied configuration must state its {key}")
        if live and applied[key] != live.get(key):
            raise PatchError(f"the applied configuration has the {key} {applied[key]:.100}, not {live.get(key)}")
    if metadata_of(applied).get("managedFields") is not None:
        raise PatchError("metadata.managedFields must be nil")


def _entries(live: Json | None, subresource: str, now: str) -> managed_fields.Entries:
    if live and not metadata_of(live).get("managedFields"):
        untracked = managed_fields.with_entries(live, {})
        live = managed_fields.record_update(None, untracked, "before-first-apply", subresource, now)
    return managed_fields.entries_of(metadata_of(live or {}).get("managedFields") or [])


def _normalised(value: Any, schema: Schema, path: str) -> Any:
    """With quantities as they are stored, so that `0.5` does not contest `500m`. Refuses what cannot be merged."""
    if schema.is_quantity and value is not None:
        with suppress(ValueError):  # Validation says what is wrong with it.
            return str(Quantity.decode(value))
    if isinstance(value, dict):
        if schema.merges_items:
            raise PatchError(f"{path}: expected a list, got a mapping")
        # Go clients write a null here.
        fields = (each for each in value.items() if each != ("creationTimestamp", None) or not schema.fields)
        return {key: _normalised(child, schema.child(key), f"{path}.{key:.100}") for key, child in fields}
    if not isinstance(value, list):
        return value
    if schema.merges_items:
        seen = set()
        for element in map(schema.element, value):
            if schema.keys and (element == "k:{}" or element[0] == "v"):
                raise PatchError(f"{path}: an item lacks its key ({', '.join(schema.keys)})")
            if element in seen:
                raise PatchError(f"{path}: duplicate entries for key {_readable(element):.200}")
            seen.add(element)
    return [_normalised(item, schema.item or UNKNOWN, f"{path}[{index}]") for index, item in enumerate(value)]


def _merge(live: Any, config: Any, schema: Schema) -> Any:
    if config is None:
        return live if live and schema.is_granular(live) else None
    if not schema.is_granular(config):
        return config
    if isinstance(config, list):
        return _merge_items(live if isinstance(live, list | tuple) else [], config, schema)
    merged = dict(live) if isinstance(live, dict) else {}
    for key, value in config.items():
        merged[key] = _merge(merged.get(key), value, schema.child(key))
        if merged[key] is None:
            del merged[key]
    return merged


def _merge_items(live: Any, config: list[Any], schema: Schema) -> list[Any]:
    """Applied items come in the applied order. Each other one stays before the shared item that it preceded."""
    existing, wanted = schema.parts(live), schema.parts(config)
    waiting = deque((schema.element(item), item) for item in live)
    shared = deque(element for element in wanted if element in existing)
    result = []
    for element, item in wanted.items():
        while waiting and not (shared and waiting[0][0] == shared[0]):
            other, kept = waiting.popleft()
            if other not in wanted:
                result.append(kept)
        result.append(_merge(existing.get(element), item, schema.part(element)))
        if element in existing:
            shared.popleft()
    return result + [item for element, item in waiting if element not in wanted]


def _prune(value: Any, previous: FieldSet, owners: list[FieldSet], schema: Schema) -> Any:
    """`value` without what was in `previous` and is in none of `owners`."""
    held: dict[str, list[FieldSet]] = {}
    for owner in owners:
        for element, node in owner.items():
            held.setdefault(element, []).append(node)
    is_mapping = isinstance(value, dict)
    kept = []
    for element, child in schema.parts(value).items() if is_mapping else ((schema.element(x), x) for x in value):
        if element in previous:
            nodes, child_schema = held.get(element, []), schema.part(element)
            # To own anything in a struct is to own the struct. An item of a list or a map must be owned itself.
            is_named = is_mapping and element[2:] in schema.fields
            if (
                not nodes
                if is_named
                else managed_fields.is_member(previous[element]) and not any(map(managed_fields.is_member, nodes))
            ):
                continue
            if child and child_schema.is_granular(child):
                child = _prune(child, previous[element], nodes, child_schema)
                if not child and child_schema.item:
                    continue
        kept.append((element[2:], child))
    return dict(kept) if is_mapping else [child for _, child in kept]


def _refuse_conflicts(others: managed_fields.Entries, changed: FieldSet) -> None:
    contested = {
        _describe(who): ["".join(map(_readable, path)) for path in managed_fields.members(fields)]
        for who in sorted(others)
        if (fields := managed_fields.intersection(others[who]["fieldsV1"], changed))
    }
    causes = [
        {"reason": "FieldManagerConflict", "message": f"conflict with {who}", "field": path}
        for who, paths in contested.items()
        for path in paths
    ]
    if len(causes) == 1:
        raise ApplyConflict(f"Apply failed with 1 conflict: {causes[0]['message']}: {causes[0]['field']}", causes)
    if causes:
        lines = ("\n- ".join((f"conflicts with {who}:", *paths)) for who, paths in contested.items())
        raise ApplyConflict(f"Apply failed with {len(causes)} conflicts: " + "\n".join(lines), causes)


def _quoted(value: Any) -> str:
    return msgspec.json.encode(value).decode()


def _describe(who: managed_fields.ManagerId) -> str:
    manager, _, version, subresource = who
    through = f" with subresource {_quoted(subresource)}" if subresource else ""
    return _quoted(manager) + through + (f" using {version}" if version else "")


def _readable(element: str) -> str:
    if element[0] == "k":
        keys = msgspec.json.decode(element[2:])
        return "[" + ",".join(f"{key}={_quoted(value)}" for key, value in keys.items()) + "]"
    return f".{element[2:]}" if element[0] == "f" else f"[={element[2:]}]"


def _annotations(obj: Json) -> Json:
    annotations = metadata_of(obj).get("annotations")
    return annotations if isinstance(annotations, dict) else {}


def _applied_on_the_client(live: Json, schema: Schema) -> FieldSet:
    """What kubectl last applied from the client and nobody has changed since. It takes that over without conflict."""
    try:
        last = msgspec.json.decode(_annotations(live).get(LAST_APPLIED, ""))
        _check(live, last)
        last = ownable(_normalised(last, schema, ""), "")
    except (msgspec.DecodeError, PatchError, RecursionError):
        return {}
    return managed_fields.difference(stated(last, schema), union(*compare(last, ownable(live, ""), schema)))


def _with_last_applied(merged: Json, applied: Json) -> Json:
    """Kept current, so that the user can go back to client-side apply."""
    if LAST_APPLIED in (annotations := _annotations(applied)):
        rest = {key: value for key, value in annotations.items() if key != LAST_APPLIED}
        applied = applied | {"metadata": applied["metadata"] | {"annotations": rest}}
    text = msgspec.json.encode(applied, order="sorted").decode() + "\n"
    return merged | {"metadata": merged["metadata"] | {"annotations": _annotations(merged) | {LAST_APPLIED: text}}}
