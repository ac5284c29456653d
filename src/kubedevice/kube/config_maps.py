"""Reading and writing ConfigMaps that others write too."""

import asyncio
import time
from collections.abc import Callable, Mapping
from contextlib import suppress

from msgspec.structs import replace

from kubedevice.kube.client import Client
from kubedevice.kube.errors import ApiError, Conflict, NotFound
from kubedevice.model.core import ConfigMap
from kubedevice.system.tasks import backoff

_READS, _READ_PAUSE = 3, 0.05
_WRITES = 20


async def read_with_retry(client: Client, namespace: str, name: str) -> ConfigMap:
    """Reads a ConfigMap in up to three tries. NotFound is tried again too: the writer may be replacing it."""
    for _ in range(_READS - 1):
        with suppress(ApiError):
            return await client.get(ConfigMap, name, namespace)
        await asyncio.sleep(_READ_PAUSE)
    return await client.get(ConfigMap, name, namespace)


def _differs(stored: ConfigMap, wanted: ConfigMap) -> bool:
    return (stored.data, stored.metadata.labels) != (wanted.data, wanted.metadata.labels)


async def is_changed(client: Client, wanted: ConfigMap) -> bool:
    """Whether its data or labels differ from those stored. One that cannot be read counts as changed."""
    try:
        return _differs(await read_with_retry(client, *wanted.key), wanted)
    except ApiError:
        return True


async def create_or_update(client: Client, wanted: ConfigMap) -> ConfigMap:
    """Writes a ConfigMap, whose data and labels replace those stored. If they are equal, nothing is written."""
    return await _write(client, wanted, lambda stored: (wanted.data, wanted.metadata.labels))


async def merge(client: Client, wanted: ConfigMap) -> ConfigMap:
    """Adds a ConfigMap's keys and labels to those stored. No other writer's are lost."""
    return await _write(
        client, wanted, lambda stored: (stored.data | wanted.data, stored.metadata.labels | wanted.metadata.labels)
    )


async def _write(
    client: Client, wanted: ConfigMap, content: Callable[[ConfigMap], tuple[Mapping[str, str], Mapping[str, str]]]
) -> ConfigMap:
    async def attempt() -> ConfigMap:
        try:
            stored = await client.get(ConfigMap, wanted.name, wanted.namespace)
        except NotFound:
            return await client.create(wanted)
        data, labels = content(stored)
        changed = replace(stored, data=dict(data), metadata=replace(stored.metadata, labels=dict(labels)))
        return await client.update(changed) if _differs(stored, changed) else stored

    for failures in range(1, _WRITES):
        with suppress(Conflict, NotFound):
            return await attempt()
        await asyncio.sleep(backoff(failures, 0.005, 0.2))
    return await attempt()


class CachedConfigMap:
    """A ConfigMap that is read at most once in `seconds`.

    A failure is raised once, and until the next read the old copy is served.
    """

    def __init__(
        self,
        client: Client,
        namespace: str,
        name: str,
        seconds: float = 60,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._client, self._key, self._seconds, self._clock = client, (namespace, name), seconds, clock
        self._copy: ConfigMap | None = None
        self._tried: float | None = None

    async def get(self) -> ConfigMap | None:
        """None if there is none."""
        if self._tried is None or self._clock() - self._tried > self._seconds:
            self._tried = self._clock()
            try:
                self._copy = await self._client.get(ConfigMap, self._key[1], self._key[0])
            except NotFound:
                self._copy = None
        return self._copy
