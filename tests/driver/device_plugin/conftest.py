import pytest

from kubedevice.driver.device_plugin import allocations, endpoint, leases, service


@pytest.fixture(autouse=True)
def short_waits(monkeypatch):
    monkeypatch.setattr(endpoint, "POLL_SECONDS", 0.01)
    monkeypatch.setattr(service, "BURST_SECONDS", 0)
    monkeypatch.setattr(leases, "SETTLE_SECONDS", 0)
    for name in ("IDLE_SECONDS", "BUSY_SECONDS", "_ADMITTED_SECONDS"):
        monkeypatch.setattr(allocations, name, 0.01)
