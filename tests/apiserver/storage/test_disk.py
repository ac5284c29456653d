import asyncio
import contextlib
import itertools
import os
import random
import signal
import sqlite3
import stat
import subprocess
import sys
from pathlib import Path

import aiohttp
import pytest

from kubedevice.apiserver import ApiServer
from kubedevice.apiserver.storage.disk import FILE_NAME, FORMAT
from kubedevice.kube import Unreachable, connect
from kubedevice.model.core import Node
from kubedevice.model.problems import InputError
from tests.apiserver.raw_api import CORE, in_loop, serving
from tests.apiserver.samples import node
from tests.support.waiting import DEADLINE_SECONDS

MAPS = f"{CORE}/configmaps"
KILLS = int(os.environ.get("KUBEDEVICE_TEST_KILLS", 3))


def execute(directory, script):
    with contextlib.closing(sqlite3.connect(directory / FILE_NAME)) as database:
        database.executescript(script)


@in_loop
async def test_objects_and_versions_outlive_the_server_in_files_of_the_owner_s(tmp_path):
    data = tmp_path / "new" / "data"
    async with serving(data=data) as api:
        api.server.restore({"kind": "ConfigMap", "metadata": {"name": "dumped"}})
        kept, gone = await api.create(MAPS, "kept", data={"a": "b"}), await api.create(MAPS, "gone")
        await api.ok("DELETE", f"{MAPS}/gone")
        assert {stat.S_IMODE(each.stat().st_mode) for each in (data, *data.iterdir())} == {0o700, 0o600}
    async with serving(data=data) as api:
        assert (await api.names(MAPS), await api.ok("GET", f"{MAPS}/kept")) == (["dumped", "kept"], kept)
        again = (await api.create(MAPS, "gone"))["metadata"]
        assert again["uid"] != gone["metadata"]["uid"]
        assert int(again["resourceVersion"]) == int(gone["metadata"]["resourceVersion"]) + 2


@in_loop
async def test_format_1_opens(tmp_path):
    execute(tmp_path, (Path(__file__).parent / "data-format-1.sql").read_text())
    async with serving(data=tmp_path) as api:
        claim = await api.ok("GET", "/apis/resource.k8s.io/v1beta1/namespaces/default/resourceclaims/sample")
        assert claim["spec"]["devices"]["requests"][0]["deviceClassName"] == "dice.example.com"
        assert (await api.create(MAPS, "next"))["metadata"]["resourceVersion"] == "8"


@in_loop
async def test_what_an_earlier_version_stored_unchecked_is_hidden_if_it_is_invalid(tmp_path, caplog):
    claims = f"{CORE}/persistentvolumeclaims"
    async with serving(data=tmp_path) as api:
        for name, size in ("good", "1Gi"), ("bad", "lots"):
            spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": size}}}
            api.server.restore({"kind": "PersistentVolumeClaim", "metadata": {"name": name}, "spec": spec})
    async with serving(data=tmp_path) as api:
        assert await api.names(claims) == ["good"]
    assert "PersistentVolumeClaim bad is hidden" in caplog.text


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (f"PRAGMA user_version = {FORMAT + 1}", "has the format 2.*use a newer one"),
        ("PRAGMA application_id = 0", "some other program's"),
        ("UPDATE objects SET json = x'7b'", "one of the namespaces is damaged"),
        ("DROP TABLE objects", "no such table"),
        (None, "not a database"),
    ],
)
@in_loop
async def test_data_that_cannot_be_read_is_refused_and_left_alone(tmp_path, damage, message):
    async with ApiServer(data=tmp_path):
        pass
    execute(tmp_path, damage) if damage else (tmp_path / FILE_NAME).write_text("precious" * 100)
    before = (tmp_path / FILE_NAME).read_bytes()
    for _ in range(2):  # and not left locked
        with pytest.raises(InputError, match=message):
            await ApiServer(data=tmp_path).__aenter__()
    assert (tmp_path / FILE_NAME).read_bytes() == before


@in_loop
async def test_a_write_that_does_not_fit_on_the_disk_is_refused_and_undone(tmp_path):
    async with serving(data=tmp_path) as api:
        kept = await api.create(MAPS, "a")
        api.server._store._disk._database.execute("PRAGMA max_page_count = 20")
        async with api.session.get(f"{MAPS}?watch=1&resourceVersion={kept['metadata']['resourceVersion']}") as watch:
            reply = await api.patch(f"{MAPS}/a", {"data": {"ballast": "x" * 200_000}})
            assert (reply.code, "is full" in reply.body["message"]) == (500, True)
            with pytest.raises(aiohttp.ClientError):
                await watch.content.readline()
        assert (await api.ok("GET", MAPS))["items"][0]["metadata"] == kept["metadata"]
        await api.create(MAPS, "b")
    async with serving(data=tmp_path) as api:
        assert await api.names(MAPS) == ["a", "b"]


async def write_until_killed(client, names, possible, acknowledged):
    """`possible` has the labels that each node may now have: two while a write is in flight. None is no node."""
    with contextlib.suppress(Unreachable):
        for name in names:
            states = [None, {}, {"step": "patched"}, None]
            writes = [
                lambda name=name: client.create(node(name)),
                lambda name=name: client.patch(Node, name, {"metadata": {"labels": {"step": "patched"}}}),
                lambda name=name: client.delete(Node, name),
            ]
            for index, write in enumerate(writes[: 1 + int(name) % 3]):
                possible[name] = states[index : index + 2]
                await write()
                possible[name] = [states[index + 1]]
                acknowledged.release()


def test_kill_9_during_writes_loses_none_that_was_acknowledged(tmp_path):
    data, kubeconfig = tmp_path / "data", tmp_path / "config"
    chance, names, possible = random.Random(1), map(str, itertools.count()), {}

    async def life(pid):
        with pytest.raises(InputError, match="another cluster is running"):
            await ApiServer(data=data).__aenter__()
        async with asyncio.timeout(DEADLINE_SECONDS), connect(kubeconfig) as client, asyncio.TaskGroup() as tasks:
            found = {each.name: each.metadata.labels for each in await client.list(Node)}
            assert [name for name, states in possible.items() if found.get(name) not in states] == []
            acknowledged = asyncio.Semaphore(0)
            for _ in range(4):
                tasks.create_task(write_until_killed(client, names, possible, acknowledged))
            for _ in range(chance.randint(5, 30)):
                await acknowledged.acquire()
            await asyncio.sleep(chance.random() / 200)  # to land anywhere within a write
            os.kill(pid, signal.SIGKILL)

    command = [sys.executable, Path(__file__).with_name("writer.py"), data, kubeconfig]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0) as forker:
        for _ in range(KILLS + 1):  # the last life checks the one before
            forker.stdin.write(b"start\n")
            pid = int(forker.stdout.readline())
            try:
                asyncio.run(life(pid))
            except BaseException:
                os.kill(pid, signal.SIGKILL)
                raise
            assert forker.stdout.readline() == b"ended by 9\n"
