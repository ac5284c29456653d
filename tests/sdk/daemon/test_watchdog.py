import asyncio
import selectors
import socket
import threading

from kubedevice.sdk.daemon import watchdog
from tests.support.waiting import DEADLINE_SECONDS, eventually_sync


def test_a_loop_that_waits_for_events_is_idle_and_one_at_work_is_not():
    async def main():
        assert not watchdog._is_idle()
        await asyncio.to_thread(eventually_sync, watchdog._is_idle)

    asyncio.run(main())


def test_a_driver_that_blocks_in_a_select_of_its_own_is_reported(caplog):
    """As `subprocess.run` does."""

    def release_once_reported(other_end):
        with other_end:
            eventually_sync(lambda: "must not block" in caplog.text)

    async def main():
        ours, other_end = socket.socketpair()
        with ours, selectors.DefaultSelector() as selector, watchdog.watchdog(lambda: None, [__file__], patience=0.02):
            selector.register(ours, selectors.EVENT_READ)
            threading.Thread(target=release_once_reported, args=[other_end]).start()
            selector.select(DEADLINE_SECONDS)

    asyncio.run(main())
    assert "test_watchdog.py:" in caplog.text
