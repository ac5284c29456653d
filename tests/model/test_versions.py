import copy

import pytest

from kubedevice.model.problems import ErrorType, Problem
from kubedevice.model.versions import convert, to_newest, written_path
from tests.model.objects import claim, pod, resource, resource_slice, template

FLAT = {"devices": {"requests": [{"name": "gpu", "deviceClassName": "gpu"}]}}
OPTIONS = [{"name": "gpu", "firstAvailable": [{"name": "a", "deviceClassName": "gpu"}]}]
ATTRIBUTES = {"attributes": {"a": {"int": 0}}}
NEW_AND_OLD = {
    "claim": (claim(), resource("ResourceClaim", FLAT, "v1beta1")),
    "alternatives": (claim(requests=OPTIONS), resource("ResourceClaim", {"devices": {"requests": OPTIONS}}, "v1beta1")),
    "template": (template(), resource("ResourceClaimTemplate", {"metadata": {}, "spec": FLAT}, "v1beta1")),
    "slice": (
        resource_slice(devices=[{"name": "a", **ATTRIBUTES}, {"name": "b"}]),
        resource_slice("v1beta1", devices=[{"name": "a", "basic": ATTRIBUTES}, {"name": "b", "basic": {}}]),
    ),
    "class": (resource("DeviceClass", {}), resource("DeviceClass", {}, "v1beta1")),
}


@pytest.mark.parametrize(("new", "old"), NEW_AND_OLD.values(), ids=NEW_AND_OLD)
def test_round_trip(new, old):
    before = copy.deepcopy((new, old))
    assert convert(new, "v1beta1") == old
    assert convert(old, "v1") == new
    assert convert(old, "v1beta2") == new | {"apiVersion": "resource.k8s.io/v1beta2"}
    assert convert(convert(new, "v1alpha3"), "v1beta1") == old
    assert (new, old) == before


def test_a_capacity_in_the_alpha_is_a_bare_quantity():
    new = resource_slice(devices=[{"name": "a", "capacity": {"memory": {"value": "8Gi"}}}])
    old = resource_slice("v1alpha3", devices=[{"name": "a", "basic": {"capacity": {"memory": "8Gi"}}}])
    assert (convert(new, "v1alpha3"), convert(old, "v1")) == (old, new)
    written = written_path(old, ("spec", "devices", 0, "capacity", "memory", "value"))
    assert written == ("spec", "devices", 0, "basic", "capacity", "memory")


@pytest.mark.parametrize(
    ("raw", "field", "reason"),
    [
        (claim(), "spec.devices.requests[0].exactly", ErrorType.UNKNOWN_FIELD),
        (resource_slice(devices=[{"name": "a", **ATTRIBUTES}]), "spec.devices[0].attributes", ErrorType.UNKNOWN_FIELD),
        (resource_slice(devices=[{"name": "a", "basic": 1}]), "spec.devices[0].basic", ErrorType.WRONG_TYPE),
    ],
)
def test_what_v1beta1_lacks(raw, field, reason):
    problems = []
    to_newest(raw | {"apiVersion": "resource.k8s.io/v1beta1"}, problems)
    assert [(each.field, each.reason) for each in problems] == [(field, reason)]


@pytest.mark.parametrize("spec", [None, 1, [], {"devices": 1}, {"devices": [None, "a"]}])
def test_other_shapes_are_left_for_decoding_to_report(spec):
    assert convert(resource("ResourceSlice", spec, "v1beta1"), "v1") == resource("ResourceSlice", spec)


def test_pod_of_1_30():
    old = pod(resourceClaims=[{"name": "a", "source": {"resourceClaimName": "b"}}])
    assert to_newest(old, []) == pod(resourceClaims=[{"name": "a", "resourceClaimName": "b"}])


@pytest.mark.parametrize(
    ("name", "path", "field"),
    [
        ("claim", ("spec", "devices", "requests", 0, "exactly", "count"), "spec.devices.requests[0].count"),
        ("slice", ("spec", "devices", 0, "attributes"), "spec.devices[0].basic.attributes"),
        ("slice", ("spec", "devices", 0, "name"), "spec.devices[0].name"),
    ],
)
def test_written_path(name, path, field):
    new, old = NEW_AND_OLD[name]
    assert written_path(new, path) == path
    assert Problem(written_path(old, path), ErrorType.INVALID, "").field == field
