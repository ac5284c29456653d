"""Connections that stay open and carry nothing more, as behind a load balancer that has lost their state."""

import asyncio

import pytest

from kubedevice.kube import Informer
from kubedevice.kube.leader_election import LEASE_SECONDS, LeaderElector
from kubedevice.kube.transport import Timings
from kubedevice.model.core import Lease, Node
from kubedevice.system.tasks import Background
from tests.apiserver.samples import node
from tests.kube.behind_proxy import play
from tests.support.waiting import eventually


def impatient(silence=1, list_silence=1):
    return Timings(silence=silence, list_silence=list_silence, watch=(1, 1))


async def fill_the_pool(client):
    await asyncio.gather(*(client.list(Node) for _ in range(12)))


@pytest.mark.parametrize(
    "call",
    [
        lambda client: client.get(Node, "a"),
        lambda client: client.list(Node),
        lambda client: client.create(node("b")),
        lambda client: client.patch(Node, "a", {"spec": {"unschedulable": True}}),
    ],
    ids=["get", "list", "create", "patch"],
)
def test_a_call_gets_past_a_pool_of_dead_connections(tmp_path, call):
    async def scenario(proxy, client, direct):
        await direct.create(node("a"))
        await fill_the_pool(client)
        proxy.go_silent()
        proxy.requests.clear()
        assert await call(client)
        assert len(proxy.requests) == 1

    play(tmp_path, scenario, timings=impatient())


def test_a_caller_that_gives_up_early_does_not_meet_the_next_dead_connection(tmp_path):
    async def scenario(proxy, client, direct):
        await fill_the_pool(client)
        proxy.go_silent()
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(client.list(Node), 1.5)
        assert await client.list(Node) == []

    play(tmp_path, scenario, timings=impatient(list_silence=600))


def test_an_informer_goes_on_where_it_was_without_a_list(tmp_path):
    async def scenario(proxy, client, direct):
        async with Informer(client, Node) as informer:
            await eventually(lambda: sum("watch=" in path for _, path in proxy.requests) >= 2)
            await fill_the_pool(client)
            proxy.go_silent()
            proxy.requests.clear()
            created = await direct.create(node("a"))
            await informer.until(lambda: informer.objects == {created.key: created})
            assert all("watch=" in path for _, path in proxy.requests)

    play(tmp_path, scenario, timings=impatient())


def test_a_leader_keeps_its_lease(tmp_path):
    scale, terms = 0.6, []

    async def work():
        terms.append("began")

    async def scenario(proxy, client, direct):
        async def renewed():
            return (await direct.get(Lease, "lease", "default")).spec.renew_time

        async with Background() as background:
            background.start(LeaderElector(client, "default", "lease", "me", round(LEASE_SECONDS * scale)).lead(work))
            await eventually(lambda: terms)
            await fill_the_pool(client)
            proxy.go_silent()
            for _ in range(2):
                before = await renewed()
                while await renewed() == before:
                    await asyncio.sleep(0.05)
        assert terms == ["began"]

    play(tmp_path, scenario, timings=impatient(silence=Timings().silence * scale))
