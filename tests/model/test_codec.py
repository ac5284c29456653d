import pytest

from kubedevice.model import codec
from kubedevice.model.core import Pod
from kubedevice.model.kinds import SERVED
from kubedevice.model.quantity import Quantity
from kubedevice.model.slices import Attribute, Counter, ResourceSlice
from tests.model.objects import claim, pod, request, resource, resource_slice, template
from tests.model.validation.cases import CASES, WRONG_SHAPES, attribute, device
from tests.model.validation.release_cases import BY_RELEASE, LATER_FIELDS, rule


def parse(raw):
    return codec.parse(SERVED[raw["apiVersion"], raw["kind"]].type, raw)


def test_every_valid_object_survives_every_version():
    for name, case in CASES.items():
        if case.field is None:
            obj, _ = parse(case.raw)
            for version in SERVED[case.raw["apiVersion"], case.raw["kind"]].versions:
                assert codec.decode(type(obj), codec.encode(obj, version)) == obj, (name, version)


def _leaves(value, path=()):
    if isinstance(value, dict | list):
        members = value.items() if isinstance(value, dict) else enumerate(value)
        return {leaf for key, each in members for leaf in _leaves(each, (*path, key))}
    return {path}


def test_no_later_field_is_lost_in_any_version():
    valid = [row[0] for row in BY_RELEASE.values()] + [raw for raw, error in LATER_FIELDS.values() if not error]
    for raw in valid:
        obj, problems = parse(raw)
        assert problems == []
        assert _leaves(raw) <= _leaves(codec.encode(obj))
        for version in SERVED[raw["apiVersion"], raw["kind"]].versions:
            assert codec.decode(type(obj), codec.encode(obj, version)) == obj


@pytest.mark.parametrize(
    ("raw", "hint"),
    [
        (device(nodeAllocatableResourceMapping={}), '; did you mean "nodeAllocatableResources"?'),
        (rule(selector=[]), ""),
        (resource("DeviceTaintRule", {"selectors": []}), ""),
        (resource("DeviceTaintRule", {"driver": "a"}), '; it belongs under "deviceSelector"'),
        (resource("DeviceClass", {"suitableNode": {}}), ""),
        (resource("ResourceClaim", {"controler": "a"}), ""),
    ],
)
def test_no_hint_names_a_removed_field(raw, hint):
    assert [each.message for each in parse(raw)[1]] == [f"unknown field{hint}"]


@pytest.mark.parametrize("value", [{"int": 0}, {"bool": False}, {"string": ""}])
def test_an_attribute_keeps_its_zero(value):
    assert codec.to_json(codec.from_json(Attribute, value)) == value


@pytest.mark.parametrize(("raw", "message"), WRONG_SHAPES.values(), ids=WRONG_SHAPES)
def test_wrong_shape(raw, message):
    obj, [problem] = parse(raw)
    assert obj is None
    assert str(problem).startswith(f"spec.devices[0].{message}")


def test_true_is_no_quantity_even_after_one():
    assert codec.from_json(Counter, {"value": 1}) == Counter(Quantity.parse(1))
    with pytest.raises(codec.DecodeError, match="value: expected a quantity"):
        codec.from_json(Counter, {"value": True})


@pytest.mark.parametrize(
    ("fields", "hint"),
    [({"exacly": {}}, '; did you mean "exactly"?'), ({"count": 2}, '; it belongs under "exactly"'), ({"zzz": 1}, "")],
)
def test_an_unknown_field_still_gives_a_value(fields, hint):
    obj, [problem] = parse(claim(requests=[request() | fields]))
    assert (obj, problem.message) == (parse(claim())[0], f"unknown field{hint}")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        (device(taints=None, attributes=None), device()),
        (attribute(int=2.0), attribute(int=2)),
        (pod(hostname="a"), pod()),
    ],
)
def test_same_meaning(written, plain):
    assert parse(written) == (parse(plain)[0], [])


def test_a_reply_needs_no_kind_and_may_have_newer_fields():
    assert codec.decode(Pod, {"metadata": {"name": "a", "newer": 1}}).name == "a"
    assert codec.decode(ResourceSlice, resource_slice(newer=1)) == parse(resource_slice())[0]


def test_content_key():
    assert codec.content_key({"a": 1, "b": 2}) == codec.content_key({"b": 2, "a": 1})
    assert codec.content_key(Attribute(int_value=1)) != codec.content_key(Attribute(bool_value=True))


ONE = {"allocationMode": "ExactCount", "count": 1}
REQUESTS = [
    ({}, ONE),
    ({"count": 0}, ONE),
    ({"count": 2}, ONE | {"count": 2}),
    ({"allocationMode": "All"}, {"allocationMode": "All"}),
    (
        {"tolerations": [{}, {"operator": "Exists"}]},
        ONE | {"tolerations": [{"operator": "Equal"}, {"operator": "Exists"}]},
    ),
]


def defaulted(raw, now=""):
    obj, problems = codec.parse(SERVED[raw["apiVersion"], raw["kind"]].type, raw, now)
    assert problems == []
    return codec.encode(obj)


@pytest.mark.parametrize(("given", "expected"), REQUESTS)
def test_request(given, expected):
    def requests(fields):
        return [request(**fields), {"name": "any", "firstAvailable": [{"name": "a", **fields}]}]

    assert defaulted(claim(requests=requests(given))) == claim(requests=requests(expected))
    assert defaulted(template(requests=requests(given)))["spec"]["spec"] == claim(requests=requests(expected))["spec"]


@pytest.mark.parametrize(
    "make",
    [
        lambda taint: resource_slice(devices=[{"taints": [taint]}]),
        lambda taint: resource("DeviceTaintRule", {"taint": taint}),
    ],
)
@pytest.mark.parametrize(
    ("given", "now", "expected"),
    [({}, "", {}), ({}, "now", {"timeAdded": "now"}), ({"timeAdded": "then"}, "now", {"timeAdded": "then"})],
)
def test_time_of_a_taint(make, given, now, expected):
    assert defaulted(make({"key": "a", **given}), now) == make({"key": "a", **expected})
