"""What follows from a deletion: a namespace's contents go, and so do objects whose owners have gone.

Kubernetes does this some time after the request. Here it is part of it, so that a crash cannot leave it half done.
"""

from collections import OrderedDict
from collections.abc import Iterator

from kubedevice.apiserver.kinds.resources import BY_TYPE, NAMESPACES, RESOURCES, Resource
from kubedevice.apiserver.raw import at, key_of, with_metadata, without
from kubedevice.apiserver.registry import FOREGROUND, ORPHAN, DeleteOptions, Registry
from kubedevice.apiserver.storage.selection import select
from kubedevice.apiserver.storage.store import Change, Store, Stored, StoreKey
from kubedevice.model.meta import Json, NamespacedName


class GarbageCollector:
    """Deletes the objects whose owners have gone and the contents of deleted namespaces, and orphans dependents."""

    def __init__(self, store: Store, registry: Registry) -> None:
        self._store = store
        self._registry = registry

    def collect(self) -> None:
        """Follow up on the unsaved changes, and on those that this causes."""
        changes, seen = self._store.unsaved, 0
        due = OrderedDict[StoreKey, None]()
        while True:
            while seen < len(changes):
                due |= dict.fromkeys(self._affected(*changes[seen]))
                seen += 1
            if not due:
                return
            (resource, key), _ = due.popitem(last=False)
            if obj := self._store.get(resource, key):
                self._examine(resource, obj)

    def _affected(self, store_key: StoreKey, change: Change) -> list[StoreKey]:
        old, new, namespace = change.old, change.new, store_key[1][0]
        affected = []
        owners_changed = (old.owners if old else ()) != (new.owners if new else ())
        if new and (new.terminating or owners_changed):
            affected.append(store_key)
        if old and not new:
            affected += self._store.dependents(old.uid)
            if namespace and not self._store.population(namespace):
                affected.append((NAMESPACES, ("", namespace)))
        if old and old.owners and (owners_changed or old.terminating):
            owners = (_owner_key(each, namespace) for each in _references(old.decode()))
            affected += [each for each in owners if each and (found := self._store.find(*each)) and found.terminating]
        return affected

    def _examine(self, resource: Resource, obj: Json) -> None:
        finalizers = obj["metadata"].get("finalizers") or ()
        if not obj["metadata"].get("deletionTimestamp"):
            self._follow_owners(resource, obj)
        elif ORPHAN in finalizers:
            for store_key, dependent in self._dependents(obj):
                kept = [each for each in _references(dependent) if each.get("uid") != obj["metadata"]["uid"]]
                self._registry.commit(store_key[0], dependent, with_metadata(dependent, ownerReferences=kept))
            self._release(resource, key_of(obj), ORPHAN)
        elif FOREGROUND in finalizers:
            self._wait_for_dependents(resource, obj)
        elif resource is NAMESPACES:
            self._empty(obj)

    def _follow_owners(self, resource: Resource, obj: Json) -> None:
        """An object stays while any owner does. One of a kind that is not served is taken to exist."""
        kept, is_awaited = [], False
        for reference in _references(obj):
            store_key = _owner_key(reference, key_of(obj)[0])
            owner = self._store.find(*store_key) if store_key else None
            exists = owner is not None and owner.uid == reference.get("uid")
            if owner and exists and _is_waiting(owner):
                is_awaited = True
            elif exists or not store_key:
                kept.append(reference)
        if kept:
            self._registry.commit(resource, obj, with_metadata(obj, ownerReferences=kept))
        elif _references(obj) and not self._registry.is_permanent(resource, key_of(obj)):
            store_keys = self._store.dependents(obj["metadata"]["uid"]) if is_awaited else []
            if any((found := self._store.find(*each)) and _is_waiting(found) for each in store_keys):
                # It may be a ring, in which each would wait for the next.
                unblocked = [without(each, "blockOwnerDeletion") for each in _references(obj)]
                self._registry.commit(resource, obj, with_metadata(obj, ownerReferences=unblocked))
            self._delete(resource, key_of(obj), "Foreground" if store_keys else "Background")

    def _wait_for_dependents(self, resource: Resource, obj: Json) -> None:
        uid = obj["metadata"]["uid"]
        for store_key in self._store.dependents(uid):
            if (dependent := self._store.find(*store_key)) and not dependent.terminating:
                self._follow_owners(store_key[0], dependent.decode())
        references = (each for _, dependent in self._dependents(obj) for each in _references(dependent))
        if not any(each.get("uid") == uid and each.get("blockOwnerDeletion") for each in references):
            self._release(resource, key_of(obj), FOREGROUND)

    def _empty(self, namespace: Json) -> None:
        name = namespace["metadata"]["name"]
        for resource in RESOURCES:
            if resource.kind.namespaced and self._store.population(name):
                for each in self._store.select(resource, select(resource.selectable, name)):
                    if not each.terminating:
                        self._delete(resource, each.key, "Background")
        if not self._store.population(name) and not at(namespace, "metadata.finalizers"):
            self._store.remove(NAMESPACES, key_of(namespace))

    def _dependents(self, owner: Json) -> Iterator[tuple[StoreKey, Json]]:
        store_keys = self._store.dependents(owner["metadata"]["uid"])
        return ((store_key, found) for store_key in store_keys if (found := self._store.get(*store_key)))

    def _release(self, resource: Resource, key: NamespacedName, finalizer: str) -> None:
        if obj := self._store.get(resource, key):
            others = [each for each in obj["metadata"]["finalizers"] if each != finalizer]
            self._registry.commit(resource, obj, with_metadata(obj, finalizers=others))

    def _delete(self, resource: Resource, key: NamespacedName, policy: str) -> None:
        self._registry.delete(resource, key, DeleteOptions(propagation_policy=policy))


def _references(obj: Json) -> list[Json]:
    return obj["metadata"].get("ownerReferences") or []


def _is_waiting(owner: Stored) -> bool:
    return owner.terminating and FOREGROUND in (at(owner.decode(), "metadata.finalizers") or ())


def _owner_key(reference: Json, namespace: str) -> StoreKey | None:
    """None if there is no telling where the owner would be."""
    resource = BY_TYPE.get((reference.get("apiVersion", ""), reference.get("kind", "")))
    if not resource or (resource.kind.namespaced and not namespace):
        return None
    return resource, (namespace if resource.kind.namespaced else "", reference.get("name", ""))
