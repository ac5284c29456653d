"""Real processes that overlap, die and run out of room. KUBEDEVICE_TEST_KILLS sets the number of random kills."""

import asyncio
import itertools
import os
import random
import resource
import sys
from contextlib import suppress

import pytest

from kubedevice.wire.values import WireError
from tests.support.mortal import DEVICES, instance
from tests.support.node import new_node, on_a_node
from tests.support.waiting import eventually

KILLS = int(os.environ.get("KUBEDEVICE_TEST_KILLS", "12"))


def assert_nothing_is_left(node, hardware):
    assert (os.listdir(hardware), node.files()) == ([], [])
    assert not list(node.paths.plugins.glob("*/dra-device-metadata/*"))


@on_a_node
async def test_two_instances_share_their_claims_and_join_each_others_work(node, tmp_path):
    first, second, slow = node.claim("first", "a"), node.claim("second", "a"), node.claim("slow", "b")
    async with (
        instance(node, tmp_path, "old") as older,
        instance(node, tmp_path, "new") as newer,
        older.life() as old,
        newer.life() as new,
    ):
        (tmp_path / "slow-b").touch()
        begun = asyncio.create_task(old.prepare(slow))
        await eventually((tmp_path / "b").is_symlink)
        retried = asyncio.create_task(new.prepare(slow))

        assert await old.prepare(first) == await new.prepare(first)
        assert "still held" in (await new.prepare(second)).error
        await new.unprepare(first)
        assert not (await new.prepare(second)).error
        assert "still held" in (await old.prepare(first)).error
        await old.unprepare(second)

        assert not retried.done()
        (tmp_path / "slow-b").unlink()
        assert await begun == await retried
        assert node.container(await retried).env == {"b": str(older.pid)}
        await new.unprepare(slow)
    assert_nothing_is_left(node, tmp_path)


@on_a_node
async def test_a_kill_at_any_step_leaks_no_device_and_gives_none_twice(node, tmp_path):
    """After each death the kubelet either prepares the claim again or gives it up, so each step is tried twice."""
    claim, rival = node.claim("c", "a", "b"), node.claim("rival", "b")
    deaths = {"prepare": 0, "unprepare": 0}
    async with instance(node, tmp_path, "x") as mortal, instance(node, tmp_path, "y") as other, other.life() as heir:
        for step, retries in ((step, retries) for step in itertools.count() for retries in (True, False)):
            async with mortal.life(step, "die") as kubelet:
                phase = "prepare"
                with suppress(WireError):
                    node.container(await kubelet.prepare(claim))
                    phase = "unprepare"
                    assert not (await kubelet.unprepare(claim)).error
                    break
            deaths[phase] += 1
            in_use = (tmp_path / "b").is_symlink()
            assert (await heir.prepare(rival)).error or not in_use
            await heir.unprepare(rival)
            if retries:
                assert list(node.container(await heir.prepare(claim)).env) == ["a", "b"]
                assert sorted(os.listdir(tmp_path)) == ["a", "b"]
            assert not (await heir.unprepare(claim)).error
            assert_nothing_is_left(node, tmp_path)
    assert min(deaths.values()) > 15
    assert_nothing_is_left(node, tmp_path)


def test_random_kills_under_load_leak_no_device_and_give_none_twice(tmp_path):
    """Eight pods at a time contend for six devices through two instances, which die in the middle of it."""
    chance, alive, holders, outcomes = random.Random(4), {}, {}, []

    async def attempt(method, claim):
        kubelet = chance.choice(await eventually(lambda: list(alive.values())))
        return await getattr(kubelet, method)(claim)

    async def call(method, claim):
        while True:
            [answer] = await asyncio.gather(attempt(method, claim), return_exceptions=True)
            if not isinstance(answer, WireError | asyncio.CancelledError):  # closing a channel cancels its calls
                return answer
            outcomes.append("cut off")
            await asyncio.sleep(0.005)

    async def pods(node, worker, done):
        for number in itertools.takewhile(lambda _: not done.is_set(), itertools.count()):
            devices = chance.sample(DEVICES, chance.randint(1, 2))
            claim = node.claim(f"c{worker}-{number}", *devices)
            result = await call("prepare", claim)
            outcomes.append("refused" if result.error else "prepared")
            if result.error:
                assert "still held" in result.error
            else:
                assert [holders.setdefault(each, claim) for each in devices] == [claim] * len(devices)
                await asyncio.sleep(chance.uniform(0, 0.01))
                assert all(os.readlink(tmp_path / each) == f"{claim.uid}-{each}" for each in devices)
                assert list(node.container(result).env) == devices
                for each in devices:
                    del holders[each]
            assert not (await call("unprepare", claim)).error

    async def lives(node, name, kills, spent, finished):
        async with instance(node, tmp_path, name) as mortal:
            for left in reversed(range(kills + 1)):
                async with mortal.life() as alive[name]:
                    if not left:
                        spent.set()
                    await (asyncio.sleep(chance.uniform(0.05, 0.3)) if left else finished.wait())
                    mortal.kill()
                    del alive[name]

    async def main():
        spent, done, finished = {name: asyncio.Event() for name in "xy"}, asyncio.Event(), asyncio.Event()
        async with asyncio.timeout(60 + KILLS), new_node() as node:
            async with asyncio.TaskGroup() as tasks:
                for name in spent:
                    tasks.create_task(lives(node, name, KILLS // 2, spent[name], finished))
                workers = [tasks.create_task(pods(node, worker, done)) for worker in range(8)]
                for each in spent.values():
                    await each.wait()
                done.set()
                await asyncio.gather(*workers)
                finished.set()
            assert_nothing_is_left(node, tmp_path)

    asyncio.run(main())
    print({each: outcomes.count(each) for each in set(outcomes)})
    assert set(outcomes) == {"prepared", "refused", "cut off"}


@on_a_node
async def test_a_disk_that_fills_at_any_step_fails_that_claim_and_nothing_else(node, tmp_path):
    claim, earlier = node.claim("c", "a", "b"), node.claim("earlier", "c")
    async with instance(node, tmp_path, "x") as mortal:
        for step in itertools.count():
            async with mortal.life() as kubelet:
                result = await kubelet.prepare(earlier)
            async with mortal.life(step, "full") as kubelet:
                if not (error := (await kubelet.prepare(claim)).error):
                    break
                assert "No space left on device" in error
                assert (os.listdir(tmp_path), len(node.files())) == (["c"], 3)
                assert await kubelet.prepare(earlier) == result
                assert not (await kubelet.unprepare(earlier)).error
                assert_nothing_is_left(node, tmp_path)
    assert step > 5


@pytest.mark.skipif(sys.platform != "linux", reason="needs prlimit")
@on_a_node
async def test_a_refused_write_succeeds_once_there_is_room(node, tmp_path):
    claim = node.claim("c", "a")
    async with instance(node, tmp_path, "x") as mortal, mortal.life() as kubelet:
        limits = resource.prlimit(mortal.pid, resource.RLIMIT_FSIZE)
        resource.prlimit(mortal.pid, resource.RLIMIT_FSIZE, (10, limits[1]))
        assert "File too large" in (await kubelet.prepare(claim)).error
        assert_nothing_is_left(node, tmp_path)
        resource.prlimit(mortal.pid, resource.RLIMIT_FSIZE, limits)
        assert node.container(await kubelet.prepare(claim)).env
