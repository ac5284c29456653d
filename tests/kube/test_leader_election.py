import asyncio

from kubedevice.kube.leader_election import LeaderElector
from kubedevice.model.core import Lease, LeaseSpec
from kubedevice.model.meta import ObjectMeta
from tests.support.api import running_api
from tests.support.waiting import eventually


def candidate(client, name, working, seconds=2):
    async def work():
        assert not working
        working.append(name)
        try:
            await asyncio.Future()
        finally:
            working.clear()

    return asyncio.create_task(LeaderElector(client, "default", "job", name, seconds).lead(work))


def test_one_leads_and_the_other_follows_when_it_stops():
    async def main():
        async with running_api() as (_, client):
            working = []
            tasks = {name: candidate(client, name, working) for name in "ab"}
            [first] = await eventually(lambda: list(working))
            tasks.pop(first).cancel()
            await eventually(lambda: working == list(tasks))
            [second] = tasks.values()
            second.cancel()
            await asyncio.wait([second])
            assert (await client.get(Lease, "job", "default")).spec.holder_identity == ""

    asyncio.run(main())


def test_a_dead_leaders_lease_is_taken_and_a_lost_one_ends_the_work():
    async def main():
        async with running_api() as (_, client):
            await client.create(Lease(ObjectMeta("job", namespace="default"), LeaseSpec("dead", 1)))
            task = candidate(client, "a", working := [])
            await eventually(lambda: working)
            await client.patch(Lease, "job", {"spec": {"holderIdentity": "b", "leaseDurationSeconds": 600}}, "default")
            await eventually(lambda: not working)
            task.cancel()
            await asyncio.wait([task])
            assert (await client.get(Lease, "job", "default")).spec.holder_identity == "b"

    asyncio.run(main())


def test_a_lease_whose_grant_arrives_after_it_has_run_out_is_not_acted_on(monkeypatch):
    async def main():
        async with running_api() as (_, client):
            create, working, told = client.create, [], asyncio.Event()

            async def late(lease):
                created = await create(lease)
                await eventually(lambda: working == ["b"])
                told.set()
                return created

            monkeypatch.setattr(client, "create", late)
            first = candidate(client, "a", working)
            await eventually(lambda: client.list(Lease))
            second = candidate(client, "b", working)
            await told.wait()
            taken = (await client.get(Lease, "job", "default")).spec

            async def is_renewed():
                return (await client.get(Lease, "job", "default")).spec != taken

            await eventually(is_renewed)
            assert (working, first.done()) == (["b"], False)
            first.cancel()
            second.cancel()

    asyncio.run(main())


def test_a_namespace_that_is_missing_is_named(caplog):
    async def main():
        async with running_api() as (_, client):
            task = asyncio.create_task(LeaderElector(client, "absent", "job", "a").lead(asyncio.Future))
            await eventually(lambda: 'namespaces "absent" not found' in caplog.text)
            task.cancel()

    caplog.set_level("WARNING")
    asyncio.run(main())
