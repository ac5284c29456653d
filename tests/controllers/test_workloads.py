import time

import pytest

from kubedevice.controllers.deployments import DeploymentSpec, RollingUpdate, Size, Strategy, next_sizes
from kubedevice.model.core import Pod
from kubedevice.model.workloads import Deployment, Job, ReplicaSet
from tests.controllers.plane import WORLD, control_plane, in_loop
from tests.support.manifests import manifest, pod_spec
from tests.support.waiting import eventually

READY = {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}}
INDEX = "batch.kubernetes.io/job-completion-index"


def deployment(replicas, **spec):
    template = {"metadata": {"labels": {"app": "w"}}, "spec": pod_spec(**spec)}
    return manifest(
        "Deployment", "w", spec={"replicas": replicas, "selector": {"matchLabels": {"app": "w"}}, "template": template}
    )


def job(**spec):
    return manifest("Job", "w", spec={"template": {"spec": pod_spec(restartPolicy="Never")}, **spec})


async def status_once(plane, kind, **wanted):
    async def look():
        status = (await plane.client.get_whole(kind, "w")).get("status", {})
        return status if all(status.get(name, 0) == value for name, value in wanted.items()) else None

    return await eventually(look)


def true_conditions(status):
    return {each["type"]: each["reason"] for each in status.get("conditions", ()) if each["status"] == "True"}


async def unfinished(plane, count):
    pods = await plane.all_once(Pod, lambda pods: sum(not each.finished for each in pods) == count)
    return [each for each in pods if not each.finished]


async def end(plane, pod, phase):
    await plane.client.patch(Pod, pod.name, {"status": {"phase": phase}}, status=True)


@in_loop
async def test_a_deployment_keeps_its_number_of_whole_pods():
    async with control_plane(*WORLD) as plane:
        await plane.client.create_whole(Deployment, deployment(3, templates=["t"], hostname="kept"))
        first = await plane.all_once(Pod, lambda pods: len(pods) == 3 and any(each.spec.node_name for each in pods))
        [bound] = [each for each in first if each.spec.node_name]
        assert (await plane.client.get_whole(Pod, bound.name))["spec"]["hostname"] == "kept"
        await plane.remove((gone := next(each for each in first if each is not bound)).name)
        await plane.all_once(
            Pod, lambda pods: len(pods) == 3 and gone.metadata.uid not in [each.metadata.uid for each in pods]
        )
        await plane.client.patch(Deployment, "w", {"spec": {"replicas": 1}})
        assert [each.name for each in await unfinished(plane, 1)] == [bound.name]
        await plane.client.patch(Pod, bound.name, READY, status=True)
        status = await status_once(plane, Deployment, observedGeneration=2, replicas=1, availableReplicas=1)
        assert true_conditions(status)["Available"] == "MinimumReplicasAvailable"
        await plane.client.delete(Deployment, "w")
        await plane.all_once(Pod, lambda pods: all(each.metadata.deletion_timestamp for each in pods))


@in_loop
async def test_a_changed_template_is_rolled_out_as_its_pods_get_ready():
    async with control_plane() as plane:
        await plane.client.create_whole(Deployment, deployment(1))
        [old] = await unfinished(plane, 1)
        await plane.client.patch(Pod, old.name, READY, status=True)
        await plane.client.patch(Deployment, "w", {"spec": {"template": {"spec": {"hostname": "new"}}}})
        await status_once(plane, Deployment, replicas=2, updatedReplicas=1, availableReplicas=1)
        [new] = [each for each in await unfinished(plane, 2) if each.name != old.name]
        await plane.client.patch(Pod, new.name, READY, status=True)
        status = await status_once(plane, Deployment, replicas=1, updatedReplicas=1, availableReplicas=1)
        assert true_conditions(status)["Progressing"] == "NewReplicaSetAvailable"
        assert sorted(each.spec.replicas for each in await plane.client.list(ReplicaSet)) == [0, 1]


@pytest.mark.parametrize(
    ("spec", "current", "old", "sizes"),
    [
        (DeploymentSpec(4), (0, 0, 0), [], [4]),
        (DeploymentSpec(4), (0, 0, 0), [(4, 4, 4)], [3, 1]),
        (DeploymentSpec(4), (1, 0, 1), [(3, 3, 3)], [3, 2]),
        (DeploymentSpec(4), (2, 2, 2), [(3, 3, 3)], [1, 2]),
        (DeploymentSpec(4), (0, 0, 0), [(3, 3, 3), (2, 0, 2)], [3, 0, 0]),
        (DeploymentSpec(1), (4, 4, 4), [], [1]),
        (DeploymentSpec(1, strategy=Strategy(rolling_update=RollingUpdate(0, "10%"))), (0, 0, 0), [(1, 1, 1)], [0, 0]),
        (DeploymentSpec(2, strategy=Strategy("Recreate")), (0, 0, 0), [(0, 0, 1)], [0, 0]),
        (DeploymentSpec(2, strategy=Strategy("Recreate")), (0, 0, 0), [(0, 0, 0)], [0, 2]),
        (DeploymentSpec(4, paused=True), (1, 1, 1), [(3, 3, 3)], [3, 1]),
    ],
)
def test_the_steps_of_a_rollout(spec, current, old, sizes):
    assert next_sizes(spec, Size(*current), [Size(*each) for each in old]) == sizes


@in_loop
async def test_an_indexed_job_runs_each_index_until_it_succeeds():
    async with control_plane() as plane:
        await plane.client.create_whole(Job, job(completions=3, parallelism=2, completionMode="Indexed"))
        zero, one = await unfinished(plane, 2)
        assert [each.spec.containers[0].env[0].value for each in (zero, one)] == ["0", "1"]
        await end(plane, zero, "Succeeded")
        await plane.remove(zero.name)
        await end(plane, one, "Failed")
        await status_once(plane, Job, succeeded=1, failed=1, active=2)
        rest = await unfinished(plane, 2)
        assert [each.metadata.labels[INDEX] for each in rest] == ["1", "2"]
        for each in rest:
            await end(plane, each, "Succeeded")
        status = await status_once(plane, Job, succeeded=3, active=0, completedIndexes="0-2")
        assert true_conditions(status) == {"Complete": "CompletionsReached"}


@in_loop
async def test_a_clock_that_is_set_back_does_not_delay_the_replacement_of_a_failed_pod(monkeypatch):
    async with control_plane() as plane:
        await plane.client.create_whole(Deployment, deployment(1))
        [pod] = await unfinished(plane, 1)
        real = time.time
        monkeypatch.setattr(time, "time", lambda: real() - 3600)
        await end(plane, pod, "Failed")
        await plane.all_once(Pod, lambda pods: len(pods) == 2)


@in_loop
async def test_a_lost_pod_counts_against_a_job_but_suspension_does_not():
    async with control_plane() as plane:
        await plane.client.create_whole(Job, job(backoffLimit=0))
        await unfinished(plane, 1)
        await plane.client.patch(Job, "w", {"spec": {"suspend": True}})
        await unfinished(plane, 0)
        await plane.client.patch(Job, "w", {"spec": {"suspend": False}})
        [pod] = await unfinished(plane, 1)
        await plane.remove(pod.name)
        status = await status_once(plane, Job, failed=1, active=0)
        assert true_conditions(status) == {"Failed": "BackoffLimitExceeded"}


@in_loop
async def test_a_job_past_its_deadline_fails_and_expires():
    async with control_plane() as plane:
        await plane.client.create_whole(Job, job(activeDeadlineSeconds=1, ttlSecondsAfterFinished=0))
        await plane.all_once(Job, lambda jobs: not jobs)
        await unfinished(plane, 0)
