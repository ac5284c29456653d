"""Holds a real API server and scheduler to the tables that our own selectors are tested against."""

import http.client
import itertools
import json
import os
import ssl
import time
from pathlib import Path
from urllib.parse import urlsplit

import pytest
import yaml

from tests.cel.cases import DEVICE, DIFFERENCES, DRIVER, FAILING, FALSE, REFUSED, TRUE, expand

pytestmark = pytest.mark.real

NAME = "selector-test"
RESOURCE = "/apis/resource.k8s.io/v1"
PODS = f"/api/v1/namespaces/{NAME}/pods"
CLAIMS = f"{RESOURCE}/namespaces/{NAME}/resourceclaims"
SELECTORS_PER_REQUEST = 32


class Cluster:
    """A node without a kubelet, holding many copies of the tables' device."""

    def __init__(self) -> None:
        config = yaml.safe_load(Path(os.environ["KUBECONFIG"]).read_text())
        cluster = config["clusters"][0]["cluster"]
        trust = ssl.create_default_context(cafile=cluster["certificate-authority"])
        self.connection = http.client.HTTPSConnection(urlsplit(cluster["server"]).netloc, context=trust)
        self.headers = {"Authorization": f"Bearer {config['users'][0]['user']['token']}"}
        self.numbers = itertools.count()

    def call(self, method: str, path: str, body: dict | None = None) -> dict:
        self.connection.request(method, path, body and json.dumps(body), self.headers)
        return json.load(self.connection.getresponse())

    def create(self, path: str, name: str, **fields: dict) -> None:
        answer = self.call("POST", path, {"metadata": {"name": name, "labels": {NAME: "yes"}}, **fields})
        assert answer["kind"] != "Status" or answer["reason"] == "AlreadyExists", answer["message"]

    def set_up(self) -> None:
        self.create("/api/v1/namespaces", NAME)
        self.create(f"/api/v1/namespaces/{NAME}/serviceaccounts", "default")
        self.create("/api/v1/nodes", NAME, status={"capacity": {"pods": "1000"}})
        self.create(f"{RESOURCE}/deviceclasses", NAME, spec={})
        devices = [{"name": f"device-{number}", **DEVICE} for number in range(128)]
        pool = {"name": NAME, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": NAME, "pool": pool, "devices": devices}
        self.create(f"{RESOURCE}/resourceslices", NAME, spec=spec)

    def tear_down(self) -> None:
        self.call("DELETE", f"{PODS}?gracePeriodSeconds=0")
        for path in (f"{RESOURCE}/resourceslices", f"{RESOURCE}/deviceclasses", "/api/v1/nodes", "/api/v1/namespaces"):
            self.call("DELETE", f"{path}/{NAME}")

    def refusal(self, expression: str) -> str | None:
        body = {"metadata": {"name": "trial"}, "spec": {"selectors": [{"cel": {"expression": expand(expression)}}]}}
        answer = self.call("POST", f"{RESOURCE}/deviceclasses?dryRun=All", body)
        return answer["details"]["causes"][0]["message"] if answer["kind"] == "Status" else None

    def submit(self, expressions: list[str]) -> str:
        """Creates a pod that wants a device for which all the expressions hold, and returns its name."""
        name = f"pod-{next(self.numbers)}"
        selectors = [{"cel": {"expression": expand(expression)}} for expression in expressions]
        request = {"name": "device", "exactly": {"deviceClassName": NAME, "selectors": selectors}}
        self.create(CLAIMS, name, spec={"devices": {"requests": [request]}})
        spec = {
            "containers": [{"name": "main", "image": "none"}],
            "nodeSelector": {NAME: "yes"},
            "tolerations": [{"operator": "Exists"}],
            "resourceClaims": [{"name": "device", "resourceClaimName": name}],
        }
        self.create(PODS, name, spec=spec)
        return name

    def verdict(self, name: str) -> tuple[str, str]:
        """Waits out the failures that only mean that the scheduler has not yet seen the claim, class or node."""
        deadline, pod = time.monotonic() + 30, {}
        while time.monotonic() < deadline:
            pod = self.call("GET", f"{PODS}/{name}")
            if pod["spec"].get("nodeName"):
                return "true", ""
            message = next(iter(pod["status"].get("conditions", [])), {}).get("message", "")
            if "CEL" in message or "cannot allocate all claims" in message:
                self.call("DELETE", f"{PODS}/{name}")
                return ("error", message) if "CEL" in message else ("false", "")
            time.sleep(0.01)
        raise TimeoutError(f"the scheduler has not decided: {pod['status']}")

    def outcome(self, expression: str) -> tuple[str, str]:
        refusal = self.refusal(expression)
        return ("refused", refusal) if refusal else self.verdict(self.submit([expression]))


@pytest.fixture(scope="module")
def cluster():
    cluster = Cluster()
    cluster.set_up()
    # Until the scheduler has seen the slice, everything looks false.
    assert any(cluster.outcome("true")[0] == "true" for _ in range(50))
    yield cluster
    cluster.tear_down()


@pytest.fixture(scope="module")
def confirmed(cluster) -> set[str]:
    """The expressions found true in bulk, which spares the scheduler a pod for each."""
    valid = [expression for expression in TRUE.values() if not cluster.refusal(expression)]
    batches = [valid[start : start + SELECTORS_PER_REQUEST] for start in range(0, len(valid), SELECTORS_PER_REQUEST)]
    return {each for batch in batches if cluster.verdict(cluster.submit(batch))[0] == "true" for each in batch}


@pytest.mark.parametrize("name", TRUE)
def test_matches(cluster, confirmed, name):
    if TRUE[name] not in confirmed:
        verdict, message = cluster.outcome(TRUE[name])
        assert verdict == "true", message


@pytest.mark.parametrize("name", FALSE)
def test_does_not_match(cluster, name):
    assert cluster.outcome(FALSE[name]) == ("false", "")


@pytest.mark.parametrize("name", FAILING)
def test_fails_on_the_device(cluster, name):
    expression, cause = FAILING[name]
    verdict, message = cluster.outcome(expression)
    assert verdict == "error", message
    assert cause in message


@pytest.mark.parametrize("name", REFUSED)
def test_is_refused(cluster, name):
    expression, cause = REFUSED[name]
    refusal = cluster.refusal(expression)
    assert refusal
    assert cause in refusal


@pytest.mark.parametrize("name", DIFFERENCES)
def test_differs_as_documented(cluster, name):
    verdict, message = cluster.outcome(DIFFERENCES[name].expression)
    assert verdict == DIFFERENCES[name].kubernetes, message
