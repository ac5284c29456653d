import asyncio
import base64
import shutil
import ssl
import subprocess
import sys

import pytest
from aiohttp import web

from kubedevice.kube import ApiError, Forbidden, Unreachable, connect, connect_to
from kubedevice.kube.transport import Timings, pause_after
from kubedevice.model.core import Node
from kubedevice.model.problems import InputError
from tests.kube.mock import events, kubeconfig, listing, mock_server, raw_node
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS


def against(replies: list[web.Response], call=lambda client: client.list(Node)):
    async def answer(_):
        return replies.pop(0)

    async def main():
        async with mock_server(answer) as url, connect_to(url, "token") as client:
            return await call(client)

    return asyncio.run(main())


async def watch_nodes(client):
    return [obj async for _, obj in client.watch(Node, "1")]


def test_the_kubeconfigs_proxy_is_used_and_the_environments_spares_loopback(tmp_path, monkeypatch):
    async def proxy(request):
        return listing(raw_node(f"via-proxy-to-{request.url.port}"))

    async def main():
        async with mock_server(proxy) as proxy_url:
            monkeypatch.setenv("http_proxy", proxy_url)
            monkeypatch.setenv("https_proxy", proxy_url)
            monkeypatch.setenv("no_proxy", "")
            async with running_api() as (server, client):
                assert await client.list(Node) == []
                plain = server.url.replace("https:", "http:")
                path = kubeconfig(tmp_path / "config", {"server": plain, "proxy-url": proxy_url})
                async with connect(path) as proxied:
                    assert [each.name for each in await proxied.list(Node)] == [f"via-proxy-to-{plain[17:]}"]

    asyncio.run(main())


@pytest.mark.parametrize(
    ("reply", "error", "message"),
    [
        ({"status": 403, "text": '{"reason": "Forbidden", "message": "no entry"}'}, Forbidden, "no entry"),
        ({"status": 502, "text": "<h1>Bad gateway</h1>"}, ApiError, "HTTP 502: <h1>Bad gateway"),
        ({"text": "<h1>Welcome</h1>"}, Unreachable, "does not answer like an API server"),
    ],
)
def test_replies_that_are_errors(reply, error, message):
    with pytest.raises(error, match=message):
        against([web.Response(**reply)])


@pytest.mark.parametrize("status", [429, 500, 503, 504])
def test_a_busy_server_is_waited_for_but_not_for_ever(status):
    def busy(count):
        return [web.Response(status=status, headers={"Retry-After": "0"}) for _ in range(count)]

    assert against([*busy(10), listing()]) == []
    assert against([*busy(2), web.json_response(raw_node("a"))], lambda client: client.create(Node())).name == "a"
    assert len(against([*busy(2), events(("ADDED", raw_node("a")))], watch_nodes)) == 1
    for replies in (busy(11), [web.Response(status=status, headers={"Retry-After": "3600"})]):
        with pytest.raises(ApiError, match=f"HTTP {status}"):
            against([*replies, listing()])


@pytest.mark.parametrize(
    ("status", "header", "pause"),
    [(503, "7", 7), (503, "", None), (503, "soon", None), (503, "²", None), (429, "", 1), (403, "7", None)],
)
def test_which_refusals_ask_for_a_retry(status, header, pause):
    assert pause_after(status, header, Timings().retry) == pause


@pytest.mark.parametrize("status", [301, 302, 307])
def test_a_redirect_is_not_followed(status):
    reached = []

    async def elsewhere(request):
        reached.append(request.headers)
        return listing()

    async def main():
        async with mock_server(elsewhere) as other:

            async def redirect(_):
                return web.Response(status=status, headers={"Location": other})

            async with mock_server(redirect) as url, connect_to(url, "token") as client:
                await client.list(Node)

    with pytest.raises(ApiError, match=f"HTTP {status}"):
        asyncio.run(main())
    assert not reached


def test_whom_to_impersonate_is_passed_on(tmp_path):
    seen = []
    extra = {"example.com/scopes": ["a", "b"]}
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["one", "two"], "as-user-extra": extra}

    async def answer(request):
        seen.extend(each for each in request.headers.items() if each[0].startswith("Impersonate"))
        return listing()

    async def main(user):
        async with mock_server(answer) as url, connect(kubeconfig(tmp_path / "c", {"server": url}, user)) as client:
            await client.list(Node)

    asyncio.run(main(user))
    assert seen == [
        ("Impersonate-User", "zoë"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "one"),
        ("Impersonate-Group", "two"),
        ("Impersonate-Extra-example.com%2Fscopes", "a"),
        ("Impersonate-Extra-example.com%2Fscopes", "b"),
    ]
    with pytest.raises(InputError, match="a header cannot carry"):
        asyncio.run(main({"as": "two\nlines"}))


def test_a_server_that_has_gone_is_unreachable():
    async def main():
        async with running_api() as (server, _):
            pass
        async with connect_to(server.url, "token") as client:
            with pytest.raises(Unreachable, match=f"cannot reach the API server at {server.url}"):
                await client.list(Node)

    asyncio.run(main())


def test_watch_lines_may_be_long_and_hold_unicode_line_ends(monkeypatch):
    note = "\x85\u2028" + "x" * (2 << 20)
    changes = [("ADDED", raw_node("a", annotations={"note": note})), ("ADDED", raw_node("b"))]
    assert [each.metadata.annotations for each in against([events(*changes)], watch_nodes)] == [{"note": note}, {}]
    monkeypatch.setattr("kubedevice.kube.connections.MAX_LINE_BYTES", 1 << 20)
    with pytest.raises(Unreachable, match="a line of more than"):
        against([events(*changes)], watch_nodes)


def test_a_watch_can_be_cancelled_at_any_step_of_connecting():
    async def main():
        async with running_api() as (_, client):
            for steps in range(40):
                task = asyncio.create_task(watch_nodes(client))
                for _ in range(steps):
                    await asyncio.sleep(0)
                task.cancel()
                await asyncio.wait([task], timeout=DEADLINE_SECONDS)
                assert task.cancelled(), steps

    asyncio.run(main())


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_tls_checks_the_server_and_presents_our_certificate(tmp_path):
    command = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out crt -days 1"
    names = ["-subj", "/CN=api.test", "-addext", "subjectAltName=DNS:api.test"]
    subprocess.run([*command.split(), *names], cwd=tmp_path, check=True, capture_output=True)
    certificate, key = (tmp_path / "crt").read_text(), (tmp_path / "key").read_text()
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cadata=certificate)
    tls.load_cert_chain(tmp_path / "crt", tmp_path / "key")
    tls.verify_mode = ssl.CERT_REQUIRED
    encoded = base64.b64encode(certificate.encode()).decode()
    trusting = {"certificate-authority-data": encoded, "tls-server-name": "api.test"}
    files = {"client-certificate": "crt", "client-key": "key"}
    status = {"status": {"clientCertificateData": certificate, "clientKeyData": key}}
    script = f"import json; print(json.dumps({status}))"
    login = {"exec": {"apiVersion": "v1", "command": sys.executable, "args": ["-c", script]}}

    async def answer(_):
        return listing()

    async def main():
        async with mock_server(answer, tls) as url:

            async def call(cluster, user):
                async with connect(kubeconfig(tmp_path / "config", {"server": url, **cluster}, user)) as client:
                    client.timings.retry = 0
                    return await client.list(Node)

            for cluster, user in [(trusting, files), (trusting, login), ({"insecure-skip-tls-verify": True}, files)]:
                assert await call(cluster, user) == []
            for cluster, user, error, message in [
                ({"tls-server-name": "api.test"}, files, Unreachable, "self.signed"),
                ({"certificate-authority": "crt"}, files, Unreachable, "IP address mismatch"),
                (trusting, {}, Unreachable, "cannot reach"),
                ({"certificate-authority": "key"}, files, InputError, "certificate authority"),
                (trusting, {"client-certificate": "crt"}, InputError, "client certificate"),
            ]:
                with pytest.raises(error, match=message):
                    await call(cluster, user)

    asyncio.run(main())
