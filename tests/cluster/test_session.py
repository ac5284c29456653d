"""`kubedevice cluster`. tests/real/test_kubectl.py has kubectl's view of its API."""

import asyncio
import signal
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from kubedevice.cluster.embedded import Options, embedded_cluster
from kubedevice.kube import connect
from kubedevice.model.claims import DELETE_PROTECTION, ResourceClaim
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.policy import Service
from kubedevice.model.problems import InputError
from kubedevice.model.slices import ResourceSlice
from tests.support.dice import CLAIMING, DIARY
from tests.support.manifests import (
    device_class,
    gpus,
    holding,
    manifest,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.waiting import eventually

HELD = [
    node("gpu-a"),
    device_class(),
    resource_slice(gpus(1), "gpu-a"),
    template("t", wish()),
    holding("c", "gpu-0", pool="gpu-a", meta={"finalizers": [DELETE_PROTECTION]}, reserved_for=["old"]),
    running("old", "gpu-a", claims=["c"]),
]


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
        (["--release", "1.29"], "1.30"),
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
        assert all(each.metadata.creation_timestamp for each in ask(lambda client: client.list(Node)))


def test_a_dump_becomes_a_twin_that_goes_on_working(shell):
    with started(shell, "-f", shell.manifests(*HELD, pod("next", templates=["t"]))) as ask:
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


def test_a_dumps_pods_keep_their_claims_while_the_drivers_start(shell):
    arguments = ["--driver", shell.write("dice.py", DIARY), "-f", shell.manifests(*HELD, pod("next", templates=["t"]))]
    with started(shell, *arguments) as ask:
        held = ask(lambda client: client.get(ResourceClaim, "c"))
        assert [each.name for each in held.status.reserved_for] == ["old"]
    assert {name: each.get("node") for name, each in shell.pods("run", *arguments).items()} == {
        "old": "gpu-a",
        "next": None,
    }


def test_a_data_directory_takes_a_dump_once_and_whole(shell):
    arguments = ["--data", "data", "-f", shell.manifests(*HELD)]
    twice = ["--driver", shell.write("dice.py", DIARY)] * 2
    assert "the same name" in shell("cluster", *twice, *arguments, "--", "true").stderr
    assert (shell.directory / "data" / "objects.sqlite").exists()
    with started(shell, *arguments) as ask:
        ask(lambda client: client.delete(Pod, "old", grace_seconds=0))
    with started(shell, *arguments) as ask:
        assert not ask(lambda client: client.list(Pod))


def test_what_is_written_by_hand_or_assumed_looks_as_if_it_had_been_applied(shell):
    gated = pod("p", meta={"namespace": "team"}, schedulingGates=[{"name": "g"}])
    with started(shell, "--nodes", "1", "-f", shell.manifests(gated)) as ask:
        team, loaded = (
            ask(lambda client: client.get(Namespace, "team")),
            ask(lambda client: client.get(Pod, "p", "team")),
        )
        assert all(each.metadata.creation_timestamp for each in (team, loaded, *ask(lambda client: client.list(Node))))
        assert (team.status, team.metadata.labels["kubernetes.io/metadata.name"]) == ({"phase": "Active"}, "team")
        assert [each.reason for each in loaded.status.conditions] == ["SchedulingGated"]


@pytest.mark.parametrize(
    ("text", "is_replaced"),
    [
        ("clusters:\n- name: kubedevice\n", True),
        ("clusters:\n- name: kubedevice\n- name: work\n", False),
        ("{[", False),
    ],
)
def test_only_its_own_kubeconfig_is_replaced_in_a_data_directory(tmp_path, text, is_replaced):
    async def start():
        async with embedded_cluster((), Options(data=tmp_path), print):
            assert "token" in kubeconfig.read_text()

    (kubeconfig := tmp_path / "kubeconfig").write_text(text)
    if is_replaced:
        asyncio.run(start())
    else:
        with pytest.raises(InputError, match="would be replaced"):
            asyncio.run(start())
        assert (kubeconfig.read_text(), list(tmp_path.iterdir())) == (text, [kubeconfig])


async def until_no_pods(client):
    async def none():
        return not await client.list(Pod)

    await eventually(none)


def test_an_input_keeps_its_policies_and_its_new_pods_are_admitted(shell):
    ports = [{"port": 80}]
    policies = (
        manifest("PriorityClass", "high", value=9),
        manifest("ResourceQuota", "q", spec={"hard": {"pods": "2"}}),
        manifest("Service", "web", spec={"selector": {"app": "web"}, "ports": ports}),
    )
    pods = (
        running("old", limits={"cpu": "8"}, priorityClassName="long-gone", priority=1),
        pod("urgent", limits={"cpu": "8"}, priorityClassName="high"),
        pod("one-too-many"),
    )
    with started(shell, "-f", shell.manifests(node(), *policies, *pods)) as call:
        assert call(until_running("urgent")) == {"urgent": "node-1"}
        assert [(each.name, each.priority) for each in call(lambda client: client.list(Pod))] in (
            [("urgent", 9)],
            [("old", 1), ("urgent", 9)],  # it has ended, and is about to go
        )
        assert call(lambda client: client.get_whole(Service, "web"))["spec"]["ports"] == ports
