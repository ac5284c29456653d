"""HTTP/1.1 connections to one server, direct or through a proxy. Failures are OSError or BadMessage."""

import asyncio
import base64
import select
import socket
import ssl
import time
import zlib
from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Sequence
from typing import NamedTuple, Self
from urllib.parse import quote, unquote, urlsplit

from kubedevice.system.http import BadMessage, ReplyReader, head

CONNECT_SECONDS = 10
IDLE_SECONDS = 30  # under the 60 after which load balancers hang up
_CHUNK_BYTES = 1 << 16
_LARGEST_HEAD = 1 << 16
_GZIP = zlib.MAX_WBITS | 16
# A watch is silent for minutes, in which a NAT could forget it, or the server's machine die, unnoticed.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPALIVE": 30, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 3}

Headers = Sequence[tuple[str, str]]
Dial = Callable[[], Awaitable[socket.socket]]
"""Gives a socket with the server at its other end, in place of TCP."""


class Origin(NamedTuple):
    is_secure: bool
    host: str
    port: int
    authority: str
    """As the `Host` header has it."""
    prefix: str
    login: str

    @classmethod
    def parse(cls, url: str) -> Self:
        """Raises ValueError, without quoting the URL, which may hold a password."""
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname:
            raise ValueError("it is not an http or https URL")
        try:
            port = parts.port
        except ValueError:
            raise ValueError("its port is not a number up to 65535") from None
        is_secure, host = parts.scheme == "https", parts.hostname.encode("idna").decode()
        authority = _bracketed(host) + (f":{port}" if port else "")
        prefix = quote(parts.path.rstrip("/"), safe="/%:@!$&'()*+,;=")
        login = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        return cls(is_secure, host, port or (443 if is_secure else 80), authority, prefix, login)


def _bracketed(host: str) -> str:
    return f"[{host}]" if ":" in host else host


class Request(NamedTuple):
    method: str
    target: str
    headers: Headers
    content: bytes = b""


class Connection:
    """One request at a time: `ask`, then read the body. `silent_seconds` limits each wait for the server."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer = reader, writer
        self._socket = writer.get_extra_info("socket")
        self._reply = ReplyReader(_LARGEST_HEAD)
        self._silent_seconds = 0.0
        self._is_read = False
        self.idle_since = 0.0

    @property
    def headers(self) -> dict[bytes, bytes]:
        return self._reply.headers

    def keep_alive(self) -> None:
        if self._socket is None:  # the server has hung up already, as `ask` will find
            return
        self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEP_ALIVE.items():
            if hasattr(socket, name):
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def close(self) -> None:
        """At once: TLS's farewell would wait for the server, and HTTP has no need of it."""
        if not self._writer.is_closing():
            self._writer.transport.abort()

    async def ask(self, request: Request, silent_seconds: float) -> int:
        """The reply's status."""
        self._silent_seconds, self._is_read = silent_seconds, False
        length = [("Content-Length", str(len(request.content)))] if request.content else []
        first_line = f"{request.method} {request.target} HTTP/1.1"
        # Not drained: a server may refuse a request without reading all of it.
        self._writer.write(head(first_line, [*request.headers, *length]) + request.content)
        while not self._reply.status:
            await self._receive()
        return self._reply.status

    async def chunks(self) -> AsyncGenerator[bytes, None]:
        gzip = _Gunzip() if self.headers.get(b"content-encoding", b"").lower() == b"gzip" else None
        while (body := self._reply.body) or not self._reply.is_complete:
            if not body:
                await self._receive()
                continue
            data = b"".join(body)
            body.clear()
            for chunk in gzip.feed(data) if gzip else [data]:
                yield chunk
        self._is_read = True

    async def read(self) -> bytes:
        return b"".join([each async for each in self.chunks()])

    async def start_tls(self, tls: ssl.SSLContext, name: str) -> None:
        """Within a tunnel, where HTTP begins anew."""
        await self._writer.start_tls(tls, server_hostname=name)
        self._reply = ReplyReader(_LARGEST_HEAD)

    def rest(self) -> bool:
        """Makes it ready for another request, if this one has ended cleanly."""
        self.idle_since = time.monotonic()
        return self._is_read and self._reply.start_next()

    def is_stale(self) -> bool:
        if self._writer.is_closing() or self._reader.at_eof() or time.monotonic() - self.idle_since > IDLE_SECONDS:
            return True
        # The server may have hung up since the event loop last looked.
        poll = select.poll()
        poll.register(self._socket, select.POLLIN)
        return bool(poll.poll(0))

    async def _receive(self) -> None:
        async with asyncio.timeout(self._silent_seconds):
            data = await self._reader.read(_CHUNK_BYTES)
        if data:
            self._reply.feed(data)
        elif self._reply.status:
            self._reply.feed_end()
        else:
            raise ConnectionResetError("the connection was closed without an answer")


class _Gunzip:
    """Gives small pieces, however well the data was packed."""

    def __init__(self) -> None:
        self._member = zlib.decompressobj(_GZIP)

    def feed(self, data: bytes) -> Iterator[bytes]:
        while True:
            if self._member.eof:
                self._member = zlib.decompressobj(_GZIP)
            try:
                piece = self._member.decompress(data, _CHUNK_BYTES)
            except zlib.error as error:
                raise BadMessage(f"bad gzip data: {error}") from None
            data = self._member.unused_data if self._member.eof else self._member.unconsumed_tail
            if not piece and not data:
                return
            yield piece


class Pool:
    """Connections that were made with one TLS context. Whoever gets one from `ask` passes it to `give_back`."""

    def __init__(
        self,
        server: Origin,
        tls: ssl.SSLContext | None,
        server_name: str,
        proxy: Origin | None,
        dial: Dial | None = None,
    ) -> None:
        self._server, self._tls, self._proxy, self._dial = server, tls, proxy, dial
        self._server_name = server_name or server.host
        self._proxy_tls = ssl.create_default_context() if proxy and proxy.is_secure else None
        self._idle: deque[Connection] = deque()
        self._is_closed = False

    def close(self) -> None:
        """Those in use are closed as they come back."""
        self._is_closed = True
        while self._idle:
            self._idle.pop().close()

    async def ask(self, request: Request, silent_seconds: float) -> tuple[Connection, int]:
        request = self._addressed(request)
        if connection := self._reusable():
            try:
                return await _ask(connection, request, silent_seconds)
            except (ConnectionError, ssl.SSLError):
                # The server may have hung up just as we asked, or just after acting. Only a read is safe to repeat.
                if request.method != "GET":
                    raise
        async with asyncio.timeout(CONNECT_SECONDS):
            connection = await self._connect()
        return await _ask(connection, request, silent_seconds)

    def give_back(self, connection: Connection) -> None:
        if not self._is_closed and connection.rest():
            self._idle.append(connection)
        else:
            connection.close()

    def _reusable(self) -> Connection | None:
        """The last one used, so that those left from a burst grow old."""
        while self._idle and time.monotonic() - self._idle[0].idle_since > IDLE_SECONDS:
            self._idle.popleft().close()
        while self._idle:
            if not (connection := self._idle.pop()).is_stale():
                return connection
            connection.close()
        return None

    def _addressed(self, request: Request) -> Request:
        server = self._server
        target, headers = server.prefix + request.target, [("Host", server.authority), *request.headers]
        if self._proxy and not self._tls:
            target, headers = f"http://{server.authority}{target}", headers + _login(self._proxy)
        return Request(request.method, target, headers, request.content)

    async def _connect(self) -> Connection:
        if self._dial:
            return Connection(*await asyncio.open_connection(sock=await self._dial()))
        if not self._proxy:
            return await _open(self._server, self._tls, self._server_name)
        connection = await _open(self._proxy, self._proxy_tls, self._proxy.host)
        try:
            if self._tls:
                address = f"{_bracketed(self._server.host)}:{self._server.port}"
                request = Request("CONNECT", address, [("Host", address), *_login(self._proxy)])
                await _tunnel(connection, request, self._proxy)
                await connection.start_tls(self._tls, self._server_name)
        except BaseException:
            connection.close()
            raise
        return connection


async def _tunnel(connection: Connection, request: Request, proxy: Origin) -> None:
    try:
        status = await connection.ask(request, CONNECT_SECONDS)
    except BadMessage as error:
        raise BadMessage(f"from the proxy {proxy.authority}, {error}") from None
    if status >= 300:
        raise ConnectionRefusedError(f"the proxy {proxy.authority} answers HTTP {status}")


def _login(proxy: Origin) -> list[tuple[str, str]]:
    return [("Proxy-Authorization", f"Basic {base64.b64encode(proxy.login.encode()).decode()}")] if proxy.login else []


async def _open(origin: Origin, tls: ssl.SSLContext | None, name: str) -> Connection:
    is_address = ":" in origin.host or origin.host.replace(".", "").isdecimal()
    streams = await asyncio.open_connection(
        origin.host,
        origin.port,
        ssl=tls,
        server_hostname=name if tls else None,
        happy_eyeballs_delay=None if is_address else 0.25,
    )
    connection = Connection(*streams)
    try:
        connection.keep_alive()
    except OSError:
        connection.close()
        raise
    return connection


async def _ask(connection: Connection, request: Request, silent_seconds: float) -> tuple[Connection, int]:
    try:
        return connection, await connection.ask(request, silent_seconds)
    except BaseException:
        connection.close()
        raise
