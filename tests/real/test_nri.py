"""The network and CPU examples against a real kubelet, and containerd's NRI. Run it inside tools/realcluster."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.deployed import NAMESPACE, deployed, driver_pods, name_of
from tests.support.real import (
    EXAMPLES,
    create_pod,
    delete_pods,
    get,
    inside,
    kubectl,
    refusal,
    retry,
    serving,
    start_pod,
    wait_for,
    wait_for_event,
    wait_until_running,
)

pytestmark = pytest.mark.real

LINKS, CPUS = "links.example.com", "cpus.example.com"
SANDBOXES = Path("/var/lib/kubelet/plugins", LINKS, "sandboxes")
AWAY = f"the-driver-{LINKS}-was-away-from-NRI"

MORTAL = """
import os, signal, sys
sys.path.insert(0, {examples!r})
import links
from kubedevice import Edits

def reach(step):
    if os.path.exists(mark := os.path.join({marks!r}, step)):
        os.unlink(mark)
        os.kill(os.getpid(), signal.SIGKILL)

class Mortal(links.Links):
    def prepare(self, grant):
        reach("in prepare")
        return Edits()

    def sandbox_started(self, grant, pod):
        reach("before the move")
        status = super().sandbox_started(grant, pod)
        reach("after the move")
        return status

    def sandbox_stopping(self, grant, pod):
        reach("before the return")
        super().sandbox_stopping(grant, pod)
        reach("after the return")

    def unprepare(self, grant):
        reach("in unprepare")
"""


def output(*command):
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def on_the_host():
    """The hardware address of kd0, which a link that was made anew would not have."""
    return next((each["address"] for each in json.loads(output("ip", "-j", "link")) if each["ifname"] == "kd0"), None)


def network_data(claim):
    return next((each.get("networkData") for each in get("resourceclaim", claim)["status"].get("devices", [])), None)


def assert_has_link(pod, address):
    wait_for(f"{pod}'s container", lambda: "running" in get("pod", pod)["status"]["containerStatuses"][0]["state"])
    assert "1 packets received" in inside(pod, "ping -c 1 -W 5 -I net1 198.18.0.1")
    assert inside(pod, "cat /sys/class/net/net1/address") == address
    wanted = {"interfaceName": "net1", "ips": ["198.18.0.2/30"], "hardwareAddress": address}
    wait_for("the address in the claim", lambda: network_data(pod) == wanted)


def assert_is_back(address):
    assert on_the_host() == address
    assert list(SANDBOXES.iterdir()) == []
    assert str(SANDBOXES) not in Path("/proc/mounts").read_text()


def ask_for_link(pod):
    create_pod(pod, LINKS, parameters={"interfaceName": "net1"})


def container_id(pod):
    return get("pod", pod)["status"]["containerStatuses"][0]["containerID"].rpartition("/")[2]


def restart_containerd(served):
    def connections():
        return served.log.read_text().count("through NRI")

    before = connections()
    subprocess.run(["restart-containerd"], check=True)
    wait_for("the driver to connect again", lambda: connections() > before)


@pytest.fixture
def links(tmp_path):
    (driver := tmp_path / "mortal.py").write_text(MORTAL.format(examples=str(EXAMPLES), marks=str(tmp_path)))
    with serving(tmp_path, LINKS, "--driver", f"{driver}:Mortal", "--driver-option=count=1") as served:
        yield served


def test_two_pods_get_one_link_in_turn_also_across_a_restart_of_containerd(links):
    address = on_the_host()
    ask_for_link("first")
    wait_until_running("first")
    assert_has_link("first", address)
    assert on_the_host() is None

    ask_for_link("second")
    delete_pods("first")
    wait_until_running("second")
    assert_has_link("second", address)

    # It then never tells that this sandbox has stopped.
    before = container_id("second")
    restart_containerd(links)
    wait_for("the kubelet to connect again", lambda: not subprocess.call(["kubectl", "exec", "second", "--", "true"]))
    assert_has_link("second", address)
    assert container_id("second") == before
    delete_pods("second")
    assert_is_back(address)


@pytest.mark.parametrize(
    ("starting", "ending"),
    [
        ("in prepare", "before the return"),
        ("before the move", "after the return"),
        ("after the move", "in unprepare"),
        ("running", "running"),
    ],
)
def test_the_link_outlasts_a_kill_at_each_step(links, tmp_path, starting, ending):
    address, pod = on_the_host(), starting.replace(" ", "-")

    def wait_for_death():
        assert links.process.wait(timeout=60) == -signal.SIGKILL

    (tmp_path / starting).touch()
    ask_for_link(pod)
    if starting == "running":
        wait_until_running(pod)
        links.process.kill()
    wait_for_death()
    if "move" in starting:
        assert AWAY in refusal(pod, "Failed")
        assert network_data(pod) is None
    links.start()
    retry(pod)
    assert_has_link(pod, address)
    assert ("LateSandboxSetup" in kubectl("describe", "pod", pod)) == ("move" in starting)

    (tmp_path / ending).touch()
    if ending == "running":
        links.process.kill()
    kubectl("delete", "pod", pod, "--wait=false")
    wait_for_death()
    wait_for("the runtime to remove the namespace", lambda: not os.listdir("/var/run/netns"))
    links.start()
    wait_for("the pod to go", lambda: not get("pods")["items"])
    assert_is_back(address)


def test_a_sandbox_that_dies_hands_the_link_to_the_next(links):
    address = on_the_host()
    ask_for_link("phoenix")
    wait_until_running("phoenix")
    before = container_id("phoenix")
    sandbox = json.loads(output("ctr", "-n", "k8s.io", "containers", "info", before))["Spec"]["annotations"]
    output("ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", sandbox["io.kubernetes.cri.sandbox-id"])

    def runs_again():
        status = get("pod", "phoenix")["status"]["containerStatuses"][0]
        return status["restartCount"] and "running" in status["state"]

    wait_for("another container", runs_again)
    assert_has_link("phoenix", address)
    delete_pods("phoenix")
    assert_is_back(address)


def test_a_failure_of_the_driver_keeps_the_pod_from_starting(links):
    address = on_the_host()
    create_pod("clash", LINKS, parameters={"interfaceName": "eth0"})
    assert "File exists" in refusal("clash", "FailedCreatePodSandBox")
    delete_pods("clash")
    assert_is_back(address)


def test_a_deployed_driver_that_is_away_while_the_pod_ends_brings_the_link_back():
    with deployed(LINKS, "--driver", EXAMPLES / "links.py", "--driver-option=count=1"):
        address = on_the_host()
        ask_for_link("tenant")
        wait_until_running("tenant")
        assert_has_link("tenant", address)

        # Its container goes, and with it the mounts that have not reached the node.
        daemon_set = (*NAMESPACE, "daemonset", name_of(LINKS))
        kubectl("patch", *daemon_set, "-p", json.dumps({"spec": {"template": {"spec": {"nodeSelector": {"a": "b"}}}}}))
        wait_for("the driver to go", lambda: not driver_pods(LINKS))
        kubectl("delete", "pod", "tenant", "--wait=false")
        wait_for("the runtime to remove the namespace", lambda: not os.listdir("/var/run/netns"))
        kubectl("rollout", "undo", *daemon_set)
        wait_for("the pod to go", lambda: not get("pods")["items"])
        assert_is_back(address)
    wait_for("the driver to go", lambda: not driver_pods(LINKS))


def cpuset(pod):
    spec = json.loads(output("ctr", "-n", "k8s.io", "containers", "info", "--spec", container_id(pod)))
    return spec["linux"]["resources"].get("cpu", {}).get("cpus")


def start_bystander(name):
    kubectl("run", name, "--image=localhost/busybox:test")
    wait_until_running(name)


def test_claimed_cpus_are_in_the_runtime_spec_and_in_no_other(tmp_path):
    for number in range(8):
        (topology := tmp_path / f"cpu{number}" / "topology").mkdir(parents=True)
        (topology / "thread_siblings_list").write_text(f"{number}\n")
    start_bystander("early")
    with serving(tmp_path, CPUS, "--driver", EXAMPLES / "cpus.py", f"--driver-option=root={tmp_path}") as served:
        read_only = {
            "securityContext": {"readOnlyRootFilesystem": True},
            "volumeMounts": [{"name": "run", "mountPath": "/run", "readOnly": True}],
        }
        start_pod("pinned", CPUS, count=2, container=read_only, volumes=[{"name": "run", "emptyDir": {}}])
        start_bystander("late")
        assert [cpuset(each) for each in ("pinned", "early", "late")] == ["1-2", "0,3-7", "0,3-7"]

        served.stop(signal.SIGKILL)
        start_bystander("missed")
        assert cpuset("missed") is None
        served.start()
        assert [cpuset(each) for each in ("pinned", "missed")] == ["1-2", "0,3-7"]

        restart_containerd(served)
        delete_pods("pinned")
        assert [cpuset(each) for each in ("early", "late", "missed")] == ["0-7"] * 3
    kubectl("delete", "pods", "--all")


def test_with_nri_off_a_prepare_names_the_setting(tmp_path):
    config = Path("/etc/containerd/config.toml")
    config.write_text(config.read_text().replace("disable = false", "disable = true"))
    subprocess.run(["restart-containerd"], check=True)
    with serving(tmp_path, LINKS, "--driver", EXAMPLES / "links.py") as served:
        ask_for_link("waiting")
        wait_for_event("waiting", 'disable = false under [plugins."io.containerd.nri.v1.nri"]')
        assert "NRIDisabled" in kubectl("describe", "node", "node-1")
        address = on_the_host()

        config.write_text(config.read_text().replace("disable = true", "disable = false"))
        restart_containerd(served)
        retry("waiting")
        assert_has_link("waiting", address)
        delete_pods("waiting")
