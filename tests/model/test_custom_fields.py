"""A field that a custom kind's schema lacks is a mistake in a new object, and a doubt about a stored one."""

import pytest

import kubedevice
from kubedevice.analysis.lint import lint
from kubedevice.manifests.sources import files_of
from kubedevice.model.codec import decode_noting_unknown
from kubedevice.model.configuration import DEFAULT
from kubedevice.model.custom.jobset import JobSet
from kubedevice.model.problems import InputError
from kubedevice.model.unknown_fields import unknown_fields
from tests.support.jobs import (
    custom,
    gpu_nodes,
    jobset,
    lws,
    pod_template,
    replicated,
    running_jobset,
    runtime,
    stored,
    trainjob,
)
from tests.support.operators import inference_service, ray_cluster, serving_runtime, task, volcano_job, workers

NODES = gpu_nodes("a", "a")
KUEUE = "kueue.x-k8s.io/v1beta2"


def with_spec(obj, **fields):
    return obj | {"spec": obj["spec"] | fields}


def with_job_spec(**fields):
    job = replicated()
    return jobset(job | {"template": with_spec(job["template"], **fields)})


def patching(**spec):
    template = {"spec": {"replicatedJobs": [{"name": "node", "template": {"spec": spec}}]}}
    return trainjob(runtimePatches=[{"manager": "example.com/me", "trainingRuntimeSpec": {"template": template}}])


@pytest.mark.parametrize(
    ("obj", "field", "hint"),
    [
        (trainjob(numNodes=9), "spec.numNodes", '; it belongs under "spec.trainer"'),
        (lws() | {"replicas": 3}, "replicas", '; it belongs under "spec"'),
        (with_spec(lws(), size=9), "spec.size", '; it belongs under "spec.leaderWorkerTemplate"'),
        (
            jobset(replicated(parallelism=9)),
            "spec.replicatedJobs[0].parallelism",
            '; it belongs under "spec.replicatedJobs.template.spec"',
        ),
        (with_job_spec(replicas=9), "template.spec.replicas", '; it belongs under "spec.replicatedJobs"'),
        (patching(parallelism=9), "template.spec.parallelism", ""),
        (patching(template={"spec": {"nodeSelecter": {}}}), "spec.nodeSelecter", '; did you mean "nodeSelector"?'),
        (
            with_spec(runtime(), mlPolicy={"torch": {"numNodes": 9}}),
            "spec.mlPolicy.torch.numNodes",
            '; it belongs under "spec.mlPolicy"',
        ),
        (ray_cluster(workerGroups=[workers()]), "spec.workerGroups", '; did you mean "workerGroupSpecs"?'),
        (ray_cluster(head={"numOfHosts": 2}), "headGroupSpec.numOfHosts", '; it belongs under "spec.workerGroupSpecs"'),
        (volcano_job(task(), replicas=9), "spec.replicas", '; it belongs under "spec.tasks"'),
        (inference_service({"minReplicas": 9}), "model.minReplicas", '; it belongs under "spec.predictor"'),
        (custom(KUEUE, "ResourceFlavor", "f", {"topology": "t"}), "spec.topology", '; did you mean "topologyName"?'),
        (custom(KUEUE, "ClusterQueue", "q", {"cohort": "c"}), "spec.cohort", '; did you mean "cohortName"?'),
        (
            custom("scheduling.volcano.sh/v1beta1", "PodGroup", "g", {"highestTierAllowed": 1}),
            "spec.highestTierAllowed",
            '; it belongs under "spec.networkTopology"',
        ),
        (
            custom("scheduling.run.ai/v2alpha2", "PodGroup", "g", {"requiredTopologyLevel": "rack"}),
            "spec.requiredTopologyLevel",
            '; it belongs under "spec.topologyConstraint"',
        ),
        (custom("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", {"size": 9}), "spec.size", ""),
    ],
)
def test_a_new_object_is_refused(obj, field, hint):
    says = f"{field}: unknown field{hint}"
    assert [x.message.endswith(says) for x in lint(files_of([obj]), "default", DEFAULT).findings] == [True]
    with pytest.raises(InputError, match="unknown field"):
        kubedevice.plan([*NODES, obj])


@pytest.mark.parametrize(
    ("objects", "verdict", "says"),
    [
        ([jobset(failurePolicy={"maxRestarts": 3})], "fits", ""),
        ([with_job_spec(backoffLimit=0)], "fits", ""),
        ([with_job_spec(managedBy="example.com/other")], "undecided", "example.com/other"),
        (
            [runtime(), trainjob(trainer={"resourceClaimsPerNode": [{"name": "g"}]})],
            "undecided",
            "resourceClaimsPerNode",
        ),
        ([stored(jobset(spread=2))], "undecided", "JobSet default/train has spec.spread"),
        ([stored(with_spec(runtime(), spread=2)), trainjob()], "undecided", "Runtime torch has spec.spread"),
        ([stored(serving_runtime(spread=2)), inference_service()], "undecided", "Runtime hf has spec.spread"),
        ([stored(with_spec(runtime("other"), spread=2)), runtime(), trainjob()], "fits", ""),
    ],
)
def test_a_field_that_we_do_not_read(objects, verdict, says):
    [answer] = kubedevice.plan([*NODES, *objects]).workloads
    assert answer.verdict == verdict
    assert says in answer.message


@pytest.mark.parametrize(("indexes", "fits"), [((0, 1), True), ((0,), False)])
def test_a_newer_field_is_a_doubt_only_if_pods_are_to_be_made(indexes, fits):
    whole, *rest = running_jobset(indexes=indexes)
    assert kubedevice.plan([*NODES, with_spec(whole, spread=2), *rest]).fits is fits


def test_a_listed_object_has_a_record_of_its_newer_fields():
    raw = stored(jobset(replicated(template=pod_template(), spread=2)))
    assert unknown_fields(decode_noting_unknown(JobSet, raw)) == ["spec.replicatedJobs[].spread"]
