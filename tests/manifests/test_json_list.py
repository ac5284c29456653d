import json

import pytest
from msgspec import Raw

from kubedevice.cel import check_selector
from kubedevice.manifests.loader import JsonItemReader
from kubedevice.model.versions import convert
from tests.model.objects import as_list, errors, manifest, pod, read, resource_slice
from tests.model.test_codec import WRONG_SHAPES
from tests.model.validation.cases import CASES, attribute, device

ITEMS = [
    *(case.raw for case in CASES.values()),
    *(raw for raw, _ in WRONG_SHAPES.values()),
    convert(attribute(int=1), "v1beta1"),
    attribute(int=1) | {"apiVersion": "resource.k8s.io/v1beta1"},
    attribute(int=1.0),
    device(taints=None),
    resource_slice(newer=1),
    resource_slice() | {"status": {}},
    resource_slice() | {"spec": None},
    {key: value for key, value in resource_slice().items() if key != "spec"},
    pod(nodename="a"),
    pod(quantumMode=True),
    pod() | {"extra": 1},
    pod() | {"metadata": {"generateName": "a-"}},
    manifest("v1", "Event", {}, name="Not valid"),
    manifest("example.com/v1", "Runner", {"template": pod()}),
    as_list(pod()),
    1,
]


def outcome(text):
    manifests = read(text)
    return [(each.object, each.api_version) for each in manifests.items], [
        (each.message, each.is_error) for each in manifests.findings
    ]


def test_an_item_of_a_list_reads_as_it_does_alone():
    for raw in ITEMS:
        assert outcome(json.dumps(as_list(raw, raw))) == outcome("---\n".join([json.dumps(raw) + "\n"] * 2)), raw


@pytest.mark.parametrize("raw", [pod(), attribute(int=1), convert(attribute(int=1), "v1beta1")])
def test_sound_items_take_it(raw):
    _, api_version, obj = JsonItemReader(check_selector).read(Raw(json.dumps(raw)))
    assert (api_version, obj.spec) == (raw["apiVersion"], read(raw).items[0].object.spec)


def test_equal_content_is_shared_but_metadata_is_still_checked():
    manifests = read(as_list(*(pod() | {"metadata": {"name": name}} for name in "aBc")))
    first, last = (each.object for each in manifests.items)
    assert (first.name, last.name) == ("a", "c")
    assert first.spec is last.spec
    assert [finding.origin.path for finding in manifests.findings] == [(0, "items", 1, "metadata", "name")]


def test_an_item_that_only_looks_like_json():
    [error] = errors(json.dumps(as_list(pod(priority=7))).replace("7", "1e999"))
    assert error.startswith("in.yaml:1: invalid JSON")
