"""HTTP exchanges with the API server, through aiohttp and any proxy. Every failure is `Unreachable`."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import ssl
from collections.abc import AsyncGenerator, Awaitable, Callable, Iterator, Mapping, Sequence
from typing import NamedTuple
from urllib.parse import urlsplit

import aiohttp
from aiohttp.client_proto import ResponseHandler
from aiohttp.http_exceptions import HttpProcessingError, LineTooLong
from yarl import URL

from kubedevice.kube.errors import Unreachable
from kubedevice.kube.kubeconfig import Cluster, Target, bad_config

_LOOPBACK = ("localhost", "127.0.0.0/8", "::1")


def proxy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Reads HTTP_PROXY, HTTPS_PROXY and NO_PROXY. Upper case wins, unless it is empty."""
    return {
        key: environ.get(f"{key.upper()}_PROXY") or environ.get(f"{key}_proxy", "") for key in ("http", "https", "no")
    }


def proxy_for(cluster: Cluster, proxies: Mapping[str, str]) -> str | None:
    """Chooses the proxy by client-go's rules: the kubeconfig's, else that of the environment unless on loopback."""
    if cluster.proxy_url:
        return cluster.proxy_url
    url = urlsplit(cluster.server)
    host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
    exemptions = [*_LOOPBACK, *proxies.get("no", "").lower().replace(",", " ").split()]
    proxy = proxies.get(url.scheme)
    if not proxy or any(_covers(each, host, port) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(exemption: str, host: str, port: int) -> bool:
    """`example.com` covers itself and its subdomains, `.example.com` only those, and `:443` after either one port."""
    pattern, _, own_port = exemption.rpartition(":")
    if not pattern or (":" in pattern and not pattern.endswith("]")):  # no port, or a bare IPv6 address
        pattern = exemption
    elif own_port not in ("", str(port)):
        return False
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(pattern.strip("[]"), strict=False)
    except ValueError:
        domain = pattern.removeprefix("*")
        return pattern == "*" or (
            host.endswith(domain) if domain.startswith(".") else f".{host}".endswith(f".{domain}")
        )


CONNECT_SECONDS = 10
MAX_LINE_BYTES = 16 << 20

Dial = Callable[[], Awaitable[socket.socket]]
"""Gives a socket with the server at its other end, in place of TCP."""


class Silent(Unreachable):
    """Nothing came in time, and the connection may be dead."""


class Reset(Unreachable):
    """The connection ended before the reply did."""


class Request(NamedTuple):
    """An HTTP request to the API server."""

    method: str
    path: str
    """Already quoted, with its query."""
    headers: Sequence[tuple[str, str]] = ()
    content: bytes | None = None


class Reply:
    """An HTTP reply whose body is still to be read, which raises `Unreachable` too."""

    def __init__(self, response: aiohttp.ClientResponse, failures: "_Failures") -> None:
        self.status = response.status
        self.retry_after = response.headers.get("Retry-After", "")
        self._response, self._failures = response, failures

    async def read(self) -> bytes:
        with contextlib.closing(self), self._failures.translated():
            return await self._response.read()

    async def lines(self) -> AsyncGenerator[bytes, None]:
        with contextlib.closing(self), self._failures.translated():
            while line := await self._response.content.readline(max_line_length=MAX_LINE_BYTES):
                if line.strip():
                    yield line

    def close(self) -> None:
        """A connection whose reply is unfinished is cut: TLS's farewell would wait for the server."""
        if (connection := self._response.connection) and connection.transport:
            connection.transport.abort()
        self._response.close()


class Connections:
    """The connections to one API server.

    Redirects are not followed, so credentials reach only the server that the kubeconfig names.
    """

    def __init__(self, target: Target, dial: Dial | None) -> None:
        """Raises InputError."""
        self._server = str(_parsed(target.cluster.server, "server", target).with_user(None)).rstrip("/")
        self._server_name = target.cluster.tls_server_name if self._server.startswith("https:") else ""
        proxy = proxy_for(target.cluster, proxy_variables(os.environ))
        self._proxy = _parsed(proxy, "proxy", target) if proxy else None
        self._failures = _Failures(self._server, self._proxy)
        if dial:
            self._pooled = self._fresh = self._session(_DialConnector(dial))
        else:
            self._pooled = self._session(aiohttp.TCPConnector(limit=0))
            self._fresh = self._session(aiohttp.TCPConnector(limit=0, force_close=True))

    async def close(self) -> None:
        await self._pooled.close()
        await self._fresh.close()

    async def ask(
        self, request: Request, tls: ssl.SSLContext, *, is_fresh: bool, answer_seconds: float, silent_seconds: float
    ) -> Reply:
        """Sends a request. The reply must begin within `answer_seconds`, and then never pause for `silent_seconds`."""
        with self._failures.translated():
            async with asyncio.timeout(answer_seconds):
                response = await (self._fresh if is_fresh else self._pooled).request(
                    request.method,
                    URL(self._server + request.path, encoded=True),
                    headers=request.headers,
                    data=request.content,
                    allow_redirects=False,
                    proxy=self._proxy,
                    ssl=tls,
                    server_hostname=self._server_name or None,
                    timeout=aiohttp.ClientTimeout(connect=CONNECT_SECONDS, sock_read=silent_seconds),
                )
        return Reply(response, self._failures)

    def _session(self, connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
        async def once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
            """After an error of its own, aiohttp would repeat a PUT or DELETE that the server may have carried out."""
            with self._failures.translated():
                return await send(request)

        return aiohttp.ClientSession(connector=connector, cookie_jar=aiohttp.DummyCookieJar(), middlewares=[once])


class _DialConnector(aiohttp.BaseConnector):
    def __init__(self, dial: Dial) -> None:
        super().__init__(limit=0)
        self._dial = dial

    async def _create_connection(self, *_: object, **__: object) -> ResponseHandler:
        loop = asyncio.get_running_loop()
        return (await loop.create_connection(lambda: ResponseHandler(loop), sock=await self._dial()))[1]


class _Failures(NamedTuple):
    server: str
    proxy: URL | None

    @contextlib.contextmanager
    def translated(self) -> Iterator[None]:
        try:
            yield
        except (aiohttp.ClientError, HttpProcessingError, OSError) as error:
            kind, cause = _diagnosis(error)
            through = f" through the proxy {self.proxy.origin()}" if self.proxy else ""
            shown = None if isinstance(error, aiohttp.ClientResponseError) else error  # it quotes the proxy's URL
            raise kind(f"cannot reach the API server at {self.server}{through}: {cause}") from shown


def _diagnosis(error: Exception) -> tuple[type[Unreachable], str]:
    """In our own words where aiohttp's would quote a URL, which may hold the proxy's password."""
    match error:
        case TimeoutError():
            return Silent, "it does not answer"
        case aiohttp.ClientConnectorCertificateError():
            return Unreachable, str(error.certificate_error)
        case aiohttp.ClientConnectorError() if not isinstance(error.os_error, ConnectionResetError):
            return Unreachable, str(error.os_error)
        case aiohttp.ClientHttpProxyError():
            return Unreachable, f"the proxy answers HTTP {error.status}"
        case LineTooLong():
            return Unreachable, f"it sent a line of more than {MAX_LINE_BYTES} bytes"
        case aiohttp.ClientResponseError() | HttpProcessingError():
            return Unreachable, f"what came is not sound HTTP: {' '.join(error.message.split())}"
        case aiohttp.ServerDisconnectedError() | aiohttp.ClientConnectorError():
            return Reset, "the connection was closed without an answer"
        case aiohttp.ClientPayloadError():
            return Reset, "the reply was cut off or garbled"
        case aiohttp.ClientOSError() | ConnectionResetError() if "[SSL" not in str(error):
            return Reset, "the connection was reset"
    return Unreachable, str(error) or type(error).__name__


def _parsed(url: str, role: str, target: Target) -> URL:
    """The error does not quote the URL, which may hold a password."""
    with contextlib.suppress(ValueError):
        if (parsed := URL(url)).scheme in ("http", "https") and parsed.host and parsed.port:
            return parsed
    raise bad_config(target.source, f"cannot use the {role}: it is not an http or https URL")
