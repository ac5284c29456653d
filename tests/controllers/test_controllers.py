import asyncio
from contextlib import asynccontextmanager

import pytest

from kubedevice.controllers import running_controllers
from kubedevice.controllers.scheduler import refusal_of
from kubedevice.model.claims import DELETE_PROTECTION, ResourceClaim
from kubedevice.model.codec import parse
from kubedevice.model.core import Event, Pod
from kubedevice.model.kinds import KINDS
from tests.support.api import running_api
from tests.support.manifests import claim, device_class, gpus, node, pod, resource_slice, template, wish
from tests.support.waiting import eventually

TYPES = {kind.name: kind.type for kind in KINDS}


class Plane:
    def __init__(self, client):
        self.client = client

    async def apply(self, *objects):
        for raw in objects:
            await self.client.create(parse(TYPES[raw["kind"]], raw)[0])

    async def pod_once(self, name, condition):
        async def look():
            found = await self.client.get(Pod, name)
            return found if condition(found) else None

        return await eventually(look)

    async def bound(self, name):
        return await self.pod_once(name, lambda found: found.spec.node_name)

    async def refused(self, name):
        return refusal_of(await self.pod_once(name, refusal_of))

    async def claims_once(self, condition):
        async def look():
            return condition(await self.client.list(ResourceClaim))

        await eventually(look)

    async def remove(self, name):
        await self.client.delete(Pod, name, grace_seconds=0)


@asynccontextmanager
async def control_plane(*objects):
    async with running_api() as (_, client), running_controllers(client):
        plane = Plane(client)
        await plane.apply(*objects)
        yield plane


WORLD = [node(), device_class(), resource_slice(gpus(1)), template("t", wish())]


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
            assert "FailedScheduling" in [event.reason for event in await plane.client.list(Event)]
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
