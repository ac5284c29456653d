import asyncio
import json
import sys

import pytest

from kubedevice.kube import ApiError, connect
from kubedevice.kube.credentials import Credentials
from kubedevice.kube.kubeconfig import Cluster, ExecPlugin, Target, User, Variable
from kubedevice.model.core import Node
from tests.kube.mock import kubeconfig
from tests.support.api import running_api

V1 = "client.authentication.k8s.io/v1"


def plugin(script: str, **options) -> ExecPlugin:
    return ExecPlugin(sys.executable, V1, ("-S", "-c", script), **{"interactive_mode": "Never"} | options)


def authorizations(user: User, count: int = 1) -> list[str]:
    async def main():
        credentials = Credentials(Target(Cluster("https://cluster.invalid"), user))
        return [(await credentials.current()).authorization for _ in range(count)]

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


def test_a_hung_plugin_is_ended(monkeypatch):
    monkeypatch.setattr("kubedevice.kube.credentials.PLUGIN_SECONDS", 0.05)
    with pytest.raises(ApiError, match="did not finish"):
        authorizations(User(exec=plugin("import signal; signal.pause()")))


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
