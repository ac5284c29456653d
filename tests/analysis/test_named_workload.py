import json

import pytest

from kubedevice import InputError
from kubedevice.analysis.inputs import gather
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Question
from kubedevice.manifests.files import InputFile
from kubedevice.model.releases import DEFAULT_RELEASE
from tests.support.dumps import dump, of_kind
from tests.support.jobs import gpu_nodes, jobset, stored
from tests.support.manifests import as_json, node, pod, pod_spec, running


def deployment(name, namespace="default", cpu="1"):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod("p", limits={"cpu": cpu})["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": meta, "spec": spec}


def why(text, content, namespace=None, **question):
    inputs = gather([InputFile("input.json", content)], namespace, None)
    return answer(inputs, Question(DEFAULT_RELEASE, explain=True, pod=text, **question), lambda *_: None)


OBJECTS = [node(), deployment("web"), deployment("big", "lab", cpu="9999"), pod("p", meta={"namespace": "jobs"})]


@pytest.mark.parametrize(
    ("text", "workloads", "pods", "fits"),
    [
        ("deploy/web", ["web"], ["web-0", "web-1"], True),
        ("deployment.apps/web", ["web"], ["web-0", "web-1"], True),
        ("Deployment/big", ["big"], ["big-0", "big-1"], False),
        ("jobs/p", [], ["p"], True),
    ],
)
def test_only_what_is_named_is_answered(text, workloads, pods, fits):
    plan = why(text, as_json(OBJECTS))
    assert ([each.name for each in plan.workloads], [each.name for each in plan.pods]) == (workloads, pods)
    assert plan.fits is fits


@pytest.mark.parametrize(
    ("content", "text", "message"),
    [
        (as_json(OBJECTS), "deploy/webb", 'did you mean "web"'),
        (as_json(OBJECTS), "deploy/big", "there is one in the namespace lab"),
        (as_json(OBJECTS), "sts/web", 'there is no StatefulSet "default/web"'),
        (json.dumps(dump(node(), hidden=["Deployment"])), "deploy/web", "may not list deployments"),
    ],
)
def test_one_that_is_not_found(content, text, message):
    with pytest.raises(InputError, match=message):
        why(text, content, "default")


def test_a_workload_of_the_cluster_that_simply_runs():
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db", "uid": "u", "controller": True}
    meta = {"ownerReferences": [owner], "labels": {"app": "db"}}
    pods = [running(f"db-{i}", meta=meta, limits={"cpu": "1"}) for i in range(2)]
    plan = why("sts/db", json.dumps(dump(node(), deployment("db") | {"kind": "StatefulSet"}, *pods)))
    assert [(each.verdict, each.placed, each.wanted) for each in plan.workloads] == [("fits", 2, 2)]


def test_a_job_that_has_failed():
    status = {"conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]}
    job = of_kind("Job", "train", spec={"template": {"spec": pod_spec(restartPolicy="Never")}}, status=status)
    plan = why("job/train", json.dumps(dump(node(), job)))
    assert not plan.fits
    assert "the Job has failed (BackoffLimitExceeded)" in plan.workloads[0].message


@pytest.mark.parametrize(("room", "codes"), [({}, ["bypasses-scheduler"]), ({"example.com/gpu": "1"}, [])])
def test_a_pod_that_runs_where_its_resource_is_not_offered(room, codes):
    [found] = why("p", json.dumps(dump(node(room=room), running("p", limits={"example.com/gpu": 1})))).pods
    assert (found.verdict, [each.code for each in found.reasons]) == ("fits", codes)


@pytest.mark.parametrize("text", ["", "jobset/train", "train-w-0-0"])
def test_a_stored_job_that_is_asked_about_is_held_to_the_level(text):
    content = as_json([*gpu_nodes("a", "b"), stored(jobset()), *([pod("new")] if text else [])])
    assert why(text, content).fits
    assert not why(text, content, within="rack").fits
