"""tests/real/test_openapi.py gives these documents to kubectl."""

import json
import re

import pytest

from kubedevice.apiserver.openapi import Described, v3_document, v3_index
from kubedevice.apiserver.protobuf.layout import kind_layout, layouts_of

GROUP = "resource.k8s.io"
POD = Described("", "v1", "Pod", "pods", True, ("status", "binding"))
SLICE = Described(GROUP, "v1beta1", "ResourceSlice", "resourceslices", False)


def test_the_index_leads_to_each_group_version():
    assert v3_index([POD, SLICE, POD])["paths"] == {
        root: {"serverRelativeURL": f"/openapi/v3/{root}"} for root in ("api/v1", f"apis/{GROUP}/v1beta1")
    }


def test_a_document_has_the_paths_of_its_own_resources():
    paths, pods = v3_document("", "v1", [POD, SLICE])["paths"], "/api/v1/namespaces/{namespace}/pods"
    assert list(paths) == [pods, pods + "/{name}", pods + "/{name}/status", pods + "/{name}/binding"]
    patch = paths[pods + "/{name}"]["patch"]
    assert patch["x-kubernetes-group-version-kind"] == {"group": "", "version": "v1", "kind": "Pod"}
    assert "fieldValidation" in [each["name"] for each in patch["parameters"]]


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1", "v1alpha3", "v1alpha2"])
def test_every_field_is_described_and_every_reference_resolves(version):
    kinds = [name for name in layouts_of(f"{GROUP}/{version}") if kind_layout(f"{GROUP}/{version}", name)]
    resources = [Described(GROUP, version, kind, kind, True) for kind in kinds if kind != "DeleteOptions"]
    document = v3_document(GROUP, version, resources)
    schemas = document["components"]["schemas"]
    assert set(re.findall(r'"#/components/schemas/(.*?)"', json.dumps(document))) == set(schemas)
    fields = {f"{name}.{key}": each for name in schemas for key, each in schemas[name].get("properties", {}).items()}
    assert len(fields) > 100
    assert [name for name, each in fields.items() if not each.get("description")] == []


def test_a_kind_without_a_layout_may_hold_anything():
    schemas = v3_document("a.b", "v1", [Described("a.b", "v1", "Thing", "things", False)])["components"]["schemas"]
    assert schemas["io.k8s.api.a.v1.Thing"]["x-kubernetes-preserve-unknown-fields"]
