"""What `lint` and `plan` say of jobs that their schemas, webhooks or controllers refuse."""

import pytest

import kubedevice
from kubedevice.analysis.lint import lint
from kubedevice.manifests.sources import files_of
from kubedevice.model.configuration import DEFAULT
from tests.support.jobs import LWS, gpu_nodes, jobset, lws, pod_template, pytorchjob, replicated, runtime, trainjob


def linted(*objects):
    return lint(files_of(objects), "default", DEFAULT)


def patching(name="node", **spec):
    job = {"name": name, "template": {"spec": {"template": {"spec": spec}}}}
    template = {"spec": {"replicatedJobs": [job]}}
    return trainjob(runtimePatches=[{"manager": "example.com/me", "trainingRuntimeSpec": {"template": template}}])


@pytest.mark.parametrize(
    ("job", "says"),
    [
        (jobset(replicated(replica=2)), 'replicatedJobs[0].replica: unknown field; did you mean "replicas"?'),
        (jobset(replicated(replicas="2")), "replicatedJobs[0].replicas"),
        (jobset(replicated(replicas=-1)), "replicatedJobs[0].replicas"),
        (jobset(replicated(), replicated()), "an earlier replicated job has this name"),
        (jobset(name="x" * 55), "it gives names such as"),
        (jobset(replicated(dependsOn=[{"name": "x", "status": "Ready"}])), "must name an earlier replicated job"),
        (jobset(replicated(template=pod_template(nodeSelecter={}))), "nodeSelecter"),
        (lws(template=pod_template(templates=["typo"])), "typo"),
        (lws(size=0), "size"),
        (lws(size=8, group={"subGroupPolicy": {"subGroupSize": 3}}), "must divide"),
        (lws(meta={"annotations": {LWS + "subgroup-exclusive-topology": "rack"}}), "needs a subGroupPolicy"),
        (pytorchjob(Master=2), "[Master].replicas"),
        (pytorchjob(Chief=1), '"Master", "Worker"'),
        (pytorchjob(pod_template(), Worker=1), 'one must be named "pytorch"'),
        (patching(priorityClassName="high"), "a runtime patch cannot set it"),
    ],
)
def test_lint_finds_what_would_be_refused(job, says):
    [finding] = linted(job).findings
    assert says in finding.message


def test_sound_jobs_are_clean():
    report = linted(jobset(), lws(), pytorchjob(Master=1, Worker=2), runtime(), patching(nodeSelector={"a": "b"}))
    assert (report.findings, report.warnings) == ([], [])


WITHOUT_COMPLETIONS = replicated()
del WITHOUT_COMPLETIONS["template"]["spec"]["completions"]


@pytest.mark.parametrize(
    ("job", "says"),
    [
        (jobset(WITHOUT_COMPLETIONS), "completions"),
        (jobset(replicated(template=pod_template(restartPolicy="Always"))), "restartPolicy"),
        (lws(template=pod_template(restartPolicy="Never")), "restartPolicy"),
        (lws(template={"spec": {"containers": [{"name": "main"}]}}), "image"),
        (patching("other"), 'no replicated job "other"'),
    ],
)
def test_a_job_whose_pods_are_never_created(job, says):
    [answer] = kubedevice.plan([*gpu_nodes("a", "a"), runtime(), job]).workloads
    assert answer.verdict == "does-not-fit"
    assert says in answer.message
    assert [says in each.message for each in linted(runtime(), job).warnings] == [True]
