import pytest

from kubedevice.cel import Read, compile_selector
from tests.cel.cases import DRIVER, expand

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
