"""HTTP to one API server: TLS, proxies, credentials, and JSON in both directions."""

import asyncio
import contextlib
import ipaddress
import ssl
import tempfile
import urllib.request
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

import httpx2
import msgspec

from kubedevice.kube.credentials import Credentials, Proof
from kubedevice.kube.errors import Unreachable, from_reply
from kubedevice.kube.kubeconfig import Cluster, Target, bad_config
from kubedevice.model.meta import Json

CONCURRENT_CALLS = 16
CONNECT_SECONDS = 10
CALL_SECONDS = 70  # the server gives up after 60, and its own message says more than ours
THROTTLED_ATTEMPTS = 5
MAX_LINE_BYTES = 16 << 20

Query = Mapping[str, str | int]

_decode = msgspec.json.Decoder(Json).decode


class Transport:
    """Calls share a few connections. Each stream has its own, outside the pool, whose upkeep grows with its size."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._server = target.cluster.server.rstrip("/")
        self._credentials = Credentials(target)
        self._proxy = proxy_for(target.cluster, urllib.request.getproxies_environment())
        self._turns = asyncio.Semaphore(CONCURRENT_CALLS)
        self._certificate = b""
        self._tls = _tls_context(target, b"")
        self._pools = [self._new_pool()]

    async def close(self) -> None:
        for pool in self._pools:
            await pool.aclose()

    async def call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Json | None = None,
        media_type: str = "application/json",
    ) -> Json:
        content = None if body is None else msgspec.json.encode(body)
        async with self._turns:
            with self._failures_as_unreachable():
                reply = await self._send(method, path, query or {}, content, media_type, CALL_SECONDS)
                async with contextlib.aclosing(reply):
                    return _decode(await reply.aread())

    async def stream(self, path: str, query: Query, silent_seconds: float) -> AsyncGenerator[Json, None]:
        """Each line of the reply, until the server ends it."""
        async with contextlib.AsyncExitStack() as stack:
            with self._failures_as_unreachable():
                reply = await self._send("GET", path, query, None, "", silent_seconds, own_connection=stack)
                async with contextlib.aclosing(reply), contextlib.aclosing(_lines(reply.aiter_bytes())) as lines:
                    async for line in lines:
                        yield _decode(line)

    async def _send(
        self,
        method: str,
        path: str,
        query: Query,
        content: bytes | None,
        media_type: str,
        silent_seconds: float,
        own_connection: contextlib.AsyncExitStack | None = None,
    ) -> httpx2.Response:
        """A successful reply, its body unread. 401 and 429 are retried: the server did nothing with those."""
        url = f"{self._server}{path}?{urlencode({key: value for key, value in query.items() if value})}".rstrip("?")
        extensions = {
            "timeout": {"connect": CONNECT_SECONDS, "read": silent_seconds, "write": CALL_SECONDS},
            "sni_hostname": self._target.cluster.tls_server_name,
        }
        renewed, attempts = False, 0
        while True:
            proof = await self._credentials.current()
            self._present(proof.certificate_and_key)
            pool = await own_connection.enter_async_context(self._new_pool()) if own_connection else self._pools[-1]
            headers = self._headers(proof) + ([("Content-Type", media_type)] if content else [])
            request = httpx2.Request(method, url, headers=headers, content=content, extensions=extensions)
            reply = await pool.handle_async_request(request)
            if reply.is_success:
                return reply
            async with contextlib.aclosing(reply):
                error = from_reply(reply.status_code, await reply.aread())
            attempts += 1
            if error.code == HTTPStatus.UNAUTHORIZED and not renewed:
                self._credentials.rejected(proof)
                renewed = True
            elif error.code == HTTPStatus.TOO_MANY_REQUESTS and attempts < THROTTLED_ATTEMPTS:
                pause = reply.headers.get("Retry-After", "")
                await asyncio.sleep(min(int(pause), 10) if pause.isdecimal() else 1)
            else:
                raise error

    def _headers(self, proof: Proof) -> list[tuple[str, str]]:
        user = self._target.user
        headers = [
            ("Accept", "application/json"),
            ("Accept-Encoding", "gzip"),
            ("User-Agent", "kubedevice"),
            ("Authorization", proof.authorization),
            ("Impersonate-User", user.impersonate),
            *(("Impersonate-Group", group) for group in user.impersonate_groups),
        ]
        return [(name, value) for name, value in headers if value]

    def _present(self, certificate: bytes) -> None:
        """A connection keeps the certificate that it began with, so a new certificate needs a new pool."""
        if certificate != self._certificate:
            self._tls = _tls_context(self._target, certificate)
            self._certificate = certificate
            self._pools.append(self._new_pool())

    def _new_pool(self) -> httpx2.AsyncHTTPTransport:
        try:
            return httpx2.AsyncHTTPTransport(verify=self._tls, proxy=self._proxy)
        except (ValueError, ImportError, httpx2.InvalidURL) as error:
            raise bad_config(self._target.source, f"cannot use the proxy: {error}") from None

    @contextlib.contextmanager
    def _failures_as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except (httpx2.RequestError, OSError) as error:
            cause = str(error) or type(error).__name__
            raise Unreachable(f"cannot reach the API server at {self._server}: {cause}") from error
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Unreachable(f"{self._server} does not answer like an API server: {error}") from error


async def _lines(chunks: AsyncIterator[bytes]) -> AsyncGenerator[bytes, None]:
    """Split at line feeds only: JSON strings may hold characters that text readers take for line ends."""
    unfinished = bytearray()
    async for chunk in chunks:
        *finished, rest = chunk.split(b"\n")
        for piece in finished:
            line = bytes(unfinished) + piece
            unfinished.clear()
            if line.strip():
                yield line
        unfinished += rest
        if len(unfinished) > MAX_LINE_BYTES:
            raise msgspec.DecodeError(f"a line of more than {MAX_LINE_BYTES} bytes")


def proxy_for(cluster: Cluster, proxies: Mapping[str, str]) -> str | None:
    """The kubeconfig's proxy, else that of the environment (by scheme, with `no` for exemptions) unless on loopback."""
    if cluster.proxy_url:
        return cluster.proxy_url
    url = urlsplit(cluster.server)
    host = url.hostname or ""
    exemptions = ["localhost", "127.0.0.0/8", "::1", *proxies.get("no", "").lower().replace(",", " ").split()]
    proxy = proxies.get(url.scheme)
    if not proxy or any(each == url.netloc or _covers(each, host) for each in exemptions):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _covers(exemption: str, host: str) -> bool:
    try:
        return ipaddress.ip_address(host) in ipaddress.ip_network(exemption, strict=False)
    except ValueError:
        return exemption == "*" or f".{host}".endswith("." + exemption.lstrip("*."))


def _tls_context(target: Target, certificate_and_key: bytes) -> ssl.SSLContext:
    cluster = target.cluster
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    if cluster.server.startswith("http://"):
        return context  # unused, but with none given the library would spend time loading the system's authorities
    try:
        if cluster.insecure_skip_tls_verify:
            context.check_hostname = False
            context.verify_mode = ssl.CERT_NONE
        elif cluster.certificate_authority_data:
            context.load_verify_locations(cadata=cluster.certificate_authority_data.decode())
        elif cluster.certificate_authority:
            context.load_verify_locations(cluster.certificate_authority)
        else:
            context.load_default_certs()
    except (OSError, ValueError, TypeError) as error:
        raise bad_config(target.source, f"cannot load the certificate authority: {error}") from None
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # as in Go, the authority need not be a root
    if certificate_and_key:
        with tempfile.NamedTemporaryFile(buffering=0) as file:  # OpenSSL takes a key only from a file
            file.write(certificate_and_key)
            try:
                context.load_cert_chain(file.name, password="")
            except OSError as error:
                raise bad_config(target.source, f"cannot load the client certificate: {error}") from None
    return context
