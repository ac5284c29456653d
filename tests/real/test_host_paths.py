"""A deployed driver and its node's files and network. Run it inside tools/realcluster."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.deployed import apply, deployed, driver_log, in_driver, wait_for_rollout
from tests.support.real import create_pod, inside, kubectl, published, start_pod, wait_for, wait_for_event

pytestmark = pytest.mark.real

PATHS = "paths.example.com"
PRIVATE, ABSENT = "exists only inside the driver's container", "does not exist on the node"
REFUSALS = {
    "early": f"/tmp/early, the source of the mount /a, {PRIVATE}",
    "link": f"/tmp/link, the source of the device node /dev/a, {PRIVATE}",
    "hook": f"/etc/kubedevice/paths.py, the program of a createRuntime hook, {PRIVATE}",
    "absent": f"/run/shared/absent, the source of the mount /a, {ABSENT}",
    "node": f"/dev/absent, the source of the device node /dev/absent, {ABSENT}",
}
LINKS = """
import socket
from kubedevice import Device, Driver, Edits

class Links(Driver):
    name, host_network, privileged = {name!r}, {host_network}, False

    def discover(self):
        return [Device(name) for _, name in socket.if_nameindex() if name == "card0"]

    def prepare(self, grant):
        return Edits()
"""


def test_a_path_that_the_runtime_will_not_see_fails_the_prepare():
    Path("/run/unmounted").write_text("real")
    with deployed(PATHS, "--driver", Path(__file__).with_name("paths.py"), "--api=both"):
        in_driver(PATHS, "touch /usr/local/lib/kubedevice/cache")  # as Python does, below a path that `good` mounts
        for name in REFUSALS:
            create_pod(name, f"{name}.{PATHS}")
        start_pod("good", f"good.{PATHS}")
        assert inside("good", "cat /b; touch /a/note") == "real"
        assert Path("/run/shared/made/note").exists()
        for name, refusal in REFUSALS.items():
            wait_for_event(name, refusal)

        container = {
            "name": "main",
            "image": "localhost/busybox:test",
            "resources": {"limits": {f"{PATHS}/private": 1}},
        }
        pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "private"}, "spec": {"containers": [container]}}
        kubectl("create", "-f", "-", stdin=json.dumps(pod))
        wait_for_event("private", f"/tmp/private, the source of the mount /a, {PRIVATE}")

        # The embedded kubelet shares the container, as it does in a pod of some CI.
        driver = "--driver /etc/kubedevice/paths.py"
        assert "/tmp/private" in in_driver(PATHS, f"kubedevice discover {driver} | kubedevice run {driver} -f -")
        kubectl("delete", "pod", "good", "private", *REFUSALS, "--force")


def test_links_are_found_in_the_nodes_network_and_missed_aloud_outside_it(tmp_path):
    subprocess.run(["ip", "link", "add", "card0", "type", "veth", "peer", "name", "peer0"], check=True)
    drivers = {"one.example.com": True, "two.example.com": True, "blind.example.com": False}
    printed = []
    for name, host_network in drivers.items():
        (file := tmp_path / "links.py").write_text(LINKS.format(name=name, host_network=host_network))
        printed.append(apply("--driver", file))
    for name, host_network in drivers.items():
        wait_for_rollout(name)
        assert list(published(name)) == ["card0"] * host_network
        assert ("links only with host_network = True" in driver_log(name)) != host_network
    listeners = subprocess.check_output(["ss", "-Hltnp"], text=True).splitlines()
    addresses = [each.split()[3] for each in listeners if "kubedevice" in each]
    assert [each[:4] for each in addresses] == ["127."] * 2

    file.write_text(LINKS.format(name="one.example.com", host_network=True).replace('"card0"', '"peer0"'))
    apply("--driver", file)
    wait_for("the update", lambda: list(published("one.example.com")) == ["peer0"])
    kubectl("delete", "--wait=false", "-f", "-", stdin="---\n".join(printed))
