"""The device plugin API against a real kubelet. Run it inside tools/realcluster."""

import json
import signal
import subprocess
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.real import DICE, EXAMPLES, Served, create_pod, get, inside, kubectl, serving, slices, wait_for

pytestmark = pytest.mark.real

RESOURCE = f"{DICE}/device"
IDLE = {"nodeName": "node-1", "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
DRIVER = """
    from pathlib import Path
    from kubedevice import Device, Driver, Edits, Health

    HERE = Path(__file__).parent

    class Dice(Driver):
        name = "dice.example.com"
        health_interval = health_hold_down = 0.2

        def discover(self):
            return [Device(f"die-{i}", numa_nodes=[0]) for i in range(COUNT)]

        def prepare(self, grant):
            (HERE / grant.id).mkdir()
            return Edits(device_nodes={"/dev/die": "/dev/urandom"}, env={"DIE": grant.device.name}, **EXTRA)

        def unprepare(self, grant):
            (HERE / grant.id).rmdir()

        def pre_start(self, grants):
            (HERE / "started").touch()

        def health(self, device):
            return Health("unhealthy" if (HERE / f"broken-{device.name}").exists() else "healthy")
"""


def write_driver(directory, count, extra="{}"):
    (path := directory / "driver.py").write_text(f"COUNT, EXTRA = {count}, {extra}\n" + textwrap.dedent(DRIVER))
    return path


def set_up(directory):
    return sorted(each.name[-5:] for each in directory.glob("*-die-*") if each.is_dir())


def allocatable():
    return get("node", "node-1")["status"]["allocatable"].get(RESOURCE)


def ask_plugin(name, in_init_container=False, **spec):
    asking = {"name": "main", "image": "localhost/busybox:test", "resources": {"limits": {RESOURCE: 1}}}
    spec |= {"containers": [asking], "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    if in_init_container:
        spec |= {"initContainers": [asking], "containers": [{"name": "idle", "image": asking["image"]}]}
    kubectl(
        "create",
        "-f",
        "-",
        stdin=json.dumps({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}),
    )


def start_idle_pod(name):
    kubectl("run", name, "--image=localhost/busybox:test", f"--overrides={json.dumps({'spec': IDLE})}")


def reaches(pod, phase):
    wait_for(f"the pod {pod} to be {phase}", lambda: get("pod", pod)["status"]["phase"] == phase)


@contextmanager
def plugin_only(tmp_path, *arguments):
    served = Served(tmp_path / "driver.log", "--api", "device-plugin", "--kubeconfig", "/absent", *arguments)
    try:
        served.start()
        yield served
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())


def test_pods_get_devices_which_are_released_after_them(tmp_path):
    with plugin_only(tmp_path, "--driver", write_driver(tmp_path, 3, '{"groups": [4242]}')) as served:
        ask_plugin("player", nodeName="node-1")
        ask_plugin("loader", in_init_container=True, nodeName="node-1")
        reaches("player", "Running")
        assert inside("player", "head -c 4 /dev/die | wc -c; echo $DIE; id -G | grep -c 4242").split() == [
            "4",
            "die-0",
            "1",
        ]
        assert (tmp_path / "started").exists()
        assert set_up(tmp_path) == ["die-0", "die-1"]

        served.stop(signal.SIGKILL)
        served.start()
        subprocess.run(["restart-kubelet"], check=True)
        served.wait_for_registration(2)
        kubectl("delete", "pod", "player")
        wait_for("only the deleted pod's device to be released", lambda: set_up(tmp_path) == ["die-1"])
        kubectl("delete", "pod", "loader")
        start_idle_pod("next")  # 1.29.4 forgets the pod that it admitted last only when it admits another
        (tmp_path / "broken-die-2").touch()
        wait_for("the init container's device to be released", lambda: not set_up(tmp_path))
        wait_for("the broken device to leave allocatable", lambda: allocatable() == "2")
        kubectl("delete", "pod", "next", "--wait=false")


def test_init_containers_in_turn_each_get_a_set_up_of_their_own(tmp_path):
    """Pod resources do not list the device, so they cannot tell its holders from each other or the bystander."""
    with plugin_only(tmp_path, "--driver", write_driver(tmp_path, 1)) as served:
        wait_for("the resource", lambda: allocatable() == "1")
        start_idle_pod("bystander")
        for count in (1, 2):
            ask_plugin("turn", in_init_container=True, nodeName="node-1")
            wait_for("its set-up", lambda count=count: served.log.read_text().count("prepared die-0") == count)
            kubectl("delete", "pod", "turn")
        wait_for("both to be released", lambda: served.log.read_text().count("released die-0") == 2)
        kubectl("delete", "pod", "bystander", "--wait=false")


@pytest.mark.parametrize(
    ("arguments", "name", "reason"),
    [
        (["--plugin-version", "v1alpha"], DICE, "UNIMPLEMENTED"),
        ([], "kubernetes.io", '"kubernetes.io/device" is invalid'),
    ],
)
def test_a_refusal_ends_the_process_with_the_kubelets_reason(tmp_path, arguments, name, reason):
    (driver := tmp_path / "dice.py").write_text((EXAMPLES / "dice.py").read_text().replace(DICE, name))
    command = [Path(sys.executable).with_name("kubedevice"), "serve", "--api", "device-plugin", "--driver", driver]
    done = subprocess.run([*command, *arguments], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1
    assert reason in done.stderr


def test_both_apis_contend_for_one_device(tmp_path):
    def published():
        return [device["name"] for each in slices(DICE) for device in each["spec"].get("devices") or ()]

    with serving(tmp_path, DICE, "--api", "both", "--driver", write_driver(tmp_path, 1)) as served:
        served.wait_for_registration(2)
        wait_for("the slice", published)
        ask_plugin("old", nodeName="node-1")
        reaches("old", "Running")
        assert inside("old", "echo $DIE") == "die-0"
        wait_for("the device to be withdrawn from DRA", lambda: not published())
        create_pod("new", DICE)
        wait_for("the scheduler to refuse", lambda: "cannot allocate" in json.dumps(get("pod", "new")["status"]))
        kubectl("delete", "pod", "old")
        reaches("new", "Running")
        assert set_up(tmp_path) == ["die-0"]

        ask_plugin("late", nodeName="node-1")
        reaches("late", "Failed")
        assert set_up(tmp_path) == ["die-0"]
        kubectl("delete", "pod", "new", "late")
        kubectl("delete", "resourceclaim", "new", "--wait=false")
