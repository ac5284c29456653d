import asyncio

import pytest

from kubedevice.system.tasks import Background


@pytest.mark.parametrize("failing", ["task", "block"])
def test_a_failure_is_raised_as_it_is_after_every_task_has_ended(failing):
    async def work(name):
        await asyncio.sleep(0)
        if name == failing:
            raise KeyError(name)
        await asyncio.Future()

    async def block():
        async with Background() as background:
            background.start(work("bystander"))
            background.start(work("task"))
            await work("block")

    async def main():
        with pytest.raises(KeyError, match=failing):
            await block()
        assert asyncio.all_tasks() == {asyncio.current_task()}
        assert not asyncio.current_task().cancelling()

    asyncio.run(main())


def test_a_deadline_from_outside_still_works():
    async def main():
        async with asyncio.timeout(0), Background() as background:
            background.start(asyncio.Event().wait())
            await asyncio.Future()

    with pytest.raises(TimeoutError):
        asyncio.run(main())
