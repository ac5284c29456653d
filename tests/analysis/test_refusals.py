import pytest

import kubedevice
from tests.support.dumps import dump, of_kind, redumped
from tests.support.manifests import node, pod, pod_spec, running
from tests.support.records import at, event, owned_by

LABELS = {"app": "web"}
QUOTA = 'pods "web-x" is forbidden: exceeded quota: team, requested: pods=1, used: pods=0, limited: pods=0'
WEBHOOK = 'admission webhook "check.example.com" denied the request'


def manifest_of(kind, name="web", **spec):
    restarts = {"restartPolicy": "Never"} if kind == "Job" else {}
    spec |= {"template": {"metadata": {"labels": LABELS}, "spec": pod_spec(**restarts)}}
    return of_kind(kind, name, spec=spec | ({} if kind == "Job" else {"selector": {"matchLabels": LABELS}}))


def stored(kind, name="web", status=None, meta=None, **spec):
    meta = {"name": name, "uid": f"uid-{name}", "resourceVersion": "1"} | (meta or {})
    return manifest_of(kind, name, **spec) | {"metadata": meta, "status": status or {}}


def cron_job(status=None, **spec):
    template = manifest_of("Job")["spec"]
    template["template"]["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    spec |= {"schedule": "* * * * *", "jobTemplate": {"spec": template}}
    return of_kind("CronJob", "web", {"uid": "uid-web", "resourceVersion": "1"}, spec=spec, status=status or {})


def failing(message):
    return {"conditions": [{"type": "ReplicaFailure", "status": "True", "reason": "FailedCreate", "message": message}]}


def failed_create(kind, name="web", message=QUOTA, **options):
    return event("FailedCreate", 5, message, kind, name, **options)


def member(kind, minute):
    return running("web-0", meta=owned_by(kind, "web") | {"labels": LABELS, "creationTimestamp": at(minute)})


REVISION = {"name": "web-1", "meta": owned_by("Deployment", "web")}
STUCK = {
    "a Deployment's condition": ([stored("Deployment", status=failing(QUOTA))], "a ResourceQuota refuses it"),
    "its ReplicaSet's": ([stored("Deployment"), stored("ReplicaSet", status=failing(WEBHOOK), **REVISION)], WEBHOOK),
    "its ReplicaSet's event": (
        [stored("Deployment"), stored("ReplicaSet", **REVISION), failed_create("ReplicaSet", "web-1")],
        QUOTA,
    ),
    "a StatefulSet with one of two pods": (
        [stored("StatefulSet", replicas=2), member("StatefulSet", 5), failed_create("StatefulSet")],
        QUOTA,
    ),
    "a DaemonSet": ([stored("DaemonSet", status={"desiredNumberScheduled": 1}), failed_create("DaemonSet")], QUOTA),
    "a Job": ([stored("Job"), failed_create("Job", message=WEBHOOK)], "an admission webhook denies it"),
    "a CronJob": (
        [cron_job({"lastScheduleTime": at(4)}), failed_create("CronJob")],
        "its Job cannot be created, because a ResourceQuota refuses it",
    ),
    "a CronJob's Job": (
        [cron_job(), stored("Job", "web-1", meta=owned_by("CronJob", "web")), failed_create("Job", "web-1")],
        "a pod cannot be created",
    ),
}
OUTDATED = {
    "it has its pod by now": [stored("Job"), member("Job", 5), failed_create("Job")],
    "it has created one since": [
        stored("StatefulSet", replicas=2),
        member("StatefulSet", 6),
        failed_create("StatefulSet"),
    ],
    "it was scaled to zero": [stored("StatefulSet", replicas=0), failed_create("StatefulSet")],
    "it is suspended": [stored("Job", suspend=True), failed_create("Job")],
    "a CronJob is suspended": [cron_job(suspend=True), failed_create("CronJob")],
    "a CronJob has run since": [cron_job({"lastScheduleTime": at(6)}), failed_create("CronJob")],
    "a CronJob's retry has created the Job": [
        cron_job({"lastScheduleTime": at(4)}),
        stored("Job", "web-1", meta=owned_by("CronJob", "web") | {"creationTimestamp": at(6)}),
        failed_create("CronJob"),
    ],
    "it is a namesake": [stored("Job"), failed_create("Job", uid="other")],
}


@pytest.mark.parametrize("name", STUCK)
def test_a_workload_that_cannot_create_its_pods(name):
    objects, says = STUCK[name]
    for source in ([node(), *objects], redumped(node(), *objects)):
        why, plan = kubedevice.plan(source, explain=True), kubedevice.plan(source)
        [found] = why.workloads
        assert (found.kind, found.verdict, found.reasons[0].code) == (
            objects[0]["kind"],
            "does-not-fit",
            "pods-not-created",
        )
        assert says in plan.workloads[0].message
        assert (why.fits, plan.fits) == (False, False)
        assert {each.name for each in plan.pods if each.fits} <= {each["metadata"]["name"] for each in objects}
        assert kubedevice.plan(source, pod("new")).fits


@pytest.mark.parametrize("name", OUTDATED)
def test_an_outdated_event_raises_no_alarm(name):
    for source in ([node(), *OUTDATED[name]], redumped(node(), *OUTDATED[name])):
        assert kubedevice.plan(source, explain=True).fits


def test_a_dump_has_a_cron_job_without_its_environment():
    cluster = redumped(node(), cron_job())
    assert "hunter2" not in str(cluster)
    assert "CronJob" in [each["kind"] for each in cluster["items"]]
    assert kubedevice.plan(cluster).workloads == ()


def test_the_event_of_a_replica_set_that_the_files_lack():
    [found] = kubedevice.plan([node(), stored("Deployment"), failed_create("ReplicaSet", "web-1")]).workloads
    assert QUOTA in found.message


@pytest.mark.parametrize(("message", "verdict"), [(QUOTA, "fits"), (WEBHOOK, "undecided")])
def test_a_manifest_that_is_applied_again_is_held_to_what_we_cannot_check(message, verdict):
    cluster = dump(node(), stored("Deployment", status=failing(message)))
    assert [each.verdict for each in kubedevice.plan(cluster, manifest_of("Deployment")).pods] == [verdict]


@pytest.mark.parametrize(("most", "verdict"), [("0", "does-not-fit"), ("1", "fits")])
def test_a_cron_job_that_is_applied_again_needs_quota_for_its_next_job(most, verdict):
    quota = of_kind("ResourceQuota", "team", spec={"hard": {"count/jobs.batch": most}})
    again = cron_job() | {"metadata": {"name": "web"}}
    [found] = kubedevice.plan(redumped(node(), quota, cron_job()), again).workloads
    assert found.verdict == verdict


def test_a_deployment_that_is_applied_again_may_still_get_no_replica_set():
    condition = {"type": "Progressing", "status": "False", "reason": "ReplicaSetCreateError", "message": QUOTA}
    cluster = dump(node(), stored("Deployment", status={"conditions": [condition]}))
    [found] = kubedevice.plan(cluster, manifest_of("Deployment")).workloads
    assert found.verdict == "undecided"


def test_a_failed_job_does_not_fit_and_is_not_what_is_stuck():
    condition = {"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}
    plan = kubedevice.plan([node(), stored("Job", status={"conditions": [condition]})])
    assert ([each.verdict for each in plan.workloads], plan.fits) == (["error"], True)


def test_an_older_dump_is_said_once_to_lack_a_kind():
    cluster = dump(node())
    cluster["items"][0]["listed"].remove({"resource": "cronjobs.batch"})
    [warning] = kubedevice.plan(cluster).warnings
    assert warning.endswith("the dump lacks cronjobs.batch in all namespaces")


def test_a_file_may_have_raised_the_quota():
    cluster = dump(node(), stored("Deployment", status=failing(QUOTA)))
    [found] = kubedevice.plan(cluster, of_kind("ResourceQuota", "team", spec={"hard": {"pods": "9"}})).workloads
    assert found.verdict == "undecided"


def test_a_namespace_narrows_the_report():
    assert kubedevice.plan(dump(node(), *STUCK["a Job"][0]), namespace="other").workloads == ()


def test_a_job_that_lacks_pods_is_undecided_without_its_events():
    cluster = dump(node(), stored("Job"))
    cluster["items"][0]["forbidden"].append({"resource": "events", "namespace": "default"})
    [found] = kubedevice.plan(cluster).workloads
    assert (found.verdict, "may not list events" in found.message) == ("undecided", True)


def test_hidden_workloads_are_named_when_the_question_is_what_is_stuck():
    cluster = dump(node(), hidden=["Job"])
    [warning] = kubedevice.plan(cluster, explain=True).warnings
    assert "may not list jobs.batch" in warning
    assert kubedevice.plan(cluster, pod("new")).warnings == ()


def test_a_rejected_pod_fails_its_workload_until_that_is_edited():
    status, meta = {"reason": "OutOfcpu"}, owned_by("ReplicaSet", "web-1") | {"labels": LABELS}
    rejected = running("web-1-a", phase="Failed", meta=meta, status=status)
    objects = [node(), stored("Deployment"), stored("ReplicaSet", **REVISION), rejected]
    for source in (objects, dump(*objects)):
        [found] = kubedevice.plan(source).workloads
        assert (found.verdict, "web-1-a" in found.pods) == ("error", True)
    edited = manifest_of("Deployment")
    assert not kubedevice.plan(dump(*objects), edited).fits
    edited["spec"]["template"]["spec"] = pod_spec(limits={"cpu": "1"})
    assert kubedevice.plan(dump(*objects), edited).fits
