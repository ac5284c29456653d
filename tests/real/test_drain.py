"""Holds `plan --live --without` against `kubectl drain`. Run it inside tools/realcluster.

The controllers, the scheduler and the Eviction API are real, and a thread stands in for the kubelets. Each case has a
namespace and two nodes of its own. Its pods start on the first, which is then drained.
"""

import json
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from pathlib import Path
from typing import NamedTuple

import pytest

import kubedevice
from tests.support.manifests import (
    as_json,
    claim,
    device_class,
    gpus,
    manifest,
    node,
    pod,
    resource_slice,
    template,
    wish,
)
from tests.support.policies import GPU
from tests.support.real import get, kubectl, wait_for, wait_for_accounts
from tests.support.rollouts import DAEMONS, app
from tests.support.stand_in_kubelets import kubelets

pytestmark = pytest.mark.real

HOST = "kubernetes.io/hostname"
OWN = {"matchLabels": {"app": "w"}}
DRA, SHARED = {"gpus": 0, "templates": ["one"]}, {"gpus": 0, "claims": ["own"]}
SCRATCH = {"volumes": [{"name": "shm", "emptyDir": {"medium": "Memory"}}]}
LOCAL = {"volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]}
SPREAD = {"maxSkew": 1, "topologyKey": HOST, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": OWN}
IGNORE = {
    "podFailurePolicy": {
        "rules": [{"action": "Ignore", "onPodConditions": [{"type": "DisruptionTarget", "status": "True"}]}]
    }
}


def budget(name="b", selector=OWN, **spec):
    return manifest("PodDisruptionBudget", name, spec={"selector": selector, **spec})


def job(**spec):
    made = app(1, restartPolicy="Never")["spec"]["template"]
    return manifest("Job", "w", spec={"template": made, **spec})


def local_volume(case):
    size = {"storageClassName": "", "accessModes": ["ReadWriteOnce"]}
    term = {"matchExpressions": [{"key": HOST, "operator": "In", "values": [f"{case}-old"]}]}
    place = {"local": {"path": "/data"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    yield manifest("PersistentVolume", case, spec=size | place | {"capacity": {"storage": "1Gi"}})
    wanted = {"volumeName": case, "resources": {"requests": {"storage": "1Gi"}}}
    yield manifest("PersistentVolumeClaim", "data", spec=size | wanted)


class Case(NamedTuple):
    objects: list[dict]
    pods: int
    succeeds: bool
    """Whether kubectl drain does."""
    moved: int
    """How many pods then run on the other node."""
    spare: int = 4
    """The GPUs of the other node."""
    flags: dict = {}


CASES = {
    "replicas": Case([app(2)], 2, True, 2),
    "claims": Case([app(2, **DRA)], 2, True, 2),
    "too-few-gpus": Case([app(3, **DRA)], 3, True, 1, spare=1),
    "daemon": Case([app(0, DAEMONS, gpus=0, **SCRATCH)], 2, True, 0),
    "no-controller": Case([pod("alone", limits={GPU: 1})], 1, False, 0),
    "empty-dir": Case([app(1, **SCRATCH)], 1, False, 0),
    "empty-dir-deleted": Case([app(1, **SCRATCH)], 1, True, 1, flags={"delete_emptydir_data": True}),
    "local-volume": Case([app(1, **LOCAL), *local_volume("local-volume")], 1, True, 0),
    "all-must-stay": Case([app(2), budget(minAvailable=2)], 2, False, 0),
    "empty-selector": Case([app(1), budget(selector={}, minAvailable=1)], 1, False, 0),
    "two-budgets": Case([app(1), budget(minAvailable=0), budget("c", minAvailable=0)], 1, False, 0),
    "one-at-a-time": Case([app(2, **DRA), budget(maxUnavailable=1)], 2, True, 2),
    "last-stays-away": Case([app(2), budget(maxUnavailable=1)], 2, True, 1, spare=1),
    "budget-used-up": Case([app(2), budget(maxUnavailable=1)], 2, False, 0, spare=0),
    "shared-claim": Case([app(2, **SHARED)], 2, True, 2),
    "shared-claim-budget": Case([app(2, **SHARED), budget(maxUnavailable=1)], 2, False, 0),
    "spread": Case([app(2, topologySpreadConstraints=[SPREAD])], 2, True, 0),
    "job": Case([job()], 1, True, 1),
    "job-no-retry": Case([job(backoffLimit=0)], 1, True, 0),
    "job-ignores": Case([job(backoffLimit=0, **IGNORE)], 1, True, 1),
}
ON_BOTH = ("daemon", "spread")
"""The cases that start with a pod on each node."""


def in_case(name, obj):
    obj = deepcopy(obj)
    if obj["kind"] != "PersistentVolume":
        obj["metadata"]["namespace"] = name
    if spec := obj["spec"] if obj["kind"] == "Pod" else obj.get("spec", {}).get("template", {}).get("spec"):
        spec["nodeSelector"] = {"case": name}
    return obj


def host(name, which, count):
    yield node(f"{name}-{which}", {"case": name, HOST: f"{name}-{which}"}, {GPU: str(count)})
    yield from [resource_slice(gpus(count), f"{name}-{which}")] * bool(count)


def surroundings(name):
    yield manifest("Namespace", name)
    yield from host(name, "old", 4)
    yield from host(name, "new", 4) if name in ON_BOTH else ()
    yield from (in_case(name, each) for each in (template("one", wish()), claim("own", wish())))


def apply(objects):
    kubectl("apply", "-f", "-", stdin=as_json(objects))


def running_pods():
    return [each for each in get("pods", "-A")["items"] if each["status"]["phase"] == "Running"]


def are_budgets_counted():
    budgets = get("pdb", "-A")["items"]
    return all(each["status"]["currentHealthy"] == CASES[each["metadata"]["namespace"]].pods for each in budgets)


def drain(name):
    """kubectl repeats a refused eviction every five seconds."""
    flags = ["--" + each.replace("_", "-") for each in CASES[name].flags]
    seconds = 60 if CASES[name].succeeds else 12
    command = ["kubectl", "drain", f"{name}-old", "--ignore-daemonsets", f"--timeout={seconds}s", *flags]
    return subprocess.run(command, capture_output=True, timeout=90).returncode == 0


def moved_since(before):
    """For each case, the nodes of the pods that have been created and run."""
    new = [each for each in running_pods() if each["metadata"]["uid"] not in before]
    return {name: [x["spec"]["nodeName"] for x in new if x["metadata"]["namespace"] == name] for name in CASES}


def has_job_failed():
    return any(
        each["type"] == "Failed" for each in get("-n", "job-no-retry", "job", "w")["status"].get("conditions", [])
    )


class Seen(NamedTuple):
    foretold: dict
    live: object
    """The answer for all the drains together."""
    from_dump: object
    succeeded: dict
    moved: dict


@pytest.fixture(scope="module")
def seen():
    with kubelets():
        apply([device_class(), *(each for name in CASES for each in surroundings(name))])
        wait_for_accounts(CASES)
        objects = [in_case(name, each) for name, case in CASES.items() for each in case.objects]
        apply(each for each in objects if each["kind"] != "PodDisruptionBudget")
        wait_for("the pods", lambda: len(running_pods()) == sum(each.pods for each in CASES.values()))
        apply(x for name, case in CASES.items() if name not in ON_BOTH for x in host(name, "new", case.spare))
        # The controller follows a pod's changes for only one of its budgets, so they come last.
        apply(each for each in objects if each["kind"] == "PodDisruptionBudget")
        wait_for("the budgets", are_budgets_counted)
        command = [Path(sys.executable).with_name("kubedevice"), "dump"]
        dump = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
        live, from_dump = kubedevice.plan(live=True, without="*-old"), kubedevice.plan(dump, without="*-old")
        foretold = {name: kubedevice.plan(dump, without=f"{name}-old", **case.flags) for name, case in CASES.items()}
        before = {each["metadata"]["uid"] for each in running_pods()}
        with ThreadPoolExecutor(len(CASES)) as pool:
            succeeded = dict(zip(CASES, pool.map(drain, CASES), strict=True))
        wait_for("the moves", lambda: all(len(x) >= CASES[name].moved for name, x in moved_since(before).items()))
        wait_for("the Job to fail", has_job_failed)
        return Seen(foretold, live, from_dump, succeeded, moved_since(before))


@pytest.mark.parametrize("name", CASES)
def test_it_foretells_the_drain(seen, name):
    plan, case = seen.foretold[name], CASES[name]
    assert seen.succeeded[name] == case.succeeds
    assert plan.drain.outcome == ("succeeds" if case.succeeds else "refused")
    assert len(seen.moved[name]) == case.moved
    if case.succeeds:
        assert [each.to_node for each in plan.moves] == seen.moved[name]
    assert plan.fits == (case.succeeds and (case.moved == case.pods or name == "daemon"))


def test_a_dump_gives_the_same_answer(seen):
    assert seen.live.to_dict() == seen.from_dump.to_dict()
    assert len(seen.live.drain.nodes) == len(CASES)
