"""A client that reaches the embedded API server through the proxy."""

import asyncio

from kubedevice.kube import connect
from tests.support.api import running_api
from tests.support.proxy import proxying
from tests.support.waiting import DEADLINE_SECONDS


def play(tmp_path, scenario, *versions, timings=None):
    """`scenario` gets the proxy, with those versions of resource.k8s.io, a client behind it and a direct one."""

    async def main():
        async with asyncio.timeout(DEADLINE_SECONDS), running_api() as (server, direct):
            server.write_kubeconfig(tmp_path / "kubeconfig")
            with proxying(tmp_path, tmp_path / "kubeconfig") as proxy:
                proxy.serve(*versions)
                async with connect(proxy.kubeconfig, timings=timings) as client:
                    await scenario(proxy, client, direct)

    asyncio.run(main())
