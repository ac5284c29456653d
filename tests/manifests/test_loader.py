import json

import pytest
from msgspec import Raw
from msgspec.structs import fields

from kubedevice.cel import check_selector
from kubedevice.manifests.files import decode_file
from kubedevice.manifests.findings import describe
from kubedevice.manifests.json_items import JsonItemReader
from kubedevice.manifests.loader import read_manifests
from kubedevice.manifests.yaml_writer import dump_yaml
from kubedevice.model.codec import decode_noting_unknown
from kubedevice.model.core import Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.problems import InputError, required
from kubedevice.model.versions import convert
from tests.model.objects import as_list, claim, errors, manifest, pod, read, resource, resource_slice, warnings
from tests.model.validation.cases import (
    CASES,
    WRONG_SHAPES,
    allocated,
    attribute,
    cel,
    claim_requesting,
    consumers,
    device,
)


def stream(*documents):
    return "---\n".join(map(dump_yaml, documents))


def named(raw, **metadata):
    return raw | {"metadata": metadata}


def names(manifests):
    return [each.object.full_name for each in manifests.items]


A, B = named(pod(), name="a"), named(pod(), name="b")
FORMS = {
    "documents": stream(None, A, B),
    "YAML List": stream(as_list(A, B)),
    "JSON List": as_list(A, B),
    "List in a List": as_list(A, as_list(B), as_list() | {"items": None}),
    "JSON values": json.dumps(A) + json.dumps(B),
    "typed list": as_list(A, {"metadata": B["metadata"], "spec": B["spec"]}) | {"kind": "PodList"},
    "among foreign kinds": stream(A, manifest("v1", "Endpoints", {}), manifest("example.com/v1", "Pod", 1), B),
    "given twice": stream(A, B, A),
}


@pytest.mark.parametrize("content", FORMS.values(), ids=FORMS)
def test_form(content):
    manifests = read(content)
    assert (names(manifests), manifests.findings) == (["default/a", "default/b"], [])


def test_names_and_namespaces():
    made = named(pod(), generateName="x-")
    content = as_list(
        named(pod(), name="x-1"),
        made,
        made,
        named(pod(), name="a", namespace="own"),
        named(resource_slice(), name="s", namespace="no"),
    )
    manifests = read_manifests([decode_file("in", json.dumps(content).encode())], check_selector, "team")
    assert names(manifests) == ["team/x-1", "team/x-0", "team/x-2", "own/a", "s"]


ERRORS = {
    "text": ("hello", '1: expected a Kubernetes object with apiVersion and kind, got "hello"'),
    "mistyped header": ("apiversion: v1\nkind: Pod", '1: apiVersion: Required value; found "apiversion" instead'),
    "number as a kind": ("apiVersion: v1\nkind: 1", "1: kind: expected a string"),
    "mistyped kind": ("apiVersion: v1\nkind: pod", '2: pod: kind: unknown kind; did you mean "Pod"?'),
    "unknown version": (
        "kind: DeviceClass\napiVersion: resource.k8s.io/v2",
        '2: DeviceClass: apiVersion: "resource.k8s.io/v2" is not supported',
    ),
    "items that are no list": ("apiVersion: v1\nkind: List\nitems: 1", "3: List: items: expected a list"),
    "rule": (
        stream(claim_requesting(count=-1)),
        '11: ResourceClaim "sample": spec.devices.requests[0].exactly.count: Invalid',
    ),
    "rule in v1beta1": (
        stream(convert(claim_requesting(count=-1), "v1beta1")),
        '10: ResourceClaim "sample": spec.devices.requests[0].count: Invalid',
    ),
    "selector": (
        stream(claim_requesting(selectors=cel("1 +"))),
        '13: ResourceClaim "sample": spec.devices.requests[0].exactly.selectors[0].cel.expression: ',
    ),
    "unknown field": (
        stream(claim(request=[])),
        '11: ResourceClaim "sample": spec.devices.request: unknown field; did',
    ),
    "mistyped pod field": (stream(pod(nodename="a")), '9: Pod "sample": spec.nodename: unknown field; did'),
    "item of a JSON List": (
        json.dumps(as_list(pod(nodeName="A")), indent=1),
        '18: Pod "sample": spec.nodeName: Invalid',
    ),
}


@pytest.mark.parametrize(("content", "message"), ERRORS.values(), ids=ERRORS)
def test_error(content, message):
    [error] = errors(content)
    assert error.startswith(f"in.yaml:{message}")


STORED = [named(resource_slice(newer=1), name=name, resourceVersion="7") for name in "ab"]
WARNINGS = {
    "field of a newer server, once": (stream(*STORED), "spec.newer: unknown field, ignored", 2),
    "pod field that may be new": (stream(pod(quantumMode=True)), "spec.quantumMode: unknown field, ignored", 1),
    "foreign workload": (stream(manifest("a.io/v1", "Runner", {"jobs": [pod()]})), "cannot expand it to pods", 0),
    "namesake": (stream(pod(), pod(nodeName="a")), "replaces the one of that name in in.yaml", 1),
}


@pytest.mark.parametrize(("content", "message", "kept"), WARNINGS.values(), ids=WARNINGS)
def test_warning(content, message, kept):
    [warning] = warnings(content)
    assert warning.endswith(message)
    assert (errors(content), len(read(content).items)) == ([], kept)


def test_a_dump_may_lack_the_uids_of_consumers():
    assert errors(allocated(reservedFor=consumers(""))) == []


def test_every_finding_is_collected():
    texts = {"a": "a: [", "b": stream(resource_slice(driver="", nodeName="A"), A, pod(containers=[]))}
    manifests = read_manifests([decode_file(name, text.encode()) for name, text in texts.items()], check_selector)
    assert [line.split(": ")[0] for line in describe(manifests.findings)] == ["a:2", "b:6", "b:11", "b:27"]
    assert names(manifests) == ["default/a"]
    with pytest.raises(InputError, match=r"(?s)^a:2: invalid YAML.*3 more"):
        manifests.raise_first_error()


def test_a_later_finding_names_the_field_as_written():
    [found] = read(stream(convert(claim_requesting(adminAccess=True), "v1beta1"))).items
    finding = found.finding(required(("spec", "devices", "requests", 0, "exactly", "adminAccess")))
    assert describe([finding]) == [
        'in.yaml:10: ResourceClaim "sample": spec.devices.requests[0].adminAccess: Required value'
    ]


DAMAGED = {
    "spec.devices[0].attributes.a.string": attribute(string="é"),
    "spec.config[0].opaque.parameters.\ufffd": resource(
        "DeviceClass", {"config": [{"opaque": {"driver": "a", "parameters": {"é": 1}}}]}
    ),
}


@pytest.mark.parametrize("write", [dump_yaml, lambda raw: json.dumps(as_list(raw), ensure_ascii=False)])
@pytest.mark.parametrize(("field", "raw"), DAMAGED.items())
def test_a_changed_value_is_refused(write, field, raw):
    [error] = errors(write(raw).encode("latin-1"))
    assert f": {field}: " in error
    assert error.endswith("save the file as UTF-8")


def test_comments_and_skipped_objects_may_hold_anything():
    text = f"# é\n{dump_yaml(pod())}---\n{{apiVersion: v1, kind: ConfigMap, data: {{a: é}}}}"
    manifests = read(text.encode("latin-1"))
    assert (len(manifests.items), manifests.findings) == (1, [])


def test_a_replacement_character_that_was_written_stays():
    assert errors(dump_yaml(attribute(string="\ufffd"))) == []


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


def stored(raw, name="sample", **metadata):
    return raw | {"metadata": raw["metadata"] | {"name": name, "resourceVersion": "1", **metadata}}


def replica(name, token, **spec):
    volumes = [{"name": "data", "emptyDir": {}}, {"name": token, "projected": {}}, *spec.pop("volumes", ())]
    container = {"name": "a", "volumeMounts": [{"name": token}], **spec.pop("container", {})}
    return stored(pod(containers=[container], volumes=volumes, **spec), name, labels={"app": "a"})


TOKEN = "kube-api-access-b2c4d"
STORED = [
    *(stored(raw) for raw in ITEMS if isinstance(raw, dict) and isinstance(raw.get("metadata"), dict)),
    *(replica("a", token) for token in (TOKEN, "kube-api-access-B2C4D", "kube-api-access-xxxxx", 7)),
    *(replica("a", TOKEN, volumes=[{"name": name}]) for name in (TOKEN, "kube-api-access-xxxxx", "data")),
    *(replica("a", TOKEN, nodeName=name) for name in ("a", "", "A", None, 1)),
    *(replica("a", TOKEN, affinity=each) for each in ({}, [], None, {"newer": {}}, {"nodeAffinity": {"newer": 1}})),
    *(replica("a", TOKEN, container=each) for each in ({"newer": 1}, {"resources": {"newer": 1}}, {'"': 1})),
    replica("a", TOKEN) | {"status": {"conditions": [{"lastTransitionTime": None}]}},
    stored(pod(containers={"name": "a"})),
    stored(pod(), managedFields=[{"manager": "a", "fieldsV1": {"f:spec": {}}}]),
    stored(pod(), managedFields=[{"newer": 1}]),
    stored(pod(), managedFields=[1]),
    stored(pod(), **{each.encode_name: each.name.replace("_", "") for each in fields(ObjectMeta) if each.type is str}),
    stored(pod(), generation=1, deletionGracePeriodSeconds=2, finalizers=["a"], ownerReferences=[{"name": "b"}]),
    stored(pod(), labels={"a": "b"}, annotations={"C": "d"}),
    stored(pod(), annotations={"not valid": ""}),
    stored(claim()) | {"status": {"deallocationRequested": True, "allocation": {"controller": "a.example.com"}}},
]


def test_a_stored_item_reads_as_it_does_alone():
    for raw in STORED:
        twins = raw, stored(raw, "twin")
        assert outcome(json.dumps(as_list(*twins))) == outcome("\n---\n".join(map(json.dumps, twins))), raw


def test_a_listed_pod_reads_as_the_client_would_decode_it():
    reader, taken = JsonItemReader(check_selector), []
    for raw in (each for each in STORED * 2 if each["kind"] == "Pod"):
        listed = {key: value for key, value in raw.items() if key not in ("apiVersion", "kind")}
        if found := reader.read_listed_pod(Raw(json.dumps(listed))):
            meta = {key: value for key, value in raw["metadata"].items() if key != "managedFields"}
            assert found == decode_noting_unknown(Pod, raw | {"metadata": meta}), raw
            taken.append(raw)
    assert replica("a", TOKEN, container={"newer": 1}) in taken


@pytest.mark.parametrize("newer", [{}, {"newer": 1}, {"container": {"newer": 1}}])
def test_stored_replicas_share_what_they_have_in_common(newer):
    replicas = [replica(name, f"kube-api-access-{name * 5}", nodeName=name, **newer) for name in "bcd"]
    manifests = read(as_list(*replicas))
    _, one, other = (each.object for each in manifests.items)
    assert (other.spec.node_name, other.spec.volumes[1].name) == ("d", "kube-api-access-ddddd")
    assert one.spec.containers is other.spec.containers
    assert one.metadata.labels is other.metadata.labels
    assert len(manifests.findings) == len(newer)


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
