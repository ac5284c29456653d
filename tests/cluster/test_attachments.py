"""A controller under `run` and `cluster`, from the outside."""

import signal

import pytest

from kubedevice.model.claims import ResourceClaimTemplate
from kubedevice.model.core import Pod
from tests.cluster.test_session import started
from tests.support.array import ARRAY, CONTROLLER, array, diary, life_of
from tests.support.manifests import holding, node, pod, running, template, wish
from tests.support.waiting import eventually, eventually_sync

DISK = template("t", wish(of=ARRAY))
GATE_OFF = "--release=1.34"


def run(shell, *more, pods="p", objects=(), **lines):
    files = shell.manifests(DISK, *objects, *(pod(name, templates=["t"]) for name in pods))
    return "run", "--driver", array(shell.directory, **lines), "-f", files, *more


@pytest.mark.parametrize("flags", [(), (GATE_OFF,)])
def test_devices_are_bound_before_they_are_prepared_and_unbound_after(shell, flags):
    pods = shell.pods(*run(shell, *flags, pods="pqr"))
    assert [each["verdict"] for each in pods.values()] == ["fits", "fits", "does-not-fit"]
    assert pods["p"]["containers"][0]["env"] == {"AT": "node-1"}
    for disk in ("disk-0", "disk-1"):
        assert [each for each in diary(shell.directory) if disk in each] == life_of(disk)


@pytest.mark.parametrize(
    ("line", "flags", "source", "message"),
    [
        ("raise OSError('no path')", (), {}, "bind() raised OSError: no path (array.py:"),
        ("raise OSError('no path')", (GATE_OFF,), {"source": CONTROLLER}, "bind() raised OSError: no path"),
        ("os._exit(3)", (), {}, "has not bound shelf/disk-0: its process exited with status 3"),
        ("time.sleep(600)", ("--timeout=5",), {}, "has not bound shelf/disk-0 within 5 s"),
    ],
)
def test_a_failed_bind_fails_the_pod_and_is_undone(shell, line, flags, source, message):
    [answer] = shell.pods(*run(shell, *flags, bind=line, **source)).values()
    assert (answer["verdict"], message in answer["message"]) == ("error", True), answer
    steps = [each.split()[0] for each in diary(shell.directory)]
    assert (set(steps), steps[-1]) == ({"bind", "unbind"}, "unbind")


def test_unbind_is_repeated_after_a_crash(shell):
    assert shell.pods(*run(shell, unbind="if first_time(): os._exit(3)"))["p"]["verdict"] == "fits"
    assert diary(shell.directory) == life_of("disk-0")


@pytest.mark.parametrize(
    ("method", "cause"), [("unbind", "unbind() raised OSError: busy"), ("unprepare", "node-1 has not unprepared it")]
)
def test_an_attachment_that_is_left_is_an_error(shell, method, cause):
    answer = shell.pods(*run(shell, "--timeout=5", **{method: "raise OSError('busy')"}))["p"]
    assert answer["verdict"] == "error"
    assert f"shelf/disk-0 may still be attached to node-1: {cause}" in answer["message"]
    assert "unbind disk-0 node-1" not in diary(shell.directory)


def test_ctrl_c_during_bind_leaves_nothing_attached(shell):
    with shell.start(*run(shell, bind="time.sleep(0.5)")) as process:
        eventually_sync(lambda: diary(shell.directory))
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 128 + signal.SIGINT
    assert diary(shell.directory) == ["bind disk-0 node-1", "unbind disk-0 node-1"]


def test_a_stub_prepares_on_a_node_of_the_input(shell):
    far = node("far", {"rack": "a"})
    arguments = run(shell, "--driver-option=disks=1", objects=[far], nodes="Nodes(labels={'rack': 'a'})")
    answer = shell.pods(*arguments)["p"]
    assert (answer["verdict"], answer["node"]) == ("fits", "far")
    assert diary(shell.directory) == ["bind disk-0 far", "unbind disk-0 far"]


def test_a_device_that_the_input_holds_is_not_touched(shell):
    held = holding("c", "disk-0", pool="shelf", reserved_for=["old"])
    held["status"]["allocation"]["devices"]["results"][0]["driver"] = ARRAY
    done = shell(*run(shell, objects=[node("far"), held, running("old", "far", claims=["c"])]))
    assert (done.returncode, diary(shell.directory)) == (2, [])
    assert "claim default/c holds shelf/disk-0, which the controller" in done.stderr


def test_a_kept_cluster_keeps_its_attachments_and_goes_on_from_them(shell):
    async def start(client):
        await client.create_whole(ResourceClaimTemplate, DISK)
        await client.create_whole(Pod, pod("p", templates=["t"]))
        await eventually(lambda: len(diary(shell.directory)) == 2)

    async def delete(client):
        await client.delete(Pod, "p")
        await eventually(lambda: len(diary(shell.directory)) == 4)

    flags = "--nodes=2", "--data=data", "--feature-gates=DRADeviceBindingConditions=true"
    for step, steps in ((start, 2), (delete, 4)):
        with started(shell, "--driver", array(shell.directory, nodes="Nodes(names=['node-2'])"), *flags) as call:
            call(step)
        assert diary(shell.directory) == life_of("disk-0", "node-2")[:steps]
