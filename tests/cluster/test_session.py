"""`kubedevice cluster`. tests/real/test_kubectl.py has kubectl's view of its API."""

import asyncio
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from kubedevice.kube import connect
from kubedevice.model.claims import DELETE_PROTECTION
from kubedevice.model.core import Node, Pod
from kubedevice.model.slices import ResourceSlice
from tests.cluster.test_other_drivers import CLAIMING, DIARY
from tests.support.manifests import device_class, gpus, holding, node, pod, resource_slice, running, template, wish
from tests.support.waiting import eventually


@contextmanager
def started(shell, *arguments):
    """Gives a function that runs an async function of a client."""
    with shell.start("cluster", *arguments) as process:
        try:
            line = process.stdout.readline()
            assert line.startswith("export KUBECONFIG="), process.stderr.read()
            kubeconfig = Path(line.strip().partition("=")[2])
            assert kubeconfig.stat().st_mode & 0o077 == 0

            async def connected(work):
                async with connect(kubeconfig) as client:
                    return await work(client)

            yield lambda work: asyncio.run(connected(work))
            process.send_signal(signal.SIGINT)
            assert (process.wait(30), "Traceback" in process.stderr.read()) == (128 + signal.SIGINT, False)
        finally:
            process.kill()
    assert not shell.left_behind()


def until_running(*names):
    async def work(client):
        async def placed():
            found = {
                each.name: each.spec.node_name for each in await client.list(Pod) if each.status.phase == "Running"
            }
            return found.keys() == set(names) and found

        return await eventually(placed)

    return work


@pytest.mark.parametrize(("script", "status"), [("test -r $KUBECONFIG", 0), ("exit 7", 7), ("kill -9 $$", 137)])
def test_it_exits_with_its_commands_status(shell, script, status):
    done = shell("cluster", "--", "sh", "-c", script)
    assert (done.returncode, done.stdout, shell.left_behind()) == (status, "", [])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--release", "1.36"], "1.34"),
        (["--feature-gates", "DRADeviceTaint=true"], "DRADeviceTaints"),
        (["--nodes", "0", "--driver", "fake"], "needs a node"),
    ],
)
def test_bad_usage(shell, arguments, message):
    done = shell("cluster", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


def test_each_node_runs_the_drivers(shell):
    with started(shell, "--nodes", "3", "--driver", "fake") as ask:
        slices = ask(lambda client: client.list(ResourceSlice))
        assert sorted(each.spec.node_name for each in slices) == ["node-1", "node-2", "node-3"]


def test_a_dump_becomes_a_twin_that_goes_on_working(shell):
    dump = [node("gpu-a"), device_class(), resource_slice(gpus(1), "gpu-a"), template("t", wish())]
    dump += [holding("c", "gpu-0", pool="gpu-a", meta={"finalizers": [DELETE_PROTECTION]}, reserved_for=["old"])]
    dump += [running("old", "gpu-a", claims=["c"])]
    with started(shell, "-f", shell.manifests(*dump, pod("next", templates=["t"]))) as ask:
        assert [each.name for each in ask(lambda client: client.list(Node))] == ["gpu-a"]
        ask(until_running("old"))
        ask(lambda client: client.delete(Pod, "old"))
        assert ask(until_running("next")) == {"next": "gpu-a"}


@pytest.mark.parametrize("keeps_data", [False, True])
def test_devices_stay_prepared_only_with_a_data_directory(shell, keeps_data):
    arguments = ["--driver", shell.write("dice.py", DIARY), *["--data", "data"] * keeps_data]
    with started(shell, *arguments, "-f", shell.manifests(*CLAIMING)) as ask:
        ask(until_running("new"))
    assert (shell.directory / "die-0").exists() == keeps_data
    if keeps_data:
        with started(shell, *arguments) as ask:
            assert "another cluster" in shell("cluster", "--data", "data", "--", sys.executable, "-c", "").stderr
            ask(until_running("new"))
            ask(lambda client: client.delete(Pod, "new"))
            ask(until_no_pods)
            assert not (shell.directory / "die-0").exists()


async def until_no_pods(client):
    async def none():
        return not await client.list(Pod)

    await eventually(none)
