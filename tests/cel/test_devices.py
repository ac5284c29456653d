import itertools

import pytest

from kubedevice.cel import EvaluationError, Read, compile_selector, fingerprint, value_of
from kubedevice.cel.devices import FIELDS
from kubedevice.cel.selector import Selector
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from tests.cel.cases import DEVICE, DRIVER, expand
from tests.cel.outcomes import device_from

ATTRIBUTES = [
    {},
    *({name: value} for name in ("x", f"{DRIVER}/x", "other/x", "y") for value in ({"int": 1}, {"bool": True})),
    *({"x": value} for value in ({"int": 0}, {"ints": [1]}, {"bools": [True]}, {"string": "y"}, {"version": "1.0.0"})),
    {"x": {"int": 1}, "y": {"int": 0}},
    {"y": {"int": 0}, "x": {"int": 1}},
    {"x": {"int": 0}, f"{DRIVER}/x": {"int": 1}},
    {f"{DRIVER}/x": {"int": 1}, "x": {"int": 0}},
]
CAPACITIES = [{}, *({"m": {"value": value}} for value in ("1", "100Ti", str(100 * 2**40)))]
FLEET = [
    (driver, device_from({"attributes": attributes, "capacity": capacity, "allowMultipleAllocations": shared}))
    for driver, attributes, capacity, shared in itertools.product(
        (DRIVER, "other"), ATTRIBUTES, CAPACITIES, (False, True)
    )
]
SELECTORS = [
    "$A.x == 1",
    "$A.x",
    "$A.x.includes(1)",
    "has($A.x) && !device.allowMultipleAllocations",
    "$A[$A.x] == 1",
    "$A.size() == 1",
    "$A.map(k, k)[0] == 'x'",
    "$C.m.isInteger()",
    "$C.exists(k, v, v.isInteger())",
    "'other' in device.attributes",
    "device.attributes[device.driver].x == 1",
    "device.attributes.exists(d, has(device.attributes[d].y))",
    "cel.bind(g, $A, g.?x.orValue(0) == 1 && g.y == 0 && has($C.m))",
    "(device.driver == 'other' ? device.attributes.other : $A).x == 1",
    "dyn(device)['attri' + 'butes'].other.x == 1",
]


def answer(selector, driver, device):
    try:
        return selector.matches(driver, device)
    except EvaluationError as error:
        return str(error)


@pytest.mark.parametrize("expression", SELECTORS)
def test_one_device_answers_for_all_with_its_fingerprint(expression):
    selector = compile_selector(expand(expression))
    seeing_all = Selector(selector.expression, selector.tree)
    seeing_all.reads = frozenset(map(Read, FIELDS))
    key, answers = fingerprint(selector.reads), {}
    for published in FLEET:
        assert answers.setdefault(key(*published), answer(selector, *published)) == answer(seeing_all, *published)
    assert len(set(answers.values())) > 1


def test_fingerprint_ignores_spelling_and_what_is_not_read():
    key = fingerprint(frozenset({Read("attributes", DRIVER, "x")}))
    bare = device_from({"name": "a", "attributes": {"x": {"int": 1}, "uuid": {"string": "a"}}})
    full = device_from({"name": "b", "attributes": {f"{DRIVER}/x": {"int": 1}}})
    assert key(DRIVER, bare) == key("other", full) != key("other", bare)


@pytest.mark.parametrize(
    ("read", "expected"),
    [
        (Read("driver"), DRIVER),
        (Read("allowMultipleAllocations"), False),
        (Read("attributes", DRIVER, "index"), 3),
        (Read("attributes", DRIVER, "firmware"), Version("2.1.0-rc.1")),
        (Read("attributes", "pci.example.com", "address"), "0000:3b:00.0"),
        (Read("attributes", "pci.example.com", "index"), None),
        (Read("attributes", DRIVER), None),
        (Read("capacity", DRIVER, "memory"), Quantity.parse("80Gi")),
    ],
)
def test_value_of(read, expected):
    assert value_of(read, DRIVER, device_from(DEVICE)) == expected


INDEX, MEMORY = Read("attributes", DRIVER, "index"), Read("capacity", DRIVER, "memory")
READS = {
    "nothing": ("true", set()),
    "driver": ("device.driver == 'a'", {Read("driver")}),
    "shared": ("device.allowMultipleAllocations", {Read("allowMultipleAllocations")}),
    "attribute and capacity": ("$A.index == 1 && $C['memory'].isInteger()", {INDEX, MEMORY}),
    "presence": ("has($A.index) || 'memory' in $C", {INDEX, MEMORY}),
    "optional": ("device.attributes[?'gpu.example.com'].?index.hasValue()", {INDEX}),
    "aliases": ("cel.bind(d, device, cel.bind(g, d.attributes['gpu.example.com'], g.index == 1))", {INDEX}),
    "alias as a result": ("cel.bind(g, $A, g).index == 1", {INDEX}),
    "unused alias": ("cel.bind(g, $A, true)", set()),
    "alias shadowed by a loop": ("cel.bind(g, $A, [{'index': 1}].all(g, g.index == 1))", set()),
    "item of a list attribute": ("$A.index[0] == 1", {INDEX}),
    "computed domain": ("device.attributes[device.driver].index == 1", {Read("driver"), INDEX._replace(domain=None)}),
    "computed identifier": ("$A[device.driver] == 1", {Read("driver"), Read("attributes", DRIVER)}),
    "loop covers single reads": ("$A.exists(k, k == 'a') && $A.index == 1", {Read("attributes", DRIVER)}),
    "presence of a domain": ("'a' in device.capacity", {Read("capacity", "a")}),
    "all domains": ("device.capacity.size() == 1", {Read("capacity")}),
    "escaping device": (
        "[device][0].driver == 'a'",
        {Read("driver"), Read("allowMultipleAllocations"), Read("attributes"), Read("capacity")},
    ),
}


@pytest.mark.parametrize("name", READS)
def test_reads(name):
    expression, expected = READS[name]
    assert compile_selector(expand(expression)).reads == expected
