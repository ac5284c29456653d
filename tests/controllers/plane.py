"""An API server with the controllers, and ways to wait for what they do."""

import asyncio
import functools
from contextlib import asynccontextmanager, nullcontext

from kubedevice.controllers import KUBERNETES_PROFILE, running_controllers
from kubedevice.controllers.context import ControllerContext
from kubedevice.controllers.scheduler.events import refusal_of
from kubedevice.kube.legacy import following_client
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import parse
from kubedevice.model.configuration import DEFAULT
from kubedevice.model.core import Event, Pod
from kubedevice.model.kinds import SERVED
from tests.support.api import running_api
from tests.support.manifests import device_class, gpus, node, resource_slice, template, wish
from tests.support.waiting import eventually

WORLD = [node(), device_class(), resource_slice(gpus(1)), template("t", wish())]


def in_loop(test):
    @functools.wraps(test)
    def run(*arguments, **named):
        asyncio.run(test(*arguments, **named))

    return run


class Plane:
    def __init__(self, server, client, informers):
        self.server, self.client, self.informers = server, client, informers

    async def apply(self, *objects):
        """With their status, if they are claims."""
        for raw in objects:
            made = await self.client.create(parse(SERVED[raw["apiVersion"], raw["kind"]].type, raw)[0])
            if isinstance(made, ResourceClaim) and raw["status"]:
                await self.client.patch(ResourceClaim, made.name, {"status": raw["status"]}, status=True)

    async def once(self, kind, name, condition):
        async def look():
            found = await self.client.get(kind, name)
            return found if condition(found) else None

        return await eventually(look)

    async def all_once(self, kind, condition):
        async def look():
            found = await self.client.list(kind)
            return [found] if condition(found) else None

        return (await eventually(look))[0]

    async def pod_once(self, name, condition):
        return await self.once(Pod, name, condition)

    async def bound(self, name):
        return await self.pod_once(name, lambda found: found.spec.node_name)

    async def refused(self, name):
        return refusal_of(await self.pod_once(name, refusal_of))

    async def claims_once(self, condition):
        return await self.all_once(ResourceClaim, condition)

    async def event(self, name, reason, saying=""):
        async def look():
            events = await self.client.list(Event, field_selector=f"involvedObject.name={name},reason={reason}")
            return next((each for each in events if saying in each.message), None)

        return await eventually(look)

    async def remove(self, name):
        await self.client.delete(Pod, name, grace_seconds=0)


@asynccontextmanager
async def control_plane(*objects, configuration=DEFAULT, profile=KUBERNETES_PROFILE, **options):
    async with (
        running_api(configuration=configuration) as (server, client),
        following_client(client) if configuration.release.has_v1alpha2 else nullcontext(client) as modern,
        running_controllers(context := ControllerContext(modern, profile, configuration, **options)),
    ):
        plane = Plane(server, client, context.informers)
        await plane.apply(*objects)
        yield plane
