import pytest

from kubedevice.sdk.device_plugin import endpoint, leases, reconciler, service


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(service, "BURST_SECONDS", 0)
    monkeypatch.setattr(leases, "SETTLE_SECONDS", 0)
    monkeypatch.setattr(leases, "RECORDING_SECONDS", 0.1)
    monkeypatch.setattr(reconciler, "REFRESH_SECONDS", 0.05)
    for name in ("IDLE_SECONDS", "BUSY_SECONDS", "ADMITTED_SECONDS"):
        monkeypatch.setattr(reconciler, name, 0.01)
