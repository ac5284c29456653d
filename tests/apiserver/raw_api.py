"""A server and plain HTTP calls to it, for tests that look at what is on the wire."""

import asyncio
import contextlib
import functools
import inspect
import json
import ssl
from typing import NamedTuple

import aiohttp

from kubedevice.apiserver import ApiServer
from tests.support.waiting import DEADLINE_SECONDS

CORE = "/api/v1/namespaces/default"
MERGE = "application/merge-patch+json"


class Reply(NamedTuple):
    code: int
    body: dict
    warnings: list[str]

    @property
    def fields(self):
        """Those that an error names."""
        return [each["field"] for each in self.body["details"]["causes"]]


class Api:
    def __init__(self, server, session):
        self.server, self.session = server, session

    async def send(self, method, path, body=None, media_type="application/json", **headers):
        data = body if body is None or isinstance(body, bytes) else json.dumps(body)
        async with self.session.request(
            method, path, data=data, headers={"Content-Type": media_type} | headers
        ) as reply:
            return Reply(reply.status, await reply.json(), reply.headers.getall("Warning", []))

    async def ok(self, *arguments, **headers):
        reply = await self.send(*arguments, **headers)
        assert reply.code < 300, reply.body
        return reply.body

    async def create(self, path, name, metadata=(), **fields):
        return await self.ok("POST", path, {"metadata": {"name": name, **dict(metadata)}, **fields})

    async def patch(self, path, patch):
        return await self.send("PATCH", path, patch, MERGE)

    async def names(self, path):
        return [each["metadata"]["name"] for each in (await self.ok("GET", path))["items"]]


@contextlib.asynccontextmanager
async def serving(**options):
    async with ApiServer(**options) as server:
        connector = aiohttp.TCPConnector(ssl=ssl.create_default_context(cadata=server.authority))
        headers = {"Authorization": f"Bearer {server.token}"}
        async with aiohttp.ClientSession(server.url, connector=connector, headers=headers) as session:
            yield Api(server, session)


def in_loop(test):
    """Runs an async test. If it has the parameter `api`, that is a server with the default configuration."""
    signature = inspect.signature(test)

    async def main(arguments):
        async with asyncio.timeout(DEADLINE_SECONDS), contextlib.AsyncExitStack() as stack:
            if "api" in signature.parameters:
                arguments["api"] = await stack.enter_async_context(serving())
            await test(**arguments)

    @functools.wraps(test)
    def run(**arguments):
        asyncio.run(main(arguments))

    run.__signature__ = signature.replace(parameters=[x for x in signature.parameters.values() if x.name != "api"])
    return run
