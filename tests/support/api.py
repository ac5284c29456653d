"""An embedded API server with a client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from kubedevice.apiserver import ApiServer
from kubedevice.kube import Client, connect_to


@asynccontextmanager
async def running_api(**options) -> AsyncIterator[tuple[ApiServer, Client]]:
    """`options` are those of `ApiServer`."""
    async with ApiServer(**options) as server, connect_to(server.url, server.token) as client:
        yield server, client
