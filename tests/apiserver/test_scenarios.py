import asyncio

import pytest

from kubedevice.apiserver import ApiServer
from tests.apiserver.scenarios import SCENARIOS, play


@pytest.mark.parametrize("name", SCENARIOS)
def test_our_server(name, tmp_path):
    async def main():
        async with ApiServer() as server:
            server.write_kubeconfig(tmp_path / "kubeconfig")
            await play(name, tmp_path / "kubeconfig")

    asyncio.run(main())
