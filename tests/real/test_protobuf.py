"""Our layouts against the real API server: its protobuf, and its word on how each list merges."""

import pytest

from kubedevice.apiserver.openapi import Described, v3_document
from kubedevice.apiserver.protobuf import MEDIA_TYPE, decode_body
from kubedevice.apiserver.protobuf.layout import kind_layout
from kubedevice.model.versions import convert
from tests.apiserver.patch_cases import box, cron_job, pod_of
from tests.support.raw_api import raw_api, root_of

pytestmark = pytest.mark.real
TIME = "2030-01-02T03:04:05Z"
DRIVER = "a.example.com"
NODES = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "a", "operator": "In", "values": ["b"]}]}]}
TOLERATION = {"key": "a", "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 0}
TAINT = {"key": "a", "value": "b", "effect": "NoExecute", "timeAdded": TIME}
SELECTORS = [{"cel": {"expression": "true"}}]
CONFIG = {"opaque": {"driver": DRIVER, "parameters": {"a": [0, False, "é"]}}}
WISH = {
    "deviceClassName": "c",
    "selectors": SELECTORS,
    "tolerations": [TOLERATION],
    "capacity": {"requests": {"m": "1"}},
}
CLAIM = {
    "devices": {
        "requests": [
            {"name": "a", "exactly": WISH | {"count": 2, "adminAccess": False}},
            {"name": "b", "firstAvailable": [WISH | {"name": "c", "allocationMode": "All"}]},
        ],
        "constraints": [{"requests": ["a"], "matchAttribute": "a.b/c"}, {"distinctAttribute": "a.b/d"}],
        "config": [CONFIG | {"requests": ["a"]}],
    }
}
COUNTERS = {"m": {"value": "1Gi"}}
DEVICE = {
    "name": "d",
    "attributes": {
        "i": {"int": 0},
        "n": {"int": -7},
        "b": {"bool": False},
        "s": {"string": ""},
        "v": {"version": "1.0.0"},
    },
    "capacity": {"m": {"value": "8", "requestPolicy": {"default": "2", "validRange": {"min": "0", "step": "2"}}}},
    "allowMultipleAllocations": True,
    "consumesCounters": [{"counterSet": "s", "counters": COUNTERS}],
    "nodeSelector": NODES,
    "taints": [TAINT],
    "bindingConditions": ["Up"],
    "bindingFailureConditions": ["Down"],
}
SLICE = {
    "driver": DRIVER,
    "pool": {"name": "p", "generation": 0, "resourceSliceCount": 1},
    "perDeviceNodeSelection": True,
    "sharedCounters": [{"name": "s", "counters": COUNTERS}],
    "devices": [DEVICE],
}
CRON_JOB = cron_job(
    box(
        "a",
        args=["", "x"],
        env=[{"name": "A", "valueFrom": {"configMapKeyRef": {"name": "m", "key": "k", "optional": False}}}],
        resources={"limits": {"a.b/gpu": "1"}, "claims": [{"name": "c", "request": "r"}]},
        livenessProbe={"httpGet": {"port": "web"}},
        readinessProbe={"tcpSocket": {"port": 80}},
        securityContext={"runAsUser": 0, "privileged": False},
    ),
    metadata={"labels": {"a": ""}},
    resourceClaims=[{"name": "c", "resourceClaimTemplateName": "t"}],
    affinity={"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": NODES}},
    tolerations=[TOLERATION],
    volumes=[{"name": "v", "emptyDir": {}}, {"name": "w", "configMap": {"name": "m"}}],
)
TEMPLATE = {"metadata": {"labels": {"a": "b"}}, "spec": pod_of(CRON_JOB)}
DEPLOYMENT = {
    "replicas": 0,
    "selector": {"matchLabels": {"a": "b"}},
    "template": {**TEMPLATE, "spec": {"containers": [box("a")]}},
}
EVENT = {"involvedObject": {"kind": "Pod", "namespace": "default", "name": "p"}, "count": 2, "lastTimestamp": TIME}
CSI_DRIVER = {"name": "a.b", "nodeID": "n", "topologyKeys": ["a.b/zone"], "allocatable": {"count": 0}}
SCOPES = {"matchExpressions": [{"scopeName": "PriorityClass", "operator": "In", "values": ["a"]}]}
RUNTIME = {
    "overhead": {"podFixed": {"cpu": "1"}},
    "scheduling": {"nodeSelector": {"a": "b"}, "tolerations": [TOLERATION]},
}
RESOURCE_OBJECTS = {
    "DeviceClass": {"selectors": SELECTORS, "config": [CONFIG], "extendedResourceName": "a.b/gpu"},
    "ResourceClaim": CLAIM,
    "ResourceClaimTemplate": {"metadata": {"labels": {"a": "b"}}, "spec": CLAIM},
    "ResourceSlice": SLICE,
}
OBJECTS = [
    *(
        convert({"apiVersion": "resource.k8s.io/v1", "kind": kind, "spec": spec}, version)
        for kind, spec in RESOURCE_OBJECTS.items()
        for version in ("v1", "v1beta2", "v1beta1")
    ),
    {
        "apiVersion": "resource.k8s.io/v1alpha3",
        "kind": "DeviceTaintRule",
        "spec": {"deviceSelector": {}, "taint": TAINT},
    },
    CRON_JOB,
    {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": TEMPLATE, "backoffLimit": 0}},
    {"apiVersion": "apps/v1", "kind": "Deployment", "spec": DEPLOYMENT},
    {"apiVersion": "v1", "kind": "Pod", "spec": pod_of(CRON_JOB) | {"automountServiceAccountToken": False}},
    {"apiVersion": "v1", "kind": "Namespace"},
    {"apiVersion": "v1", "kind": "Node", "spec": {"taints": [TAINT]}, "status": {"capacity": {"a.b/gpu": "2"}}},
    {"apiVersion": "v1", "kind": "Event", **EVENT},
    {"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "é"}, "binaryData": {"b": "/wA="}},
    {"apiVersion": "v1", "kind": "ServiceAccount", "imagePullSecrets": [{"name": "s"}]},
    {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 80}], "sessionAffinity": "ClientIP"}},
    {"apiVersion": "storage.k8s.io/v1", "kind": "CSINode", "spec": {"drivers": [CSI_DRIVER]}},
    {"apiVersion": "v1", "kind": "LimitRange", "spec": {"limits": [{"type": "Container", "max": {"a.b/c": "9"}}]}},
    {"apiVersion": "v1", "kind": "ResourceQuota", "spec": {"hard": {"pods": "99"}, "scopeSelector": SCOPES}},
    {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 0, "description": "low"},
    {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "h", **RUNTIME},
    {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "spec": {"maxUnavailable": 0, "selector": {}}},
    {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "spec": {"renewTime": "2030-01-02T03:04:05.000600Z"}},
]


@pytest.fixture(scope="module")
def call():
    with raw_api() as call:
        call("POST", "/api/v1/namespaces/default/serviceaccounts", {"metadata": {"name": "default"}})
        yield call


def served(call, api_version):
    return [each for each in call("GET", root_of(api_version))[1]["resources"] if "/" not in each["name"]]


def without_nulls(value):
    if isinstance(value, dict):
        return {key: without_nulls(item) for key, item in value.items() if item is not None}
    return [without_nulls(item) for item in value] if isinstance(value, list) else value


def assert_both_encodings_agree(call, path):
    """A controller may write in between, though not every time."""
    for _ in range(20):
        ours, real = decode_body(call("GET", path, accept=MEDIA_TYPE)[1]), call("GET", path)[1]
        if ours["metadata"]["resourceVersion"] == real["metadata"]["resourceVersion"]:
            break
    assert ours == without_nulls(real)


def create(call, obj, name):
    resource = next(each for each in served(call, obj["apiVersion"]) if each["kind"] == obj["kind"])
    path = f"{root_of(obj['apiVersion'])}{'/namespaces/default' * resource['namespaced']}/{resource['name']}"
    code, reply = call("POST", path, obj | {"metadata": obj.get("metadata", {}) | {"name": name}})
    assert code == 201, reply
    return f"{path}/{name}"


@pytest.mark.parametrize("obj", OBJECTS, ids=lambda obj: f"{obj['apiVersion']}/{obj['kind']}")
def test_protobuf_decodes_to_the_servers_json(call, obj):
    assert_both_encodings_agree(call, create(call, obj, f"encoded-{OBJECTS.index(obj)}"))


def test_the_status_of_a_claim(call):
    path = create(call, {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": CLAIM}, "encoded-status")
    device = {"driver": DRIVER, "pool": "p", "device": "d"}
    results = [device | {"request": "a", "adminAccess": False, "tolerations": [TOLERATION]}]
    condition = {"type": "Up", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": TIME}
    status = {
        "allocation": {
            "devices": {"results": results, "config": [CONFIG | {"source": "FromClass"}]},
            "nodeSelector": NODES,
        },
        "reservedFor": [{"apiGroup": "a.b", "resource": "things", "name": "t", "uid": "1"}],
        "devices": [device | {"conditions": [condition], "data": {"a": 1}, "networkData": {"ips": ["192.0.2.1/24"]}}],
    }
    code, reply = call("PATCH", f"{path}/status", {"status": status}, "application/merge-patch+json")
    assert code == 200, reply
    assert_both_encodings_agree(call, path)


def merge_rules(document, kind):
    """How each field merges, by path."""
    schemas = document["components"]["schemas"]

    def walk(schema, path):
        schema = schema.get("allOf", [{}])[0] | schema
        schema = schemas.get(schema.get("$ref", "").rpartition("/")[2], {}) | schema
        is_merged = "merge" in schema.get("x-kubernetes-patch-strategy", "")
        rules = (schema.get(f"x-kubernetes-{name}") for name in ("list-type", "list-map-keys", "map-type"))
        yield path, (is_merged and schema.get("x-kubernetes-patch-merge-key", True), *rules)
        children = {name: schema[name] for name in ("items", "additionalProperties") if name in schema}
        for name, child in (children | schema.get("properties", {})).items():
            yield from walk(child, f"{path}.{name}")

    return dict(walk(next(schema for name, schema in schemas.items() if name.endswith(f".{kind}")), kind))


@pytest.mark.parametrize("api_version", sorted({each["apiVersion"] for each in OBJECTS}))
def test_fields_merge_as_the_server_says(call, api_version):
    group, _, version = api_version.rpartition("/")
    kinds = [each["kind"] for each in served(call, api_version) if kind_layout(api_version, each["kind"])]
    document = v3_document(group, version, [Described(group, version, kind, kind, False) for kind in kinds])
    real_document = call("GET", f"/openapi/v3{root_of(api_version)}")[1]
    assert kinds
    for kind in kinds:
        ours, real = merge_rules(document, kind), merge_rules(real_document, kind)
        assert {path: (ours[path], real[path]) for path in ours.keys() & real.keys() if ours[path] != real[path]} == {}
        if group == "resource.k8s.io":
            assert real.keys() - ours.keys() == set()
