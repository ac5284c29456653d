import pytest
from msgspec.structs import replace

from kubedevice.cel import check_selector
from kubedevice.model import codec
from kubedevice.model.claims import ADMIN_ACCESS_LABEL
from kubedevice.model.kinds import KINDS, POLICY_KINDS, WORKLOAD_KINDS
from kubedevice.model.validation.objects import admin_access_problems, validate, validate_update
from tests.model.objects import RESULT, claim, pod, request, resource_slice, template
from tests.model.validation.cases import (
    CASES,
    ENTRY,
    allocated,
    attribute,
    claim_requesting,
    consumers,
    device,
    policy,
    pool,
)

TYPES = {kind.name: kind.type for kind in (*KINDS, *POLICY_KINDS, *WORKLOAD_KINDS)}


def typed(raw):
    obj, problems = codec.parse(TYPES[raw["kind"]], raw)
    assert problems == []
    return obj


def fields(problems):
    return [problem.field for problem in problems]


@pytest.mark.parametrize("name", CASES)
def test_rule(name):
    case = CASES[name]
    assert fields(validate(typed(case.raw), check_selector))[:1] == ([case.field] if case.field else [])


# A real server fails on these before or while it validates.
BEYOND_THE_SERVER = {
    "count": (claim_requesting(count=2**63), "spec.devices.requests[0].exactly.count"),
    "generation": (pool(generation=2**63), "spec.pool.generation"),
    "attribute": (attribute(int=2**63), "spec.devices[0].attributes[a].int"),
    "step of zero": (
        policy(default=1, validRange={"min": 1, "step": 0}),
        "spec.devices[0].capacity[c].requestPolicy.validRange.step",
    ),
}


@pytest.mark.parametrize(("raw", "field"), BEYOND_THE_SERVER.values(), ids=BEYOND_THE_SERVER)
def test_numbers_that_cannot_be_used(raw, field):
    assert fields(validate(typed(raw))) == [field]


def test_all_problems_are_reported_up_to_a_thousand():
    assert len(validate(typed(resource_slice(driver="", nodeName="A")))) == 2
    assert len(validate(typed(resource_slice(devices=[{"name": "A"}] * 2000)))) == 1000


def deleting(raw):
    return raw | {"metadata": {"name": "sample", "deletionTimestamp": "2026-01-01T00:00:00Z"}}


UPDATES = {
    "devices": (resource_slice(), device(), []),
    "generation": (pool(), pool(generation=2), []),
    "driver": (resource_slice(), resource_slice(driver="other"), ["spec.driver"]),
    "node": (resource_slice(), resource_slice(nodeName="other"), ["spec.nodeName"]),
    "pool": (pool(), pool(name="other"), ["spec.pool.name"]),
    "claim": (claim(), claim_requesting(count=2), ["spec"]),
    "a default written out": (claim(), claim_requesting(count=1), []),
    "template": (template(), template(requests=[]), ["spec"]),
    "claims of a pod": (pod(), pod(resourceClaims=[ENTRY]), ["spec"]),
    "allocating": (claim(), allocated(), []),
    "deallocating": (allocated(), claim(), []),
    "reallocating": (allocated(), allocated([RESULT | {"device": "gpu-1"}]), ["status.allocation"]),
    "reserving while deleted": (
        deleting(allocated()),
        deleting(allocated(reservedFor=consumers("a"))),
        ["status.reservedFor"],
    ),
    "releasing while deleted": (deleting(allocated(reservedFor=consumers("a"))), deleting(allocated()), []),
}


@pytest.mark.parametrize(("old", "new", "expected"), UPDATES.values(), ids=UPDATES)
def test_update(old, new, expected):
    assert fields(validate_update(typed(old), typed(new))) == expected


def test_an_immutable_field_is_named_with_its_new_value():
    [problem] = validate_update(typed(resource_slice()), typed(resource_slice(nodeName="b")))
    assert str(problem) == 'spec.nodeName: Invalid value: "b": field is immutable'
    [problem] = validate_update(typed(claim()), typed(claim(requests=[])))
    assert str(problem) == 'spec: Invalid value: {"devices": {}}: field is immutable'


@pytest.mark.parametrize(("make", "root"), [(claim, "spec"), (template, "spec.spec")])
def test_admin_access_needs_the_label(make, root):
    obj = typed(make(requests=[request("a"), request("b", adminAccess=True)]))
    obj = replace(obj, metadata=replace(obj.metadata, namespace="ops"))
    assert admin_access_problems(obj, {ADMIN_ACCESS_LABEL: "true"}) == []
    [problem] = admin_access_problems(obj, {ADMIN_ACCESS_LABEL: "True"})
    assert problem.field == f"{root}.devices.requests[1].exactly.adminAccess"
    assert problem.message.endswith("on the namespace ops")
