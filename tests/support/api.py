"""An embedded API server with a client."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import replace

from kubedevice.apiserver import ApiServer
from kubedevice.kube import Client
from kubedevice.model.configuration import DEFAULT


@asynccontextmanager
async def running_api(versions=None, **options) -> AsyncIterator[tuple[ApiServer, Client]]:
    """`options` are those of `ApiServer`. `versions` narrows those of resource.k8s.io."""
    if versions:
        resources = tuple(each for each in DEFAULT.resources if each[0] in versions)
        options["configuration"] = replace(DEFAULT, resources=resources)
    async with ApiServer(**options) as server, server.connect() as client:
        yield server, client
