import asyncio
from contextlib import closing

from kubedevice.system.locks import KeyedLock, SharedLock


def test_only_overlapping_keys_wait_and_a_waiter_holds_nothing(tmp_path):
    async def main():
        lock, order = KeyedLock(tmp_path / "lock"), []

        async def visit(keys):
            async with lock.holding(keys):
                order.append(keys)

        async with lock.holding("a"):
            waiter = asyncio.create_task(visit("ab"))
            await asyncio.create_task(visit("b"))
            order.append("a")
        await waiter
        return order

    assert asyncio.run(main()) == ["b", "a", "ab"]


def test_each_sees_the_other_however_often_they_ask(tmp_path):
    with closing(SharedLock(tmp_path / "lock")) as first:
        assert (first.is_alone(), first.arrivals()) == (True, 0)
        with closing(SharedLock(tmp_path / "lock")) as second:
            second.announce()
            assert [each.is_alone() for each in (first, second) * 2] == [False] * 4
        assert (first.is_alone(), first.arrivals()) == (True, 1)
