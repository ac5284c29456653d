import pytest

from tests.usage.samples import a_kubelet


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def kubelet(tmp_path, monkeypatch):
    """With no cluster at hand, whatever this machine has."""
    monkeypatch.setenv("KUBECONFIG", str(tmp_path / "kubeconfig"))
    with a_kubelet() as kubelet:
        yield kubelet
