import json

import pytest

from kubedevice import InputError
from kubedevice.analysis.inputs import gather
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Question
from kubedevice.manifests.files import InputFile
from kubedevice.model.releases import DEFAULT_RELEASE
from tests.support.dumps import dump
from tests.support.manifests import as_json, node, pod, running


def deployment(name, namespace="default", cpu="1"):
    labels = {"app": name}
    template = {"metadata": {"labels": labels}, "spec": pod("p", limits={"cpu": cpu})["spec"]}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    meta = {"name": name, "namespace": namespace}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": meta, "spec": spec}


def why(text, content, namespace=None):
    inputs = gather([InputFile("input.json", content)], namespace, None)
    return answer(inputs, Question(DEFAULT_RELEASE, explain=True, pod=text), lambda *_: None)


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
