"""Holds the volume plugins' table against a real kube-scheduler, which must log its scores. See suites.mk."""

import os
import re
import time
from pathlib import Path

import pytest

from tests.scheduling.storage_score_cases import SCORES
from tests.scheduling.volume_cases import CASES
from tests.support.raw_api import raw_api, root_of
from tests.support.storage import nodes
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.real

CLAIMS = "/api/v1/namespaces/default/persistentvolumeclaims"
NAMESPACED = ("Pod", "PersistentVolumeClaim", "CSIStorageCapacity")
PLURALS = {"CSIStorageCapacity": "csistoragecapacities"}


def address(obj):
    kind = obj["kind"]
    plural = PLURALS.get(kind) or kind.lower() + ("es" if kind.endswith("s") else "s")
    return (
        f"{root_of(obj['apiVersion'])}{'/namespaces/default' * (kind in NAMESPACED)}/{plural}/{obj['metadata']['name']}"
    )


@pytest.fixture(scope="module")
def call():
    with raw_api() as call:
        yield call


@pytest.fixture
def create(call):
    """Creates an object until the end of the test."""
    made = []

    def create(obj):
        metadata = {key: value for key, value in obj["metadata"].items() if key not in ("uid", "resourceVersion")}
        status, reply = call("POST", address(obj).rpartition("/")[0], obj | {"metadata": metadata})
        assert status == 201, reply
        made.append(address(obj))
        if obj["kind"] == "PersistentVolume":
            eventually_sync(lambda: call("GET", address(obj))[1]["status"]["phase"] != "Pending")

    yield create
    for paths in (reversed(made), (f"{CLAIMS}/{name}" for name in claims_of(call))):
        for path in paths:
            call("DELETE", f"{path}?gracePeriodSeconds=0")
            call("PATCH", path, {"metadata": {"finalizers": None}}, "application/merge-patch+json")


def claims_of(call):
    return {each["metadata"]["name"]: each for each in call("GET", CLAIMS)[1]["items"]}


def chosen_node(call, pod):
    """With no provisioner the pod is never bound, but its claim names the node."""
    selected = (
        each["metadata"].get("annotations", {}).get("volume.kubernetes.io/selected-node")
        for each in claims_of(call).values()
    )
    return pod["spec"].get("nodeName") or pod["status"].get("nominatedNodeName") or next(filter(None, selected), "")


@pytest.mark.parametrize("name", CASES)
def test_the_real_scheduler_agrees(call, create, name):
    case = CASES[name]
    *objects, new = case.objects
    for each in objects:
        create(each)
    time.sleep(0.4)  # nothing shows when the scheduler's informers have caught up
    with (Path(os.environ["KUBECONFIG"]).with_name("logs") / "scheduler.log").open() as log:
        log.seek(0, os.SEEK_END)
        create(new)

        def pod():
            return call("GET", address(new))[1]

        if not case.nodes:
            eventually_sync(lambda: case.says in str(pod()["status"].get("conditions")))
            return
        node = eventually_sync(lambda: chosen_node(call, pod()))
        scored = re.findall(r'scored node for pod".* pod="default/new" .*node="(\w)"', log.read())
    assert "".join(sorted({node, *scored})) == case.nodes

    def victims():
        pods = call("GET", "/api/v1/namespaces/default/pods")[1]["items"]
        return tuple(each["metadata"]["name"] for each in pods if "deletionTimestamp" in each["metadata"])

    eventually_sync(lambda: victims() == case.victims)
    assert {each: claims_of(call)[each]["spec"]["volumeName"] for each in case.bound} == case.bound


@pytest.mark.parametrize(("objects", "scores"), SCORES.values(), ids=SCORES)
def test_the_real_scheduler_scores_storage_alike(call, create, objects, scores):
    for each in (*nodes(), *objects[:-1]):
        create(each)
    time.sleep(0.4)
    with (Path(os.environ["KUBECONFIG"]).with_name("logs") / "scheduler.log").open() as log:
        log.seek(0, os.SEEK_END)
        create(objects[-1])
        eventually_sync(lambda: chosen_node(call, call("GET", address(objects[-1]))[1]))
        text = log.read()
    assert 'scored node for pod"' in text
    logged = dict(re.findall(r'pod="default/new" plugin="VolumeBinding" node="(\w)" score=(\d+)', text))
    assert [int(logged.get(name, 0)) for name in "abc"] == scores
