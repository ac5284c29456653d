"""Paging, tables, patches and the core kinds. tests/real/test_kubectl.py compares much of it with the real server."""

import json

import pytest

from kubedevice.apiserver.kinds.columns import duration
from kubedevice.apiserver.kinds.resources import RESOURCES
from kubedevice.apiserver.raw import at
from kubedevice.apiserver.views import View
from kubedevice.model.releases import RELEASES
from tests.apiserver.raw_api import CORE, in_loop, serving

MAPS, PODS = f"{CORE}/configmaps", f"{CORE}/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"
APPLY = "application/apply-patch+yaml"
TABLE = "application/json;as=Table;v=v1;g=meta.k8s.io"
POD_SPEC = {"containers": [{"name": "main", "image": "busybox"}]}
TEMPLATE = {"metadata": {"labels": {"app": "a"}}, "spec": POD_SPEC}


@in_loop
async def test_pages_show_one_moment_until_it_is_forgotten():
    async with serving(history=4) as api:
        for name in "abde":
            await api.create(MAPS, name)
        first = await api.ok("GET", f"{MAPS}?limit=2")
        await api.create(MAPS, "c")
        await api.ok("DELETE", f"{MAPS}/d")
        await api.patch(f"{MAPS}/e", {"data": {"a": "b"}})
        following = f"{MAPS}?limit=2&continue={first['metadata']['continue']}"
        second = await api.ok("GET", following)
        assert [(x["metadata"]["name"], x.get("data")) for x in second["items"]] == [("d", None), ("e", None)]
        assert second["metadata"] == {"resourceVersion": first["metadata"]["resourceVersion"]}
        await api.ok("DELETE", MAPS)
        assert (await api.send("GET", following)).body["reason"] == "Expired"
        assert (await api.send("GET", f"{MAPS}?continue=é")).code == 400


@pytest.mark.parametrize(
    ("accept", "kind"),
    [
        ("application/vnd.kubernetes.protobuf, */*", "NamespaceList"),
        (f"application/json;as=Table;v=v9;g=meta.k8s.io,{TABLE}", "Table"),
        ("application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1", "PartialObjectMetadataList"),
        ("text/html", "Status"),
    ],
)
@in_loop
async def test_the_accept_header_chooses_the_form(api, accept, kind):
    assert (await api.send("GET", "/api/v1/namespaces", Accept=accept)).body["kind"] == kind


@in_loop
async def test_a_watched_table_has_its_headings_once(api):
    async with api.session.get("/api/v1/namespaces?watch=1&includeObject=Object", headers={"Accept": TABLE}) as reply:
        first, second = [json.loads(await reply.content.readline())["object"] for _ in range(2)]
    assert (len(first["columnDefinitions"]), second["columnDefinitions"]) == (3, None)
    assert (first["rows"][0]["cells"][:2], first["rows"][0]["object"]["kind"]) == (["default", "Active"], "Namespace")


@pytest.mark.parametrize("junk", [None, 5, "x", [5], {"conditions": 5, "selector": 5, "containers": 5}])
def test_every_table_can_show_whatever_a_dump_holds(junk):
    text = json.dumps({"kind": "", "metadata": {"name": "a"}, "spec": junk, "status": junk, "data": junk}).encode()
    for resource in RESOURCES:
        table = json.loads(View(resource, resource.kind, "v1", RELEASES[34], "Table").one(text))
        assert len(table["rows"][0]["cells"]) == len(resource.columns)


def test_ages():
    seconds = (-5, 0, 119, 120, 200, 2700, 14_700, 72_000, 266_400, 900_000, 63_158_400)
    assert " ".join(map(duration, seconds)) == "<invalid> 0s 119s 2m 3m20s 45m 4h5m 20h 3d2h 10d 2y1d"


@in_loop
async def test_apply_creates_from_yaml_and_guards_what_others_own(api):
    def config(value):
        return f"apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata: {{key: {value}}}".encode()

    created = await api.send("PATCH", f"{MAPS}/a?fieldManager=first", config("one"), APPLY)
    assert created.code == 201
    assert await api.ok("PATCH", f"{MAPS}/a?fieldManager=first", config("one"), APPLY) == created.body
    assert (await api.send("PATCH", f"{MAPS}/a?fieldManager=second", config("two"), APPLY)).fields == [".data.key"]
    assert (await api.send("PATCH", f"{MAPS}/a", config("two"), APPLY)).fields == ["fieldManager"]
    forced = await api.ok("PATCH", f"{MAPS}/a?fieldManager=second&force=true", config("two"), APPLY)
    assert [each["manager"] for each in forced["metadata"]["managedFields"]] == ["second"]


@pytest.mark.parametrize(
    ("media_type", "patch", "code"),
    [
        ("json-patch+json", [{"op": "add", "path": "/metadata/labels", "value": {"a": "b"}}], 200),
        ("json-patch+json", [{"op": "test", "path": "/kind", "value": "Node"}], 422),
        ("json-patch+json", {}, 400),
        ("merge-patch+json", [], 400),
        ("merge-patch+json", {"metadata": None}, 400),
        ("merge-patch+json", {"spec": {"containers": [{"name": "main", "command": "sleep"}]}}, 422),
        ("strategic-merge-patch+json", {"spec": {"containers": [{"name": "main", "image": "other"}]}}, 200),
        ("strategic-merge-patch+json", {"spec": {"containers": [{"name": "second", "image": "other"}]}}, 422),
        ("apply-patch+yaml", b"a: [", 400),
        ("apply-patch+yaml", b"", 400),
        ("other+json", {}, 415),
    ],
)
@in_loop
async def test_patches_of_a_pod(api, media_type, patch, code):
    await api.create(PODS, "a", spec=POD_SPEC)
    assert (await api.send("PATCH", f"{PODS}/a?fieldManager=m", patch, f"application/{media_type}")).code == code


@in_loop
async def test_patches_cannot_grow_an_object_past_the_limit(api):
    await api.create(MAPS, "a", data={"a": "x" * (2 << 20)})
    assert (await api.patch(f"{MAPS}/a", {"data": {"b": "x" * (2 << 20)}})).code == 413


@in_loop
async def test_a_protobuf_body_is_taken(api):
    body = b"k8s\0\x0a\x0f\x0a\x02v1\x12\x09ConfigMap\x12\x05\x0a\x03\x0a\x01a"
    for content, code in ((body, 201), (body[:-1], 400), (body + bytes(3 << 20), 413)):
        assert (await api.send("POST", MAPS, content, "application/vnd.kubernetes.protobuf")).code == code
    assert await api.names(MAPS) == ["a"]


@in_loop
async def test_fields_of_a_pod_that_the_model_lacks_are_checked_too(api):
    container = {"name": "main", "image": "app", "comand": ["sleep"], "resources": {"limits": {"example.com/die": 1}}}
    reply = await api.send("POST", PODS, {"metadata": {"name": "a"}, "spec": {"containers": [container]}})
    assert reply.warnings == [r'299 - "unknown field \"spec.containers[0].comand\""']
    [stored] = reply.body["spec"]["containers"]
    assert ("comand" in stored, stored["resources"]["requests"]) == (False, {"example.com/die": "1"})
    assert (await api.send("POST", PODS, {"spec": POD_SPEC | {"hostNetwork": "yes"}})).code == 400


@in_loop
async def test_a_pod_from_a_later_release_s_dump_can_be_labelled(api):
    spec = POD_SPEC | {"workloadRef": {"name": "w"}}
    api.server.restore({"kind": "Pod", "metadata": {"name": "a"}, "spec": spec})
    assert (await api.patch(f"{PODS}/a", {"metadata": {"labels": {"a": "b"}}})).body["spec"] == spec


@in_loop
async def test_a_deployment_scales(api):
    await api.create(DEPLOYMENTS, "a", spec={"selector": {"matchLabels": {"app": "a"}}, "template": TEMPLATE})
    scale = await api.ok("GET", f"{DEPLOYMENTS}/a/scale")
    assert (scale["spec"], scale["status"]) == ({"replicas": 1}, {"replicas": 0, "selector": "app=a"})
    await api.ok("PUT", f"{DEPLOYMENTS}/a/scale", scale | {"spec": {}})
    assert (await api.send("PUT", f"{DEPLOYMENTS}/a/scale", scale)).code == 409
    assert (await api.patch(f"{DEPLOYMENTS}/a/scale", {"spec": {"replicas": -1}})).fields == ["spec.replicas"]
    await api.patch(f"{DEPLOYMENTS}/a/scale", {"spec": {"replicas": 3}})
    stored = await api.ok("GET", f"{DEPLOYMENTS}/a")
    assert (at(stored, "spec.replicas"), at(stored, "metadata.generation")) == (3, 3)


@in_loop
async def test_any_kind_can_be_made_from_almost_nothing_or_says_why_not(api):
    for resource in RESOURCES:
        kind = resource.kind
        root = f"/apis/{kind.api_version()}" if kind.group else "/api/v1"
        path = f"{root}{'/namespaces/default' * kind.namespaced}/{kind.plural}"
        for body in ({}, {"spec": None}, {"spec": {"template": {}}}, {"spec": []}, {"status": 5}):
            reply = await api.send("POST", path, {"metadata": {"generateName": "a-"}} | body)
            assert reply.code in (201, 400, 404, 422), (path, body)
            if reply.code == 201:
                await api.ok("PUT", f"{path}/{reply.body['metadata']['name']}", reply.body)
