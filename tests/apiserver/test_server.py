"""What is particular to our server. What it shares with the real one is in the scenarios."""

import asyncio
import contextlib
import http.client
import json
import socket
import ssl
import stat
from types import SimpleNamespace

import pytest

from kubedevice.apiserver import ApiServer
from kubedevice.kube import ApiError, Informer, NotFound, Unreachable
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import encode
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.names import generated_name, stable_uid
from kubedevice.model.slices import CelSelector, DeviceClass, DeviceClassSpec, Selector
from tests.apiserver.samples import claim, node, pod
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS

NODES = "/api/v1/nodes"


def with_api(test, **options):
    async def main():
        async with asyncio.timeout(DEADLINE_SECONDS), running_api(**options) as (server, client):
            await test(server, client)

    asyncio.run(main())


async def send(server, method, path, content=None, headers=None):
    headers = {"Authorization": f"Bearer {server.token}"} if headers is None else headers

    def ask():
        address, tls = server.url.removeprefix("https://"), ssl.create_default_context(cadata=server.authority)
        with contextlib.closing(http.client.HTTPSConnection(address, context=tls)) as connection:
            connection.request(method, path, content, headers)
            reply = connection.getresponse()
            return SimpleNamespace(status_code=reply.status, headers=reply.headers, text=reply.read().decode())

    return await asyncio.to_thread(ask)


def test_every_request_needs_the_token_which_only_the_owner_can_read(tmp_path):
    async def test(server, _):
        for path in ("/version", NODES, "/absent"):
            for headers in ({}, {"Authorization": "Bearer wrong"}, {"Authorization": b"Bearer \xff"}):
                assert (await send(server, "GET", path, headers=headers)).status_code == 401
        (tmp_path / "config").touch(0o644)
        server.write_kubeconfig(tmp_path / "config")
        assert stat.S_IMODE((tmp_path / "config").stat().st_mode) == 0o600

    with_api(test)


@pytest.mark.parametrize(
    ("method", "path", "content", "code"),
    [
        ("POST", NODES, b"", 400),
        ("POST", NODES, b"[]", 400),
        ("POST", NODES, b'{"metadata": {"name": "\xff"}}', 400),
        ("POST", NODES, b'{"metadata": 1}', 400),
        ("POST", NODES, b'{"metadata": null}', 422),
        ("POST", NODES, b'{"kind": "Pod"}', 400),
        ("POST", NODES, b'{"metadata": {"name": "a", "resourceVersion": "1"}}', 400),
        ("POST", NODES, b'{"spec": {"x": ' + b"[" * 200 + b"]" * 200 + b"}}", 400),
        ("POST", NODES, b"[" * 100_000, 400),
        ("POST", NODES, b'{"metadata": {"name": "a"}}' + b" " * (2 << 20), 201),
        ("POST", NODES, b" " * (4 << 20), 413),
        ("POST", f"{NODES}?dryRun=Some", b"{}", 400),
        ("POST", "/api/v1/pods", b"{}", 405),
        ("DELETE", "/api/v1/namespaces", None, 405),
        ("DELETE", f"{NODES}/a", b'{"gracePeriodSeconds": "soon"}', 400),
        ("GET", f"{NODES}?watch=1&resourceVersion=x", None, 400),
        ("GET", f"{NODES}?fieldSelector=metadata.name", None, 400),
        ("GET", f"{NODES}?labelSelector=a>b", None, 400),
        ("GET", "/", None, 404),
        ("GET", "/api/v1/pods/a", None, 404),
        ("GET", "/api/v1/namespaces//pods", None, 404),
        ("GET", "/api/v1/namespaces/default/nodes", None, 404),
        ("GET", "/api/v1/namespaces/default/status", None, 200),
        ("GET", "/apis/resource.k8s.io/v1alpha3/resourceslices", None, 404),
    ],
    ids=lambda value: str(value)[:40],
)
def test_odd_requests(method, path, content, code):
    async def test(server, _):
        reply = await send(server, method, path, content)
        assert reply.status_code == code, reply.text
        assert code < 300 or json.loads(reply.text)["kind"] == "Status"

    with_api(test)


def test_an_unknown_field_draws_a_warning():
    async def test(server, _):
        content = b'{"metadata": {"name": "a"}, "spec": {"selector": []}}'
        reply = await send(server, "POST", "/apis/resource.k8s.io/v1/deviceclasses", content)
        assert (reply.status_code, reply.headers["Warning"]) == (201, r'299 - "unknown field \"spec.selector\""')

    with_api(test)


def test_selectors_go_to_the_given_checker():
    async def test(_, client):
        with pytest.raises(
            ApiError, match=r"spec\.selectors\[0\]\.cel\.expression: Invalid value: cannot compile 1 \+"
        ):
            await client.create(DeviceClass(ObjectMeta(name="a"), DeviceClassSpec((Selector(CelSelector("1 +")),))))

    with_api(test, check_selector=lambda expression: f"cannot compile {expression}")


def test_uids_and_generated_names_repeat_from_run_to_run():
    async def test(_, client):
        assert (await client.create(pod("a"))).metadata.uid == stable_uid("Pod", "default", "a")
        for attempt in range(3):
            created = await client.create(claim("", generate_name="a-"))
            assert created.name == generated_name("a-", attempt)
            if attempt:
                await client.delete(ResourceClaim, created.name)

    with_api(test)


def test_a_dump_loads_as_it_is_and_can_be_written_to_though_invalid():
    metadata = {"name": "a", "namespace": "unknown", "uid": "kept", "resourceVersion": "987654"}
    deleting = {"deletionTimestamp": "2026-01-01T00:00:00Z", "deletionGracePeriodSeconds": 30}
    requests = [{"name": "r", "deviceClassName": "c"}]
    beta = {
        "apiVersion": "resource.k8s.io/v1beta1",
        "kind": "ResourceClaim",
        "spec": {"devices": {"requests": requests}},
    }

    async def test(server, client):
        async with Informer(client, Pod) as pods:
            server.restore({"kind": "Pod", "metadata": metadata | deleting, "status": {"phase": "Running"}})
            [loaded] = (await pods.until(lambda: pods.objects)).values()
        assert (loaded.metadata.uid, loaded.metadata.resource_version, loaded.status.phase) == ("kept", "5", "Running")
        assert loaded.metadata.deletion_timestamp == deleting["deletionTimestamp"]
        assert (await client.patch(Pod, "a", {"status": {"phase": "Failed"}}, "unknown", status=True)).finished
        server.restore(beta | {"metadata": {"name": "b"}})
        labelled = await client.patch(ResourceClaim, "b", {"metadata": {"labels": {"a": "b"}}})
        assert labelled.spec.devices.requests[0].exactly.device_class_name == "c"
        assert labelled.metadata.uid == stable_uid("ResourceClaim", "default", "b")

    with_api(test)


def test_a_namespace_takes_its_contents_with_it_and_goes_after_the_last():
    async def test(_, client):
        await client.create(Namespace(ObjectMeta(name="team")))
        for each in (claim("a", namespace="team"), pod("running", "n", namespace="team"), claim("outside")):
            await client.create(each)
        await client.delete(Namespace, "team")
        assert [each.name for each in await client.list(ResourceClaim)] == ["outside"]
        await client.get(Namespace, "team")
        await client.delete(Pod, "running", "team", grace_seconds=0)
        with pytest.raises(NotFound):
            await client.get(Namespace, "team")

    with_api(test)


@pytest.mark.parametrize("since", ["1", "99"])
def test_a_version_outside_the_history_has_expired(since):
    async def test(_, client):
        for name in "abc":
            await client.create(node(name))
        async with contextlib.aclosing(client.watch(Node, "5")) as changes:
            assert [(await anext(changes))[1].name for _ in range(2)] == ["b", "c"]
        with pytest.raises(ApiError, match="too old resource version") as caught:
            await anext(client.watch(Node, since))
        assert (caught.value.code, caught.value.reason) == (410, "Expired")

    with_api(test, history=2)


def test_bookmarks_carry_a_quiet_watch_past_changes_that_it_does_not_select(monkeypatch):
    monkeypatch.setattr("kubedevice.apiserver.endpoints.watch.BOOKMARK_SECONDS", 0.01)

    async def test(_, client):
        created = await client.create(node("other"))
        async with contextlib.aclosing(client.watch(Node, "1", field_selector="metadata.name=mine")) as changes:
            change, marker = await anext(changes)
        assert (change, marker.metadata.resource_version) == ("BOOKMARK", created.metadata.resource_version)

    with_api(test)


def test_a_watcher_that_does_not_read_is_dropped_and_delays_nobody(monkeypatch):
    monkeypatch.setattr("kubedevice.apiserver.endpoints.watch.MAX_BACKLOG_BYTES", 5 << 20)

    async def test(server, client):
        plain = socket.socket()
        plain.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        plain.settimeout(DEADLINE_SECONDS)
        trust = ssl.create_default_context(cadata=server.authority)
        with trust.wrap_socket(plain, server_hostname="127.0.0.1") as idler:
            await asyncio.to_thread(idler.connect, ("127.0.0.1", int(server.url.rpartition(":")[2])))
            idler.send(
                f"GET {NODES}?watch=1 HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n\r\n".encode()
            )
            assert b"200 OK" in await asyncio.to_thread(idler.recv, 100)
            async with Informer(client, Node) as reader:
                for index in range(30):
                    server.restore(encode(node(f"n{index}", annotations={"ballast": "x" * (1 << 20)})))
                    await reader.until(lambda count=index + 1: len(reader.objects) == count)
            received = 0
            with contextlib.suppress(ConnectionResetError):
                while chunk := await asyncio.to_thread(idler.recv, 1 << 20):
                    received += len(chunk)
        assert received < 29 << 20

    with_api(test)


def test_leaving_ends_open_watches_and_every_task():
    async def main():
        async with contextlib.AsyncExitStack() as outlives_the_server:
            async with ApiServer() as server:
                client = await outlives_the_server.enter_async_context(server.connect())
                changes = client.watch(Namespace, "", field_selector="metadata.name=default")
                await anext(changes)
            with pytest.raises(Unreachable):
                await anext(changes)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
