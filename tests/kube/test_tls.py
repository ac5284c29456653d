import asyncio
import base64
import errno
import tempfile

import pytest

from kubedevice.kube import Unreachable, connect
from kubedevice.kube.credentials import Tls
from kubedevice.kube.kubeconfig import Cluster, Target, User
from kubedevice.model.core import Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError
from tests.kube.mock import kubeconfig
from tests.support.api import running_api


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
