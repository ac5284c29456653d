import asyncio
import contextlib
import json

import pytest
from aiohttp import web
from msgspec.structs import replace

from kubedevice.kube import Informer, NoResourceMatch, NotFound, NotServed, Unreachable, connect_to
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.core import Node
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice, SliceDevice
from tests.apiserver.samples import allocation, claim, node, resource_slice
from tests.kube.behind_proxy import play
from tests.kube.mock import listing, mock_server, raw_node
from tests.support.api import running_api
from tests.support.proxy import NOT_SERVED
from tests.support.waiting import eventually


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


DEVICES = (SliceDevice("other", binds_to_node=True),)
CALLS = {
    "get": lambda client, stored: client.get(ResourceSlice, "s"),
    "list": lambda client, stored: client.list(ResourceSlice),
    "create": lambda client, stored: client.create(resource_slice("new")),
    "update": lambda client, stored: client.update(replace(stored, spec=replace(stored.spec, devices=DEVICES))),
    "patch": lambda client, stored: client.patch(ResourceSlice, "s", {"spec": {"devices": to_json(DEVICES)}}),
    "delete": lambda client, stored: client.delete(ResourceSlice, "s"),
    "watch": lambda client, stored: first(client.watch(ResourceSlice, "")),
}


async def first(changes):
    async with contextlib.aclosing(changes):
        return await anext(changes)


async def change(proxy, *servers):
    proxy.serve_in_turn(*servers)
    await asyncio.sleep(0.01)  # the client hears that its connections were cut


@pytest.mark.parametrize(("before", "after"), [("v1beta1", "v1"), ("v1", "v1beta1")])
@pytest.mark.parametrize("call", CALLS)
def test_a_call_is_repeated_in_the_version_that_is_served_now(tmp_path, call, before, after):
    async def scenario(proxy, client, direct):
        stored = await client.create(resource_slice("s"))
        await change(proxy, [after])
        result = await CALLS[call](client, stored)
        left = {each.name: each.spec.devices for each in await direct.list(ResourceSlice)}
        match call:
            case "get" | "list" | "watch":
                assert result == {"get": stored, "list": [stored], "watch": ("ADDED", stored)}[call]
            case "create":
                assert left == {"s": stored.spec.devices, "new": stored.spec.devices}
            case _:
                assert left == ({} if call == "delete" else {"s": DEVICES})
        proxy.requests.clear()
        await client.list(ResourceSlice)
        assert [path.split("/")[3] for _, path in proxy.requests] == [after]

    play(tmp_path, scenario, before)


@pytest.mark.parametrize("servers", [(["v1beta2"], ["v1"]), (["v1beta1"], ["v1beta1"], ["v1"]), ([], ["v1beta2"])])
def test_every_call_succeeds_while_servers_answer_differently(tmp_path, servers):
    async def scenario(proxy, client, direct):
        await change(proxy, *servers)
        for name in "abcdef":
            created = await client.create(claim(name))
            assert await client.get(ResourceClaim, name) == created == await direct.get(ResourceClaim, name)
            with pytest.raises(NotFound):
                await client.get(ResourceClaim, "absent")

    play(tmp_path, scenario)


def test_an_informer_keeps_its_objects_while_no_version_is_served_and_then_catches_up(tmp_path):
    async def scenario(proxy, client, direct):
        old = await direct.create(resource_slice("old"))
        async with Informer(client, ResourceSlice) as informer:
            await change(proxy, [])
            with pytest.raises(NotServed, match="does not serve resourceslices") as caught:
                await client.get(ResourceSlice, "old")
            assert caught.value.may_pass
            await eventually(lambda: any("v1alpha3/resourceslices?watch" in path for _, path in proxy.requests))
            assert informer.objects == {old.key: old}
            new = await direct.create(resource_slice("new"))
            await change(proxy, ["v1"])
            await informer.until(lambda: informer.objects == {old.key: old, new.key: new})

    play(tmp_path, scenario, "v1beta1")


def test_an_optional_kind_is_followed_once_it_is_switched_on(tmp_path):
    async def scenario(proxy, client, direct):
        stored = await direct.create(resource_slice("s"))
        with pytest.raises(NoResourceMatch):
            await client.list(ResourceSlice)
        async with Informer(client, ResourceSlice, optional=True) as informer:
            assert not informer.objects
            await change(proxy, ["v1"])
            await informer.until(lambda: informer.objects == {stored.key: stored})

    play(tmp_path, scenario)


def test_a_newer_version_is_taken_up_though_the_old_one_still_answers(tmp_path):
    async def scenario(proxy, client, direct):
        await client.list(ResourceSlice)
        await change(proxy, ["v1", "v1beta1"])
        client.timings.discovery = 0
        await client.list(ResourceSlice)
        assert "/v1/resourceslices" in proxy.requests[-1][1]

    play(tmp_path, scenario, "v1beta1")


@pytest.mark.parametrize(
    ("status", "body", "expected"),
    [
        (404, NOT_SERVED, NotServed),
        (404, NOT_SERVED | {"details": {"name": "another", "kind": "resourceslices"}}, NotServed),
        (404, NOT_SERVED | {"details": {"name": "s", "kind": "services"}}, NotServed),
        (404, "<h1>Not Found</h1>", NotServed),
        (404, {"message": ["no route"]}, NotServed),
        (200, {}, Unreachable),
        (200, {"metadata": {}}, Unreachable),
        (200, {"kind": "Pod", "metadata": {"name": "s"}, "items": []}, Unreachable),
        (200, {"type": "ADDED", "object": {}}, Unreachable),
        (200, "<h1>Please sign in</h1>", Unreachable),
    ],
)
def test_a_reply_from_something_else_is_neither_an_absence_nor_a_success(tmp_path, status, body, expected):
    def answer(request):
        return web.Response(status=status, text=f"{body if isinstance(body, str) else json.dumps(body)}\n")

    async def scenario(proxy, client, direct):
        stored = await client.create(resource_slice("s"))
        proxy.answer = answer
        for call in CALLS.values():
            with pytest.raises(expected) as caught:
                await call(client, stored)
            assert type(caught.value) is expected

    play(tmp_path, scenario, "v1")
