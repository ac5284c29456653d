import asyncio
import contextlib
import errno

import pytest

from kubedevice.kubelet import Kubelet
from kubedevice.kubelet.timings import Timings
from kubedevice.wire.paths import NodePaths
from tests.support.api import running_api
from tests.support.embedded_kubelet import DICE, ScriptedDriver, on_node, short_paths
from tests.support.waiting import eventually


@pytest.fixture(params=["inotify", "no inotify", "no instance left", "no watch left"])
def any_notifier(request, monkeypatch):
    def exhausted(*_, **__):
        raise OSError(errno.EMFILE, "used up")

    if request.param == "inotify":
        monkeypatch.setattr("kubedevice.kubelet.sockets.POLL_SECONDS", 3600)
    elif request.param == "no inotify":
        monkeypatch.setattr("kubedevice.system.fswatch.HAS_INOTIFY", False)
    elif request.param == "no instance left":
        monkeypatch.setattr("asyncinotify.Inotify", exhausted)
    else:
        monkeypatch.setattr("asyncinotify.Inotify.add_watch", exhausted)


@pytest.mark.usefixtures("any_notifier")
def test_sockets_are_found_as_they_appear_and_are_made_again():
    async def test(node):
        registry = node.kubelet.paths.registry
        hidden = ScriptedDriver(node.kubelet.paths, "hidden.example.com")
        (registry / "notes.txt").touch()
        async with hidden.serving(socket=registry / ".hidden"), node.driver.serving(socket=registry / "a/b/dice.sock"):
            await node.kubelet.registered(DICE)
            successor = ScriptedDriver(node.kubelet.paths)
            async with successor.serving(socket=registry / "a/b/dice.sock"):
                await eventually(lambda: successor.statuses)
                node.add_claim("a", ["pod"])
                await node.start("pod", ["a"])
        assert (node.driver.statuses, successor.statuses, hidden.statuses) == ([None], [None], [])
        assert (node.driver.calls, successor.calls) == ([], [("prepare", ["a"])])

    on_node(test, with_driver=False)


@pytest.mark.parametrize(
    ("served", "advertised"),
    [
        (["v1.DRAPlugin"], ["v1.DRAPlugin"]),
        (["v1beta1.DRAPlugin"], ["1.0.0", "v1beta1.DRAPlugin", "v1.DRAPlugin"]),
    ],
)
def test_the_first_known_version_is_spoken(served, advertised):
    async def test(node):
        async with node.driver.serving(served, advertised):
            await node.kubelet.registered(DICE)
            node.add_claim("a", ["pod"])
            assert (await node.start("pod", ["a"])).error == ""

    on_node(test, with_driver=False)


@pytest.mark.parametrize(
    ("options", "reason"),
    [
        ({"advertised": []}, "supports no version"),
        ({"advertised": ["1.0.0"]}, "supports 1.0.0"),
        ({"type": "CSIPlugin"}, 'type "CSIPlugin"'),
    ],
)
def test_a_refused_plugin_is_told_why_and_tried_again(options, reason):
    async def test(node):
        async with node.driver.serving(**options):
            await eventually(lambda: len(node.driver.statuses) > 1)
            assert reason in node.driver.statuses[0]
            with pytest.raises(TimeoutError, match=f"the driver {DICE} did not register.*{reason}"):
                await node.kubelet.registered(DICE, timeout=0)

    on_node(test, with_driver=False, timings=Timings(registration_retry=0.01))


def test_calls_go_to_the_latest_instance():
    async def test(node):
        newer = ScriptedDriver(node.kubelet.paths)
        async with newer.serving(socket=node.kubelet.paths.registry / "newer.sock"):
            await eventually(lambda: newer.statuses)
            node.add_claim("a", ["pod"])
            await node.start("pod", ["a"])
        assert await node.stop("pod") == ""
        assert (newer.calls, node.driver.calls) == ([("prepare", ["a"])], [("unprepare", ["a"])])

    on_node(test)


def test_more_kubelets_than_inotify_instances_need_no_polling(monkeypatch):
    monkeypatch.setattr("kubedevice.kubelet.sockets.POLL_SECONDS", 3600)

    async def main():
        async with short_paths() as root, running_api() as (_, client), contextlib.AsyncExitStack() as stack:
            for name in map(str, range(130)):
                kubelet = await stack.enter_async_context(
                    Kubelet(client, name, NodePaths.under(root.kubelet_dir / name), serve_sockets=False)
                )
            async with ScriptedDriver(kubelet.paths).serving():
                await kubelet.registered(DICE)
        assert asyncio.all_tasks() == {asyncio.current_task()}

    asyncio.run(main())
