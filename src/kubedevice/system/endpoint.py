"""The little HTTP that a daemon needs: GET of a few fixed paths, for probes and metrics.

It answers from the event loop, so that a daemon whose loop is stuck fails its probes.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from http import HTTPStatus
from typing import NamedTuple, Self

import h11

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
    visitors: dict[asyncio.StreamWriter, None] = {}

    async def visit(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        if len(visitors) >= MOST_CONNECTIONS:
            # The oldest goes, so that clients who say nothing cannot lock the kubelet's probes out.
            oldest = next(iter(visitors))
            del visitors[oldest]
            oldest.transport.abort()
        visitors[writer] = None
        try:
            with suppress(OSError):
                async with asyncio.timeout(REQUEST_SECONDS):
                    await _converse(reader, writer, pages)
                    writer.close()
                    await writer.wait_closed()
        finally:
            visitors.pop(writer, None)
            writer.transport.abort()

    listener = _bind(address)
    server = await asyncio.start_server(visit, sock=listener, limit=_LARGEST_REQUEST)
    try:
        yield address._replace(port=listener.getsockname()[1])
    finally:
        server.close()
        for writer in list(visitors):
            writer.transport.abort()
        while visitors:
            await asyncio.sleep(0)


def _bind(address: Address) -> socket.socket:
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise CannotListen(f"cannot listen on {address}: {cause}") from error


async def _converse(reader: asyncio.StreamReader, writer: asyncio.StreamWriter, pages: Pages) -> None:
    connection = h11.Connection(h11.SERVER, _LARGEST_REQUEST)
    try:
        while (request := connection.next_event()) is h11.NEED_DATA:
            connection.receive_data(await reader.read(_LARGEST_REQUEST))
        if not isinstance(request, h11.Request):
            return
        page, has_body = _page_for(request, pages), request.method != b"HEAD"
    except h11.RemoteProtocolError as error:
        page, has_body = _refusal(HTTPStatus(error.error_status_hint)), True
    headers = [("Content-Type", page.media_type), ("Content-Length", str(len(page.body))), ("Connection", "close")]
    if page.status == HTTPStatus.METHOD_NOT_ALLOWED:
        headers.append(("Allow", "GET, HEAD"))
    head = connection.send(h11.Response(status_code=page.status, reason=page.status.phrase, headers=headers))
    writer.write(head + page.body if has_body else head)


def _page_for(request: h11.Request, pages: Pages) -> Page:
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
