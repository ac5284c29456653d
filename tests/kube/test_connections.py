import asyncio
import base64
import gzip
import json
import socket
import ssl
from contextlib import asynccontextmanager, suppress

import pytest

from kubedevice.kube import Unreachable, connect, connect_to
from kubedevice.kube.connections import Origin
from kubedevice.kube.transport import proxy_variables
from kubedevice.model.core import Node
from kubedevice.model.problems import InputError
from tests.kube.mock import kubeconfig, raw_node
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS, eventually

NODE = json.dumps(raw_node("a")).encode()
HANG_UP, SILENCE = b"", None


def reply(body=NODE, *headers):
    return b"\r\n".join([b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers, b"", body])


def run(main):
    asyncio.run(asyncio.wait_for(main(), DEADLINE_SECONDS))


@asynccontextmanager
async def serving(handle):
    async def closing(reader, writer):
        with suppress(ConnectionError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await handle(reader, writer)
        writer.close()

    async with await asyncio.start_server(closing, "127.0.0.1", 0) as server:
        yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def scripted(*replies, prefix=""):
    """Yields a client, and each request's first line with the writer of its connection."""
    left, seen = list(replies), []

    async def handle(reader, writer):
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            await reader.readexactly(int(head.partition(b"Content-Length: ")[2].partition(b"\r")[0] or 0))
            seen.append((head.partition(b" HTTP")[0].decode(), writer))
            if (answer := left.pop(0)) == HANG_UP:
                return
            writer.write(answer or b"")

    async with serving(handle) as address, connect_to(f"http://{address}{prefix}", "token") as client:
        yield client, seen


@pytest.mark.parametrize(
    ("first", "connections"),
    [
        (reply(), 1),
        (b"HTTP/1.1 100 Continue\r\n\r\n" + reply(), 1),
        (reply(gzip.compress(NODE), b"Content-Encoding: gzip"), 1),
        (reply(gzip.compress(NODE[:9]) + gzip.compress(NODE[9:] + b" " * 200_000), b"Content-Encoding: gzip"), 1),
        (reply(NODE, b"Connection: close"), 2),
        (reply() + reply(b'{"metadata": {"name": "unasked"}}'), 2),
    ],
    ids=["plain", "informational", "gzip", "gzip in members", "closing", "surplus"],
)
def test_a_connection_is_used_again_if_its_reply_ended_cleanly(first, connections):
    async def main():
        async with scripted(first, reply(), prefix="/k8s/c 1/") as (client, seen):
            assert [(await client.get(Node, "a")).name for _ in range(2)] == ["a", "a"]
            assert {line for line, _ in seen} == {"GET /k8s/c%201/api/v1/nodes/a"}
            assert len({writer for _, writer in seen}) == connections
            assert not seen[-1][1].is_closing()
        await eventually(lambda: all(writer.is_closing() for _, writer in seen))

    run(main)


def test_after_a_hang_up_a_read_is_repeated_but_a_write_is_not():
    async def main():
        async with scripted(reply(), HANG_UP, reply(), HANG_UP, reply()) as (client, seen):
            await client.get(Node, "a")
            await client.get(Node, "a")
            with pytest.raises(Unreachable, match="without an answer"):
                await client.create(Node())
            assert [line.split()[0] for line, _ in seen] == ["GET", "GET", "GET", "POST"]

    run(main)


def test_a_write_avoids_a_connection_that_the_server_has_just_closed():
    async def main():
        async with scripted(reply(), reply()) as (client, seen):
            await client.get(Node, "a")
            seen[0][1].get_extra_info("socket").shutdown(socket.SHUT_WR)
            assert (await client.create(Node())).name == "a"
            assert len(seen) == 2

    run(main)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (SILENCE, "does not answer"),
        (reply()[:-3], "does not answer"),
        (HANG_UP, "without an answer"),
        (b"SSH-2.0\r\n\r\n", "is not HTTP"),
        (reply(NODE, b"Content-Encoding: gzip"), "bad gzip data"),
    ],
)
def test_a_failed_call_closes_its_connection_and_spares_the_next(answer, message, monkeypatch):
    async def main():
        async with scripted(answer, reply()) as (client, seen):
            with monkeypatch.context() as patch:
                if message == "does not answer":
                    patch.setattr("kubedevice.kube.transport.CALL_SECONDS", 0.1)
                with pytest.raises(Unreachable, match=message):
                    await client.get(Node, "a")
            await eventually(lambda: seen and seen[0][1].is_closing())
            assert (await client.get(Node, "a")).name == "a"

    run(main)


def test_a_cancelled_call_closes_its_connection():
    async def main():
        async with scripted(SILENCE) as (client, seen):
            task = asyncio.create_task(client.get(Node, "a"))
            await eventually(lambda: seen)
            task.cancel()
            await eventually(lambda: seen[0][1].is_closing())

    run(main)


@pytest.mark.parametrize(
    "headers", [b"", b"Content-Length: 0\r\nTransfer-Encoding: chunked\r\n", b"Via: one,\r\n two\r\n"]
)
def test_tls_goes_through_a_proxys_tunnel(tmp_path, headers):
    login, tunnels = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss"), []

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def main():
        async with running_api() as (server, _):
            origin = Origin.parse(server.url)

            async def proxy(reader, writer):
                if login not in (head := await reader.readuntil(b"\r\n\r\n")):
                    writer.write(b"HTTP/1.1 407 Who\r\nContent-Length: 0\r\n\r\n")
                    return
                assert server.token.encode() not in head
                tunnels.append(head.partition(b" HTTP")[0].decode())
                far_reader, far_writer = await asyncio.open_connection(origin.host, origin.port)
                writer.write(b"HTTP/1.1 200 OK\r\n" + headers + b"\r\n")
                try:
                    await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))
                finally:
                    far_writer.close()

            async def call(proxy_url, **more):
                authority = base64.b64encode(server.authority.encode()).decode()
                cluster = {"server": server.url, "certificate-authority-data": authority, "proxy-url": proxy_url}
                async with connect(kubeconfig(tmp_path / "config", cluster | more, {"token": server.token})) as client:
                    return [await client.list(Node), await client.list(Node)]

            async with serving(proxy) as address:
                assert await call(f"http://me:p%40ss@{address}") == [[], []]
                assert tunnels == [f"CONNECT {origin.authority}"]
                with pytest.raises(Unreachable, match="HTTP 407"):
                    await call(f"http://{address}")
                with pytest.raises(Unreachable, match="mismatch") as failure:
                    await call(f"http://me:p%40ss@{address}", **{"tls-server-name": "other.test"})
                assert isinstance(failure.value.__cause__, ssl.SSLCertVerificationError)
                for unusable in (f"socks5://me:secret@{address}", "http://me:secret"):
                    with pytest.raises(InputError, match=r"cannot use the proxy: (?!.*secret)"):
                        await call(unusable)

    run(main)


def test_a_proxy_that_speaks_no_http_is_named(tmp_path):
    async def proxy(reader, writer):
        await reader.readuntil(b"\r\n\r\n")
        writer.write(b"SSH-2.0\r\n")

    async def main():
        async with serving(proxy) as address:
            cluster = {"server": f"https://{address}", "proxy-url": f"http://{address}"}
            async with connect(kubeconfig(tmp_path / "config", cluster, {"token": "token"})) as client:
                with pytest.raises(Unreachable, match=f"from the proxy {address}, what came is not HTTP"):
                    await client.list(Node)

    run(main)


def test_proxy_variables_may_be_in_either_case():
    environ = {"HTTPS_PROXY": "upper", "https_proxy": "lower", "NO_PROXY": "spared"}
    assert proxy_variables(environ) == {"http": "", "https": "lower", "no": "spared"}
