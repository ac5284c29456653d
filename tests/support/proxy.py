"""A proxy on loopback in front of the real or the embedded API server, which changes what its clients meet."""

import asyncio
import base64
import contextlib
import itertools
import json
import ssl
import threading
from collections.abc import Iterator
from pathlib import Path

import aiohttp
from aiohttp import web

from kubedevice.apiserver.server import SelfSignedCertificate
from kubedevice.kube.kubeconfig import find_target

NOT_SERVED = {
    "kind": "Status",
    "apiVersion": "v1",
    "metadata": {},
    "status": "Failure",
    "message": "the server could not find the requested resource",
    "reason": "NotFound",
    "details": {},
    "code": 404,
}
_PASSED_ON = ("Accept", "Authorization", "Content-Type")


class Proxy:
    """It runs in a thread of its own, so tests with and without an event loop can use it.

    `kubeconfig` leads to it. `requests` has the method and the path, with its query, of each request that it took up.
    `answer`, if set, is called with each request, and a `web.Response` from it is sent in place of the server's.
    """

    def __init__(self, kubeconfig: Path, upstream: Path | None) -> None:
        self.kubeconfig = kubeconfig
        self.requests: list[tuple[str, str]] = []
        self.answer = lambda request: None
        self._target = find_target(upstream, None)
        self._turns = itertools.repeat(None)
        self._silent = set()
        self._loop = asyncio.new_event_loop()

    def serve(self, *versions: str) -> None:
        """From now on only these versions of resource.k8s.io answer. Connections are cut, as by a restart."""
        self.serve_in_turn(versions)

    def serve_in_turn(self, *servers) -> None:
        """Like servers behind one address that take a request each. Each is a collection of versions."""
        self._turns = itertools.cycle(servers)
        self._wait_for(self._cut())

    def go_silent(self) -> None:
        """The connections that exist stay open, and nothing more passes through them. New ones work."""
        self._wait_for(self._silence())

    def _wait_for(self, work):
        return asyncio.run_coroutine_threadsafe(work, self._loop).result(timeout=30)

    async def _cut(self) -> None:
        for each in self._server.connections:
            if each.transport:
                each.transport.abort()
        await asyncio.sleep(0)

    async def _silence(self) -> None:
        self._silent.update(self._server.connections)

    async def _start(self) -> None:
        cluster, identity = self._target.cluster, SelfSignedCertificate("127.0.0.1")
        authority = cluster.certificate_authority_data or Path(cluster.certificate_authority).read_bytes()
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.load_verify_locations(cadata=authority.decode())
        connector = aiohttp.TCPConnector(ssl=tls, limit=0, force_close=True)
        self._session = aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout())
        self._server = web.Server(self._handle, handler_cancellation=True, access_log=None)
        self._listener = await self._loop.create_server(lambda: identity.protect(self._server()), "127.0.0.1", 0)
        front = {
            "server": f"https://127.0.0.1:{self._listener.sockets[0].getsockname()[1]}",
            "certificate-authority-data": base64.b64encode(identity.certificate.encode()).decode(),
        }
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "proxy",
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "clusters": [{"name": "proxy", "cluster": front}],
            "users": [{"name": "proxy", "user": {"token": self._target.user.token}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    async def _stop(self) -> None:
        self._listener.close()
        await self._cut()
        await self._server.shutdown(timeout=1)
        await self._session.close()

    async def _hang_if_silent(self, request: web.BaseRequest) -> None:
        if request.protocol in self._silent:
            await asyncio.Future()

    async def _handle(self, request: web.BaseRequest) -> web.StreamResponse:
        await self._hang_if_silent(request)
        self.requests.append((request.method, request.raw_path))
        if (scripted := self.answer(request)) is not None:
            return scripted
        if request.path.startswith("/apis/resource.k8s.io/"):
            versions = next(self._turns)
            if versions is not None and request.path.split("/")[3] not in versions:
                return web.json_response(NOT_SERVED, status=404)
        response = web.StreamResponse()
        try:
            await self._forward(request, response)
        except (aiohttp.ClientError, ConnectionError):
            await self._hang_if_silent(request)
            if request.transport:
                request.transport.abort()
        await self._hang_if_silent(request)
        return response

    async def _forward(self, request: web.BaseRequest, response: web.StreamResponse) -> None:
        headers = {name: request.headers[name] for name in _PASSED_ON if name in request.headers}
        url = self._target.cluster.server + request.raw_path
        async with self._session.request(
            request.method, url, headers=headers, data=await request.read() or None
        ) as reply:
            await self._hang_if_silent(request)
            response.set_status(reply.status)
            response.content_type = reply.content_type
            await response.prepare(request)
            async for chunk in reply.content.iter_any():
                await self._hang_if_silent(request)
                await response.write(chunk)


@contextlib.contextmanager
def proxying(directory: Path, upstream: Path | None = None) -> Iterator[Proxy]:
    """`upstream` is the server's kubeconfig, by default `$KUBECONFIG`. At first everything is passed on."""
    proxy = Proxy(directory / "proxy-kubeconfig", upstream)
    thread = threading.Thread(target=proxy._loop.run_forever, daemon=True)
    thread.start()
    try:
        proxy._wait_for(proxy._start())
        try:
            yield proxy
        finally:
            proxy._wait_for(proxy._stop())
    finally:
        proxy._loop.call_soon_threadsafe(proxy._loop.stop)
        thread.join()
        proxy._loop.close()
