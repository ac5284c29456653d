import asyncio
import base64
import gzip
import json
import socket
import struct
from contextlib import asynccontextmanager, suppress

import pytest
from yarl import URL

from kubedevice.kube import Unreachable, connect, connect_to
from kubedevice.kube.connections import proxy_for, proxy_variables
from kubedevice.kube.kubeconfig import Cluster
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from tests.kube.mock import kubeconfig, raw_node
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS, eventually

NODE = json.dumps(raw_node("a")).encode()
HANG_UP, RESET, CUT_OFF, SILENCE = "hang up", "reset", "cut off", None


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
            if (answer := left.pop(0)) == RESET:
                writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
            if answer == CUT_OFF:
                writer.write(reply()[:-3])
            if answer in (HANG_UP, RESET, CUT_OFF):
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
    ],
    ids=["plain", "informational", "gzip", "gzip in members", "closing"],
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


def test_a_watch_that_has_ended_leaves_its_connection_for_the_next():
    async def main():
        event = reply(b'{"type": "ADDED", "object": %b}\n' % NODE)
        async with scripted(event, event) as (client, seen):
            for _ in range(2):
                assert [obj.name async for _, obj in client.watch(Node, "1")] == ["a"]
            assert seen[0][1] is seen[1][1]

    run(main)


NAMED, STORED = Node(ObjectMeta("a")), Node(ObjectMeta("a", resource_version="1"))
GUARDED = {
    "create": lambda client: client.create(NAMED),
    "update": lambda client: client.update(STORED),
    "patch": lambda client: client.patch(Node, "a", {"metadata": {"resourceVersion": "1"}}),
    "delete": lambda client: client.delete(Node, "a", uid="a"),
}
UNGUARDED = {
    "create with a generated name": lambda client: client.create(Node(ObjectMeta(generate_name="a"))),
    "blind update": lambda client: client.update(NAMED),
    "blind patch": lambda client: client.patch(Node, "a", {"spec": {"unschedulable": True}}),
    "blind delete": lambda client: client.delete(Node, "a"),
}


@pytest.mark.parametrize("failure", [HANG_UP, RESET, CUT_OFF])
def test_a_read_is_repeated_after_a_reset_but_not_for_ever(failure):
    async def main():
        async with scripted(*[failure] * 3, reply(), *[failure] * 20) as (client, seen):
            client.timings.retry = 0
            assert (await client.get(Node, "a")).name == "a"
            with pytest.raises(Unreachable):
                await client.get(Node, "a")
            assert len(seen) == 4 + 11

    run(main)


@pytest.mark.parametrize("write", GUARDED | UNGUARDED)
def test_a_write_is_not_repeated_after_a_reset(write):
    async def main():
        async with scripted(reply(), HANG_UP, reply()) as (client, seen):
            await client.get(Node, "a")
            with pytest.raises(Unreachable, match="without an answer"):
                await (GUARDED | UNGUARDED)[write](client)
            assert len(seen) == 2

    run(main)


@pytest.mark.parametrize("write", GUARDED)
def test_after_silence_a_write_that_cannot_take_effect_twice_is_repeated(write):
    async def main():
        async with scripted(SILENCE, reply()) as (client, seen):
            client.timings.silence = 0.5
            await GUARDED[write](client)
            assert len(seen) == len({writer for _, writer in seen}) == 2

    run(main)


@pytest.mark.parametrize("write", UNGUARDED)
def test_any_other_write_gets_a_new_connection_and_one_attempt(write):
    async def main():
        async with scripted(reply(), SILENCE, reply()) as (client, seen):
            await client.get(Node, "a")
            client.timings.call = 0.3
            with pytest.raises(Unreachable, match="does not answer"):
                await UNGUARDED[write](client)
            assert len(seen) == len({writer for _, writer in seen}) == 2

    run(main)


@pytest.mark.parametrize(
    ("answers", "message"),
    [
        ([SILENCE] * 2, "does not answer"),
        ([reply()[:-3]] * 2, "does not answer"),
        ([b"SSH-2.0\r\n\r\n"], "not sound HTTP"),
    ],
)
def test_a_failed_call_closes_its_connection_and_spares_the_next(answers, message):
    async def main():
        async with scripted(*answers, reply()) as (client, seen):
            if message == "does not answer":
                client.timings.silence = client.timings.call = 0.3
            with pytest.raises(Unreachable, match=message):
                await client.get(Node, "a")
            client.timings.silence = client.timings.call = DEADLINE_SECONDS
            await eventually(lambda: all(writer.is_closing() for _, writer in seen))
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


@pytest.mark.parametrize("headers", [b"", b"Transfer-Encoding: chunked\r\n", b"Via: one,\r\n two\r\n"])
def test_tls_goes_through_a_proxys_tunnel(tmp_path, headers):
    login, tunnels = b"Proxy-Authorization: Basic " + base64.b64encode(b"me:p@ss"), []

    async def copy(reader, writer):
        while data := await reader.read(1 << 16):
            writer.write(data)
        writer.close()

    async def main():
        async with running_api() as (server, _):
            origin = URL(server.url)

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
                with pytest.raises(Unreachable, match=r"^(?!.*secret).*HTTP 407"):
                    await call(f"http://me:secret@{address}")
                with pytest.raises(Unreachable, match="mismatch") as failure:
                    await call(f"http://me:p%40ss@{address}", **{"tls-server-name": "other.test"})
                assert "p%40ss" not in str(failure.value)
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
                with pytest.raises(Unreachable, match=f"through the proxy http://{address}: what came is not sound"):
                    await client.list(Node)

    run(main)


PROXY = "http://proxy.invalid:3128"


@pytest.mark.parametrize(
    ("server", "exempt", "expected"),
    [
        ("https://api.example.com", "", PROXY),
        ("https://api.example.com", "ample.com", PROXY),
        ("https://api.example.com", "EXAMPLE.com", None),
        ("https://api.example.com", "other.io, .example.com", None),
        ("https://api.example.com", "*.example.com", None),
        ("https://example.com", ".example.com", PROXY),
        ("https://api.example.com", "api.example.com:443", None),
        ("https://api.example.com", "api.example.com:6443", PROXY),
        ("https://api.example.com:6443", "api.example.com:6443", None),
        ("https://api.example.com:6443", "api.example.com", None),
        ("https://api.example.com:6443", ".example.com:6443", None),
        ("https://api.example.com:6443", ".example.com:443", PROXY),
        ("https://api.example.com", "*", None),
        ("https://api.example.com", ":443", PROXY),
        ("https://10.96.0.1", "10.96.0.0/12", None),
        ("https://10.96.0.1", "10.96.0.1:443", None),
        ("https://10.96.0.1", "10.96.0.1:80", PROXY),
        ("https://10.200.0.1", "10.96.0.0/12", PROXY),
        ("https://[fd00::1]", "fd00::1", None),
        ("https://[fd00::1]", "fd00::/64", None),
        ("https://[fd00::1]", "[fd00::1]:443", None),
        ("https://[fd00::1]", "[fd00::1]:6443", PROXY),
        ("https://127.0.0.2:6443", "", None),
        ("https://[::1]:6443", "", None),
        ("https://localhost", "", None),
        ("http://api.example.com", "", None),
    ],
)
def test_which_servers_go_through_the_environments_proxy(server, exempt, expected):
    assert proxy_for(Cluster(server), {"https": "proxy.invalid:3128", "no": exempt}) == expected


def test_proxy_variables_may_be_in_either_case():
    environ = {"HTTPS_PROXY": "upper", "https_proxy": "lower", "NO_PROXY": "", "no_proxy": "spared"}
    assert proxy_variables(environ) == {"http": "", "https": "upper", "no": "spared"}
