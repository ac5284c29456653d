import asyncio

from kubedevice.system.locks import KeyedLock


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
