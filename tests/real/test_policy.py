"""What a driver's printed account may write. Run it inside tools/realcluster, on any release from 1.30."""

import json
from functools import cache

import pytest

from tests.support.deployed import NAMESPACE, Account, manifests, name_of
from tests.support.real import DICE, EXAMPLES, get, kubectl, wait_for

pytestmark = pytest.mark.real

OTHER = "other.example.com"


def create(obj):
    kubectl("create", "-f", "-", stdin=json.dumps(obj))


@pytest.fixture(scope="module")
def account():
    """With the token of a pod on the node `here`."""
    release = json.loads(kubectl("version", "-o", "json"))["serverVersion"]["gitVersion"]
    printed = manifests("--driver", EXAMPLES / "dice.py", "--release", release, "--node-selector=nowhere=true")
    kubectl("apply", "--warnings-as-errors", "-f", "-", stdin=printed)
    create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "here"}})
    spec = {"nodeName": "here", "serviceAccountName": name_of(DICE), "containers": [{"name": "it", "image": "it"}]}
    create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "it", "namespace": NAMESPACE[1]}, "spec": spec})
    binding = ("--bound-object-kind=Pod", "--bound-object-name=it")
    account = Account(name_of(DICE), *binding)
    version = slice_versions()[0]
    probe = ("POST", f"{slices_path(version)}?dryRun=All")
    wait_for("the policy to take effect", lambda: not account.may(*probe, body=resource_slice(version, "a", OTHER)))
    yield account
    kubectl(*NAMESPACE, "delete", "pod", "it", "--force")
    kubectl("delete", "node", "here")
    kubectl("delete", "-f", "-", stdin=printed)


@cache
def slice_versions():
    served = [each for each in kubectl("api-versions").split() if each.startswith("resource.k8s.io/")]
    return [each for each in served if '"resourceslices"' in kubectl("get", "--raw", f"/apis/{each}")]


def slices_path(version, name=""):
    return f"/apis/{version}/resourceslices/{name}".rstrip("/")


def resource_slice(version, name, driver=DICE, node="here", pool="here"):
    head = {"apiVersion": version, "kind": "ResourceSlice", "metadata": {"name": name}}
    if version.endswith("v1alpha2"):
        return head | {"driverName": driver, "nodeName": node, "namedResources": {"instances": []}}
    place = {"nodeName": node} if node else {"allNodes": True}
    return head | {
        "spec": {"driver": driver, "pool": {"name": pool, "generation": 1, "resourceSliceCount": 1}, **place}
    }


@pytest.mark.parametrize(
    ("name", "driver", "node", "allowed"),
    [
        ("own", DICE, "here", True),
        ("driver", OTHER, "here", False),
        ("node", DICE, "there", False),
        ("cluster", DICE, "", False),
    ],
)
def test_slices_in_every_version(account, name, driver, node, allowed):
    for version in slice_versions():
        body, path = resource_slice(version, name, driver, node), slices_path(version, name)
        assert account.may("POST", slices_path(version), body=body) == allowed
        if not allowed:
            create(body)
        stored = json.loads(kubectl("get", "--raw", path))
        stored["metadata"]["labels"] = {"changed": "yes"}
        assert account.may("PUT", path, body=stored) == allowed
        assert account.may("DELETE", path) == allowed
        if not allowed:
            kubectl("delete", "--raw", path)


def test_another_nodes_pool_and_a_token_without_a_node(account):
    version = slice_versions()[0]
    write = ("POST", slices_path(version))
    assert not Account(name_of(DICE)).may(*write, body=resource_slice(version, "unbound"))
    if not version.endswith("v1alpha2"):
        assert not account.may(*write, body=resource_slice(version, "pool", pool="there"))


@pytest.mark.parametrize(("component", "allowed"), [(DICE, True), ("kubelet", False)])
def test_events(account, component, allowed):
    event = {"metadata": {"name": component}, "involvedObject": {"kind": "Node"}, "source": {"component": component}}
    event |= {"apiVersion": "v1", "kind": "Event"}
    assert account.may("POST", "/api/v1/namespaces/default/events", body=event) == allowed
    if not allowed:
        create(event)
    assert account.may("PATCH", f"/api/v1/namespaces/default/events/{component}", {"count": 2}) == allowed


def test_a_claims_status(account):
    if "resource.k8s.io/v1" not in slice_versions():
        pytest.skip("the claim is written for v1")
    own, elsewhere, others = (
        {"driver": driver, "pool": pool, "device": "it"}
        for driver, pool in ((DICE, "here"), (DICE, "there"), (OTHER, "here"))
    )
    spec = {"devices": {"requests": [{"name": "main", "exactly": {"deviceClassName": DICE, "count": 3}}]}}
    create({"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": "it"}, "spec": spec})

    def patch(**status):
        return "PATCH", "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/it/status", {"status": status}

    results = [each | {"request": "main"} for each in (own, elsewhere, others)]
    allocated = json.dumps({"status": {"allocation": {"devices": {"results": results}}, "devices": [others]}})
    kubectl("patch", "resourceclaim", "it", "--subresource=status", "--type=merge", "-p", allocated)
    assert account.may(*patch(devices=[own | {"data": {"a": 1}}, others]))
    assert not account.may(*patch(devices=[own]))
    assert not account.may(*patch(devices=[own, others | {"data": {"a": 1}}]))
    assert not account.may(*patch(devices=[own, others, elsewhere]))
    assert not account.may(*patch(reservedFor=[{"resource": "pods", "name": "a", "uid": "a"}]))
    assert not account.may(*patch(allocation=None, devices=None))
    assert len(get("resourceclaim", "it")["status"]["devices"]) == 2
    kubectl("delete", "resourceclaim", "it")
