import pytest

from kubedevice.cdi.resolver import Resolver
from kubedevice.kubelet.runtime import cdi_ids, container_spec
from kubedevice.model.core import (
    Container,
    ContainerClaim,
    EnvVar,
    ExtendedResourceClaimStatus,
    Pod,
    PodClaim,
    PodClaimStatus,
    PodSpec,
    PodStatus,
    RequestMapping,
    Resources,
)
from kubedevice.wire.values import ResponseDevice


def device(name, *requests):
    return ResponseDevice(pool="pool", device=name, requests=requests, cdi_ids=(name,))


DEVICES = {
    "made": [device("big", "big"), device("either", "big", "small"), device("always")],
    "named": [device("other", "other")],
    "extended": [device("for-main", "request-0"), device("for-sidecar", "request-1")],
}
MAPPINGS = (RequestMapping("main", "x.io/die", "request-0"), RequestMapping("sidecar", "x.io/die", "request-1"))
POD = Pod(
    spec=PodSpec(resource_claims=(PodClaim("first", "", "template"), PodClaim("second", "named"))),
    status=PodStatus(
        resource_claim_statuses=(PodClaimStatus("first", "made"),),
        extended_resource_claim_status=ExtendedResourceClaimStatus(MAPPINGS, "extended"),
    ),
)


@pytest.mark.parametrize(
    ("name", "claims", "expected"),
    [
        ("plain", [], ""),
        ("plain", [("first", "")], "big either always"),
        ("plain", [("first", "small")], "either always"),
        ("plain", [("first", "small"), ("first", "big")], "either always big"),
        ("plain", [("second", ""), ("first", "none")], "always other"),
        ("main", [("second", "")], "other for-main"),
    ],
)
def test_a_container_gets_the_devices_of_its_requests(name, claims, expected):
    container = Container(name, resources=Resources(claims=tuple(ContainerClaim(*each) for each in claims)))
    assert cdi_ids(POD, container, DEVICES) == tuple(expected.split())


def test_init_containers_are_marked_and_only_literal_variables_are_known():
    env = (EnvVar("LITERAL", "1"), EnvVar("EMPTY"), EnvVar("SECRET", value_from={"secretKeyRef": {}}))
    pod = Pod(spec=PodSpec(containers=(Container("main", env=env),), init_containers=(Container("setup"),)))
    given = (*pod.spec.init_containers, *pod.spec.containers)
    containers = [container_spec(pod, each, {}, Resolver([]), {}).checked() for each in given]
    assert [(each.name, each.init, each.env) for each in containers] == [
        ("setup", True, {}),
        ("main", False, {"LITERAL": "1", "EMPTY": ""}),
    ]
