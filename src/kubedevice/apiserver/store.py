"""Objects, their recent changes, and who wants to hear of the next. No rules and no I/O.

Stored JSON is shared with every reader, so nobody changes it: a write stores a new object.
"""

import contextlib
import itertools
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from kubedevice.apiserver.refusals import expired
from kubedevice.apiserver.resources import RESOURCES, Resource
from kubedevice.apiserver.selection import Selection, field_of
from kubedevice.model.meta import Json

HISTORY = 10_000

Key = tuple[str, str]


class WatchEvent(NamedTuple):
    type: str
    object: Json


Listener = Callable[[WatchEvent], None]


class _Change(NamedTuple):
    revision: int
    old: Json | None
    new: Json | None

    def seen_through(self, selection: Selection) -> WatchEvent | None:
        old = self.old if self.old and selection.matches(self.old) else None
        if self.new and selection.matches(self.new):
            return WatchEvent("MODIFIED" if old else "ADDED", self.new)
        return WatchEvent("DELETED", _at_revision(old, self.revision)) if old else None


class _Table:
    def __init__(self) -> None:
        self.objects: dict[Key, Json] = {}
        self.keys_by_index: dict[str, set[Key]] = {}
        self.removals = Counter[Key]()
        self.history = deque[_Change]()
        self.complete_since = 0
        self.listeners: dict[str | None, dict[Listener, Selection]] = {}
        """By the value that they require of the indexed field."""


class Store:
    def __init__(self, history: int = HISTORY) -> None:
        self.revision = 0
        self._history = history
        self._tables = {resource: _Table() for resource in RESOURCES}

    def get(self, resource: Resource, key: Key) -> Json | None:
        return self._tables[resource].objects.get(key)

    def select(self, resource: Resource, selection: Selection) -> list[Json]:
        """In order of namespace and name."""
        table = self._tables[resource]
        value = selection.required_value(resource.index)
        keys = table.objects if value is None else table.keys_by_index.get(value, ())
        return [table.objects[key] for key in sorted(key for key in keys if selection.matches(table.objects[key]))]

    def removals(self, resource: Resource, key: Key) -> int:
        """How many objects have had this key and gone."""
        return self._tables[resource].removals[key]

    def put(self, resource: Resource, obj: Json) -> Json:
        """Add or replace the object, and return it with its new resource version."""
        stored = _at_revision(obj, self.revision + 1)
        self._change(resource, key_of(obj), stored)
        return stored

    def remove(self, resource: Resource, key: Key) -> Json:
        """Returns the object's last state, with the resource version of its removal."""
        table = self._tables[resource]
        last = table.objects[key]
        table.removals[key] += 1
        self._change(resource, key, None)
        return _at_revision(last, self.revision)

    def events_since(self, resource: Resource, selection: Selection, revision: int) -> list[WatchEvent]:
        """Refuses a revision that is forgotten, or that is yet to come and so belongs to some earlier server."""
        table = self._tables[resource]
        if not table.complete_since <= revision <= self.revision:
            raise expired(revision, table.complete_since)
        changes = list(itertools.takewhile(lambda change: change.revision > revision, reversed(table.history)))
        return [event for change in reversed(changes) if (event := change.seen_through(selection))]

    @contextlib.contextmanager
    def listening(self, resource: Resource, selection: Selection, listener: Listener) -> Iterator[None]:
        groups, value = self._tables[resource].listeners, selection.required_value(resource.index)
        groups.setdefault(value, {})[listener] = selection
        try:
            yield
        finally:
            del groups[value][listener]
            if not groups[value]:
                del groups[value]

    def _change(self, resource: Resource, key: Key, new: Json | None) -> None:
        table = self._tables[resource]
        old = table.objects.pop(key, None)
        concerned: set[str | None] = {None}
        if old:
            concerned.add(value := field_of(old, resource.index))
            table.keys_by_index[value].remove(key)
            if not table.keys_by_index[value]:
                del table.keys_by_index[value]
        if new:
            concerned.add(value := field_of(new, resource.index))
            table.keys_by_index.setdefault(value, set()).add(key)
            table.objects[key] = new
        self.revision += 1
        change = _Change(self.revision, old, new)
        table.history.append(change)
        if len(table.history) > self._history:
            table.complete_since = table.history.popleft().revision
        for group in concerned & table.listeners.keys():
            for listener, selection in table.listeners[group].items():
                if event := change.seen_through(selection):
                    listener(event)


def key_of(obj: Json) -> Key:
    return obj["metadata"].get("namespace") or "", obj["metadata"]["name"]


def with_metadata(obj: Json, **fields: object) -> Json:
    return obj | {"metadata": obj["metadata"] | fields}


def _at_revision(obj: Json, revision: int) -> Json:
    return with_metadata(obj, resourceVersion=str(revision))
