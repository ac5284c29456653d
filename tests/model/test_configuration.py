import pytest

from kubedevice.model.configuration import configure
from kubedevice.model.problems import InputError
from kubedevice.model.releases import RELEASES

GROUP = "resource.k8s.io"


@pytest.mark.parametrize(
    ("release", "text", "gate", "expected"),
    [
        (30, "", "DynamicResourceAllocation", True),
        (33, "DynamicResourceAllocation=false", "DynamicResourceAllocation", False),
        (33, "", "DRAAdminAccess", False),
        (34, "", "DRAAdminAccess", True),
        (31, "", "DRAControlPlaneController", False),
        (31, " DRAControlPlaneController = True ,", "DRAControlPlaneController", True),
        (34, "AllAlpha=true", "DRADeviceTaints", True),
        (34, "DRADeviceTaints=false,AllAlpha=true", "DRADeviceTaints", False),
        (34, "AllAlpha=true", "DRAControlPlaneController", False),
        (34, "AllBeta=false", "DRAPrioritizedList", False),
    ],
)
def test_gates(release, text, gate, expected):
    assert configure(RELEASES[release], text).is_on(gate) is expected


@pytest.mark.parametrize(
    ("release", "text", "versions"),
    [
        (30, "", "v1alpha2"),
        (31, "", "v1alpha3"),
        (32, "", "v1beta1 v1alpha3"),
        (33, "api/alpha=false", "v1beta2 v1beta1"),
        (34, "", "v1"),
        (34, f"{GROUP}/v1beta1", "v1 v1beta1"),
        (34, f"{GROUP}/v1beta2=false,api/beta=true", "v1 v1beta1"),
        (34, f"api/all=false,{GROUP}/v1alpha3/devicetaintrules=true", "v1alpha3"),
    ],
)
def test_the_more_specific_switch_wins(release, text, versions):
    assert list(dict(configure(RELEASES[release], runtime_config=text).resources)) == versions.split()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((34, "DRADeviceTaint=true"), 'did you mean "DRADeviceTaints"'),
        ((32, "DRAControlPlaneController=true"), "not a gate of Kubernetes 1.32, but of 1.31"),
        ((34, "DRADeviceTaintRules=true"), "not a gate of Kubernetes 1.34, but of 1.35"),
        ((36, "InPlacePodVerticalScaling=true"), "not a gate that we model in Kubernetes 1.36; leave it out"),
        ((38, "DRAPreemption=true"), "the embedded cluster does not have"),
        ((34, "DRADeviceTaints"), "must end in =true or =false"),
        ((31, "DRAControlPlaneController=true,DynamicResourceAllocation=false"), "needs DynamicResourceAllocation"),
        ((34, "", f"{GROUP}/v1alpha2=true"), f"it takes {GROUP}/v1, "),
        ((34, "", f"{GROUP}/v1/widgets=true"), "cannot be switched"),
        ((34, "", "api/all=maybe"), "must end in"),
    ],
)
def test_mistakes_are_named(arguments, message):
    with pytest.raises(InputError, match=message):
        configure(RELEASES[arguments[0]], *arguments[1:])
