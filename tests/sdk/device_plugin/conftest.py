import pytest

from kubedevice.sdk.device_plugin import lifetime, reconciler, server


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(server, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(server, "BURST_SECONDS", 0)
    monkeypatch.setattr(lifetime, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(lifetime, "RECORDING_SECONDS", 0.1)
    monkeypatch.setattr(reconciler, "REFRESH_SECONDS", 0.05)
    for name in ("IDLE_SECONDS", "BUSY_SECONDS", "ADMITTED_SECONDS"):
        monkeypatch.setattr(reconciler, name, 0.01)
