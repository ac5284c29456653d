"""The policy for a driver's configs, as our own CEL evaluates it. tests/real/test_config_policy.py asks the server."""

import pytest

from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Origin
from kubedevice.model.claims import ClaimConfig
from kubedevice.model.slices import Opaque
from kubedevice.simulation.admission.claim_policies import denial
from kubedevice.simulation.admission.dynamic import read_controllers
from tests.support.config_types import generated


def denial_by(objects, driver, config):
    [policy] = read_controllers((each, Origin(InputFile("-", ""), False, ())) for each in objects)
    return denial(policy, [ClaimConfig(opaque=Opaque(driver, config))])


@pytest.mark.parametrize("seed", range(12))
def test_it_agrees_with_the_driver_on_generated_types(seed):
    case = generated(seed, 20)
    for config in case.configs:
        assert (answer := denial_by(case.objects, case.driver, config)) is not None
        case.check(config, answer)
