from kubedevice.controllers.pods import condition_of
from kubedevice.model.core import Pod
from kubedevice.model.policy import PodDisruptionBudget
from tests.controllers.plane import control_plane, in_loop
from tests.support.manifests import manifest, node, pod

CLASSES = [
    manifest("PriorityClass", "high", value=100),
    manifest("PriorityClass", "polite", value=100, preemptionPolicy="Never"),
]
FULL = "0/1 nodes are available: 1 Insufficient cpu."


def using(name, cpus, priority="", **more):
    return pod(name, limits={"cpu": str(cpus)}, priorityClassName=priority, **more)


@in_loop
async def test_a_pod_is_nominated_and_is_bound_only_once_all_its_victims_have_gone():
    async with control_plane(*CLASSES, node(), using("a", 4), using("b", 4)) as plane:
        for name in "ab":
            await plane.bound(name)
        await plane.apply(using("urgent", 8, "high"))
        for name in "ab":
            victim = await plane.pod_once(name, lambda found: found.metadata.deletion_timestamp)
            assert condition_of(victim, "DisruptionTarget").reason == "PreemptionByScheduler"
            await plane.event(name, "Preempted", "on node node-1")
        await plane.remove("a")
        await plane.apply(using("small", 1))
        assert (await plane.refused("small")).message.startswith(FULL)  # the room is kept
        await plane.event("urgent", "FailedScheduling", "not eligible due to a terminating pod on the nominated node")
        waiting = await plane.client.get(Pod, "urgent")
        assert (waiting.spec.node_name, waiting.status.nominated_node_name) == ("", "node-1")
        await plane.remove("b")
        await plane.bound("urgent")


@in_loop
async def test_the_room_is_given_up_with_the_nominated_pod():
    async with control_plane(*CLASSES, node(), using("a", 4)) as plane:
        await plane.bound("a")
        await plane.apply(using("urgent", 8, "high"))
        await plane.pod_once("urgent", lambda found: found.status.nominated_node_name)
        await plane.apply(using("small", 1))
        await plane.refused("small")
        await plane.remove("urgent")
        await plane.bound("small")


@in_loop
async def test_a_pod_that_never_preempts_still_goes_first():
    async with control_plane(*CLASSES, node(), using("a", 8)) as plane:
        await plane.bound("a")
        await plane.apply(using("early", 8), using("late", 8, "polite"))
        await plane.refused("early")
        assert (await plane.refused("late")).message.endswith("not eligible due to preemptionPolicy=Never.")
        await plane.remove("a")
        await plane.bound("late")
        assert not (await plane.client.get(Pod, "early")).spec.node_name


@in_loop
async def test_a_budget_that_comes_later_spares_its_pods():
    async with control_plane(*CLASSES, node(), using("a", 4), using("b", 4, meta={"labels": {"app": "b"}})) as plane:
        for name in "ab":
            await plane.bound(name)
        spec = {"selector": {"matchLabels": {"app": "b"}}, "minAvailable": 1}
        await plane.apply(manifest("PodDisruptionBudget", "keep", spec=spec))
        budgets = plane.informers.informer(PodDisruptionBudget)
        await budgets.until(lambda: budgets.objects)
        await plane.apply(using("urgent", 4, "high"))
        await plane.pod_once("a", lambda found: found.metadata.deletion_timestamp)
        assert not (await plane.client.get(Pod, "b")).metadata.deletion_timestamp
