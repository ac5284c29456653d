import asyncio
import re

import pytest

from kubedevice.system import fswatch
from kubedevice.system.fswatch import DirectoryWatcher
from tests.support.waiting import eventually

pytestmark = pytest.mark.skipif(not fswatch.HAS_INOTIFY, reason="inotify is Linux's")
A, B = re.compile("a.*"), re.compile("b.*")


def test_watchers_of_one_directory_hear_only_of_their_own_names_and_outlast_each_other(tmp_path):
    async def scenario():
        with DirectoryWatcher() as first:
            first.follow({str(tmp_path): [A]})
            with DirectoryWatcher() as second:
                second.follow({str(tmp_path): [B]})
                (tmp_path / "b1").touch()
                await eventually(second.changed.is_set)
                assert not first.changed.is_set()
            (tmp_path / "a1").touch()
            await eventually(first.changed.is_set)

    asyncio.run(scenario())
    assert not fswatch._shared


def test_follow_says_what_is_new_and_what_is_missing(tmp_path):
    directory = tmp_path / "directory"

    async def scenario():
        with DirectoryWatcher() as watcher:
            assert not watcher.follow({str(directory): [A]})
            assert list(map(type, watcher.errors)) == [FileNotFoundError]
            directory.mkdir()
            assert [watcher.follow({str(directory): each}) for each in ([A], [A], [A, B])] == [True, False, True]
            assert not watcher.errors
            directory.rmdir()
            await eventually(watcher.changed.is_set)
            directory.mkdir()
            assert watcher.follow({str(directory): [A]})

    asyncio.run(scenario())
