import asyncio

import pytest

from kubedevice.kube import Unreachable, WorkQueue
from kubedevice.system.tasks import Background
from tests.support.waiting import eventually


def test_a_waiting_key_is_handled_once_and_an_active_one_again_but_not_alongside():
    async def main():
        queue, log, proceed = WorkQueue(), [], asyncio.Event()

        async def handle(key):
            log.append(key)
            if key == "slow":
                await proceed.wait()

        for key in ("slow", "quick", "slow", "quick"):
            queue.add(key)
        async with Background() as background:
            background.start(queue.run(handle, workers=2))
            await eventually(lambda: "quick" in log)
            for key in ("slow", "slow", "marker"):
                queue.add(key)
            await eventually(lambda: "marker" in log)
            assert log == ["slow", "quick", "marker"]
            proceed.set()
            await eventually(lambda: log[3:] == ["slow"])

    asyncio.run(main())


def test_an_api_error_is_retried_and_any_other_is_raised():
    errors = [Unreachable("down"), Unreachable("still down"), KeyError("bug")]

    async def handle(_):
        raise errors.pop(0)

    async def main():
        queue = WorkQueue(first_delay=0.001)
        queue.add("key")
        await queue.run(handle, workers=3)

    with pytest.raises(KeyError, match="bug"):
        asyncio.run(main())


def test_keys_go_by_priority_and_then_by_arrival():
    async def main():
        queue, log = WorkQueue(priority=len), []

        async def handle(key):
            log.append(key)

        for key in ("b", "zz", "a", "yy"):
            queue.add(key)
        async with Background() as background:
            background.start(queue.run(handle))
            await eventually(lambda: len(log) == 4)
        assert log == ["zz", "yy", "b", "a"]

    asyncio.run(main())
