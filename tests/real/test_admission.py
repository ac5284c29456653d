"""Holds the admission table against a real API server: its refusals, and what it adds to a pod."""

import pytest

from kubedevice.model import codec
from kubedevice.model.core import Pod
from kubedevice.model.kinds import find_kind
from kubedevice.model.resources import container_requests, pod_requests
from kubedevice.simulation.planner import Planner
from tests.simulation import pod_security_cases
from tests.simulation.admission_cases import CASES
from tests.support.manifests import scenario_of
from tests.support.raw_api import raw_api, root_of
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def call():
    with raw_api() as call:
        yield call


def collection(obj, namespace):
    kind = find_kind(obj["apiVersion"], obj["kind"])
    return f"{root_of(obj['apiVersion'])}{f'/namespaces/{namespace}' * kind.namespaced}/{kind.plural}"


def placement_of(pod):
    spec = pod.spec
    containers = [
        (container_requests(each), each.resources.limits) for each in (*spec.containers, *spec.init_containers)
    ]
    priority = spec.priority, spec.priority_class_name, spec.preemption_policy
    return containers, pod_requests(spec), priority, spec.node_selector, set(spec.tolerations), pod.metadata.annotations


@pytest.mark.parametrize("name", CASES)
def test_the_real_server_agrees(call, name, request):
    case, namespace = CASES[name], f"case-{list(CASES).index(name)}"
    *objects, new = (each | {"metadata": {"name": each["metadata"]["name"]}} for each in case.objects)
    call("POST", "/api/v1/namespaces", {"metadata": {"name": namespace}})
    call("POST", f"/api/v1/namespaces/{namespace}/serviceaccounts", {"metadata": {"name": "default"}})
    for each in objects:
        status, reply = call("POST", collection(each, namespace), each)
        assert status == 201, reply
        path = f"{collection(each, namespace)}/{each['metadata']['name']}"
        request.addfinalizer(lambda path=path: call("DELETE", path))
        if each["kind"] == "ResourceQuota":
            eventually_sync(lambda path=path: call("GET", path)[1]["status"].get("hard"))
    expected = case.refusal
    if not expected and new["kind"] == "Pod":
        planner = Planner(scenario_of(*case.objects))
        expected = placement_of(planner.creation.admitted(planner.scenario.pods[-1])[0])
    answers = []

    def agrees():
        """Admission reads caches, which take a moment to see a new object."""
        status, reply = call("POST", f"{collection(new, namespace)}?dryRun=All", new)
        if status != 201:
            answers.append(reply["message"])
            return case.refusal and reply["message"].endswith(case.refusal)
        answers.append(placement_of(codec.decode(Pod, reply)) if new["kind"] == "Pod" else "")
        return answers[-1] == expected

    try:
        eventually_sync(agrees, timeout=5)
    finally:
        print(f"expected {expected}\nreceived {answers[-1]}")


def new_namespace(call, name, labels):
    assert call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})[0] == 201
    call("POST", f"/api/v1/namespaces/{name}/serviceaccounts", {"metadata": {"name": "default"}})
    return f"/api/v1/namespaces/{name}/pods?dryRun=All"


@pytest.mark.parametrize("name", pod_security_cases.CASES)
def test_pod_security_fails_the_same_checks(call, name):
    case = pod_security_cases.CASES[name]
    pods = new_namespace(call, f"security-{list(pod_security_cases.CASES).index(name)}", case.labels)
    status, reply = call("POST", pods, case.pod)
    failed = pod_security_cases.failed_checks(reply.get("message", ""))
    assert (status, failed) == (403 if case.failed else 201, case.failed), reply


def test_a_pod_needs_its_service_account(call):
    _, reply = call("POST", new_namespace(call, "accounts", {}), pod_security_cases.having(serviceAccountName="absent"))
    assert reply["message"].endswith('looking up service account accounts/absent: serviceaccount "absent" not found')
