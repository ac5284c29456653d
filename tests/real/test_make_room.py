"""Runs the steps of `--make-room`, as they are printed, with the real kubectl. Run it inside tools/realcluster.

The controllers, the scheduler and the Eviction API are real, and a thread stands in for the kubelets. Each case has a
namespace and three nodes of its own, with eight GPUs each. The pod `big` wants all eight of one.
"""

import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.support.manifests import (
    as_json,
    claim,
    device_class,
    gpus,
    manifest,
    node,
    pod,
    pod_spec,
    resource_slice,
    template,
    wish,
)
from tests.support.policies import GPU
from tests.support.real import get, kubectl, wait_for, wait_for_accounts
from tests.support.stand_in_kubelets import kubelets

pytestmark = pytest.mark.real


def dra(count):
    return {"templates": [f"gpus-{count}"]}


def plugin(count):
    return {"limits": {GPU: count}}


def workload(name, wants, count=1, kind="Deployment"):
    made = {"metadata": {"labels": {"app": name}}, "spec": pod_spec(**wants)}
    return manifest(kind, name, spec={"replicas": count, "selector": {"matchLabels": {"app": name}}, "template": made})


def job(name, wants, count):
    spec = {"parallelism": count, "completions": count, "template": {"spec": pod_spec(restartPolicy="Never", **wants)}}
    return manifest("Job", name, spec=spec)


def budget(**spec):
    return manifest("PodDisruptionBudget", "b", spec={"selector": {"matchLabels": {"app": "a"}}, **spec})


class Case(NamedTuple):
    nodes: list[list[dict]]
    """What runs on each."""
    pending: list[dict]
    """The oldest first."""
    moves: int


BIG = pod("big", **dra(8))
SPREAD = [[workload("a", dra(1), 2)], [pod("x", **dra(6))], [pod("y", **dra(6))]]
CASES = {
    "claims": Case(SPREAD, [BIG], 2),
    "plugin": Case(
        [
            [workload("a", plugin(2)), workload("b", plugin(1))],
            [pod("x", **plugin(6))],
            [pod("y", **plugin(6))],
        ],
        [pod("big", **plugin(8))],
        2,
    ),
    # The older pods would take the place that b leaves for a, and the room.
    "chain-with-rivals": Case(
        [
            [workload("a", dra(5), kind="StatefulSet")],
            [pod("x", **dra(3)), workload("b", dra(2))],
            [pod("y", **dra(6))],
        ],
        [pod("older", **dra(8)), pod("medium", **dra(4)), BIG],
        2,
    ),
    "shared-claim": Case([[workload("a", {"claims": ["shared"]}, 2)], *SPREAD[1:]], [BIG], 2),
    "finalizer": Case([[workload("a", dra(1))], *SPREAD[1:]], [BIG], 1),
    # One of the Job's pods succeeds and is deleted, but a finalizer keeps it. The other's replacement comes late.
    "old-sibling": Case([[job("a", dra(1), 2)], *SPREAD[1:]], [BIG], 1),
    "budget-comes-late": Case(SPREAD, [BIG], 2),
}


def in_case(name, obj):
    obj = deepcopy(obj)
    obj["metadata"]["namespace"] = name
    if spec := obj["spec"] if obj["kind"] == "Pod" else obj["spec"].get("template", {}).get("spec"):
        spec["nodeSelector"] = {"case": name}
    return obj


def apply(objects):
    kubectl("apply", "-f", "-", stdin=as_json(objects))


def pods():
    return get("pods", "-A")["items"]


def is_refused(pod):
    return any(each.get("reason") == "Unschedulable" for each in pod["status"].get("conditions", []))


def keep(namespace, selector):
    """Gives one pod a finalizer that nothing removes, and returns the words that name it."""
    words = "pod", "-n", namespace, get("pods", "-n", namespace, "-l", selector)["items"][0]["metadata"]["name"]
    kubectl("patch", *words, "-p", '{"metadata":{"finalizers":["example.com/keep"]}}')
    return words


def set_up():
    """A node is filled while it is the only open one of its case."""
    shapes = [claim("shared", wish(2)), *(template(f"gpus-{count}", wish(count)) for count in range(1, 9))]
    apply([device_class(), *(manifest("Namespace", name) for name in CASES)])
    apply(in_case(name, each) for name in CASES for each in shapes)
    wait_for_accounts(CASES)
    wanted = 0
    for index in range(3):
        names = [f"{name}-{index}" for name in CASES]
        hosts = (node(each, {"case": name}, {GPU: "8"}) for name, each in zip(CASES, names, strict=True))
        objects = [in_case(name, each) for name, case in CASES.items() for each in case.nodes[index]]
        apply([*hosts, *(resource_slice(gpus(8), each) for each in names), *objects])
        wanted += sum(each["spec"].get("replicas", each["spec"].get("parallelism", 1)) for each in objects)
        wait_for("the pods", lambda wanted=wanted: sum(x["status"]["phase"] == "Running" for x in pods()) == wanted)
        kubectl("cordon", *names)
    kubectl("uncordon", "-l", "case")
    keep("finalizer", "app=a")
    sibling = keep("old-sibling", "job-name=a")
    kubectl("patch", *sibling, "--subresource=status", "-p", '{"status":{"phase":"Succeeded"}}')
    wait_for("the success", lambda: get("-n", "old-sibling", "job", "a")["status"].get("succeeded"))
    kubectl("delete", *sibling, "--wait=false")
    apply(pending := [in_case(name, each) for name, case in CASES.items() for each in case.pending])
    apply([in_case("claims", budget(maxUnavailable=2))])
    wait_for("the refusals", lambda: sum(map(is_refused, pods())) == len(pending))
    wait_for("the budget", lambda: get("-n", "claims", "pdb", "b")["status"]["disruptionsAllowed"] == 2)


def ask(name):
    command = [Path(sys.executable).with_name("kubedevice"), "why", f"{name}/big", "--live", "--make-room"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def paste(text):
    """Returns the pods as they are when the steps end, too."""
    (script,) = re.findall(r"^\($.*?^\)$", text, re.MULTILINE | re.DOTALL)
    done = subprocess.run(["timeout", "60", "sh", "-c", script], capture_output=True, text=True)
    return done, pods()


class Seen(NamedTuple):
    answer: str
    done: subprocess.CompletedProcess
    before: list[dict]
    after: list[dict]


@pytest.fixture(scope="module")
def seen():
    with kubelets(), ThreadPoolExecutor(len(CASES)) as pool:
        set_up()
        before, answers = pods(), list(pool.map(ask, CASES))
        apply([in_case("budget-comes-late", budget(minAvailable=2))])
        runs = list(pool.map(paste, answers))
    return {
        name: Seen(answer, done, *([x for x in each if x["metadata"]["namespace"] == name] for each in (before, after)))
        for name, answer, (done, after) in zip(CASES, answers, runs, strict=True)
    }


def homes(pods):
    staying = (each for each in pods if "deletionTimestamp" not in each["metadata"])
    return {each["metadata"]["name"]: each["spec"].get("nodeName") for each in staying}


@pytest.mark.parametrize("name", [each for each in CASES if each != "budget-comes-late"])
def test_the_steps_get_the_pod_bound(seen, name):
    answer, done, before, after = seen[name]
    assert done.returncode == 0, done.stdout + done.stderr
    assert re.search(rf"^{CASES[name].moves} moves?, proven the fewest", answer, re.MULTILINE)
    assert f"{name}/big: fits on {homes(after)['big']}\n" in answer
    assert sum(map(bool, homes(after).values())) == sum(map(bool, homes(before).values())) + 1
    old = {each["metadata"]["uid"] for each in before}
    landed = list(homes(each for each in after if each["metadata"]["uid"] not in old).values())
    assert len(landed) == CASES[name].moves
    assert set(re.findall(r" -> (\S+)$", answer, re.MULTILINE)) <= set(landed)
    for each in get("nodes", "-l", f"case={name}")["items"]:
        assert not each["spec"].get("unschedulable")
        assert "kubedevice.io" not in str(each["spec"].get("taints"))


def test_a_budget_stops_the_steps_before_any_pod_goes(seen):
    _, done, before, after = seen["budget-comes-late"]
    assert done.returncode == 1
    assert "disruption budget" in done.stderr
    assert "uncordon budget-comes-late-0" in done.stderr
    assert homes(after) == homes(before)
