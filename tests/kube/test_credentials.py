import asyncio
import base64
import errno
import json
import sys
import tempfile
import time
from types import SimpleNamespace

import pytest

from kubedevice.kube import ApiError, Unreachable, connect
from kubedevice.kube.credentials import Credentials, Tls
from kubedevice.kube.kubeconfig import Cluster, ExecPlugin, Target, User, Variable, find_target
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from tests.kube.mock import kubeconfig
from tests.support.api import running_api
from tests.support.waiting import DEADLINE_SECONDS

V1 = "client.authentication.k8s.io/v1"


def plugin(script: str, **options) -> ExecPlugin:
    return ExecPlugin(sys.executable, V1, ("-S", "-c", script), **{"interactive_mode": "Never"} | options)


def authorizations(user: User, count: int = 1, timeout: float = DEADLINE_SECONDS) -> list[str]:
    async def main():
        credentials = Credentials(Target(Cluster("https://cluster.invalid"), user))
        return [(await credentials.current(timeout)).authorization for _ in range(count)]

    return asyncio.run(main())


@pytest.mark.parametrize(
    ("user", "header"),
    [(User(), ""), (User(token="abc\n"), "Bearer abc"), (User(username="a", password="b"), "Basic YTpi")],
)
def test_fixed_credentials(user, header):
    assert authorizations(user) == [header]


def test_a_plugin_is_told_what_is_asked_of_it():
    script = """
import json, os
print(json.dumps({"status": {"token": os.environ["OWN"] + os.environ["KUBERNETES_EXEC_INFO"]}}))
"""
    [header] = authorizations(User(exec=plugin(script, env=(Variable("OWN", "own "),), provide_cluster_info=True)))
    spec = {"interactive": False, "cluster": {"server": "https://cluster.invalid"}}
    assert json.loads(header.removeprefix("Bearer own ")) == {"apiVersion": V1, "kind": "ExecCredential", "spec": spec}


def test_a_plugin_gets_the_clusters_extension(tmp_path):
    script = """import json, os; print(json.dumps({"status": {"token": os.environ["KUBERNETES_EXEC_INFO"]}}))"""
    login = {"apiVersion": V1, "command": sys.executable, "args": ["-c", script], "provideClusterInfo": True}
    config = {"audience": "a", "unset": None}
    extensions = [{"name": "other", "extension": 1}, {"name": "client.authentication.k8s.io/exec", "extension": config}]
    path = kubeconfig(tmp_path / "c", {"server": "https://cluster.invalid", "extensions": extensions}, {"exec": login})
    header = asyncio.run(Credentials(find_target(path, None)).current(DEADLINE_SECONDS)).authorization
    told = json.loads(header.removeprefix("Bearer "))["spec"]["cluster"]
    assert told == {"server": "https://cluster.invalid", "config": config}


def test_files_are_read_again_by_the_monotonic_clock_and_outlast_their_replacement(tmp_path, monkeypatch):
    token, certificate = tmp_path / "token", tmp_path / "certificate"
    user = User(token_file=str(token), client_certificate=str(certificate), client_key_data=b"key")
    credentials, clock = Credentials(Target(Cluster(), user)), SimpleNamespace(now=0)
    clocks = SimpleNamespace(monotonic=lambda: clock.now, time=lambda: time.time() - 10 * clock.now)
    monkeypatch.setattr("kubedevice.kube.credentials.time", clocks)

    async def after(seconds, text):
        clock.now += seconds
        for each in (token, certificate):
            each.unlink() if text is None else each.write_text(text)
        return (await credentials.current(DEADLINE_SECONDS))[:2]

    async def main():
        assert await after(0, "old") == await after(59, "new") == ("Bearer old", b"old\nkey")
        assert await after(2, None) == await after(1, "") == ("Bearer old", b"old\nkey")
        assert await after(1, "new") == ("Bearer new", b"new\nkey")

    asyncio.run(main())


@pytest.mark.parametrize(("expiry", "runs"), [(None, 1), ("2999-01-01T00:00:00Z", 1), ("2001-01-01T00:00:00Z", 2)])
def test_a_plugin_runs_again_only_when_its_token_has_expired(expiry, runs):
    script = f"""
import json, os
print(json.dumps({{"status": {{"token": os.urandom(8).hex(), "expirationTimestamp": {expiry!r}}}}}))
"""
    assert len(set(authorizations(User(exec=plugin(script)), 2))) == runs


@pytest.mark.parametrize(
    ("user", "cause"),
    [
        (User(exec=plugin("raise SystemExit(3)")), "exited with status 3"),
        (User(exec=plugin("print('hello')")), "did not print an ExecCredential"),
        (User(exec=plugin("""print('{"status": {}}')""")), "neither a token nor a certificate"),
        (User(exec=ExecPlugin("/absent/login", V1, install_hint="Install it first")), "Install it first"),
        (User(token_file="/absent/token"), "/absent/token: No such file"),
        (User(token="two\nlines"), "characters that a header cannot carry"),
    ],
)
def test_credentials_that_cannot_be_had(user, cause):
    with pytest.raises(ApiError, match=cause):
        authorizations(user)


def test_a_hung_plugin_is_ended():
    with pytest.raises(ApiError, match="did not finish"):
        authorizations(User(exec=plugin("import signal; signal.pause()")), timeout=0.05)


def test_a_rejected_token_is_read_again(tmp_path):
    async def main():
        async with running_api() as (server, _):
            (tmp_path / "token").write_text("stale")
            (tmp_path / "ca").write_text(server.authority)
            cluster = {"server": server.url, "certificate-authority": "ca"}
            path = kubeconfig(tmp_path / "config", cluster, {"tokenFile": "token"})
            async with connect(path) as client:
                with pytest.raises(ApiError, match="Unauthorized"):
                    await client.list(Node)
                (tmp_path / "token").write_text(server.token)
                assert await client.list(Node) == []

    asyncio.run(main())


def test_the_authoritys_file_is_read_again_after_a_rotation(tmp_path):
    authority, token = tmp_path / "ca", tmp_path / "token"

    async def main():
        async with running_api() as (old, _):
            authority.write_text(old.authority)
        cluster = {"server": old.url, "certificate-authority": "ca"}
        async with (
            connect(kubeconfig(tmp_path / "config", cluster, {"tokenFile": "token"})) as client,
            running_api(port=int(old.url.rpartition(":")[2])) as (new, _),
        ):
            token.write_text(new.token)
            with pytest.raises(Unreachable, match="certificate verify failed"):
                await client.list(Node)
            authority.write_text(new.authority)
            assert await client.list(Node) == []
            for halfway in (new.authority[:100], "", None):
                authority.unlink() if halfway is None else authority.write_text(halfway)
                await client.create(Node(ObjectMeta(generate_name="on-a-new-connection-")))
            authority.write_text(old.authority)
            with pytest.raises(Unreachable, match="certificate verify failed"):
                await client.list(Node)

    asyncio.run(main())


@pytest.mark.parametrize("key", ["certificate-authority", "certificate-authority-data"])
def test_an_authority_may_have_comments_and_line_breaks(tmp_path, key):
    async def main():
        async with running_api() as (server, _), running_api() as (other, _):
            pem = f"# Főtanúsítvány\n{other.authority}\nsubject=ours\r\n{server.authority}# end".encode()
            (tmp_path / "ca").write_bytes(pem)
            cluster = {"server": server.url, key: base64.encodebytes(pem).decode() if key.endswith("data") else "ca"}
            async with connect(kubeconfig(tmp_path / "config", cluster, {"token": server.token})) as client:
                assert await client.list(Node) == []

    asyncio.run(main())


def test_an_empty_file_does_not_mean_the_systems_authorities(tmp_path):
    async def main():
        (tmp_path / "ca").touch()
        async with connect(
            kubeconfig(tmp_path / "c", {"server": "https://127.0.0.1:1", "certificate-authority": "ca"})
        ):
            pass

    with pytest.raises(InputError, match="holds no certificate"):
        asyncio.run(main())


def test_a_full_disk_leaves_the_context_in_use(monkeypatch):
    def full(**_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("ssl.SSLContext.load_cert_chain", lambda *_, **__: None)
    tls = Tls(Target(Cluster("https://127.0.0.1:1"), User()))
    first = tls.context(b"first")
    with monkeypatch.context() as patch:
        patch.setattr(tempfile, "NamedTemporaryFile", full)
        tls.retire(first)
        assert tls.context(b"rotated") is first
    assert tls.context(b"rotated") is not first
