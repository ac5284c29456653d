"""One client's stream of changes."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from kubedevice.apiserver import requests
from kubedevice.apiserver.catalog import Address
from kubedevice.apiserver.refusals import Refusal
from kubedevice.apiserver.store import Store, WatchEvent
from kubedevice.model.versions import convert

BOOKMARK_SECONDS = 60.0
DEFAULT_SECONDS = 1800
MAX_BACKLOG = 10_000
_EVENTS_PER_WRITE = 100

_encode_lines = msgspec.json.Encoder().encode_lines


class Watch:
    """Writers never wait for a watcher. One that falls too far behind is cut off, and resumes or lists again."""

    def __init__(self, store: Store, request: web.BaseRequest, address: Address) -> None:
        self._store = store
        self._request = request
        self._address = address
        self._selection = requests.selection_of(request, address)
        self._since = requests.number(request, "resourceVersion")
        self._bookmarks = requests.flag(request, "allowWatchBookmarks")
        self._seconds = requests.number(request, "timeoutSeconds") or DEFAULT_SECONDS
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._backlog: list[WatchEvent] = []
        self._arrived = asyncio.Event()

    async def serve(self) -> web.StreamResponse:
        with contextlib.suppress(ConnectionError):
            try:
                opening = self._opening()
            except Refusal as refusal:
                await self._response.prepare(self._request)
                await self._response.write(_encode_lines([{"type": "ERROR", "object": refusal.status}]))
                return self._response
            with self._store.listening(self._address.resource, self._selection, self._hear):
                await self._response.prepare(self._request)
                await self._send(opening)
                await self._relay()
        return self._response

    def _opening(self) -> list[WatchEvent]:
        """What the client has missed, or with no version to go by, everything there is."""
        resource, announced = self._address.resource, requests.flag(self._request, "sendInitialEvents")
        if self._since and not announced:
            return self._store.events_since(resource, self._selection, self._since)
        events = [WatchEvent("ADDED", each) for each in self._store.select(resource, self._selection)]
        if announced:
            events.append(self._bookmark(annotations={"k8s.io/initial-events-end": "true"}))
        return events

    def _hear(self, event: WatchEvent) -> None:
        if len(self._backlog) < MAX_BACKLOG:
            self._backlog.append(event)
            self._arrived.set()
        elif self._request.transport:
            self._request.transport.abort()

    async def _relay(self) -> None:
        clock = asyncio.get_running_loop().time
        end = clock() + self._seconds
        while clock() < end:
            pause = min(clock() + BOOKMARK_SECONDS, end)
            while clock() < pause:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(pause):
                        await self._arrived.wait()
                await self._send(self._take_backlog())
            if self._bookmarks:
                # Together with the backlog, or it would vouch for changes that the client has not seen.
                await self._send([*self._take_backlog(), self._bookmark()])

    def _take_backlog(self) -> list[WatchEvent]:
        self._arrived.clear()
        events, self._backlog = self._backlog, []
        return events

    def _bookmark(self, **metadata: object) -> WatchEvent:
        kind = self._address.resource.kind
        metadata["resourceVersion"] = str(self._store.revision)
        return WatchEvent("BOOKMARK", {"apiVersion": kind.api_version(), "kind": kind.name, "metadata": metadata})

    async def _send(self, events: list[WatchEvent]) -> None:
        for start in range(0, len(events), _EVENTS_PER_WRITE):
            batch = events[start : start + _EVENTS_PER_WRITE]
            lines = [{"type": each.type, "object": convert(each.object, self._address.version)} for each in batch]
            await self._response.write(_encode_lines(lines))
