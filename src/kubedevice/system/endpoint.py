"""The little HTTP that a daemon needs: GET of a few fixed paths, for probes and metrics.

It answers from the event loop, so that a daemon whose loop is stuck fails its probes.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple, Self, cast

from kubedevice.system.http import BadMessage, HeadTooLarge, RequestReader, head

log = logging.getLogger(__name__)

REQUEST_SECONDS = 10.0
MOST_CONNECTIONS = 64
_LARGEST_REQUEST = 16 << 10


class Address(NamedTuple):
    host: str
    """Empty for every interface."""
    port: int

    @classmethod
    def parse(cls, text: str) -> Self:
        """Raises ValueError."""
        host, colon, port = text.strip().rpartition(":")
        bracketed = host.startswith("[") and host.endswith("]")
        is_port = port.isascii() and port.isdigit() and len(port) <= 5 and int(port) <= 65535
        if not colon or not is_port or (":" in host and not bracketed):
            raise ValueError(f"{text!r} is not an address such as :8080, 127.0.0.1:8080 or [::1]:8080")
        return cls(host[1:-1] if bracketed else host, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


class Page(NamedTuple):
    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    media_type: str = "text/plain; charset=utf-8"


Pages = Mapping[str, Callable[[], Page]]


class CannotListen(Exception):
    pass


def probe_page(problems: Sequence[str]) -> Page:
    if not problems:
        return Page(b"ok\n")
    text = "".join(f"{each}\n" for each in problems)
    return Page(text.encode(errors="backslashreplace"), HTTPStatus.SERVICE_UNAVAILABLE)


@asynccontextmanager
async def listening(address: Address, pages: Pages) -> AsyncIterator[Address]:
    """Gives the address with the port that it got. Raises CannotListen."""
    visitors: dict[asyncio.Transport, None] = {}
    listener = _bind(address)
    server = await asyncio.get_running_loop().create_server(lambda: _Visit(pages, visitors), sock=listener)
    try:
        yield address._replace(port=listener.getsockname()[1])
    finally:
        server.close()
        while visitors:
            for each in list(visitors):
                each.abort()
            await asyncio.sleep(0)


def _bind(address: Address) -> socket.socket:
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise CannotListen(f"cannot listen on {address}: {cause}") from error


class _Visit(asyncio.Protocol):
    """One request and its answer. `visitors` are the open connections, oldest first."""

    def __init__(self, pages: Pages, visitors: dict[asyncio.Transport, None]) -> None:
        self._pages, self._visitors = pages, visitors
        self._request = RequestReader(_LARGEST_REQUEST)

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        if len(self._visitors) >= MOST_CONNECTIONS:
            # The oldest goes, so that clients who say nothing cannot lock the kubelet's probes out.
            oldest = next(iter(self._visitors))
            del self._visitors[oldest]
            oldest.abort()
        self._transport = cast(asyncio.Transport, transport)
        self._visitors[self._transport] = None
        self._deadline = asyncio.get_running_loop().call_later(REQUEST_SECONDS, self._transport.abort)

    def connection_lost(self, exc: Exception | None) -> None:
        self._deadline.cancel()
        self._request.close()
        self._visitors.pop(self._transport, None)

    def data_received(self, data: bytes) -> None:
        try:
            self._request.feed(data)
        except HeadTooLarge:
            self._answer(_refusal(HTTPStatus.REQUEST_HEADER_FIELDS_TOO_LARGE))
        except BadMessage:
            self._answer(_refusal(HTTPStatus.BAD_REQUEST))
        else:
            if self._request.is_complete:
                self._answer(_page_for(self._request, self._pages))

    def _answer(self, page: Page) -> None:
        headers = [("Content-Type", page.media_type), ("Content-Length", str(len(page.body))), ("Connection", "close")]
        if page.status == HTTPStatus.METHOD_NOT_ALLOWED:
            headers.append(("Allow", "GET, HEAD"))
        body = b"" if self._request.method == b"HEAD" else page.body
        self._transport.write(head(f"HTTP/1.1 {page.status.value} {page.status.phrase}", headers) + body)
        self._transport.close()


def _page_for(request: RequestReader, pages: Pages) -> Page:
    path = request.target.partition(b"?")[0].decode("latin-1")
    if path not in pages:
        return _refusal(HTTPStatus.NOT_FOUND)
    if request.method not in (b"GET", b"HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
    try:
        return pages[path]()
    except Exception:
        log.exception("cannot answer %s", path)
        return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR)


def _refusal(status: HTTPStatus) -> Page:
    return Page(f"{status.phrase}\n".encode(), status)
