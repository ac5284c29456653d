"""What counts as an edit, and which edits the API server refuses."""

import json

import pytest

import kubedevice
from tests.support.dumps import dump, redumped
from tests.support.manifests import device_class, gpus, manifest, node, resource_slice, template, wish
from tests.support.policies import GPU, container
from tests.support.rollouts import PARALLEL, STATEFUL, app, edit, pods_of, stored

NODES = [node("n0", {"kubernetes.io/hostname": "n0", "gpu": ""}, {GPU: "4"})]
RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
TOLERANT = {"tolerations": [{"key": "k", "operator": "Exists"}]}


def having(**fields):
    return app(1, container=fields)


def annotated(**annotations):
    made = app(1)
    made["spec"]["template"]["metadata"]["annotations"] = annotations
    return made


def apart(*expressions):
    selector = {"matchLabels": {"app": "w"}, "matchExpressions": list(expressions)}
    term = {"labelSelector": selector, "topologyKey": "zone", "matchLabelKeys": ["hash"]}
    return app(1, affinity={"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})


def mounting(name, **source):
    return app(1, volumes=[{"name": "v", "configMap": {"name": name, **source}}])


def exposing(field):
    return app(1, volumes=[{"name": "v", "downwardAPI": {"items": [{"path": "a", "fieldRef": {"fieldPath": field}}]}}])


def confined(profile):
    return app(1, securityContext={"seccompProfile": {"type": "Localhost", "localhostProfile": profile}})


TEMPLATES = {
    "the image": (app(1), edit(1), True),
    "the arguments": (having(args=["private-a"]), having(args=["private-b"]), True),
    "the environment": (having(env=[{"name": "A", "value": "private"}]), having(env=[{"name": "A"}]), True),
    "a probe": (having(readinessProbe={"exec": {"command": ["private"]}}), app(1), True),
    "a ConfigMap": (mounting("private-a"), mounting("private-b"), True),
    "an annotation": (annotated(checksum="private"), annotated(checksum="b"), True),
    "a toleration that is taken away": (app(1, **TOLERANT), app(1), True),
    "a pull policy": (having(imagePullPolicy="Always"), app(1), True),
    "a downwardAPI volume": (exposing("metadata.name"), exposing("metadata.labels"), True),
    "a field of a later release": (app(1, quantumState="private"), app(1, quantumState="b"), True),
    "a field deep down": (confined("private-a"), confined("private-b"), True),
    "a selector for an empty label": (app(1), app(1, nodeSelector={"gpu": ""}), True),
    "an empty security context": (app(1), having(securityContext={}), True),
    "what is a default only in a pod": (app(1), app(1, enableServiceLinks=True), True),
    "another restart": (annotated(**{RESTARTED_AT: "then"}), annotated(**{RESTARTED_AT: "now"}), True),
    "empty values": (app(1), app(1, nodeSelector={}, tolerations=[], hostNetwork=False, affinity=None), False),
    "nothing": (having(args=["private"], env=[{"name": "A"}]), having(args=["private"], env=[{"name": "A"}]), False),
    "a default pull policy": (having(imagePullPolicy="IfNotPresent"), app(1), False),
    "a default mode": (mounting("a", defaultMode=420), mounting("a"), False),
    "the pod's defaults": (app(1, dnsPolicy="ClusterFirst", schedulerName="default-scheduler"), app(1), False),
    "a spelling": (having(resources={"limits": {"cpu": "500m"}}), having(resources={"limits": {"cpu": 0.5}}), False),
    "a restart": (annotated(**{RESTARTED_AT: "then"}), app(1), False),
}


@pytest.mark.parametrize("cluster", [dump, redumped], ids=["whole", "as dump prints it"])
@pytest.mark.parametrize("name", TEMPLATES)
def test_against_the_stored_template(name, cluster):
    before, after, is_edit = TEMPLATES[name]
    given = cluster(*NODES, *stored(before, "n0"))
    assert bool(kubedevice.plan(given, after).workloads[0].deletes) == is_edit
    assert cluster is dump or "private" not in json.dumps(given)


INJECTED = app(1, nodeSelector={"kubernetes.io/hostname": "n0"}, **TOLERANT)
INJECTED["spec"]["template"]["spec"]["containers"] += [container("proxy", {"cpu": 1})]
PODS = {
    "the image": (app(1), edit(1), True),
    "more GPUs": (app(1), app(1, gpus=2), True),
    "no GPU": (app(1), app(1, gpus=0), True),
    "a new anti-affinity": (app(1), apart(), True),
    "what admission adds": (INJECTED, app(1), False),
    "merged label keys": (apart({"key": "hash", "operator": "In", "values": ["abc"]}), apart(), False),
}


@pytest.mark.parametrize("name", PODS)
def test_against_the_pods(name):
    before, after, is_edit = PODS[name]
    assert bool(kubedevice.plan(NODES, pods_of(before, "n0"), after).workloads[0].deletes) == is_edit


def test_a_manifest_that_was_saved_from_the_cluster_is_an_edit_too():
    saved = edit(1, gpus=9, meta={"resourceVersion": "1"})
    assert not kubedevice.plan(dump(*NODES, *stored(app(1), "n0")), saved).fits


def test_an_edit_may_be_hidden_with_the_stored_workload():
    cluster = dump(*NODES, *stored(app(1), "n0"), hidden=["Deployment", "ReplicaSet"])
    [found] = kubedevice.plan(cluster, app(1)).workloads
    assert (found.verdict, "may not list deployments" in found.message) == ("undecided", True)


def storing(size):
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
    return app(1, STATEFUL, {"volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": spec}]})


ANY_APP = {"selector": {"matchExpressions": [{"key": "app", "operator": "Exists"}]}}
SUSPENDED = {"suspend": True}
IMMUTABLE = {
    "a selector": (app(1), app(1, fields=ANY_APP), "spec.selector"),
    "a Job's template": (app(1, "Job"), edit(1, "Job"), "spec.template"),
    "a Job that is applied again": (app(1, "Job"), app(1, "Job"), None),
    "where a suspended Job may run": (app(1, "Job", SUSPENDED), app(1, "Job", SUSPENDED, **TOLERANT), None),
    "volume claim templates": (storing("1Gi"), storing("2Gi"), "spec.volumeClaimTemplates"),
    "the same size": (storing("1Gi"), storing("1024Mi"), None),
    "a first service": (app(1, STATEFUL), app(1, STATEFUL, {"serviceName": "a"}), "spec.serviceName"),
    "the pod management": (app(1, STATEFUL), app(1, STATEFUL, PARALLEL), "spec.podManagementPolicy"),
}


@pytest.mark.parametrize("name", IMMUTABLE)
def test_an_immutable_field(name):
    before, after, field = IMMUTABLE[name]
    plan = kubedevice.plan(dump(*NODES, *stored(before, "n0")), after, explain=True)
    [found] = plan.workloads
    assert [each.code for each in found.reasons] == ["immutable-field"] * bool(field)
    assert (plan.fits, (field or "") in found.message) == (not field, True)


def test_a_claim_template_is_immutable():
    workload = app(1, gpus=0, templates=["t"])
    cluster = dump(*NODES, device_class(), resource_slice(gpus(2), "n0"), template("t", wish()))
    assert kubedevice.plan(cluster, template("t", wish()), workload).fits
    plan = kubedevice.plan(cluster, template("t", wish(2)), workload)
    assert (plan.fits, "immutable spec of the ResourceClaimTemplate" in plan.workloads[0].message) == (False, True)


HOOK = {"helm.sh/hook": "pre-upgrade"}
COMPLETE = {"status": {"succeeded": 1, "conditions": [{"type": "Complete", "status": "True"}]}}


@pytest.mark.parametrize(
    ("annotations", "count", "verdict", "wanted"),
    [
        (HOOK, 4, "fits", 1),
        (HOOK, 5, "does-not-fit", 1),
        (HOOK | {"helm.sh/hook-delete-policy": "hook-failed"}, 4, "does-not-fit", 0),
    ],
)
def test_helm_creates_a_hook_again(annotations, count, verdict, wanted):
    hook = app(1, "Job", gpus=count, meta={"annotations": annotations})
    [found] = kubedevice.plan(dump(*NODES, app(1, "Job", gpus=5) | COMPLETE), hook).workloads
    assert (found.verdict, found.wanted) == (verdict, wanted)


@pytest.mark.parametrize("only_pods", [False, True])
@pytest.mark.parametrize(("before", "count", "fits"), [(1, 3, True), (1, 64, False), (4, 4, True)])
def test_an_edited_cron_job_is_tried_while_its_last_job_runs(before, count, fits, only_pods):
    def cron_job(job):
        spec = {"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}}
        return manifest("CronJob", "w", spec=spec) | {"apiVersion": "batch/v1"}

    owner = {"apiVersion": "batch/v1", "kind": "CronJob", "name": "w", "uid": "w", "controller": True}
    job = app(1, "Job", gpus=before, meta={"name": "w-99", "ownerReferences": [owner]})
    pods = pods_of(job, "n0", meta={"ownerReferences": [owner | {"kind": "Job", "name": "w-99", "uid": "w-99"}]})
    cluster = dump(*NODES, *pods, *(() if only_pods else (cron_job(job), job)))
    assert kubedevice.plan(cluster, cron_job(app(1, "Job", gpus=count))).fits == fits
