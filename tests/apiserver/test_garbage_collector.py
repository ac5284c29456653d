import pytest

from tests.apiserver.raw_api import CORE, in_loop

MAPS = f"{CORE}/configmaps"
HELD = {"finalizers": ["example.com/keep"]}


def owned_by(*owners, **flags):
    identities = ({key: each["metadata"][key] for key in ("name", "uid")} for each in owners)
    return {"ownerReferences": [{"apiVersion": "v1", "kind": "ConfigMap", **each, **flags} for each in identities]}


@in_loop
async def test_dependents_go_with_their_last_owner_however_long_the_chain(api):
    first, second = await api.create(MAPS, "first"), await api.create(MAPS, "second")
    link = await api.create(MAPS, "shared", owned_by(first, second))
    for index in range(1200):
        link = {"kind": "ConfigMap", "metadata": {"name": f"link-{index}", "uid": str(index)} | owned_by(link)}
        api.server.restore(link)
    await api.ok("DELETE", f"{MAPS}/first")
    assert (await api.ok("GET", f"{MAPS}/shared"))["metadata"]["ownerReferences"] == owned_by(second)["ownerReferences"]
    assert (await api.ok("DELETE", f"{MAPS}/second"))["status"] == "Success"
    assert await api.names(MAPS) == []


@pytest.mark.parametrize(
    ("owner", "stays"),
    [
        ({"name": "absent"}, False),
        ({"uid": "predecessor"}, False),
        ({"apiVersion": "example.com/v1"}, True),
        ({}, True),
    ],
)
@in_loop
async def test_an_object_whose_owner_is_known_to_be_absent_goes(api, owner, stays):
    [reference] = owned_by(await api.create(MAPS, "owner"))["ownerReferences"]
    await api.create(MAPS, "child", {"ownerReferences": [reference | owner]})
    assert ("child" in await api.names(MAPS)) is stays


@in_loop
async def test_what_came_from_a_dump_does_not_need_its_owner(api):
    absent = {"metadata": {"name": "absent", "uid": "1"}}
    api.server.restore({"kind": "ConfigMap", "metadata": {"name": "child"} | owned_by(absent)})
    await api.patch(f"{MAPS}/child", {"data": {"a": "b"}})
    assert await api.names(MAPS) == ["child"]


@in_loop
async def test_orphans_lose_their_reference(api):
    await api.create(MAPS, "child", owned_by(await api.create(MAPS, "owner")))
    await api.ok("DELETE", f"{MAPS}/owner", {"propagationPolicy": "Orphan"})
    [child] = (await api.ok("GET", MAPS))["items"]
    assert "ownerReferences" not in child["metadata"]
    assert (await api.send("DELETE", f"{MAPS}/child", {"propagationPolicy": "Other"})).fields == ["propagationPolicy"]


@in_loop
async def test_in_the_foreground_an_owner_waits_for_the_dependents_that_block_it(api):
    owner = await api.create(MAPS, "owner")
    child = await api.create(MAPS, "child", owned_by(owner, blockOwnerDeletion=True))
    await api.create(MAPS, "grandchild", HELD | owned_by(child, blockOwnerDeletion=True))
    await api.create(MAPS, "slow", HELD | owned_by(owner))
    await api.ok("DELETE", f"{MAPS}/owner?propagationPolicy=Foreground")
    assert await api.names(MAPS) == ["child", "grandchild", "owner", "slow"]
    await api.patch(f"{MAPS}/grandchild", {"metadata": {"finalizers": None}})
    assert await api.names(MAPS) == ["slow"]


@pytest.mark.parametrize("policy", ["Background", "Foreground"])
@in_loop
async def test_a_ring_of_owners_goes(api, policy):
    second = await api.create(MAPS, "second", owned_by(await api.create(MAPS, "first"), blockOwnerDeletion=True))
    await api.patch(f"{MAPS}/first", {"metadata": owned_by(second, blockOwnerDeletion=True)})
    await api.ok("DELETE", f"{MAPS}/first", {"propagationPolicy": policy})
    assert await api.names(MAPS) == []
