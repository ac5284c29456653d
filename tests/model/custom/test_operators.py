"""KubeRay's, Volcano's and KServe's kinds, and NVIDIA's ComputeDomain."""

import json

import pytest

import kubedevice
from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.listing import Listing
from kubedevice.model.codec import decode
from kubedevice.model.kinds import find_custom_kind
from tests.support.jobs import GPU, custom, gpu_nodes, owned_by, stored
from tests.support.manifests import device, device_class, manifest, pod, resource_slice, running, scenario_of, wish
from tests.support.manifests import template as claim_template
from tests.support.operators import (
    inference_service,
    ray_cluster,
    ray_job,
    ray_service,
    serving_runtime,
    task,
    template,
    volcano_job,
    workers,
)

TWO = gpu_nodes("a", "a")
RUNTIME = serving_runtime()
DEFAULT = {"schedulerName": "default-scheduler"}
NO_GPU = {"resources": {}}


def answer(*objects):
    [found] = kubedevice.plan([*TWO, *objects]).workloads
    return found


@pytest.mark.parametrize(
    ("job", "verdict", "wanted", "placed"),
    [
        (ray_cluster(workers()), "fits", 3, 3),
        (ray_cluster(workers(replicas=3)), "does-not-fit", 4, 3),
        pytest.param(ray_cluster(workers(), suspend=True), "fits", 3, 3, id="new and suspended"),
        (ray_cluster(workers(), meta={"labels": {"yunikorn.apache.org/queue": "root"}}), "undecided", 3, 0),
        (ray_cluster(workers(), meta={"labels": {"ray.io/scheduler-name": "other"}}), "undecided", 3, 0),
        (ray_job(workers()), "fits", 4, 4),
        pytest.param(ray_job(workers(replicas=3)), "does-not-fit", 5, 3, id="the submitter waits for all workers"),
        (ray_service(workers(replicas=1, numOfHosts=2)), "fits", 3, 3),
        pytest.param(
            ray_cluster(workers(template=template(hostNetwork=True), replicas=3)), "does-not-fit", 4, 3, id="one port"
        ),
        (volcano_job(task(), **DEFAULT), "fits", 2, 2),
        (volcano_job(task(replicas=3), **DEFAULT), "does-not-fit", 3, 2),
        (inference_service(minReplicas=2), "fits", 2, 2),
        (inference_service(minReplicas=3), "does-not-fit", 3, 2),
        pytest.param(inference_service(minReplicas=0), "fits", 1, 1, id="it starts with one"),
        pytest.param(stored(inference_service(minReplicas=0)), "fits", 0, 0, id="scaled to zero"),
    ],
)
def test_the_verdict(job, verdict, wanted, placed):
    found = answer(RUNTIME, job)
    assert (found.kind, found.verdict, found.wanted, found.placed) == (job["kind"], verdict, wanted, placed)


@pytest.mark.parametrize(
    ("mode", "verdict"), [("Standard", "fits"), ("Serverless", "does-not-fit"), ("", "does-not-fit")]
)
def test_knative_adds_a_sidecar_unless_the_mode_is_standard(mode, verdict):
    assert answer(serving_runtime(cpu="8"), inference_service(mode=mode)).verdict == verdict


CLAIMS = {"resourceClaims": [{"name": "gpu", "resourceClaimTemplateName": "gpu"}]}
SELECTING = ray_job(rayClusterSpec=None, clusterSelector={"ray.io/cluster": "other"})
LAST = task("last", 1, dependsOn={"name": ["worker"]})


@pytest.mark.parametrize(
    ("objects", "verdict", "says"),
    [
        ([inference_service()], "undecided", "the input lacks the ClusterServingRuntime"),
        ([RUNTIME, inference_service({"runtime": "x"})], "does-not-fit", 'there is no ClusterServingRuntime "x"'),
        ([RUNTIME, inference_service(mode="ModelMesh")], "undecided", "ModelMesh"),
        ([RUNTIME, inference_service(spec={"canary": [{"trafficPercent": 5}]})], "undecided", "canaries"),
        ([serving_runtime(**CLAIMS), inference_service(mode="Knative")], "undecided", "Knative may refuse"),
        ([RUNTIME, inference_service(spec={"explainer": {"alibi": {}}})], "undecided", "its explainer"),
        ([RUNTIME, inference_service({"modelFormat": {"name": "x"}})], "does-not-fit", 'for the format "x"'),
        ([SELECTING], "undecided", 'the input lacks the RayCluster "other"'),
        ([ray_cluster(tlsOptions={"enabled": True})], "undecided", "alpha feature gate"),
        ([ray_cluster(managedBy="kueue.x-k8s.io/multikueue")], "undecided", "another cluster"),
        ([ray_cluster(head={"template": {"spec": {"containers": [{"name": "a"}]}}})], "does-not-fit", "image"),
        ([volcano_job(task(topologyPolicy="restricted"), **DEFAULT)], "undecided", "NUMA"),
        ([volcano_job(task(replicas=1), LAST)], "does-not-fit", "set `minAvailable` to 1 or less"),
        ([manifest("ResourceQuota", "q", spec={"hard": {"services": "1"}}), ray_job()], "undecided", "services"),
    ],
)
def test_what_stands_in_the_way(objects, verdict, says):
    found = answer(*objects)
    assert found.verdict == verdict
    assert says in found.message


def test_without_nodes_a_serving_runtime_is_assumed():
    plan = kubedevice.plan([inference_service(NO_GPU | {"runtime": "hf"})])
    assert plan.fits
    assert [each.name for each in plan.pods] == ["llm-predictor-0"]
    assert any("ClusterServingRuntime hf" in each for each in plan.warnings)


def on_nodes(owner, stem, labels, count=2):
    meta = owned_by(owner) | {"labels": labels}
    return [
        running(f"{stem}-{n}bcdf", f"n{n}", meta=meta, limits={GPU: "8"} if count > 1 else {}) for n in range(count)
    ]


def running_ray(name, owner=None):
    cluster = stored(ray_cluster(workers(), name=name), owner)
    head = {"ray.io/cluster": name, "ray.io/node-type": "head"}
    worker = head | {"ray.io/node-type": "worker", "ray.io/group": "gpu"}
    return [cluster, *on_nodes(cluster, "head", head, 1), *on_nodes(cluster, "worker", worker)]


JOB, SERVICE, TRAIN = ray_job(workers()), ray_service(workers()), volcano_job(task(), **DEFAULT)
LLM = inference_service({"storageUri": "hf://a/b", "args": ["--fast"]}, minReplicas=2)
RUNNING_JOB = [
    stored(JOB) | {"status": {"rayClusterName": "ray-xxxxx", "jobDeploymentStatus": "Running"}},
    *running_ray("ray-xxxxx", JOB),
]
RUNNING_SERVICE = [
    stored(SERVICE) | {"status": {"activeServiceStatus": {"rayClusterName": "ray-xxxxx"}}},
    *running_ray("ray-xxxxx", SERVICE),
]
RUNNING_TRAIN = [
    stored(TRAIN),
    *on_nodes(TRAIN, "train", {"volcano.sh/job-name": "train", "volcano.sh/task-spec": "worker"}),
]
DEFAULTED = inference_service(
    {"name": "", "storageUri": "hf://a/b", "args": ["--fast"]},
    annotations={"modelFormat": "huggingface"},
    minReplicas=2,
)
RUNNING_LLM = [
    RUNTIME,
    stored(DEFAULTED) | {"status": {"deploymentMode": "Standard"}},
    *on_nodes(
        manifest("ReplicaSet", "llm-predictor-1"),
        "llm",
        {"serving.kserve.io/inferenceservice": "llm", "component": "predictor"},
    ),
]


def dumped(obj):
    """The object as a dump has it."""
    if not (kind := find_custom_kind(obj["apiVersion"], obj["kind"])):
        return obj
    typed = decode(kind.type, obj | {"metadata": {"namespace": "default" * kind.namespaced} | obj["metadata"]})
    return json.loads(json.dumps(list(dump_items(Listing("default", objects=[typed]), "salt"))[1]))


@pytest.mark.parametrize("form", [lambda each: each, dumped], ids=["whole", "dumped"])
@pytest.mark.parametrize(
    ("exists", "applied", "verdict", "wanted"),
    [
        pytest.param(running_ray("ray"), None, "fits", 3, id="a cluster"),
        pytest.param(running_ray("ray"), ray_cluster(workers()), "fits", 3, id="a cluster again"),
        pytest.param(running_ray("ray"), ray_cluster(workers(replicas=3)), "does-not-fit", 4, id="more workers"),
        pytest.param(RUNNING_JOB, None, "fits", 3, id="a job"),
        pytest.param(RUNNING_JOB, JOB, "fits", 3, id="a job again"),
        pytest.param(RUNNING_JOB[:1] + RUNNING_JOB[2:], JOB, "fits", 3, id="a job again, without its cluster"),
        pytest.param(RUNNING_JOB, ray_job(workers(replicas=3)), "undecided", 3, id="a job with more workers"),
        pytest.param(RUNNING_SERVICE, SERVICE, "fits", 3, id="a service again"),
        pytest.param(RUNNING_SERVICE, ray_service(workers(), rayVersion="3"), "undecided", 3, id="a new cluster"),
        pytest.param(RUNNING_TRAIN, TRAIN, "fits", 2, id="Volcano's again"),
        pytest.param(RUNNING_TRAIN, volcano_job(task(replicas=3), **DEFAULT), "does-not-fit", 3, id="more replicas"),
        pytest.param(RUNNING_TRAIN, volcano_job(task(), queue="q", **DEFAULT), "undecided", 2, id="another queue"),
        pytest.param(RUNNING_LLM, None, "fits", 2, id="a model"),
        pytest.param(RUNNING_LLM, LLM, "fits", 2, id="a model again"),
        *(
            pytest.param(RUNNING_LLM, inference_service(model, minReplicas=count), verdict, count, id=name)
            for name, model, count, verdict in [
                ("more predictors", {"storageUri": "hf://a/b", "args": ["--fast"]}, 3, "does-not-fit"),
                ("another model", {"storageUri": "hf://a/c", "args": ["--fast"]}, 2, "undecided"),
                ("other arguments", {"storageUri": "hf://a/b"}, 2, "undecided"),
                ("other resources", {"storageUri": "hf://a/b", "args": ["--fast"]} | NO_GPU, 2, "undecided"),
            ]
        ),
    ],
)
def test_one_that_runs_is_counted_once_and_an_edit_is_undecided(form, exists, applied, verdict, wanted):
    found = answer(*map(form, exists), *filter(None, [applied]))
    assert (found.verdict, found.wanted) == (verdict, wanted)


def test_a_volcano_job_and_a_job_of_one_name_both_need_room():
    job = manifest("Job", "train", spec={"template": template(gpus=8, restartPolicy="Never")})
    assert not kubedevice.plan([*TWO, TRAIN, job]).fits
    assert not kubedevice.plan([*TWO, *RUNNING_TRAIN, job]).fits


@pytest.mark.parametrize(
    "obj",
    [
        ray_job(cluster={"head": {"rayStartParams": {"redis-password": "hunter2"}}}, entrypoint="run hunter2"),
        volcano_job(task(), plugins={"ssh": ["--ssh-private-key=hunter2"]}),
        inference_service(
            {"storageUri": "https://host/model?token=hunter2", "env": [{"name": "A", "value": "hunter2"}]}
        ),
        inference_service(annotations={"note": "hunter2"}, logger={"url": "http://hunter2"}),
        serving_runtime(annotations={"note": "hunter2"}),
    ],
    ids=lambda each: each["kind"],
)
def test_a_dump_has_no_secret(obj):
    assert "hunter2" not in json.dumps(dumped(stored(obj)))


DRIVER, CHANNELS = "compute-domain.nvidia.com", "compute-domain-default-channel.nvidia.com"
DOMAIN = custom(
    "resource.nvidia.com/v1beta1", "ComputeDomain", "cd", {"channel": {"resourceClaimTemplate": {"name": "imex"}}}
)


def test_each_pod_of_a_compute_domain_takes_a_node_s_channel():
    fleet = [TWO[0], device_class(CHANNELS, DRIVER), resource_slice([device("channel-0")], on="n0", driver=DRIVER)]
    plan = kubedevice.plan([*fleet, DOMAIN, pod("a", templates=["imex"]), pod("b", templates=["imex"])])
    assert [each.verdict for each in plan.pods] == ["fits", "does-not-fit"]


def test_a_template_of_the_input_stands_for_the_compute_domain_s():
    [found] = scenario_of(DOMAIN, claim_template("imex", wish())).templates.values()
    assert found.spec.spec.devices.requests[0].exactly.device_class_name == "gpu"
