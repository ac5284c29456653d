"""`plan --release 1.34` against a real cluster with the same feature gates. Run it in tools/realcluster --no-node."""

import subprocess
from functools import cache

import pytest

import kubedevice
from tests.analysis.gate_cases import CASES, PENDING, planned_devices
from tests.real.test_rollout import Case, in_case, kubelets, surroundings
from tests.support.manifests import as_json
from tests.support.real import gate_is_on, get, kubectl, wait_for
from tests.support.rollouts import STATEFUL, app, edit, updating

pytestmark = pytest.mark.real
_DEFAULT_ON = {"DRAAdminAccess", "DRAPrioritizedList"}
_MAX_UNAVAILABLE = "MaxUnavailableStatefulSet"


@cache
def changed_gates():
    states = {gate: gate_is_on(gate) for gate in {_MAX_UNAVAILABLE, *(each.gate for each in CASES.values())}}
    return {gate: is_on for gate, is_on in states.items() if is_on != (gate in _DEFAULT_ON)}


def apply(objects):
    """Goes on after an object that the server refuses, as kubectl does."""
    subprocess.run(["kubectl", "apply", "-f", "-"], input=as_json(objects), text=True, timeout=60)


def real_answer(pod):
    """The pod's devices, and whether it is bound or else waits for their binding conditions."""
    apply([pod])
    needed = {each["resourceClaimName"] for each in pod["spec"]["resourceClaims"]}

    def decided():
        claims = {each["metadata"]["name"]: each.get("status", {}) for each in get("resourceclaims")["items"]}
        if needed - claims.keys():
            return PENDING, False
        stored = get("pod", pod["metadata"]["name"])
        ours = (
            x for x in claims.values() if any(y["uid"] == stored["metadata"]["uid"] for y in x.get("reservedFor", ()))
        )
        results = [result for each in ours for result in each["allocation"]["devices"]["results"]]
        waits = any("bindingConditions" in each for each in results)
        if stored["spec"].get("nodeName") or waits:
            return ([each["device"] for each in results], waits) if results else None
        return (PENDING, False) if stored["status"].get("conditions") else None

    return wait_for("the scheduler", decided)


@pytest.mark.parametrize("name", CASES)
def test_plan_gives_the_verdict_and_devices_of_the_real_cluster(name):
    case, gates = CASES[name], changed_gates()
    if gates and case.gate not in gates:
        pytest.skip("the cluster with the default gates has this case")
    objects = case.manifests()
    account = {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}}
    try:
        apply([account, *(each for each in objects if each["kind"] != "Pod")])
        *_, (devices, waits) = (real_answer(each) for each in objects if each["kind"] == "Pod")
    finally:
        kubectl("delete", "pods", "--all", "--force", "--wait=false")
        kubectl("delete", "resourceclaims,devicetaintrules,deviceclasses,resourceslices", "--all")
    answer = kubedevice.plan(objects, release="1.34", feature_gates=gates).pods[-1]
    assert planned_devices(answer) == devices == (case.on if gate_is_on(case.gate) else case.off)
    results = (result for each in answer.allocations.values() for result in each.devices.results)
    assert any(each.binding_conditions for each in results) == waits


def test_a_stateful_set_stops_where_plan_says():
    """Two pods with a GPU each are to have two. One gets them only if both old pods go at once."""
    gates, name, strategy = changed_gates(), "stateful", updating(maxUnavailable=2)
    if gates and _MAX_UNAVAILABLE not in gates:
        pytest.skip("the cluster with the default gates has this case")
    case = Case([2], app(2, STATEFUL, strategy), edit(2, STATEFUL, strategy, gpus=2), finishes=False)

    def stopped():
        pods = get("pods", "-n", name)["items"]
        is_refused = any(
            x.get("reason") == "Unschedulable" for each in pods for x in each["status"].get("conditions", ())
        )
        is_leaving = any("deletionTimestamp" in each["metadata"] for each in pods)
        return pods if is_refused and not is_leaving else None

    with kubelets():
        apply([*surroundings(name, case), in_case(name, case.before)])
        kubectl("-n", name, "rollout", "status", "statefulset/w", "--timeout=60s")
        old = {each["metadata"]["uid"] for each in get("pods", "-n", name)["items"]}
        [answer] = kubedevice.plan(in_case(name, case.after), live=True, feature_gates=gates).workloads
        apply([in_case(name, case.after)])
        pods = wait_for("the rollout to stop", stopped)
    new = [each for each in pods if each["metadata"]["uid"] not in old]
    placed = sum("nodeName" in each["spec"] for each in new)
    assert (answer.placed, len(answer.deletes)) == (placed, len(new)) == ((1, 2) if gates else (0, 1))
