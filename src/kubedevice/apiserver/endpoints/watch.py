"""One client's stream of changes."""

import asyncio
import contextlib

import msgspec
from aiohttp import web

from kubedevice.apiserver.endpoints import requests
from kubedevice.apiserver.endpoints.requests import RequestInfo
from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.storage.store import Store, WatchEvent
from kubedevice.apiserver.views import View

BOOKMARK_SECONDS = 60.0
DEFAULT_SECONDS = 1800
MAX_BACKLOG_BYTES = 16 << 20
_BYTES_PER_WRITE = 64 << 10


class Watch:
    """Streams the changes that one client has asked for.

    Writers never wait for a watcher. One that falls too far behind is cut off, and resumes or lists again.
    """

    def __init__(self, store: Store, request: web.BaseRequest, info: RequestInfo, view: View) -> None:
        self._store = store
        self._request = request
        self._resource = info.resource
        self._view = view
        self._selection = requests.selection_of(request, info, view.release)
        self._since = requests.number(request, "resourceVersion")
        self._initial = requests.flag(request, "sendInitialEvents") if "sendInitialEvents" in request.query else None
        self._bookmarks = requests.flag(request, "allowWatchBookmarks")
        self._seconds = requests.number(request, "timeoutSeconds") or DEFAULT_SECONDS
        self._response = web.StreamResponse(headers={"Content-Type": "application/json"})
        self._backlog: list[WatchEvent] = []
        self._backlog_bytes = 0
        self._is_writing = False
        self._has_headings = False
        self._woken = asyncio.Event()

    async def serve(self) -> web.StreamResponse:
        with contextlib.suppress(ConnectionError):
            try:
                self._backlog = self._opening()
            except StatusError as error:
                await self._response.prepare(self._request)
                await self._send([WatchEvent("ERROR", msgspec.json.encode(error.status))])
                return self._response
            with self._store.listening(self._resource, self._selection, self):
                await self._response.prepare(self._request)
                await self._relay()
        return self._response

    def hear(self, event: WatchEvent) -> None:
        """A burst alone is no reason to drop a watcher: it must also be holding up our last write."""
        if self._is_writing and self._backlog_bytes > MAX_BACKLOG_BYTES:
            self.drop()
        else:
            self._backlog.append(event)
            self._backlog_bytes += len(event.text)
            self._woken.set()

    def drop(self) -> None:
        self._backlog.clear()
        if self._request.transport:
            self._request.transport.abort()

    def _opening(self) -> list[WatchEvent]:
        """What the client has missed, or with no version to go by, everything there is."""
        if self._since and not self._initial:
            return self._store.events_since(self._resource, self._selection, self._since)
        if self._initial is False:
            return []
        events = [WatchEvent("ADDED", each.text) for each in self._store.select(self._resource, self._selection)]
        if self._initial:
            events.append(self._bookmark(annotations={"k8s.io/initial-events-end": "true"}))
        return events

    async def _relay(self) -> None:
        loop = asyncio.get_running_loop()
        end = loop.time() + self._seconds
        while loop.time() < end:
            pause = min(loop.time() + BOOKMARK_SECONDS, end)
            while loop.time() < pause:
                await self._send(self._take_backlog())
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout_at(pause):
                        await self._woken.wait()
            # The bookmark follows the backlog, or it would vouch for changes that the client has not seen.
            await self._send(self._take_backlog() + ([self._bookmark()] if self._bookmarks else []))

    def _take_backlog(self) -> list[WatchEvent]:
        self._woken.clear()
        events, self._backlog, self._backlog_bytes = self._backlog, [], 0
        return events

    def _bookmark(self, **metadata: object) -> WatchEvent:
        return WatchEvent("BOOKMARK", self._view.bookmark(metadata | {"resourceVersion": str(self._store.revision)}))

    async def _send(self, events: list[WatchEvent]) -> None:
        lines = bytearray()
        for event in events:
            lines += b'{"type":"%b","object":%b}\n' % (event.type.encode(), self._shown(event))
            if len(lines) > _BYTES_PER_WRITE or event is events[-1]:
                self._is_writing = True
                await self._response.write(bytes(lines))
                self._is_writing = False
                lines.clear()

    def _shown(self, event: WatchEvent) -> bytes:
        if event.type in ("BOOKMARK", "ERROR"):
            return event.text
        headings, self._has_headings = not self._has_headings, True
        return self._view.one(event.text, headings)
