import asyncio

import pytest
from aiohttp import web
from msgspec.structs import replace

from kubedevice.kube import Informer, NoResourceMatch, NotFound, connect_to
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.core import Node
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice, SliceDevice
from tests.apiserver.samples import allocation, claim, node, resource_slice
from tests.kube.mock import listing, mock_server, raw_node
from tests.support.api import running_api


@pytest.mark.parametrize("version", ["v1", "v1beta2", "v1beta1"])
def test_callers_see_one_shape_whichever_version_is_served(version):
    async def main():
        async with running_api(versions=[version]) as (_, client), Informer(client, ResourceSlice) as informer:
            created = await client.create(claim("a"))
            allocated = await client.update_status(replace(created, status=ClaimStatus(allocation())))
            assert allocated.spec.devices.requests[0].exactly.count == 1
            assert await client.list(ResourceClaim) == [allocated]
            assert (await client.create(resource_slice("s"))).spec == resource_slice("s").spec
            devices = (SliceDevice("other", binds_to_node=True),)
            patched = await client.patch(ResourceSlice, "s", {"spec": {"devices": to_json(devices)}})
            assert patched.spec.devices == devices
            await informer.until(lambda: informer.objects.get(patched.key) == patched)

    asyncio.run(main())


def test_the_version_is_found_for_each_kind():
    async def main():
        async with running_api(versions=["v1beta1", "v1alpha3"]) as (_, client):
            assert (await client.list(ResourceSlice), await client.list(DeviceTaintRule)) == ([], [])
        async with running_api(versions=["v1beta1"]) as (_, client):
            with pytest.raises(NoResourceMatch, match=r"does not serve devicetaintrules\.resource\.k8s\.io"):
                await client.list(DeviceTaintRule)

    asyncio.run(main())


@pytest.mark.parametrize("name", ["", ".", "..", "a?b", "a/b"])
def test_a_strange_name_deletes_nothing_else(name):
    async def main():
        async with running_api() as (_, client):
            kept = await client.create(node("a"))
            with pytest.raises(NotFound):
                await client.delete(Node, name)
            assert await client.list(Node) == [kept]

    asyncio.run(main())


@pytest.mark.parametrize(("token", "expected"), [("live", ["first", "second"]), ("expired", ["whole"])])
def test_a_list_follows_pages_and_starts_over_if_they_expire(token, expected):
    async def answer(request):
        match request.query.get("limit"), request.query.get("continue"):
            case None, None:
                return listing(raw_node("whole"))
            case _, None:
                return listing(raw_node("first"), **{"continue": token})
            case _, "live":
                return listing(raw_node("second"))
        return web.json_response({"reason": "Expired"}, status=410)

    async def main():
        async with mock_server(answer) as url, connect_to(url, "token") as client:
            return [each.name for each in await client.list(Node)]

    assert asyncio.run(main()) == expected
