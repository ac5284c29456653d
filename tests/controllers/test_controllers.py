import asyncio

import pytest

from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.model.claims import DELETE_PROTECTION, ResourceClaim
from kubedevice.model.core import Pod
from tests.controllers.plane import WORLD, control_plane
from tests.support.manifests import claim, gpus, pod, resource_slice, wish


def test_a_generated_claim_is_allocated_reserved_and_collected():
    async def scenario():
        async with control_plane(*WORLD, pod("p", templates=["t"])) as plane:
            bound = await plane.bound("p")
            [made] = await plane.client.list(ResourceClaim)
            assert made.name == bound.status.resource_claim_statuses[0].resource_claim_name
            assert made.metadata.finalizers == (DELETE_PROTECTION,)
            assert [each.uid for each in made.status.reserved_for] == [bound.metadata.uid]
            assert made.status.allocation.devices.results[0].device == "gpu-0"
            await plane.remove("p")
            await plane.claims_once(lambda claims: not claims)

    asyncio.run(scenario())


def test_a_shared_claim_is_freed_after_its_last_pod():
    async def scenario():
        async with control_plane(*WORLD, claim("c", wish()), pod("p", ["c"]), pod("q", ["c"])) as plane:
            await plane.bound("p"), await plane.bound("q")
            await plane.remove("p")
            await plane.claims_once(lambda claims: [each.name for each in claims[0].status.reserved_for] == ["q"])
            await plane.client.patch(Pod, "q", {"status": {"phase": "Succeeded"}}, status=True)
            await plane.claims_once(
                lambda claims: not claims[0].status.allocation and not claims[0].metadata.finalizers
            )

    asyncio.run(scenario())


@pytest.mark.parametrize("late", range(len(WORLD)), ids=[each["kind"] for each in WORLD])
def test_a_refused_pod_is_tried_again_when_what_it_lacks_arrives(late):
    async def scenario():
        async with control_plane(*WORLD[:late], *WORLD[late + 1 :], pod("p", templates=["t"])) as plane:
            assert (await plane.refused("p")).verdict == "does-not-fit"
            await plane.event("p", "FailedScheduling")
            await plane.apply(WORLD[late])
            await plane.bound("p")

    asyncio.run(scenario())


def test_a_waiting_pod_gets_the_device_that_another_gives_up():
    async def scenario():
        async with control_plane(*WORLD, pod("p", templates=["t"])) as plane:
            await plane.bound("p")
            await plane.apply(pod("q", templates=["t"]))
            assert "cannot allocate all claims" in (await plane.refused("q")).message
            await plane.remove("p")
            await plane.bound("q")

    asyncio.run(scenario())


def test_a_burst_of_pods_gets_no_device_twice():
    async def scenario():
        async with control_plane(*WORLD[:2], resource_slice(gpus(20)), WORLD[3]) as plane:
            names = [f"p{i}" for i in range(25)]
            await asyncio.gather(*(plane.apply(pod(name, templates=["t"])) for name in names))
            for name in names:
                await plane.pod_once(name, lambda found: found.spec.node_name or refusal_of(found))
            claims = await plane.client.list(ResourceClaim)
            given = [each.status.allocation.devices.results[0].device for each in claims if each.status.allocation]
            assert (len(claims), len(given), len(set(given))) == (25, 20, 20)

    asyncio.run(scenario())
