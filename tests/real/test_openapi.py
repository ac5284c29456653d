"""Real kubectl against the OpenAPI documents, patches and protobuf, behind the least server that it accepts."""

import json
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest

from kubedevice.apiserver import openapi, patching, protobuf
from kubedevice.apiserver.openapi import Described
from tests.apiserver.patch_cases import NOW, PATCHERS, box
from tests.support.raw_api import root_of

pytestmark = pytest.mark.real
RESOURCES = {
    "v1": Described("", "v1", "Pod", "pods", True, ("status", "binding")),
    "apps/v1": Described("apps", "v1", "Deployment", "deployments", True),
    "batch/v1": Described("batch", "v1", "Job", "jobs", True),
    "resource.k8s.io/v1beta1": Described("resource.k8s.io", "v1beta1", "ResourceSlice", "resourceslices", False),
}


def documents():
    groups = [
        {"name": each.group, "versions": [{"groupVersion": name, "version": each.version}]}
        for name, each in RESOURCES.items()
        if each.group
    ]
    found = {"/api": {"versions": ["v1"]}, "/apis": {"groups": groups}}
    found |= {"/openapi/v2": openapi.v2_protobuf(), "/openapi/v3": openapi.v3_index(RESOURCES.values())}
    for name, each in RESOURCES.items():
        resource = {"name": each.plural, "kind": each.kind, "namespaced": each.namespaced, "verbs": ["get"]}
        found[root_of(name)] = {"groupVersion": name, "resources": [resource]}
        found[f"/openapi/v3{root_of(name)}"] = openapi.v3_document(each.group, each.version, RESOURCES.values())
    return found


class Handler(BaseHTTPRequestHandler):
    def answer(self):
        url, store = urlsplit(self.path), self.server.store
        path, query = url.path, dict(parse_qsl(url.query))
        if self.command != "GET":
            data, media_type = self.rfile.read(int(self.headers["Content-Length"])), self.headers["Content-Type"]
            body = protobuf.decode_body(data) if media_type == protobuf.MEDIA_TYPE else json.loads(data)
            self.server.writes.append((media_type, query, body))
            path += f"/{body['metadata']['name']}" if self.command == "POST" else ""
            store[path] = self.written(store.get(path), body, media_type.removeprefix("application/"), query)
        reply = store.get(path, {"apiVersion": "v1", "kind": "Status", "reason": "NotFound", "code": 404})
        self.send_response(200 if path in store else 404)
        self.send_header("Content-Type", openapi.V2_MEDIA_TYPE if isinstance(reply, bytes) else "application/json")
        self.end_headers()
        self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(reply).encode())

    def written(self, live, body, form, query):
        manager = query.get("fieldManager", "kubectl")
        if form == "apply-patch+yaml":
            return patching.apply(live, body, manager, query.get("force") == "true", "", NOW)
        return patching.record_update(live, PATCHERS[form](live, body) if live else body, manager, "", NOW)

    do_GET = do_POST = do_PATCH = answer


@pytest.fixture
def server(tmp_path):
    def kubectl(*arguments, obj=None):
        options = [
            "--kubeconfig=/dev/null",
            f"--server=http://127.0.0.1:{server.server_port}",
            f"--cache-dir={tmp_path}",
        ]
        command = ["kubectl", *options, *arguments, *(["-f", "-"] if obj else [])]
        done = subprocess.run(command, input=json.dumps(obj), capture_output=True, text=True, timeout=60)
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.store, server.writes, server.kubectl = documents(), [], kubectl
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def deployment(*containers, **spec):
    template = {"spec": {"containers": list(containers), **spec}}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "it"}, "spec": {"template": template}}


def stored(server):
    return server.store["/apis/apps/v1/namespaces/default/deployments/it"]


def test_explain(server):
    text = " ".join(server.kubectl("explain", "resourceslices.spec.devices.basic.capacity").split())
    assert "value <Quantity> -required- How much the device has." in text
    assert "resourceClaimTemplateName\t<string>" in server.kubectl("explain", "pods", "--recursive")


def test_a_list_is_left_to_the_server_to_validate(server):
    server.kubectl("apply", obj={"apiVersion": "v1", "kind": "List", "items": [deployment(box("a"), misspelt=1)]})
    assert [query["fieldValidation"] for _, query, _ in server.writes] == ["Strict"]


def test_client_side_apply_and_moving_on_from_it(server):
    first = deployment(box("a"), box("b", env=[{"name": "A"}]), volumes=[{"name": "v", "rbd": {"image": "1"}}])
    second = deployment(box("c"), box("b", env=[{"name": "B"}]), volumes=[{"name": "v", "rbd": {"image": "2"}}])
    server.kubectl("apply", obj=first)
    server.kubectl("apply", obj=second)
    assert server.writes[-1][0] == "application/strategic-merge-patch+json"
    assert stored(server)["spec"] == second["spec"]

    third = deployment(box("b", "two"))
    server.kubectl("apply", "--server-side", obj=third)
    assert stored(server)["spec"] == third["spec"]
    assert "kubectl-client-side-apply" not in [each["manager"] for each in stored(server)["metadata"]["managedFields"]]


@pytest.mark.parametrize(
    "command",
    [
        "create deployment it --image=one --replicas=0",
        "create job it --image=one",
    ],
)
def test_generators_send_protobuf(server, command):
    expected = json.loads(server.kubectl(*command.split(), "--dry-run=client", "-o", "json"))
    server.kubectl(*command.split())
    assert [(media_type, body) for media_type, _, body in server.writes] == [(protobuf.MEDIA_TYPE, expected)]
