import asyncio
import math
import threading

import pytest

from kubedevice.controllers import PLAN_PROFILE
from kubedevice.controllers.device_taints import due_time
from kubedevice.controllers.scheduler import cache
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.configuration import configure
from kubedevice.model.core import Node, Pod, Taint, Toleration
from kubedevice.model.releases import RELEASES
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.scheduling.framework import Framework, TakesLong
from kubedevice.simulation.planner import Planner
from tests.controllers.plane import WORLD, control_plane, in_loop
from tests.support.manifests import (
    DRIVER,
    A,
    claim,
    device,
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    scenario_of,
    template,
    wish,
)
from tests.support.waiting import eventually

TAINTED = node("node-2", taints=[{"key": "k", "value": "v", "effect": "NoSchedule"}])
NONE, TAINT = "0/2 nodes are available:", "1 node(s) had untolerated taint(s)"
NO_HELP = f"preemption: {NONE} 2 Preemption is not helpful for scheduling."
NO_VICTIMS = "1 No preemption victims found for incoming pod, 1 Preemption is not helpful for scheduling."


@pytest.mark.parametrize(
    ("objects", "sentence", "why"),
    [
        (
            [claim("c", wish(5)), pod("p", ["c"])],
            f"{NONE} 1 cannot allocate all claims, {TAINT}. still not schedulable, {NO_HELP}",
            "Why: on node-1, request r0",
        ),
        (
            [pod("p", limits={"cpu": "99"})],
            f"{NONE} 1 Insufficient cpu, {TAINT}. no new claims to deallocate, {NO_HELP}",
            "99",
        ),
        (
            [pod("q", limits={"cpu": "5"}), pod("p", limits={"cpu": "5"})],
            f"{NONE} 1 Insufficient cpu, {TAINT}. no new claims to deallocate, preemption: {NONE} {NO_VICTIMS}",
            "cpu",
        ),
        (
            [claim("c", wish(of="x")), pod("p", ["c"])],
            f"{NONE} request r0: device class x does not exist. no new claims to deallocate, {NO_HELP}",
            "",
        ),
        (
            [holding("c", "gpu-0", pool="gone"), pod("p", ["c"])],
            f"{NONE} {TAINT}, 1 resourceclaim not available on the node. deallocation of ResourceClaim completed, "
            + NO_HELP,
            "",
        ),
        (
            [claim("c", wish(where=f"{A}.nope == 1")), pod("p", ["c"])],
            'running "DynamicResources" filter plugin: claim default/c: selector #0: CEL runtime error: no such key',
            "nope",
        ),
    ],
)
@in_loop
async def test_an_event_has_the_sentence_of_kube_scheduler_1_34_and_then_our_reason(objects, sentence, why):
    async with control_plane(*WORLD, TAINTED, *objects[:-1]) as plane:
        await plane.informers.nodes.until(lambda: len(plane.informers.nodes.objects) == 2)
        await plane.apply(objects[-1])
        event = await plane.event("p", "FailedScheduling", sentence)
        assert why in event.message.removeprefix(sentence)


@in_loop
async def test_a_claim_that_blocks_every_node_is_allocated_anew_unless_another_has_it():
    others = holding("kept", "gpu-1", pool="gone")
    others["status"]["reservedFor"] = [{"resource": "widgets", "name": "w", "uid": "u"}]
    async with control_plane(*WORLD, holding("c", "gpu-0", pool="gone"), others, pod("p", ["c"])) as plane:
        await plane.bound("p")
        await plane.apply(pod("q", ["kept"]))
        await plane.event("q", "FailedScheduling", "not available on the node. still not schedulable")
        assert (await plane.client.get(ResourceClaim, "kept")).status.allocation


@in_loop
async def test_gated_pods_wait_and_those_of_other_schedulers_are_left_alone():
    async with control_plane(
        node(), pod("other", schedulerName="x"), pod("p", schedulingGates=[{"name": "g"}])
    ) as plane:
        await plane.apply(pod("later"))
        await plane.bound("later")
        gated = await plane.client.get(Pod, "p")
        [condition] = gated.status.conditions
        assert (gated.spec.node_name, condition.reason) == ("", "SchedulingGated")
        assert condition.message == "Scheduling is blocked due to non-empty scheduling gates"
        assert condition.last_transition_time == gated.metadata.creation_timestamp
        await plane.client.patch(Pod, "p", {"spec": {"schedulingGates": None}})
        await plane.event("p", "Scheduled", "Successfully assigned default/p to node-1")
        other = await plane.client.get(Pod, "other")
        assert not other.spec.node_name
        assert not other.status.conditions


@in_loop
async def test_a_pod_that_came_with_a_node_gets_its_reservation():
    async with control_plane(*WORLD, holding("c", "gpu-0"), pod("p", ["c"], nodeName="node-1")) as plane:
        await plane.claims_once(lambda claims: [each.name for each in claims[0].status.reserved_for] == ["p"])


@in_loop
async def test_a_missing_template_is_reported():
    async with control_plane(pod("p", templates=["zz"])) as plane:
        await plane.event("p", "FailedResourceClaimCreation", 'PodResourceClaim zz: resource claim template "zz"')


@pytest.mark.parametrize("gate", [True, False])
@in_loop
async def test_a_class_serves_an_extended_resource_only_with_the_gate(gate):
    wanting = pod("p", limits={"deviceclass.resource.kubernetes.io/gpu": "1"})
    async with control_plane(
        *WORLD, wanting, configuration=configure(RELEASES[35], f"DRAExtendedResource={gate}")
    ) as plane:
        await (plane.bound("p") if gate else plane.event("p", "FailedScheduling", "1 Insufficient deviceclass"))


@in_loop
async def test_the_api_answers_during_a_long_search(monkeypatch):
    searching, finish, decide = threading.Event(), threading.Event(), Framework.schedule_pod
    monkeypatch.setattr(
        Framework, "schedule_pod", lambda *each, **how: searching.set() or (finish.wait(20) and decide(*each, **how))
    )
    async with control_plane(pod("p")) as plane:
        await eventually(searching.is_set)
        await plane.apply(node())  # which the search under way does not see
        await plane.informers.nodes.until(lambda: plane.informers.nodes.objects)
        finish.set()
        await plane.bound("p")


@in_loop
async def test_only_a_change_that_matters_rebuilds_the_inventory(monkeypatch):
    built, inventory = [], cache.Inventory
    monkeypatch.setattr(cache, "Inventory", lambda *each: built.append(each) or inventory(*each))
    async with control_plane(*WORLD, pod("p", templates=["t"])) as plane:
        await plane.bound("p")
        built.clear()
        await plane.client.patch(Node, "node-1", {"status": {"nodeInfo": {"kubeletVersion": "v2"}}}, status=True)
        await plane.client.patch(ResourceSlice, f"node-1-{DRIVER}", {"metadata": {"labels": {"a": "b"}}})
        await plane.apply(pod("q", nodeSelector={"a": "b"}))
        await plane.refused("q")
        assert not built
        await plane.client.patch(Node, "node-1", {"metadata": {"labels": {"a": "b"}}})
        await plane.bound("q")


LATE = device("gpu-0", bindingConditions=["attached"], bindingFailureConditions=["broken"])
LATE_WORLD = [node(), device_class(), resource_slice([LATE]), claim("c", wish()), pod("p", ["c"])]


async def report(plane, condition):
    true = {"type": condition, "status": "True", "reason": "Told", "lastTransitionTime": "2025-01-01T00:00:00Z"}
    entry = {"driver": DRIVER, "pool": "node-1", "device": "gpu-0", "conditions": [true]}
    await plane.client.patch(ResourceClaim, "c", {"status": {"devices": [entry]}}, status=True)


@in_loop
async def test_binding_waits_for_the_conditions_and_starts_again_after_a_failure():
    async with control_plane(*LATE_WORLD) as plane:
        await plane.event("p", "BindingConditionsPending")
        await report(plane, "broken")
        await plane.event("p", "FailedScheduling", "failed to bind: broken is True")
        again = await plane.once(ResourceClaim, "c", lambda it: it.status.allocation and not it.status.devices)
        assert again.status.allocation.allocation_timestamp
        assert not (await plane.client.get(Pod, "p")).spec.node_name
        await report(plane, "attached")
        await plane.bound("p")


@in_loop
async def test_the_wait_for_binding_conditions_ends():
    async with control_plane(*LATE_WORLD, binding_timeout=1) as plane:
        await plane.event("p", "FailedScheduling", "timed out waiting for attached")
        await plane.claims_once(lambda claims: not claims[0].status.allocation)


NO_EXECUTE = {"key": "k", "effect": "NoExecute"}
RULE = manifest("DeviceTaintRule", "r", spec={"deviceSelector": {"driver": DRIVER}, "taint": NO_EXECUTE})


def tolerating(**fields):
    return template("t", wish(tolerations=[NO_EXECUTE | {"operator": "Exists"} | fields]))


@pytest.mark.parametrize(
    ("tolerations", "seconds"),
    [
        ([], 0),
        ([Toleration("k", "Exists", effect="NoExecute")], math.inf),
        ([Toleration("k", "Exists")], 0),
        ([Toleration("other", "Exists", effect="NoExecute")], 0),
        ([Toleration("", "Exists", "", "NoExecute", each) for each in (9, 5)], 5),
        ([Toleration("", "Exists", "", "NoExecute", each) for each in (9, None)], math.inf),
        ([Toleration("", "Exists", "", "NoExecute", -3)], 0),
    ],
)
def test_when_eviction_is_due(tolerations, seconds):
    assert due_time(Taint("k", "", "NoExecute", "1970-01-01T00:01:00Z"), tolerations) == 60 + seconds


@pytest.mark.parametrize("source", ["slice", "rule"])
@in_loop
async def test_a_taint_evicts_when_its_toleration_ends(source):
    async with control_plane(*WORLD[:3], tolerating(tolerationSeconds=1), pod("p", templates=["t"])) as plane:
        await plane.bound("p")
        if source == "rule":
            await plane.apply(RULE)
        else:
            devices = [{"name": "gpu-0", "taints": [NO_EXECUTE]}]
            await plane.client.patch(ResourceSlice, f"node-1-{DRIVER}", {"spec": {"devices": devices}})
        evicted = await plane.pod_once("p", lambda found: found.metadata.deletion_timestamp)
        assert ("DisruptionTarget", "DeletionByDeviceTaintManager") in [
            (each.type, each.reason) for each in evicted.status.conditions
        ]
        await plane.event("p", "DeviceTaintManagerEviction", "Marking for deletion")


@in_loop
async def test_a_taint_that_goes_in_time_evicts_nobody():
    two = resource_slice([device("gpu-0"), device("gpu-1")])
    objects = *WORLD[:2], two, tolerating(tolerationSeconds=600), claim("c", wish())
    async with control_plane(*objects, pod("p", templates=["t"]), pod("q", ["c"])) as plane:
        await asyncio.gather(plane.bound("p"), plane.bound("q"))
        await plane.apply(RULE)
        await plane.pod_once("q", lambda found: found.metadata.deletion_timestamp)
        await plane.client.delete(DeviceTaintRule, "r")
        await plane.event("p", "DeviceTaintManagerEviction", "Cancelling deletion")
        assert not (await plane.client.get(Pod, "p")).metadata.deletion_timestamp


@in_loop
async def test_in_the_plan_profile_nothing_waits_and_nothing_is_allocated_anew():
    objects = *LATE_WORLD[:-1], pod("p", ["c"], schedulerName="x"), holding("far", "gpu-0", pool="gone")
    async with control_plane(*objects, profile=PLAN_PROFILE) as plane:
        await plane.bound("p")
        await plane.apply(pod("q", ["far"]))
        assert (
            await plane.refused("q")
        ).message == "0/1 nodes are available: 1 resourceclaim not available on the node"
        assert (await plane.client.get(ResourceClaim, "far")).status.allocation


def test_a_hurried_decision_is_the_same_or_none():
    more = resource_slice(gpus(2), pool="more")
    planner = Planner(scenario_of(*WORLD, more, pod("p", templates=["t"])))
    [wanting] = planner.scenario.pods
    question = wanting, planner.claims_of(wanting)
    with pytest.raises(TakesLong):
        planner.framework.schedule_pod(*question, hurry=True)
    assert planner.framework.schedule_pod(*question) == planner.framework.schedule_pod(*question, hurry=True)
    # The node must be searched again, as it has never been seen with that device held.
    planner.snapshot.set_allocation(("default", "other"), planner.decide(wanting).allocations["t"])
    planner.framework.budget = 0
    with pytest.raises(TakesLong):
        planner.framework.schedule_pod(*question, hurry=True)


@in_loop
async def test_pods_with_long_names_get_their_own_claims_and_lose_them_while_pending():
    names = [f"{'p' * 60}-{number}" for number in range(10)]
    async with control_plane(*WORLD[1:], *(pod(name, templates=["t"]) for name in names)) as plane:
        await plane.claims_once(lambda claims: len(claims) == len(names))
        for name in names:
            await plane.remove(name)
        await plane.claims_once(lambda claims: not claims)


@pytest.mark.parametrize("is_labelled_later", [False, True])
@in_loop
async def test_a_pod_is_tried_again_when_the_pod_that_it_must_be_near_appears(is_labelled_later):
    term = {"labelSelector": {"matchLabels": {"app": "db"}}, "topologyKey": "zone"}
    near = pod("p", affinity={"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}})
    async with control_plane(node(labels={"zone": "a"}), near) as plane:
        await plane.refused("p")
        await plane.apply(pod("db", meta={"labels": {"app": "other" if is_labelled_later else "db"}}))
        await plane.bound("db")
        await plane.client.patch(Pod, "db", {"metadata": {"labels": {"app": "db"}}})
        await plane.bound("p")


@pytest.mark.parametrize(
    ("release", "field", "recorded"),
    [
        (37, "nodeAllocatableResourceClaimStatuses", {"overhead": [{"name": "cpu", "perPod": "5"}]}),
        (38, "extraNodeAllocatableResources", {"requests": {"cpu": "5"}, "limits": {"cpu": "5"}}),
    ],
)
@in_loop
async def test_what_a_device_costs_its_node_is_recorded_and_counted(release, field, recorded):
    costly = [device(each, nodeAllocatableResources={"cpu": {"overhead": {"perPod": "5"}}}) for each in "ab"]
    host = node()
    host["status"]["declaredFeatures"] = ["DRAExtraNodeAllocatableResources", "DRANodeAllocatableResources"]
    objects = host, device_class(), resource_slice(costly), template("t", wish()), pod("p", templates=["t"])
    configuration = configure(RELEASES[release], "DRANodeAllocatableResources=true")
    async with control_plane(*objects, configuration=configuration) as plane:
        await plane.bound("p")
        cost, *_ = (await plane.client.get_whole(Pod, "p"))["status"][field]
        assert cost.items() >= recorded.items()
        await plane.client.patch(Pod, "p", {"metadata": {"labels": {"read": "again"}}})
        await plane.apply(pod("q", templates=["t"]))
        assert "Insufficient cpu" in (await plane.refused("q")).message
