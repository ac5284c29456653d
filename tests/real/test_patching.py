"""Our patches and field ownership against the real API server's."""

import json

import pytest

from kubedevice.apiserver import patching
from kubedevice.apiserver.errors import ApplyConflict, PatchError
from tests.apiserver.patch_cases import BASE, HISTORIES, NOW, PATCHERS, PATCHES, take_step
from tests.support.raw_api import raw_api

pytestmark = pytest.mark.real
JOBS = "/apis/batch/v1/namespaces/default/cronjobs"
APPLY, MERGE = "application/apply-patch+yaml", "application/merge-patch+json"


@pytest.fixture(scope="module")
def call():
    with raw_api() as call:
        yield call


@pytest.fixture(scope="module")
def base(call):
    code, created = call("POST", JOBS, BASE)
    assert code == 201, created
    return created


def content(obj):
    return obj | {"metadata": obj["metadata"] | {"managedFields": None}}


def owners(obj):
    entries = obj["metadata"].get("managedFields", [])
    return sorted((each | {"time": "time" in each} for each in entries), key=lambda x: (x["manager"], x["operation"]))


def with_defaults(call, path, obj):
    code, filled = call("PUT", f"{path}?dryRun=All", content(obj))
    assert code == 200, filled
    return filled


@pytest.mark.parametrize("name", PATCHES)
def test_patch(call, base, name):
    media_type, patch, look, _ = PATCHES[name]
    code, real = call("PATCH", f"{JOBS}/it?dryRun=All&fieldManager=m", patch, f"application/{media_type}")
    if look is None:
        with pytest.raises(PatchError) as refusal:
            PATCHERS[media_type](base, patch)
        # It takes some malformed strategic patches for a fault of its own.
        assert refusal.value.code == (400 if code == 500 else code), real
        return
    assert code == 200, real
    ours = with_defaults(call, f"{JOBS}/it", PATCHERS[media_type](base, patch))
    assert content(ours) == content(real)
    assert owners(patching.record_update(base, content(ours), "m", "", NOW)) == owners(real)


@pytest.mark.parametrize("name", HISTORIES)
def test_history(call, name):
    own_name = f"history-{list(HISTORIES).index(name)}"
    path, live = f"{JOBS}/{own_name}", None
    for verb, manager, body in HISTORIES[name][0]:
        body = json.loads(json.dumps(body).replace('"it"', f'"{own_name}"'))
        query = f"?fieldManager={manager}" + "&force=true" * (verb == "force")
        if verb == "create":
            code, real = call("POST", JOBS + query, body)
        else:
            code, real = call("PATCH", path + query, body, MERGE if verb == "merge" else APPLY)
        if code == 409:
            with pytest.raises(ApplyConflict) as conflict:
                take_step(live, verb, manager, body)
            assert (str(conflict.value), conflict.value.causes) == (real["message"], real["details"]["causes"])
            continue
        assert code in (200, 201), real
        ours = take_step(live, verb, manager, content(real) if verb == "create" else body)
        assert owners(ours) == owners(real)
        ours["metadata"]["resourceVersion"] = real["metadata"]["resourceVersion"]
        assert content(with_defaults(call, path, ours)) == content(real)
        live = real


def test_the_status_of_a_claim(call):
    claims = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "it"}}
    spec = {"devices": {"requests": [{"name": "r", "exactly": {"deviceClassName": "c"}}]}}
    _, live = call("POST", f"{claims}?fieldManager=m", head | {"spec": spec})
    assert owners(patching.record_update(None, content(live), "m", "", NOW)) == owners(live)
    device = {"driver": "a.example.com", "pool": "p", "device": "d"}
    allocation = {"allocation": {"devices": {"results": [device | {"request": "r"}]}}}
    _, real = call("PATCH", f"{claims}/it/status?fieldManager=s", {"status": allocation}, MERGE)
    assert owners(patching.record_update(live, content(real), "s", "status", NOW)) == owners(real)
    for devices in ([device | {"networkData": {"ips": ["192.0.2.1/24"]}, "data": {"a": {"b": 1}}}], [device], []):
        live, body = real, head | {"status": {"devices": devices}}
        code, real = call("PATCH", f"{claims}/it/status?fieldManager=d", body, APPLY)
        assert code == 200, real
        ours = patching.apply(live, body, "d", False, "status", NOW)
        assert owners(ours) == owners(real)
        assert [each | {"conditions": None} for each in ours["status"].get("devices", [])] == [
            each | {"conditions": None} for each in real["status"].get("devices", [])
        ]
