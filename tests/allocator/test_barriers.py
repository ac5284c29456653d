from kubedevice.model.configuration import unnamed
from tests.allocator.cases import NO
from tests.allocator.test_releases import objects, outcome
from tests.support.manifests import brief, device, plan, wish


def test_binding_to_the_node_needs_its_gate_under_the_newest_rules():
    """1.38 locks the gate, so it can be off under those rules only if no release is named."""
    found, off = objects([device("a", bindsToNode=True)], wish()), "DRADeviceBindingConditions=false"
    assert brief(outcome(found, 37, off)) == "r0=a"
    assert brief(plan(*found, configuration=unnamed(off))["p"]) == NO
