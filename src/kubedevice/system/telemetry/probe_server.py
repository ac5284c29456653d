"""A daemon's HTTP server: GET of a few fixed paths, for probes and metrics.

It answers from the event loop, so that a daemon whose loop is stuck fails its probes.
"""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager
from http import HTTPStatus
from typing import NamedTuple, Self

log = logging.getLogger(__name__)
_UNHEARD = logging.Logger("requests", logging.CRITICAL)
"""For aiohttp, which logs a traceback for each malformed request. Anybody can send those."""

REQUEST_SECONDS = 10.0
MOST_CONNECTIONS = 64


class Address(NamedTuple):
    """The host and port to listen on."""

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
    """The answer to one GET."""

    body: bytes
    status: HTTPStatus = HTTPStatus.OK
    media_type: str = "text/plain; charset=utf-8"


Pages = Mapping[str, Callable[[], Page]]


class CannotListen(Exception):
    """The address is taken, or is not one of this machine's."""


def probe_page(problems: Sequence[str]) -> Page:
    if not problems:
        return Page(b"ok\n")
    text = "".join(f"{each}\n" for each in problems)
    return Page(text.encode(errors="backslashreplace"), HTTPStatus.SERVICE_UNAVAILABLE)


@asynccontextmanager
async def listening(address: Address, pages: Pages) -> AsyncIterator[Address]:
    """Serves the pages until the block ends, and gives the address with the port that it got. Raises CannotListen."""
    from aiohttp import web  # here, since commands that only parse an address should start quickly

    async def answer(request: web.BaseRequest) -> web.Response:
        page = _page_for(request.method, request.path, pages)
        headers = {"Content-Type": page.media_type, "Allow": "GET, HEAD"}
        response = web.Response(body=page.body, status=page.status, headers=headers)
        response.force_close()
        return response

    def hang_up(visitors: Sequence[web.RequestHandler]) -> None:
        for each in visitors:
            if each.transport:
                each.transport.abort()

    def admit() -> web.RequestHandler:
        """The oldest visitors go, so that clients who say nothing cannot lock the kubelet's probes out."""
        hang_up(server.connections[:-MOST_CONNECTIONS])
        return server()

    server = web.Server(
        answer,
        logger=_UNHEARD,
        access_log=None,
        keepalive_timeout=REQUEST_SECONDS,
        lingering_time=0,
        auto_decompress=False,
        max_headers=48,
        max_field_size=4 << 10,
    )
    bound = _bind(address)
    listener = await asyncio.get_running_loop().create_server(admit, sock=bound)
    try:
        yield address._replace(port=bound.getsockname()[1])
    finally:
        listener.close()
        await asyncio.sleep(0)  # a connection that was just accepted joins the list
        hang_up(server.connections)
        await server.shutdown(timeout=1)


def _bind(address: Address) -> socket.socket:
    both = not address.host and socket.has_dualstack_ipv6()
    family = socket.AF_INET6 if both or ":" in address.host else socket.AF_INET
    try:
        return socket.create_server(address, family=family, dualstack_ipv6=both)
    except (OSError, TypeError) as error:  # TypeError: a name that cannot be encoded
        cause = str(getattr(error, "strerror", error)).partition(" (while")[0]
        raise CannotListen(f"cannot listen on {address}: {cause}") from error


def _page_for(method: str, path: str, pages: Pages) -> Page:
    if path not in pages:
        return _refusal(HTTPStatus.NOT_FOUND)
    if method not in ("GET", "HEAD"):
        return _refusal(HTTPStatus.METHOD_NOT_ALLOWED)
    try:
        return pages[path]()
    except Exception:
        log.exception("cannot answer %s", path)
        return _refusal(HTTPStatus.INTERNAL_SERVER_ERROR)


def _refusal(status: HTTPStatus) -> Page:
    return Page(f"{status.phrase}\n".encode(), status)
