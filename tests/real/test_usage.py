"""`usage` against a real kubelet and API server. Run it inside tools/realcluster, beside other tests or alone."""

import json
import os
import re
import subprocess
import sys
import urllib.request
from contextlib import contextmanager

import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.support.real import Served, create_pod, gate_is_on, kubectl, serving, wait_for, wait_until_running

pytestmark = pytest.mark.real

CLAIMED, PLUGGED = "claimed.example.com", "plugged.example.com"
DRIVER = """
from kubedevice import Device, Driver, Edits

class Cards(Driver):
    name = {name!r}

    def discover(self):
        return [Device(f"card-{{i}}", attributes={{"uuid": f"GPU-{{i}}"}}, numa_nodes=[0]) for i in range(2)]

    def prepare(self, grant):
        return Edits(env={{"CARD": grant.device.name}})
"""
COMMAND = (sys.executable, "-m", "kubedevice", "usage")


def driver(directory, name):
    (path := directory / f"{name.partition('.')[0]}.py").write_text(DRIVER.format(name=name))
    return "--driver", path


@pytest.fixture
def pods(tmp_path):
    plugin = Served(tmp_path / "plugin.log", "--api", "device-plugin", *driver(tmp_path, PLUGGED))
    asking = {"name": "main", "image": "localhost/busybox:test", "resources": {"limits": {f"{PLUGGED}/device": 1}}}
    spec = {"containers": [asking], "automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "plugged"}, "spec": spec}
    with serving(tmp_path, CLAIMED, *driver(tmp_path, CLAIMED)):
        try:
            plugin.start()
            create_pod("claimed", CLAIMED)
            kubectl("create", "-f", "-", stdin=json.dumps(pod))
            yield
        finally:
            kubectl("delete", "pod/plugged", "pod/claimed", "resourceclaim/claimed", "--ignore-not-found")
            plugin.stop()


@contextmanager
def exporter(log, *flags):
    """Gives a function that scrapes it for our devices' series."""

    def scrape():
        address = wait_for("the exporter to listen", lambda: re.search(r"listening on (\S+)", log.read_text()))[1]
        with urllib.request.urlopen(f"http://{address}/metrics", timeout=10) as reply:
            families = text_string_to_metric_families(reply.read().decode())
        found = [s.labels for each in families for s in each.samples if s.name == "kubedevice_device_held"]
        ours = (s for s in found if s.get("dra_driver_name") == CLAIMED or PLUGGED in s.get("resource", ""))
        return sorted((s.get("pod", ""), s.get("dra_claim_name", ""), s.get("UUID", "")) for s in ours)

    command = [*COMMAND, "export", "--node-name=node-1", "--listen=127.0.0.1:0", "--interval=0.3", *flags]
    with log.open("w") as file, subprocess.Popen(command, stderr=file) as process:
        try:
            yield scrape
        finally:
            process.terminate()
            print(log.read_text())
    assert process.returncode == 0


def holders(process):
    devices = json.loads(process.communicate(timeout=60)[0])["devices"]
    ours = (each for each in devices if each.get("driver") == CLAIMED or PLUGGED in each.get("resource", ""))
    return sorted((each["state"], *(pod for holder in each["holders"] for pod in holder["pods"])) for each in ours)


def test_both_versions_of_the_socket_and_the_api_server_agree(tmp_path, pods):
    with exporter(tmp_path / "new.log") as new, exporter(tmp_path / "old.log", "--socket-version=v1alpha1") as old:
        wait_until_running("claimed")
        wait_until_running("plugged")
        live = subprocess.Popen([*COMMAND, "--live", "-o", "json"], stdout=subprocess.PIPE)
        no_cluster = os.environ | {"KUBECONFIG": str(tmp_path / "absent")}
        alone = subprocess.Popen([*COMMAND, "-o", "json"], stdout=subprocess.PIPE, env=no_cluster)
        wait_for(
            "the exporters to see the pods", lambda: [sum(bool(s[0]) for s in each()) for each in (new, old)] == [2, 2]
        )
        assert new() == [("", "", ""), ("", "", "GPU-1"), ("claimed", "claimed", "GPU-0"), ("plugged", "", "")]
        # v1alpha1 has no idle devices of plugins, and the claim comes from the API server.
        assert old() == new()[1:]
        lists_claims = gate_is_on("KubeletPodResourcesDynamicResources")
        held = [("held", "claimed"), ("held", "plugged")]
        assert holders(live) == [("free",), ("free",), *held]
        assert holders(alone) == [("free",), *(held if lists_claims else held[1:])]
