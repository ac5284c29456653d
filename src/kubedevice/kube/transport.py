"""HTTP to one API server: TLS, proxies, credentials, and JSON in both directions."""

import asyncio
import contextlib
import ipaddress
import os
import ssl
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Mapping
from http import HTTPStatus
from urllib.parse import urlencode, urlsplit

import msgspec

from kubedevice.kube.connections import Connection, Dial, Origin, Pool, Request
from kubedevice.kube.credentials import Credentials, Proof
from kubedevice.kube.errors import Unreachable, from_reply
from kubedevice.kube.kubeconfig import Cluster, Target, bad_config
from kubedevice.model.meta import Json
from kubedevice.system.http import BadMessage

CONCURRENT_CALLS = 16
CALL_SECONDS = 70  # the server gives up after 60, and its own message says more than ours
THROTTLED_ATTEMPTS = 5
MAX_LINE_BYTES = 16 << 20

Query = Mapping[str, str | int]

_decode = msgspec.json.Decoder(Json).decode


class Transport:
    """Calls share a few connections. A stream keeps one for as long as it lasts, and is not counted among them."""

    def __init__(self, target: Target, dial: Dial | None = None) -> None:
        self._target, self._dial = target, dial
        self._server = target.cluster.server.rstrip("/")
        self._credentials = Credentials(target)
        self._turns = asyncio.Semaphore(CONCURRENT_CALLS)
        self._origin = self._parsed(self._server, "server")
        proxy = proxy_for(target.cluster, proxy_variables(os.environ))
        self._proxy = self._parsed(proxy, "proxy") if proxy else None
        self._certificate = b""
        self._pool = self._new_pool(b"")

    async def close(self) -> None:
        self._pool.close()
        await asyncio.sleep(0)  # the event loop closes the sockets

    async def call(
        self,
        method: str,
        path: str,
        query: Query | None = None,
        body: Json | None = None,
        media_type: str = "application/json",
    ) -> Json:
        request = Request(method, _with_query(path, query), ())
        if body is not None:
            request = request._replace(headers=[("Content-Type", media_type)], content=msgspec.json.encode(body))
        async with self._turns:
            with self._failures_as_unreachable():
                pool, reply = await self._send(request, CALL_SECONDS)
                try:
                    return _decode(await reply.read())
                finally:
                    pool.give_back(reply)

    async def stream(self, path: str, query: Query, silent_seconds: float) -> AsyncGenerator[Json, None]:
        """Each line of the reply, until the server ends it."""
        with self._failures_as_unreachable():
            _, reply = await self._send(Request("GET", _with_query(path, query), ()), silent_seconds)
            with contextlib.closing(reply):
                async with contextlib.aclosing(reply.chunks()) as chunks, contextlib.aclosing(_lines(chunks)) as lines:
                    async for line in lines:
                        yield _decode(line)

    async def _send(self, request: Request, silent_seconds: float) -> tuple[Pool, Connection]:
        """A successful reply, its body unread. 401 and 429 are retried: the server did nothing with those."""
        renewed, attempts = False, 0
        while True:
            proof = await self._credentials.current()
            pool = self._pool_for(proof.certificate_and_key)
            signed = request._replace(headers=[*self._headers(proof), *request.headers])
            reply, status = await pool.ask(signed, silent_seconds)
            if status < HTTPStatus.MULTIPLE_CHOICES:
                return pool, reply
            pause = reply.headers.get(b"retry-after", b"")
            try:
                error = from_reply(status, await reply.read())
            finally:
                pool.give_back(reply)
            attempts += 1
            if error.code == HTTPStatus.UNAUTHORIZED and not renewed:
                self._credentials.rejected(proof)
                renewed = True
            elif error.code == HTTPStatus.TOO_MANY_REQUESTS and attempts < THROTTLED_ATTEMPTS:
                await asyncio.sleep(min(float(pause), 10) if pause.isdigit() else 1)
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

    def _pool_for(self, certificate: bytes) -> Pool:
        """A connection keeps the certificate that it began with, so a new certificate needs a new pool."""
        if certificate != self._certificate:
            old, self._pool = self._pool, self._new_pool(certificate)
            self._certificate = certificate
            old.close()
        return self._pool

    def _new_pool(self, certificate: bytes) -> Pool:
        tls = _tls_context(self._target, certificate) if self._origin.is_secure else None
        return Pool(self._origin, tls, self._target.cluster.tls_server_name, self._proxy, self._dial)

    def _parsed(self, url: str, role: str) -> Origin:
        try:
            return Origin.parse(url)
        except ValueError as error:
            raise bad_config(self._target.source, f"cannot use the {role}: {error}") from None

    @contextlib.contextmanager
    def _failures_as_unreachable(self) -> Iterator[None]:
        try:
            yield
        except (BadMessage, OSError) as error:
            cause = str(error) or ("it does not answer" if isinstance(error, TimeoutError) else type(error).__name__)
            raise Unreachable(f"cannot reach the API server at {self._server}: {cause}") from error
        except (msgspec.DecodeError, UnicodeError) as error:
            raise Unreachable(f"{self._server} does not answer like an API server: {error}") from error


def _with_query(path: str, query: Query | None) -> str:
    given = {key: value for key, value in (query or {}).items() if value}
    return f"{path}?{urlencode(given)}" if given else path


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


def proxy_variables(environ: Mapping[str, str]) -> dict[str, str]:
    """Lower case wins. `urllib.request` could tell too, but loads much that a daemon has no room for."""
    return {
        key: environ.get(f"{key}_proxy", environ.get(f"{key.upper()}_PROXY", "")) for key in ("http", "https", "no")
    }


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
        import tempfile

        with tempfile.NamedTemporaryFile(buffering=0) as file:  # OpenSSL takes a key only from a file
            file.write(certificate_and_key)
            try:
                context.load_cert_chain(file.name, password="")
            except OSError as error:
                raise bad_config(target.source, f"cannot load the client certificate: {error}") from None
    return context
