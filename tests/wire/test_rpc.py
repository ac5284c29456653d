import asyncio
import os
import socket
import stat
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from kubedevice.wire.dra import RegistrationClient, registration_service
from kubedevice.wire.paths import NodePaths, fits_socket
from kubedevice.wire.rpc import serving
from kubedevice.wire.values import PluginInfo, WireError
from tests.support.node import short_directory


@pytest.fixture
def directory():
    with short_directory() as path:
        yield path


def plugin(path, name, on_status=print):
    return serving([path], [registration_service(PluginInfo("DRAPlugin", name, "/end", ("v1", "v0")), on_status)])


async def name_at(path):
    async with RegistrationClient(path) as client:
        return (await client.get_info(timeout=20)).name


def test_the_handshake(directory):
    path, statuses = directory / "odd %41?#é" / "p.sock", []

    async def main():
        async with plugin(path, "p", statuses.append), RegistrationClient(path) as client:
            assert await client.get_info(timeout=20) == PluginInfo("DRAPlugin", "p", "/end", ("v1", "v0"))
            await client.notify("too old")
            await client.notify()
            assert stat.S_IMODE(path.stat().st_mode) == 0o600
            assert os.listdir(path.parent) == ["p.sock"]

    asyncio.run(main())
    assert statuses == ["too old", None]
    assert os.listdir(path.parent) == []


def test_a_server_starts_over_a_stale_socket_and_spares_its_successors(directory):
    path = directory / "p.sock"
    with socket.socket(socket.AF_UNIX) as stale:
        stale.bind(str(path))

    async def main():
        async with AsyncExitStack() as older:
            await older.enter_async_context(plugin(path, "older"))
            assert await name_at(path) == "older"
            async with plugin(path, "newer"):
                await older.aclose()
                assert await name_at(path) == "newer"

    asyncio.run(main())


@pytest.mark.parametrize(
    ("name", "message"), [("x" * 100, "bytes that the system allows"), ("file/p", "cannot serve on")]
)
def test_a_socket_that_cannot_be_served(directory, name, message):
    (directory / "file").touch()
    with pytest.raises(WireError, match=message):
        asyncio.run(plugin(directory / name, "p").__aenter__())


def test_calling_nobody(directory):
    with pytest.raises(WireError, match="GetInfo") as caught:
        asyncio.run(name_at(directory / "absent.sock"))
    assert caught.value.code == "UNAVAILABLE"


def test_socket_paths_are_customary_unless_too_long():
    assert NodePaths().registration_socket("a.b") == Path("/var/lib/kubelet/plugins_registry/a.b-reg.sock")
    assert NodePaths().dra_socket("a.b") == Path("/var/lib/kubelet/plugins/a.b/dra.sock")
    deep = NodePaths(Path("/var/snap/microk8s/common/var/lib/kubelet"))
    sockets = {place(letter * 63) for letter in "ab" for place in (deep.registration_socket, deep.dra_socket)}
    assert len(sockets) == 4
    assert all(map(fits_socket, sockets))
