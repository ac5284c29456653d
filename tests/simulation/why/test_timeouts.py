import pytest

import kubedevice
from tests.simulation.why.cases import wanting
from tests.simulation.why.slow_claims import greedy_first, nic_last
from tests.support.manifests import A, device, wish


@pytest.mark.parametrize("claim", [greedy_first, nic_last])
def test_a_slow_claim_fits_with_a_warning_and_advice_that_removes_it(claim):
    [pod] = kubedevice.plan(claim(), explain=True, release="1.34").pods
    [reason] = pod.reasons
    order, selector = reason.fixes
    assert (pod.verdict, reason.code, order) == ("fits", "scheduler-timeout", "order the requests of claim c as r1, r0")
    assert "will probably time out" in kubedevice.plan(claim(), release="1.34").warnings[0]
    assert selector.endswith("to request r0")
    for improved in (claim(order=(1, 0)), claim(narrower=selector.split("`")[1])):
        plan = kubedevice.plan(improved, release="1.34")
        assert (plan.fits, plan.warnings) == (True, ())


def test_the_release_decides_how_the_scheduler_searches():
    assert kubedevice.plan(nic_last(), release="1.36").warnings == ()


def test_no_order_is_offered_where_none_helps():
    """Each request wants twelve of sixteen, and must leave the other half of the eight that they both can use."""
    devices = [device(f"gpu-{i}", {"index": i}) for i in range(24)]
    claim = wanting(devices, wish(12, f"{A}.index < 16"), wish(12, f"{A}.index < 8 || {A}.index >= 16"))
    [reason] = kubedevice.plan(claim, explain=True, release="1.34").pods[0].reasons
    assert reason.code == "scheduler-timeout"
    assert not any(each.startswith("order") for each in reason.fixes)
