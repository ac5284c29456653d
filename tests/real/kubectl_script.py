"""One script of kubectl commands, for each kind that a release serves."""

import json
from collections.abc import Iterator
from typing import NamedTuple

NAMESPACE = "script"
DRIVER = "dice.example.com"
_BEST_VERSION = {30: "v1alpha2", 31: "v1alpha3", 32: "v1beta1", 33: "v1beta2", 34: "v1"}


class Step(NamedTuple):
    command: str
    """Split at spaces."""
    input: object = None
    shows: str = "text"
    """How the output is compared: `text`, `json`, `table`, or by its `headings` or `fields`."""


class Sample(NamedTuple):
    valid: dict
    invalid: dict
    """A merge patch that spoils it."""
    change: dict | None = None
    """A merge patch, which may well be refused."""
    status: dict | None = None


def _object(api_version, kind, name="sample", **fields):
    return {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, **fields}


def pod_spec(release, **more):
    source = {"resourceClaimName": "absent"}
    resources = {"claims": [{"name": "die"}], "limits": {"cpu": "500m", "example.com/die": "1"}}
    return {
        "containers": [{"name": "main", "image": "busybox:1", "resources": resources, "ports": [{"containerPort": 1}]}],
        "resourceClaims": [{"name": "die", **({"source": source} if release == 30 else source)}],
        "automountServiceAccountToken": False,
        "schedulerName": "nobody",
        **more,
    }


def _core(release):
    def template(**more):
        return {"metadata": {"labels": {"app": "a"}}, "spec": pod_spec(release, **more)}

    involved = {"apiVersion": "v1", "kind": "Pod", "namespace": NAMESPACE, "name": "other"}
    return [
        Sample(
            _object("v1", "Node"),
            {"spec": {"taints": [{"key": "a", "effect": "No"}]}},
            {"spec": {"unschedulable": True}},
        ),
        Sample(
            _object("v1", "Pod", spec=pod_spec(release)),
            {"spec": {"containers": [{"name": "Bad", "image": "a"}]}},
            {"spec": {"hostname": "other"}},
            {"phase": "Running"},
        ),
        Sample(_object("v1", "ConfigMap", data={"a": "b"}), {"metadata": {"name": "Bad"}}, {"data": {"a": 1}}),
        Sample(
            _object("v1", "Event", involvedObject=involved, reason="Rolled", message="Six", type="Normal"),
            {"metadata": {"labels": {"a": "b c"}}},
            {"count": 2},
        ),
        Sample(
            _object("coordination.k8s.io/v1", "Lease", spec={"holderIdentity": "a"}),
            {"metadata": {"finalizers": ["example.com/a b"]}},
            {"spec": {"renewTime": "2026-01-01T00:00:00.000000Z"}},
        ),
        Sample(
            _object(
                "apps/v1",
                "Deployment",
                spec={"replicas": 0, "paused": True, "selector": {"matchLabels": {"app": "a"}}, "template": template()},
            ),
            {"spec": {"selector": {"matchLabels": {"app": "b"}}}},
            {"spec": {"selector": None}},
        ),
        Sample(
            _object("batch/v1", "Job", spec={"parallelism": 0, "template": template(restartPolicy="Never")}),
            {"spec": {"parallelism": -1}},
            {"spec": {"template": {"spec": {"hostname": "other"}}}},
        ),
    ]


def _structured(release):
    version = f"resource.k8s.io/{_BEST_VERSION[release]}"

    def claim_spec(**wish):
        wish = {"deviceClassName": DRIVER, **wish}
        return {"devices": {"requests": [{"name": "die", **({"exactly": wish} if release > 32 else wish)}]}}

    def slice_spec(**more):
        device = {"attributes": {"sides": {"int": 6}}, "capacity": {"rolls": {"value": "2k"} if release > 31 else "2k"}}
        device = {"name": "die-0", **(device | more if release > 32 else {"basic": device | more})}
        return {
            "driver": DRIVER,
            "nodeName": "n",
            "pool": {"name": "n", "generation": 0, "resourceSliceCount": 1},
            "devices": [device],
        }

    results = [{"request": "die", "driver": DRIVER, "pool": "n", "device": "die-0"}]
    taint = {"key": "example.com/broken", "effect": "NoSchedule"}
    samples = [
        Sample(
            _object(version, "DeviceClass", spec={"selectors": [{"cel": {"expression": "true"}}]}),
            {"spec": {"selectors": [{"cel": {"expression": "1 +"}}]}},
            {
                "spec": {
                    "selectors": None,
                    "extendedResourceName": "example.com/die",
                    "suitableNodes": {"nodeSelectorTerms": [{}]},
                }
            },
        ),
        Sample(
            _object(version, "ResourceClaim", spec=claim_spec()),
            {"spec": claim_spec(count=-1, allocationMode="ExactCount")},
            {"spec": claim_spec(count=2)},
            {"allocation": {"devices": {"results": results}}},
        ),
        Sample(
            _object(version, "ResourceClaimTemplate", spec={"spec": claim_spec()}),
            {"spec": {"spec": claim_spec(allocationMode="Some")}},
            {"spec": {"spec": {"controller": DRIVER}}},
        ),
        Sample(
            _object(version, "ResourceSlice", spec=slice_spec()),
            {"spec": {"pool": {"resourceSliceCount": 0}, "driver": "a b"}},
            {"spec": slice_spec(taints=[taint]) | {"nodeName": "other"}},
        ),
    ]
    rule = _object("resource.k8s.io/v1alpha3", "DeviceTaintRule", spec={"deviceSelector": {}, "taint": taint})
    if release >= 33:
        samples.append(Sample(rule, {"spec": {"taint": {"key": "a b"}}}, {"spec": {"taint": {"value": "a"}}}))
    return samples


def _of_1_30():
    version, spec = "resource.k8s.io/v1alpha2", {"resourceClassName": "absent"}
    origin = {"apiGroup": DRIVER, "kind": "Config", "name": "a"}

    def requests(selector):
        vendor = {"vendorParameters": {"a": 1}}
        return [{"driverName": DRIVER, "requests": [{"namedResources": {"selector": selector}} | vendor]} | vendor]

    instances = [{"name": "die-0", "attributes": [{"name": "sides", "int": 6}]}]
    return [
        Sample(
            _object(version, "ResourceClass", driverName=DRIVER, structuredParameters=True),
            {"driverName": "a b"},
            {"driverName": "other.example.com"},
        ),
        Sample(
            _object(version, "ResourceClaim", spec=spec),
            {"spec": {"allocationMode": "Later"}},
            {"spec": {"resourceClassName": "other"}},
            {"driverName": DRIVER, "allocation": {"shareable": True}},
        ),
        Sample(
            _object(version, "ResourceClaimTemplate", spec={"spec": spec}),
            {"spec": {"spec": {"resourceClassName": "A"}}},
        ),
        Sample(
            _object(version, "ResourceClaimParameters", generatedFrom=origin, driverRequests=requests("true")),
            {"driverRequests": requests("1 +")},
            {"shareable": True},
        ),
        Sample(
            _object(
                version, "ResourceClassParameters", vendorParameters=[{"driverName": DRIVER, "parameters": {"a": 1}}]
            ),
            {"vendorParameters": [{"driverName": "a b"}]},
            {"generatedFrom": origin | {"namespace": "a"}},
        ),
        Sample(
            _object(version, "ResourceSlice", nodeName="n", driverName=DRIVER, namedResources={"instances": instances}),
            {"namedResources": {"instances": instances * 2}},
            {"nodeName": "other", "driverName": "other.example.com"},
        ),
    ]


def samples(release) -> list[Sample]:
    context = _object(f"resource.k8s.io/{_BEST_VERSION[release]}", "PodSchedulingContext", spec={"selectedNode": "n"})
    status = {"resourceClaims": [{"name": "die", "unsuitableNodes": ["n"]}]}
    classic = [Sample(context, {"spec": {"potentialNodes": ["n", "n"]}}, {"spec": {"selectedNode": "m"}}, status)]
    return _core(release) + (_of_1_30() if release == 30 else _structured(release)) + classic * (release <= 31)


def merged(obj, patch):
    if not isinstance(patch, dict) or not isinstance(obj, dict):
        return patch
    return obj | {key: merged(obj.get(key), value) for key, value in patch.items()}


def _compact(value):
    return json.dumps(value, separators=(",", ":"))


def steps(release) -> Iterator[Step]:
    """Most commands take all kinds at once, since it is starting kubectl that takes the time."""
    everything = samples(release)
    kinds = ",".join(each.valid["kind"].lower() for each in everything)

    def each_with(patch):
        return [merged(each.valid, patch) for each in everything]

    def labelled(**labels):
        return each_with({"metadata": {"labels": {"script": "yes", **labels}}})

    yield Step("api-resources --api-group=resource.k8s.io -o wide", shows="table")
    yield Step("create -f -", [merged(each.valid, each.invalid) for each in everything])
    yield Step("create -f -", each_with({"colour": "red"}))
    yield Step("create --validate=warn --dry-run=server -o json -f -", each_with({"colour": "red"}), "json")
    yield Step("apply -f -", [{"apiVersion": "v1", "kind": "List", "items": labelled(old="1")}])
    yield Step("create -f -", labelled())
    yield Step("apply -f -", labelled(side="client"))
    yield Step(f"get {kinds} -l script -o json", shows="json")
    yield Step(f"label {kinds} -l script owner=first")
    yield Step("apply --server-side -f -", labelled(side="server", owner="second"))
    yield Step("apply --server-side --force-conflicts -f -", labelled(side="server", owner="second"))
    yield Step("apply --server-side -f -", labelled(side="server"))
    for each in everything:
        kind = each.valid["kind"].lower()
        if each.change:
            yield Step(f"patch {kind} sample --type=merge -p {_compact(each.change)}")
        if each.status:
            yield Step(f"patch {kind} sample --subresource=status -p {_compact({'status': each.status})}")
    operations = [{"op": "add", "path": "/metadata/finalizers", "value": ["example.com/keep"]}]
    yield Step(f"patch resourceclaim sample --type=json -p {_compact(operations)}")
    yield Step(f"get {kinds} -l script -o wide --chunk-size=1", shows="table")
    yield Step(f"get {kinds} -l script -o json", shows="json")
    if release >= 33:
        yield Step(
            "get resourceslices.v1beta1.resource.k8s.io,resourceclaims.v1beta1.resource.k8s.io -o json", shows="json"
        )
    yield Step("get resourceslices --field-selector colour=red")
    yield Step("get resourceclaims -w --request-timeout=1s", shows="table")
    yield Step(f"describe {kinds} -l script", shows="headings")
    yield Step("explain resourceclaim.spec" + " --recursive" * (release == 34), shows="fields")
    parts = "resourceclaim.status", "resourceslice.spec", "deviceclass.spec", "devicetaintrule.spec"
    for part in parts if release == 34 else ():
        yield Step(f"explain {part} --recursive", shows="fields")
    yield Step("wait resourceclaim sample --for=jsonpath={.metadata.labels.side}=server")
    yield Step("scale deployment sample --replicas=2")
    yield Step("get deployment sample --subresource=scale -o json", shows="json")
    container = {"name": "main", "image": "busybox", "resources": {"limits": {"cpu": 0.5, "memory": "1024Mi"}}}
    pod = _object("v1", "Pod", "defaulted", spec=pod_spec(release, containers=[container]))
    yield Step("create --dry-run=server -o json -f -", [pod], "json")
    yield Step("create configmap typed --from-literal=a=b -o json", shows="json")
    yield Step("delete --wait=false -f -", labelled())
    yield Step("get resourceclaims", shows="table")
    yield Step(
        'patch resourceclaim sample -p {"metadata":{"$deleteFromPrimitiveList/finalizers":["example.com/keep"]}}'
    )
    yield Step("delete -f -", labelled())
