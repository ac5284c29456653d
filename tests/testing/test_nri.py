"""A driver with NRI methods under the fixtures, `run`, `cluster` and `check`."""

import json
import os
import subprocess
import sys
import time

import pytest

from kubedevice import Adjustment, Condition, Device, Driver, Status
from kubedevice.kubelet.nri import netns
from kubedevice.testing import PodFailed
from tests.support.command import EXAMPLES
from tests.support.manifests import pod

STATUS = Status(conditions=[Condition("Ready")], interface="net1", ips=["192.0.2.2/24"])


class Ports(Driver):
    name = "ports.example.com"

    def __init__(self, trouble=lambda: None):
        self.calls, self.trouble = [], trouble

    def discover(self):
        return [Device("port-0")]

    def sandbox_started(self, grant, pod):
        self.calls.append(("started", os.path.exists(pod.network_namespace)))
        self.trouble()
        return STATUS

    def sandbox_stopping(self, grant, pod):
        self.calls.append(("stopping", os.path.exists(pod.network_namespace)))

    def adjust_container(self, grants, container):
        if grants:
            return Adjustment(cpus={2, 3}, memory_nodes={1})
        return Adjustment(cpus={0, 1} if any(each.grants for each in container.others) else range(4))


STARTED, STOPPING = ("started", True), ("stopping", True)


def test_a_test_sees_the_status_and_the_cpus_as_they_are_now(cluster):
    cluster.apply(pod("other"))
    [other] = cluster.wait_for_pod("other").containers.values()
    assert other.cpus == set()
    cluster.add_driver(driver := Ports())
    assert other.cpus == {0, 1, 2, 3}
    running = cluster.run_pod()
    main = running.containers["main"]
    assert (main.cpus, main.memory_nodes, main.mounts, other.cpus) == ({2, 3}, {1}, {}, {0, 1})
    assert running.device_status == {"port-0": STATUS}
    for restart in (cluster.restart_kubelet, cluster.restart_runtime, cluster.restart_drivers):
        restart()
        assert (main.cpus, other.cpus, driver.calls) == ({2, 3}, {0, 1}, [STARTED])
    assert os.path.exists(running.network_namespace)
    cluster.delete_pod(running.name)
    assert (other.cpus, driver.calls[-1][0]) == ({0, 1, 2, 3}, "stopping")
    assert not os.path.lexists(running.network_namespace)


def test_a_reboot_gives_the_pod_a_new_sandbox(cluster):
    cluster.add_driver(driver := Ports())
    before = cluster.run_pod()
    cluster.reboot()
    after = cluster.wait_for_pod(before.name)
    assert (driver.calls, after.containers["main"].cpus) == ([STARTED, STOPPING, STARTED], {2, 3})
    assert after.network_namespace != before.network_namespace


def test_without_root_a_mock_works_and_a_failure_names_the_missing_namespace(cluster, monkeypatch):
    def refuse():
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(netns, "_unshare", refuse)
    cluster.add_driver(driver := Ports(refuse))
    with pytest.raises(PodFailed, match=r"sandbox_started.*an empty file stands for its network namespace"):
        cluster.run_pod()
    driver.trouble = lambda: None
    assert os.path.getsize(cluster.run_pod().network_namespace) == 0


def test_a_start_that_is_slower_than_the_runtime_waits_still_counts(cluster):
    cluster.add_driver(Ports(lambda: time.sleep(3.5)))
    assert cluster.run_pod().device_status == {"port-0": STATUS}


def machine(directory):
    for number in range(4):
        (path := directory / f"cpu{number}/topology").mkdir(parents=True)
        (path / "thread_siblings_list").write_text(str(number))
    return "--driver", EXAMPLES / "cpus.py", "--driver-option", f"root={directory}"


def test_run_shows_the_cpus_after_the_last_pod(shell):
    arguments = "run", *machine(shell.directory), "-f", EXAMPLES / "cpus-pods.yaml"
    shown = {name: each["containers"][0] for name, each in shell.pods(*arguments).items()}
    assert (shown["neighbour"]["cpus"], shown["pinned"]["cpus"], shown["pinned"]["memoryNodes"]) == ("0,2-3", "1", "0")
    assert shown["pinned"]["mounts"] == []


def test_run_fails_a_pod_that_starts_without_the_driver_since_no_container_names_its_claim(shell):
    driver = """
        import time
        from kubedevice import Device, Driver

        class Blocking(Driver):
            name = "links.example.com"

            def discover(self):
                return [Device("a")]

            async def sandbox_started(self, grant, pod):
                time.sleep(2.2)
    """
    unnamed = shell.write("pod.yaml", (EXAMPLES / "links-pod.yaml").read_text().partition("    resources:")[0])
    [shown] = shell.pods("run", "--driver", shell.write("blocking.py", driver), "-f", unnamed).values()
    assert "it started without the NRI plugin links.example.com" in shown["message"]


@pytest.fixture
def own_network(shell):
    """Runs kubedevice in a network namespace of its own, and returns its output and the links that are then there."""
    if sys.platform != "linux" or subprocess.run(["sh", "-c", "unshare --net ip link && nsenter -V"]).returncode:
        pytest.skip("it needs root on Linux, ip and nsenter")

    def run(*arguments):
        script = 'ip link set lo up; "$@"; echo; ip -json link'
        command = ["unshare", "--net", "sh", "-c", script, "sh", sys.executable, "-m", "kubedevice", *arguments]
        done = subprocess.run(command, cwd=shell.directory, env=shell.environment, capture_output=True, text=True)
        *shown, links = done.stdout.splitlines()
        assert (shell.left_behind(), "Traceback" in done.stderr) == ([], False), done.stderr
        return "\n".join(shown), {each["ifname"] for each in json.loads(links)}

    return run


def links_with(shell, change):
    return "--driver", shell.write("links.py", (EXAMPLES / "links.py").read_text() + change)


def test_run_really_moves_a_link_and_fails_a_pod_that_cannot_have_it(shell, own_network):
    manifests = (EXAMPLES / "links-pod.yaml").read_text()
    clash = manifests.replace("net1", "lo").replace("router", "clash").replace("link\n", "taken\n")
    shown, links = own_network(
        "run", *links_with(shell, ""), "-f", shell.write("pods.yaml", f"{manifests}---\n{clash}")
    )
    assert "status  kd0: Ready=True, net1, 198.18.0.2/30, " in shown
    assert "default/clash: error on node-1\n  cannot create the pod's sandbox" in shown
    assert {"kd0", "kd1"} <= links


def test_check_finds_a_link_that_is_not_taken_back(shell, own_network):
    driver = links_with(shell, "\n\nLinks.sandbox_stopping = lambda self, grant, pod: None\n")
    shown, _ = own_network("check", *driver, "--only", "nri-gives-back")
    assert "the link kd0 is not back on the host" in shown


def test_a_cluster_with_a_data_directory_takes_its_link_back_and_sets_the_pod_up_again(shell, own_network):
    wait = """
        import subprocess, time
        while "kd0@" in subprocess.check_output(["ip", "link"], text=True):
            time.sleep(0.05)
        print("it is in the pod")
    """
    arguments = "cluster", "--data", "data", *links_with(shell, ""), "-f", EXAMPLES / "links-pod.yaml"
    for _ in range(2):
        shown, links = own_network(*arguments, "--", "timeout", "20", sys.executable, shell.write("wait.py", wait))
        assert (shown.strip(), "kd0" in links) == ("it is in the pod", True)
