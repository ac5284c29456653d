"""The binding cycle's dealings with volumes: writing the bindings that the scheduler has chosen."""

import asyncio
from contextlib import suppress

from kubedevice.controllers.context import ControllerContext
from kubedevice.model.codec import to_json
from kubedevice.model.meta import Json, Object

_CATCH_UP_SECONDS = 5.0


def merge_patch(old: Json, new: Json) -> Json:
    """The JSON merge patch that makes `new` of `old`, and leaves alone the fields that neither has."""
    patch: Json = dict.fromkeys(old.keys() - new.keys())
    for name, value in new.items():
        if value != (before := old.get(name)):
            patch[name] = merge_patch(before, value) if isinstance(before, dict) and isinstance(value, dict) else value
    return patch


async def write_update(context: ControllerContext, new: Object) -> None:
    """Makes a volume or its claim as `new` has it, and returns once the informer shows that."""
    client, kind, informer = context.client, type(new), context.informers.informer(type(new))
    stored = informer.objects.get(new.key) or await client.create(new)
    patch = merge_patch(to_json(stored), to_json(new))
    status, annotations = patch.get("status"), patch.get("metadata", {}).get("annotations")
    if annotations or "spec" in patch:
        metadata = {"uid": stored.metadata.uid, "annotations": annotations or {}}
        stored = await client.patch(
            kind, new.name, {"metadata": metadata, "spec": patch.get("spec") or {}}, new.namespace
        )
    if status:
        stored = await client.patch(kind, new.name, {"status": status}, new.namespace, status=True)

    def is_shown() -> bool:
        seen = informer.objects.get(new.key)
        return seen is not None and int(seen.metadata.resource_version) >= int(stored.metadata.resource_version)

    with suppress(TimeoutError):
        await asyncio.wait_for(informer.until(is_shown), _CATCH_UP_SECONDS)
