"""Lists in pages, all of which show one moment."""

import base64
import bisect

import msgspec

from kubedevice.apiserver.errors import bad_request
from kubedevice.apiserver.kinds.resources import Resource
from kubedevice.apiserver.storage.selection import Selection
from kubedevice.apiserver.storage.store import Store
from kubedevice.model.meta import Json, NamespacedName


def page(
    store: Store, resource: Resource, selection: Selection, limit: int | None, token: str, revision: int | None
) -> tuple[list[bytes], Json]:
    """The objects and the list's metadata. Refuses with 410 a moment that the store has forgotten."""
    last: NamespacedName | None = None
    if token:
        try:
            revision, last = msgspec.json.decode(base64.urlsafe_b64decode(token), type=tuple[int, NamespacedName])
        except ValueError:
            raise bad_request("the continue token is not one of this server's") from None
    revision = revision or store.revision
    found = store.select(resource, selection, revision)
    start = bisect.bisect(found, last, key=lambda each: each.key) if last else 0
    end = start + limit if limit else len(found)
    metadata: Json = {"resourceVersion": str(revision)}
    if end < len(found):
        metadata["continue"] = base64.urlsafe_b64encode(msgspec.json.encode((revision, found[end - 1].key))).decode()
        metadata["remainingItemCount"] = len(found) - end
    return [each.text for each in found[start:end]], metadata
