import pytest

from kubedevice.model import codec
from kubedevice.model.kinds import SERVED
from tests.model.objects import claim, request, resource, resource_slice, template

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
