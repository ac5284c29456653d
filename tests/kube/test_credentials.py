import asyncio
import json
import sys
import time
from types import SimpleNamespace

import pytest

from kubedevice.kube import ApiError, connect
from kubedevice.kube.credentials import Credentials
from kubedevice.kube.kubeconfig import Cluster, ExecPlugin, Target, User, Variable, find_target
from kubedevice.model.core import Node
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
