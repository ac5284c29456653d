"""The tables that `model` passes, against a real API server and kubectl."""

import json
import os
import re
import subprocess
import urllib.error
import urllib.request

import pytest

from kubedevice.manifests.pod_fields import unknown_pod_fields
from kubedevice.manifests.pod_templates import BUILT_IN_KINDS
from kubedevice.manifests.yaml_writer import dump_yaml
from kubedevice.model import codec
from kubedevice.model.kinds import KINDS, POLICY_KINDS, STORAGE_KINDS, WORKLOAD_KINDS
from kubedevice.model.problems import ErrorType
from tests.model.objects import claim, resource_slice
from tests.model.spellings import CANONICAL_QUANTITIES, DOCUMENTS, NOT_QUANTITIES, SCALARS
from tests.model.validation.cases import CASES, SAME
from tests.model.validation.release_cases import BY_RELEASE
from tests.support import mutations

pytestmark = pytest.mark.real

BY_NAME = {kind.name: kind for kind in (*KINDS, *POLICY_KINDS, *STORAGE_KINDS, *WORKLOAD_KINDS)}
NAMESPACE = "validation"


def kubectl(*arguments, stdin=None):
    return subprocess.run(["kubectl", *arguments], input=stdin, stdout=subprocess.PIPE, text=True, check=True).stdout


def collection(raw):
    if raw["kind"] in BUILT_IN_KINDS:
        return f"/api/v1/namespaces/{NAMESPACE}/{raw['kind'].lower()}s"
    kind = BY_NAME[raw["kind"]]
    scope = f"/namespaces/{NAMESPACE}" if kind.namespaced else ""
    return f"/{'apis' if kind.group else 'api'}/{raw['apiVersion']}{scope}/{kind.plural}"


@pytest.fixture(scope="module")
def send():
    """Sends JSON as it is and returns the reply, be that an object or a refusal."""
    with subprocess.Popen(["kubectl", "proxy", "--port=0"], stdout=subprocess.PIPE, text=True) as proxy:
        try:
            address = proxy.stdout.readline().split()[-1]
            opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def send(method, path, body=None):
                data = json.dumps(body, separators=(",", ":")).encode() if body else None
                headers = {"Content-Type": "application/json"}
                try:
                    reply = opener.open(urllib.request.Request(f"http://{address}{path}", data, headers, method=method))
                except urllib.error.HTTPError as refusal:
                    reply = refusal
                with reply:
                    return json.load(reply)

            send("POST", "/api/v1/namespaces", {"metadata": {"name": NAMESPACE}})
            # Pods are refused until it exists, and the controller that makes it may be slow.
            send("POST", f"/api/v1/namespaces/{NAMESPACE}/serviceaccounts", {"metadata": {"name": "default"}})
            send("POST", collection(claim()), claim() | {"metadata": {"name": "stored"}})
            yield send
        finally:
            proxy.terminate()


def dry_run(send, raw):
    if "status" not in raw:
        return send("POST", f"{collection(raw)}?dryRun=All", raw)
    path = f"{collection(raw)}/stored"
    return send("PUT", f"{path}/status?dryRun=All", send("GET", path) | {"status": raw["status"]})


@pytest.mark.parametrize("name", CASES)
def test_rule(send, name):
    case = CASES[name]
    expected = case.field if case.real == SAME else case.real
    reply = dry_run(send, case.raw)
    if expected is None:
        assert reply["kind"] == case.raw["kind"], reply["message"]
        return
    assert reply.get("reason") == "Invalid"
    # We go one step further where that gives a better line: to the map key, or the name that is repeated.
    near = {expected, re.sub(r"(\[[^]]*\]|\.name)$", "", expected)}
    assert near & {cause["field"] for cause in reply["details"]["causes"]}, reply["message"]


@pytest.mark.parametrize("name", BY_RELEASE)
def test_what_only_some_releases_take(send, name):
    raw, refusing, _ = BY_RELEASE[name]
    reply = send("POST", f"{collection(raw)}?dryRun=All&fieldValidation=Strict", raw)
    assert (reply.get("reason") in ("Invalid", "BadRequest")) == (34 in refusing), reply
    assert 34 in refusing or reply["kind"] == raw["kind"]


def refused_fields(send, raw):
    return mutations.refused_fields(send("POST", f"{collection(raw)}?dryRun=All&fieldValidation=Strict", raw))


def test_mutations(send):
    """Set MUTATIONS for a longer run."""
    differences = []
    for seed in range(int(os.environ.get("MUTATIONS", "600"))):
        raw, changes = mutations.mutated(seed)
        ours, theirs = mutations.our_fields(raw), refused_fields(send, raw)
        if not mutations.agree(ours, theirs):
            differences.append((seed, raw["kind"], changes, ours, theirs))
    assert differences == []


def test_the_recorded_answers_are_the_server_s(send):
    rows = mutations.recorded()
    assert [refused_fields(send, raw) for _, raw in rows] == [fields for fields, _ in rows]


def with_capacity(text):
    return resource_slice(devices=[{"name": "a", "capacity": {"c": {"value": text}}}])


@pytest.mark.parametrize(("text", "canonical"), CANONICAL_QUANTITIES.items())
def test_canonical_quantity(send, text, canonical):
    assert dry_run(send, with_capacity(text))["spec"]["devices"][0]["capacity"]["c"]["value"] == canonical


@pytest.mark.parametrize("text", NOT_QUANTITIES)
def test_not_a_quantity(send, text):
    assert dry_run(send, with_capacity(text)).get("reason") == "BadRequest"


def as_kubectl_reads(value_text):
    document = f"apiVersion: example.com/v1\nkind: Any\nmetadata: {{name: a}}\nvalue:\n{value_text}"
    return json.loads(kubectl("label", "--local", "-f", "-", "-o", "json", "a=b", stdin=document))["value"]


def test_scalars():
    values = as_kubectl_reads("".join(f"- {text}\n" for text in SCALARS))
    assert {text: repr(value) for text, value in zip(SCALARS, values, strict=True)} == {
        text: repr(value) for text, value in SCALARS.items()
    }


def test_documents():
    values = as_kubectl_reads("".join(f"- {text}\n" for text, _ in DOCUMENTS.values()))
    assert values == [value for _, value in DOCUMENTS.values()]


def test_kubectl_reads_back_the_strings_that_we_write():
    assert as_kubectl_reads(dump_yaml(list(SCALARS))) == list(SCALARS)


@pytest.mark.parametrize("name", BY_NAME)
def test_no_real_field_is_unknown(send, name):
    kind = BY_NAME[name]
    path = f"apis/{kind.group}" if kind.group else "api"
    version = "v1alpha3" if name == "DeviceTaintRule" else "v1"
    schemas = send("GET", f"/openapi/v3/{path}/{version}")["components"]["schemas"]

    def every_field(schema):
        if reference := schema.get("allOf", [schema])[0].get("$ref"):
            return every_field(schemas[reference.rpartition("/")[2]])
        if "items" in schema:
            return [every_field(schema["items"])]
        if "additionalProperties" in schema:
            return {"key": every_field(schema["additionalProperties"])}
        return {name: every_field(each) for name, each in schema.get("properties", {}).items()}

    raw = every_field(schemas[f"io.k8s.api.{kind.group.partition('.')[0] or 'core'}.{version}.{name}"])
    raw |= {"apiVersion": kind.api_version(version), "kind": name}
    assert raw["metadata"]["ownerReferences"]
    assert unknown_pod_fields(raw) == []
    assert [each.field for each in codec.parse(kind.type, raw)[1] if each.reason is ErrorType.UNKNOWN_FIELD] == []
