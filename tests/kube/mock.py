"""A server on loopback that answers as a test scripts it, for what a well-behaved API server never does."""

import contextlib
import json
import ssl
from collections.abc import AsyncIterator

from aiohttp import web


@contextlib.asynccontextmanager
async def mock_server(handler, tls: ssl.SSLContext | None = None) -> AsyncIterator[str]:
    """Yields the URL."""
    runner = web.ServerRunner(web.Server(handler, handler_cancellation=True), shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        yield f"{'https' if tls else 'http'}://127.0.0.1:{runner.addresses[0][1]}"
    finally:
        await runner.cleanup()


def raw_node(name: str, version: int = 1, **metadata) -> dict:
    return {"metadata": {"name": name, "uid": name, "resourceVersion": str(version), **metadata}}


def listing(*items: dict, **metadata) -> web.Response:
    return web.json_response({"metadata": metadata, "items": items})


def events(*pairs: tuple[str, dict]) -> web.Response:
    lines = (json.dumps({"type": change, "object": obj}, ensure_ascii=False) + "\n" for change, obj in pairs)
    return web.Response(text="".join(lines))


def kubeconfig(path, cluster: dict, user: dict | None = None):
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {}}],
    }
    path.write_text(json.dumps(config))
    return path
