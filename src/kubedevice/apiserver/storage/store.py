"""Objects, their recent changes, and who wants to hear of the next. It knows no rules.

An object is kept as JSON text, which takes a fifth of the memory of dicts and is what most readers want.
"""

import contextlib
import itertools
import logging
from collections import Counter, deque
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import msgspec

from kubedevice.apiserver.errors import expired
from kubedevice.apiserver.kinds.resources import RESOURCES, Resource
from kubedevice.apiserver.raw import is_terminating, text_at, with_metadata
from kubedevice.apiserver.storage.disk import Disk, Row
from kubedevice.apiserver.storage.selection import Selection
from kubedevice.model.codec import DecodeError, decode
from kubedevice.model.kinds import POLICY_KINDS, STORAGE_KINDS
from kubedevice.model.meta import Json, NamespacedName
from kubedevice.model.validation.objects import content_problems

HISTORY = 10_000
HISTORY_BYTES = 4 << 20
_SHORTEST_HISTORY = 16
_NO_LABELS: dict[str, str] = {}

StoreKey = tuple[Resource, NamespacedName]


_log = logging.getLogger(__name__)


class Stored(msgspec.Struct, frozen=True, gc=False, eq=False):
    """An object, with what must be known of it without decoding."""

    text: bytes
    fields: tuple[str, ...]
    """The values of its resource's `selectable`."""
    labels: dict[str, str]
    uid: str
    owners: tuple[str, ...]
    terminating: bool

    @property
    def key(self) -> NamespacedName:
        return self.fields[0], self.fields[1]

    def decode(self) -> Json:
        obj: Json = msgspec.json.decode(self.text)
        return obj

    def is_in(self, selection: Selection) -> bool:
        return selection.matches(self.fields, self.labels)


def encoded(obj: Json) -> bytes:
    """Starts with kind, apiVersion and metadata, so that a list can cut off the first two."""
    return msgspec.json.encode({"kind": "", "apiVersion": "", "metadata": None} | obj)


def _stored(resource: Resource, obj: Json) -> Stored:
    metadata = obj["metadata"]
    return Stored(
        bytes(memoryview(encoded(obj))),  # without the encoder's spare room
        tuple([text_at(obj, path) for path in resource.selectable]),
        metadata.get("labels") or _NO_LABELS,
        metadata.get("uid", ""),
        tuple([each.get("uid", "") for each in metadata.get("ownerReferences") or ()]),
        is_terminating(obj),
    )


def _unusable(resource: Resource, stored: Stored) -> str:
    """Earlier versions stored these kinds unchecked, and one that is invalid would stop the scheduler."""
    if resource.kind not in (*POLICY_KINDS, *STORAGE_KINDS):
        return ""
    try:
        problem = next(content_problems(decode(resource.kind.type, stored.decode()), None), None)
    except DecodeError as error:
        return str(error)
    return str(problem or "")


class WatchEvent(NamedTuple):
    """One line of a watch: its type, and the object as JSON."""

    type: str
    text: bytes


class Listener(Protocol):
    """A watch, as the store sees it."""

    def hear(self, event: WatchEvent) -> None: ...

    def drop(self) -> None:
        """What it has heard but not passed on is untrue."""


class Change(NamedTuple):
    """One write, with the object before and after it."""

    revision: int
    old: Stored | None
    new: Stored | None

    def seen_through(self, selection: Selection) -> WatchEvent | None:
        old = self.old if self.old and self.old.is_in(selection) else None
        if self.new and self.new.is_in(selection):
            return WatchEvent("MODIFIED" if old else "ADDED", self.new.text)
        return WatchEvent("DELETED", encoded(_at_revision(old.decode(), self.revision))) if old else None


class _Table:
    def __init__(self, revision: int) -> None:
        self.objects: dict[NamespacedName, Stored] = {}
        self.keys_by_index: dict[str, set[NamespacedName]] = {}
        self.history = deque[Change]()
        self.history_bytes = 0
        self.complete_since = revision


class Store:
    """All objects in memory, with a history of changes for each kind, and the watches that follow them."""

    def __init__(self, history: int = HISTORY) -> None:
        self.revision = 0
        self.first_revision = 0
        """Where the data directory stood when it was opened."""
        self.unsaved: list[tuple[StoreKey, Change]] = []
        self.on_change: Callable[[StoreKey], None] = lambda place: None
        """Hears at once of each object that is stored, removed, loaded or put back."""
        self._history = history
        self._disk: Disk | None = None
        self._removals = Counter[StoreKey]()
        self._listeners: dict[tuple[Resource, str | None], dict[Listener, Selection]] = {}
        """By the value that they require of the indexed field."""
        self._clear()

    def attach(self, disk: Disk) -> None:
        """Take over what the disk holds, if anything. From now on `save` writes to it. Raises InputError."""
        self._disk = disk
        if revision := disk.revision():
            self.revision = self.first_revision = revision
            self._load(disk)

    def save(self) -> None:
        """Make the changes durable, all or none. If it raises OSError they are undone, and every watch has ended."""
        changes, self.unsaved = self.unsaved, []
        if not self._disk or not changes:
            return
        rows = (Row(place[0].id, *place[1], change.new.text if change.new else None) for place, change in changes)
        try:
            self._disk.write(rows, self.revision)
        except OSError:
            for place, change in reversed(changes):
                self._set(place, change.old)
            self.revision = changes[0][1].revision - 1
            for table in self._tables.values():
                while table.history and table.history[-1].revision > self.revision:
                    table.history_bytes -= _weight(table.history.pop())
                table.complete_since = min(table.complete_since, self.revision)
            for listener in [each for group in self._listeners.values() for each in group]:
                listener.drop()
            raise

    def find(self, resource: Resource, key: NamespacedName) -> Stored | None:
        return self._tables[resource].objects.get(key)

    def get(self, resource: Resource, key: NamespacedName) -> Json | None:
        found = self.find(resource, key)
        return found.decode() if found else None

    def select(self, resource: Resource, selection: Selection, revision: int | None = None) -> list[Stored]:
        """In order of namespace and name, as things stand or as they stood at `revision`."""
        table, value = self._tables[resource], selection.required_value(resource.index_position)
        keys = table.objects if value is None else table.keys_by_index.get(value, ())
        found: dict[NamespacedName, Stored | None] = {key: table.objects[key] for key in keys}
        for _, old, new in () if revision is None else self._changes_since(table, revision):
            if either := old or new:
                found[either.key] = old
        return [each for key in sorted(found) if (each := found[key]) and each.is_in(selection)]

    def dependents(self, uid: str) -> list[StoreKey]:
        return list(self._dependents.get(uid, ()))

    def population(self, namespace: str) -> int:
        return self._populations[namespace]

    def removals(self, resource: Resource, key: NamespacedName) -> int:
        """How many objects have had this key and gone since the server started."""
        return self._removals[resource, key]

    def put(self, resource: Resource, obj: Json) -> Json:
        """Add or replace the object, and return it with its new resource version."""
        obj = _at_revision(obj, self.revision + 1)
        stored = _stored(resource, obj)
        self._change((resource, stored.key), stored)
        return obj

    def remove(self, resource: Resource, key: NamespacedName) -> Json:
        """Returns the object's last state, with the resource version of its removal."""
        last = self._tables[resource].objects[key]
        self._removals[resource, key] += 1
        self._change((resource, key), None)
        return _at_revision(last.decode(), self.revision)

    def events_since(self, resource: Resource, selection: Selection, revision: int) -> list[WatchEvent]:
        changes = self._changes_since(self._tables[resource], revision)
        return [event for change in reversed(changes) if (event := change.seen_through(selection))]

    @contextlib.contextmanager
    def listening(self, resource: Resource, selection: Selection, listener: Listener) -> Iterator[None]:
        group = resource, selection.required_value(resource.index_position)
        self._listeners.setdefault(group, {})[listener] = selection
        try:
            yield
        finally:
            del self._listeners[group][listener]
            if not self._listeners[group]:
                del self._listeners[group]

    def _clear(self) -> None:
        self._tables = {resource: _Table(self.revision) for resource in RESOURCES}
        self._dependents: dict[str, dict[StoreKey, None]] = {}
        self._populations = Counter[str]()
        self.unsaved.clear()

    def _load(self, disk: Disk) -> None:
        self._clear()
        for resource in RESOURCES:
            for text in disk.objects(resource.id):
                try:
                    stored = _stored(resource, msgspec.json.decode(text))
                except (ValueError, TypeError, KeyError, AttributeError) as error:
                    raise disk.unreadable(f"one of the {resource.kind.plural} is damaged ({error})") from None
                if problem := _unusable(resource, stored):
                    _log.warning("the stored %s %s is hidden: %s", resource.kind.name, stored.key[1], problem)
                else:
                    self._set((resource, stored.key), stored)

    def _changes_since(self, table: _Table, revision: int) -> list[Change]:
        """The latest first. Refuses a revision that is forgotten, or yet to come and so of some earlier server."""
        if not table.complete_since <= revision <= self.revision:
            raise expired(revision, table.complete_since)
        return list(itertools.takewhile(lambda change: change.revision > revision, reversed(table.history)))

    def _change(self, place: StoreKey, new: Stored | None) -> None:
        resource, old = place[0], self._set(place, new)
        self.revision += 1
        change = Change(self.revision, old, new)
        self.unsaved.append((place, change))
        self._remember(self._tables[resource], change)
        for value in {None, *(each.fields[resource.index_position] for each in (old, new) if each)}:
            for listener, selection in self._listeners.get((resource, value), {}).items():
                if event := change.seen_through(selection):
                    listener.hear(event)

    def _remember(self, table: _Table, change: Change) -> None:
        history = table.history
        history.append(change)
        table.history_bytes += _weight(change)
        while len(history) > (_SHORTEST_HISTORY if table.history_bytes > HISTORY_BYTES else self._history):
            forgotten = history.popleft()
            table.history_bytes -= _weight(forgotten)
            table.complete_since = forgotten.revision

    def _set(self, place: StoreKey, new: Stored | None) -> Stored | None:
        """Keeps the indexes true, and returns what was there."""
        resource, key = place
        self.on_change(place)
        table = self._tables[resource]
        if old := table.objects.pop(key, None):
            self._populations[key[0]] -= 1
            table.keys_by_index[value := old.fields[resource.index_position]].remove(key)
            if not table.keys_by_index[value]:
                del table.keys_by_index[value]
            for uid in set(old.owners):
                del self._dependents[uid][place]
                if not self._dependents[uid]:
                    del self._dependents[uid]
        if new:
            table.objects[key] = new
            self._populations[key[0]] += 1
            table.keys_by_index.setdefault(new.fields[resource.index_position], set()).add(key)
            for uid in new.owners:
                self._dependents.setdefault(uid, {})[place] = None
        return old


def _weight(change: Change) -> int:
    """The new state is not counted: it is the current one, or the old one of a later change."""
    return len(change.old.text) if change.old else 0


def _at_revision(obj: Json, revision: int) -> Json:
    return with_metadata(obj, resourceVersion=str(revision))
