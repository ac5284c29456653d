"""Notes about an object, which `kubectl describe` shows."""

import hashlib
import logging

from kubedevice.kube.client import Client
from kubedevice.kube.errors import ApiError, Conflict
from kubedevice.model.core import Event, EventSource, ObjectReference
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.system.clock import timestamp

log = logging.getLogger(__name__)


async def record_event(client: Client, obj: Object, type: str, reason: str, message: str, component: str) -> None:
    """Post a `Normal` or `Warning` event, or count a repeat of it. A failure is only logged."""
    kind = kind_of(obj.__class__)
    digest = hashlib.sha256(repr((obj.metadata.uid, type, reason, message, component)).encode()).hexdigest()
    event = Event(
        metadata=ObjectMeta(name=f"{obj.name[:236].rstrip('-.')}.{digest[:16]}", namespace=obj.namespace or "default"),
        involved_object=ObjectReference(kind.api_version(), kind.name, obj.namespace, obj.name, obj.metadata.uid),
        type=type,
        reason=reason,
        message=message,
        source=EventSource(component=component),
        count=1,
        first_timestamp=timestamp(),
        last_timestamp=timestamp(),
    )
    try:
        await _create_or_count(client, event)
    except ApiError as error:
        log.warning("cannot record the event %s for %s: %s", reason, obj.full_name, error)


async def _create_or_count(client: Client, event: Event) -> None:
    try:
        await client.create(event)
    except Conflict:
        earlier = await client.get(Event, event.name, event.namespace)
        repeat = {"count": earlier.count + 1, "lastTimestamp": event.last_timestamp}
        await client.patch(Event, event.name, repeat, event.namespace)
