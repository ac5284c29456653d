"""Holds `plan --live -f` for an edit against `kubectl rollout status`. Run it inside tools/realcluster.

The controllers and the scheduler are real. A thread stands in for the kubelets: it starts bound pods, and ends those
that are being deleted. Each case has a namespace and nodes of its own, so that all roll out side by side.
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
from tests.support.manifests import as_json, claim, device_class, gpus, manifest, node, resource_slice, template, wish
from tests.support.policies import GPU, quota
from tests.support.real import get, kubectl, wait_for, wait_for_accounts
from tests.support.rollouts import APART, DAEMONS, PARALLEL, RECREATE, STATEFUL, app, edit, rolling, updating
from tests.support.stand_in_kubelets import kubelets

pytestmark = pytest.mark.real

ONE, TWO, SHARED = (
    {"gpus": 0} | each for each in ({"templates": ["one"]}, {"templates": ["two"]}, {"claims": ["own"]})
)
SURGE = updating(maxSurge=1, maxUnavailable=0)
CPU_LIMIT = {"containerName": "main", "resource": "limits.cpu"}
WITH_DEFAULTS = {
    "container": {
        "args": ["--model", "a"],
        "env": [{"name": "POD", "valueFrom": {"fieldRef": {"fieldPath": "metadata.name"}}}],
        "ports": [{"containerPort": 80}],
        "readinessProbe": {"httpGet": {"port": 80}},
        "livenessProbe": {"grpc": {"port": 81}},
        "volumeMounts": [{"name": "shm", "mountPath": "/dev/shm", "readOnly": False}],
        "resources": {"limits": {GPU: 1, "cpu": 0.5, "memory": "1024Mi"}},
    },
    "serviceAccountName": "default",
    "volumes": [
        {"name": "shm", "emptyDir": {"medium": "Memory", "sizeLimit": "1024Mi"}},
        {"name": "config", "configMap": {"name": "config"}},
        {"name": "info", "downwardAPI": {"items": [{"path": "cpu", "resourceFieldRef": CPU_LIMIT}]}},
        {"name": "secret", "secret": {"secretName": "secret", "optional": False}},
        {"name": "host", "hostPath": {"path": "/opt"}},
        {"name": "token", "projected": {"sources": [{"serviceAccountToken": {"path": "token"}}]}},
    ],
}
OTHER_ARGS = WITH_DEFAULTS | {"container": WITH_DEFAULTS["container"] | {"args": ["--model", "b"]}}


class Case(NamedTuple):
    gpus: list[int]
    """Of each node, which offers that many through a device plugin and that many over DRA."""
    before: dict
    after: dict
    finishes: bool
    fix: tuple[str, dict] | None = None
    """A word of a fix that must be offered, and the fields of the spec that carry it out."""
    others: list[dict] = []


UNAVAILABLE = "maxUnavailable", rolling(maxUnavailable=1)
RECREATED = "Recreate", {"strategy": {"type": "Recreate", "rollingUpdate": None}}
CASES = {
    "spare-gpu": Case([2, 1], app(2), edit(2), True),
    "full": Case([1, 1], app(2), edit(2), False, UNAVAILABLE),
    "full-of-four": Case([2, 2], app(4), edit(4), True),
    "recreate": Case([1], app(1, fields=RECREATE), edit(1, fields=RECREATE), True),
    "recreate-dropped": Case([1], app(1, fields=RECREATE), edit(1), False, RECREATED),
    "amounts-dropped": Case([2, 2], app(4, fields=rolling(maxUnavailable=0)), edit(4), True),
    "replicas-dropped": Case([1, 1], app(2), edit(None), True),
    "zero-dropped": Case([1], app(0), edit(None, gpus=8), False),
    "too-large": Case([4], app(1), edit(1, gpus=64), False),
    "fewer-and-larger": Case([2], app(2), edit(1, gpus=2), False, RECREATED),
    "scaled-up-with-it": Case([2], app(1), edit(2), False, UNAVAILABLE),
    "scaled-down-with-it": Case([2], app(2), edit(1), True),
    "applied-again": Case([1], app(1, **WITH_DEFAULTS), app(1, **WITH_DEFAULTS), True),
    "other-args": Case([1], app(1, **WITH_DEFAULTS), app(1, **OTHER_ARGS), False, RECREATED),
    "service-links": Case([1], app(1), app(1, enableServiceLinks=True), False, RECREATED),
    "anti-affinity": Case([2, 2], app(2, affinity=APART), edit(2, affinity=APART), False, UNAVAILABLE),
    "quota": Case([4], app(2), edit(2), False, RECREATED, [quota({f"requests.{GPU}": "2"})]),
    "dra-spare": Case([3], app(2, **ONE), edit(2, **ONE), True),
    "dra-full": Case([2], app(2, **ONE), edit(2, **ONE), False, UNAVAILABLE),
    "dra-larger": Case([3], app(1, **ONE), app(1, **TWO), True),
    "dra-shared": Case([1], app(2, **SHARED), edit(2, **SHARED), True),
    "stateful-full": Case([1, 1], app(2, STATEFUL, **ONE), edit(2, STATEFUL, **ONE), True),
    "stateful-larger": Case([3], app(2, STATEFUL, PARALLEL), edit(2, STATEFUL, PARALLEL, gpus=2), False),
    "stateful-partition": Case([3], app(2, STATEFUL), edit(2, STATEFUL, updating(partition=1), gpus=2), True),
    "daemons-full": Case([1, 1], app(0, DAEMONS, **ONE), edit(0, DAEMONS, **ONE), True),
    "daemons-larger": Case([2, 1], app(0, DAEMONS), edit(0, DAEMONS, gpus=2), False),
    "daemons-surge-spare": Case([2, 2], app(0, DAEMONS, SURGE), edit(0, DAEMONS, SURGE), True),
    "daemons-surge-full": Case(
        [1, 1],
        app(0, DAEMONS, SURGE),
        edit(0, DAEMONS, SURGE),
        False,
        ("maxSurge", updating(maxSurge=0, maxUnavailable=1)),
    ),
}
STUCK = [name for name, case in CASES.items() if not case.finishes]
FIXED = [name for name, case in CASES.items() if case.fix]


def in_case(name, obj):
    """The object in the case's namespace. A workload's pods keep to the case's nodes."""
    obj = deepcopy(obj)
    obj["metadata"]["namespace"] = name
    if "template" in obj.get("spec", {}):
        obj["spec"]["template"]["spec"]["nodeSelector"] = {"case": name}
    return obj


def surroundings(name, case):
    yield manifest("Namespace", name)
    for index, count in enumerate(case.gpus):
        host = f"{name}-{index}"
        yield node(host, {"case": name, "kubernetes.io/hostname": host}, {GPU: str(count)})
        yield resource_slice(gpus(count), host)
    claims = [template("one", wish()), template("two", wish(2)), claim("own", wish())]
    yield from (in_case(name, each) for each in (*claims, *case.others))


def apply(objects):
    kubectl("apply", "-f", "-", stdin=as_json(objects))


def rolls_out(names, seconds):
    """For each case, whether `kubectl rollout status` succeeds in that time."""

    def status(name):
        command = [
            "kubectl",
            "-n",
            name,
            "rollout",
            "status",
            f"{CASES[name].before['kind']}/w",
            f"--timeout={seconds}s",
        ]
        return subprocess.run(command, capture_output=True, timeout=seconds + 30).returncode == 0

    with ThreadPoolExecutor(len(names)) as pool:
        return dict(zip(names, pool.map(status, names), strict=True))


def is_refused_everywhere():
    pods, sets = get("pods", "-A")["items"], get("replicasets", "-A")["items"]
    conditions = [(x["metadata"]["namespace"], y) for x in (*pods, *sets) for y in x["status"].get("conditions", [])]
    return {name for name, each in conditions if each.get("reason") in ("Unschedulable", "FailedCreate")} >= set(STUCK)


def by_namespace(plan):
    return {each.namespace: each for each in plan.workloads}


def dumped():
    command = [Path(sys.executable).with_name("kubedevice"), "dump"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


class Seen(NamedTuple):
    foretold: dict
    from_dump: dict
    finished: dict
    explained: dict
    """What a bare `why` says once the rollouts have finished or stopped."""
    fixed: dict


@pytest.fixture(scope="module")
def seen():
    with kubelets():
        apply([device_class(), *(each for name, case in CASES.items() for each in surroundings(name, case))])
        wait_for_accounts(CASES)
        wait_for("the quota", lambda: get("-n", "quota", "quota", "team")["status"].get("used"))
        apply(in_case(name, case.before) for name, case in CASES.items())
        assert all(rolls_out(CASES, 60).values())
        edits = [in_case(name, case.after) for name, case in CASES.items()]
        foretold, from_dump = kubedevice.plan(edits, live=True), kubedevice.plan(dumped(), edits)
        apply(edits)
        finished = rolls_out([name for name in CASES if name not in STUCK], 60)
        wait_for("the other rollouts to stop", is_refused_everywhere)
        finished |= rolls_out(STUCK, 3)
        explained = kubedevice.plan(live=True, explain=True)
        for name in FIXED:
            kind, fields = CASES[name].after["kind"], CASES[name].fix[1]
            kubectl("-n", name, "patch", kind, "w", "--type=merge", "-p", json.dumps({"spec": fields}))
        fixed = rolls_out(FIXED, 60)
    return Seen(by_namespace(foretold), by_namespace(from_dump), finished, by_namespace(explained), fixed)


@pytest.mark.parametrize("name", CASES)
def test_plan_foretells_the_rollout(seen, name):
    answer = seen.foretold[name]
    assert answer.verdict == ("fits" if seen.finished[name] else "does-not-fit"), answer
    assert seen.finished[name] == CASES[name].finishes
    assert seen.from_dump[name] == answer


def test_a_manifest_that_is_applied_again_is_no_edit(seen):
    assert seen.foretold["applied-again"].deletes == ()


def test_why_finds_the_rollouts_that_have_stopped(seen):
    assert {name for name, each in seen.explained.items() if not each.fits} == set(STUCK)


@pytest.mark.parametrize("name", STUCK)
def test_a_strategy_is_offered_where_one_helps(seen, name):
    fix, offered = CASES[name].fix, [each for reason in seen.explained[name].reasons for each in reason.fixes]
    if fix:
        assert fix[0] in seen.foretold[name].message
        assert any(fix[0] in each for each in offered)
        assert seen.fixed[name]
    else:
        assert not offered
