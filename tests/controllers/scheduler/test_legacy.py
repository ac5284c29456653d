"""Our scheduler with the example's control-plane controller. tests/real/test_classic.py has the real scheduler."""

import runpy
from contextlib import asynccontextmanager

import pytest

from kubedevice.kube import Client
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import encode, parse, to_json
from kubedevice.model.configuration import configure
from kubedevice.model.core import Pod
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.v1alpha2 import PodSchedulingContext
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import RELEASES
from kubedevice.model.selectors import only_node
from kubedevice.sdk.legacy.controller import running_control_plane
from tests.controllers.plane import control_plane, in_loop
from tests.support.command import EXAMPLES
from tests.support.manifests import device_class, manifest, node, pod, pod_spec, wish

DiceController = runpy.run_path(str(EXAMPLES / "dice_controller.py"))["DiceController"]
DICE = DiceController.name
CLASSIC = configure(RELEASES[31], "DRAControlPlaneController=true")
OF_1_31 = {"apiVersion": "resource.k8s.io/v1alpha3"}
NODES = [node(name, {"kubernetes.io/hostname": name}) for name in ("node-1", "node-2")]


def dice(name, count=1, controller=DICE):
    spec = {"controller": controller, "devices": {"requests": [{"name": "r0", **wish(count)}]}}
    return manifest("ResourceClaim", name, spec=spec, status={}) | OF_1_31


@asynccontextmanager
async def classic(*objects, configuration=CLASSIC, allocator=None):
    async with (
        control_plane(*NODES, *objects, configuration=configuration) as plane,
        running_control_plane(plane.client, allocator or DiceController()),
    ):
        yield plane


@in_loop
async def test_the_driver_allocates_on_a_node_that_suits_it_and_frees_afterwards():
    async with classic(device_class(), dice("a", 3), dice("b", 2), dice("c", 2), pod("p", ["a"])) as plane:
        assert (await plane.bound("p")).spec.node_name == "node-1"
        await plane.apply(pod("filler", nodeName="node-2"), pod("filler-2", nodeName="node-2"), pod("q", ["b", "c"]))
        assert (await plane.bound("q")).spec.node_name == "node-2"
        await plane.all_once(PodSchedulingContext, lambda contexts: not contexts)
        await plane.apply(dice("d", 2), pod("r", ["d"]))
        await plane.event("r", "FailedScheduling", "2 resourceclaim cannot be allocated for the node (unsuitable)")
        await plane.remove("p")
        assert (await plane.bound("r")).spec.node_name == "node-1"
        freed = await plane.once(ResourceClaim, "a", lambda found: not found.metadata.finalizers)
        assert not freed.status.allocation


@in_loop
async def test_a_class_limits_the_nodes_that_the_driver_is_asked_about():
    limited = device_class(suitableNodes=to_json(only_node("node-2"))) | OF_1_31
    async with control_plane(*NODES, limited, dice("a"), pod("p", ["a"]), configuration=CLASSIC) as plane:
        [context] = await plane.all_once(PodSchedulingContext, bool)
        assert (context.spec.selected_node, context.spec.potential_nodes) == ("node-2", ("node-2",))


@in_loop
async def test_a_claim_that_blocks_every_node_is_given_back_to_the_driver():
    status = {"controller": DICE, "nodeSelector": to_json(only_node("gone"))}
    stranded = dice("a") | {"status": {"allocation": status}}
    stranded["metadata"]["finalizers"] = [f"{DICE}/deletion-protection"]
    async with classic(device_class(), stranded, pod("p", ["a"])) as plane:
        await plane.bound("p")
        assert (await plane.client.get(ResourceClaim, "a")).status.allocation.node_selector == only_node("node-1")


@in_loop
async def test_a_failure_of_the_driver_is_reported_and_tried_again():
    class Flaky(DiceController):
        failures = 1

        async def attach(self, claim, node, devices):
            self.failures -= 1
            if self.failures >= 0:
                raise OSError("the fabric is down")

    async with classic(device_class(), dice("a"), pod("p", ["a"]), allocator=Flaky()) as plane:
        await plane.event("p", "Failed", "the fabric is down")
        await plane.bound("p")


@in_loop
async def test_a_choice_of_the_wrong_shape_is_reported():
    class Terse(DiceController):
        def choose(self, claim, node, taken):
            return ["die-0"]

    async with classic(device_class(), dice("a"), pod("p", ["a"]), allocator=Terse()) as plane:
        await plane.event("p", "Failed", "choose() must return None or a list of (request, pool, device)")
        assert not (await plane.client.get(ResourceClaim, "a")).status.allocation


@pytest.mark.parametrize("mode", [v1alpha2.DELAYED, v1alpha2.IMMEDIATE])
@in_loop
async def test_a_class_of_1_30_without_structured_parameters(mode):
    async with classic(configuration=configure(RELEASES[30])) as plane:
        await plane.client.create(v1alpha2.ResourceClass(ObjectMeta("dice"), DICE))
        await plane.client.create(v1alpha2.ResourceClaim(ObjectMeta("a"), v1alpha2.ClaimSpec("dice", None, mode)))
        spec = pod_spec(["a"]) | {"resourceClaims": [{"name": "a", "source": {"resourceClaimName": "a"}}]}
        await plane.client.create_whole(Pod, manifest("Pod", "p", spec=spec))
        await plane.bound("p")
        assert (await plane.client.get(v1alpha2.ResourceClaim, "a")).status.driver_name == DICE
        await plane.remove("p")
        after = await plane.once(v1alpha2.ResourceClaim, "a", lambda found: not found.status.reserved_for)
        if mode == v1alpha2.IMMEDIATE:
            assert after.status.allocation
            assert not after.status.deallocation_requested
        else:
            await plane.once(v1alpha2.ResourceClaim, "a", lambda found: not found.status.allocation)


@in_loop
async def test_with_the_gate_off_the_pod_stays_pending_and_no_context_is_watched(monkeypatch):
    watched, snapshot = [], Client.snapshot
    monkeypatch.setattr(
        Client, "snapshot", lambda self, kind, *rest: watched.append(kind) or snapshot(self, kind, *rest)
    )
    async with control_plane(node(), device_class(), configuration=configure(RELEASES[31])) as plane:
        left_over = dice("a") | {"metadata": {"name": "a", "namespace": "default"}}  # from when the gate was on
        plane.server.restore(encode(parse(ResourceClaim, left_over)[0], "v1alpha3"))
        await plane.informers.claims.until(lambda: plane.informers.claims.objects)
        await plane.apply(pod("p", ["a"]))
        event = await plane.event("p", "FailedScheduling")
        assert (event.type, event.source.component) == ("Warning", "default-scheduler")
        assert event.message == (
            "0/1 nodes are available: resourceclaim depends on disabled DRAControlPlaneController feature. "
            "no new claims to deallocate, preemption: 0/1 nodes are available: "
            "1 Preemption is not helpful for scheduling."
        )
        assert DICE in (await plane.event("p", "ClassicDRADisabled")).message
        assert (await plane.client.get(Pod, "p")).status.phase == "Pending"
        assert Pod in watched
        assert PodSchedulingContext not in watched
