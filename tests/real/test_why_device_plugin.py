"""What `why --live` says of a device plugin, against a real kubelet. Run it inside tools/realcluster."""

import json
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.real import Served, get, kubectl, wait_for

pytestmark = pytest.mark.real

DRIVER = """
from pathlib import Path
from kubedevice import Device, Driver, Edits, Health

class Dice(Driver):
    name = "dice.example.com"
    health_interval = health_hold_down = 0.2

    def discover(self):
        return [Device(f"die-{i}", resource=RESOURCE) for i in range(2)]

    def prepare(self, grant):
        return Edits(env={"DIE": grant.device.name})

    def health(self, device):
        return Health("unhealthy" if Path(__file__).with_name("broken").exists() else "healthy")
"""
DIE, SHARED = "example.com/die", "example.com/die.shared"
IMAGE = "localhost/busybox:test"
QUICK = {"automountServiceAccountToken": False, "terminationGracePeriodSeconds": 0}


def apply(api_version, kind, name, spec):
    written = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name}, "spec": spec}
    kubectl("apply", "-f", "-", stdin=json.dumps(written))


def ask(name, resource, count=1):
    asking = {"name": "main", "image": IMAGE, "resources": {"limits": {resource: count}}}
    apply("v1", "Pod", name, {"containers": [asking], **QUICK})


def kubedevice(*arguments):
    command = [Path(sys.executable).with_name("kubedevice"), *arguments]
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout


def reason(pod, *source):
    [answer] = json.loads(kubedevice("why", pod, "-o", "json", *(source or ["--live"])))["pods"]
    return answer["reasons"][0]


def node_shows(resource, capacity, allocatable):
    def shown():
        status = get("node", "node-1")["status"]
        return status["capacity"].get(resource), status["allocatable"].get(resource)

    wait_for(f"{allocatable} of {capacity} of {resource}", lambda: shown() == (capacity, allocatable))


@contextmanager
def plugin(tmp_path, resource):
    (driver := tmp_path / "driver.py").write_text(f"RESOURCE = {resource!r}{DRIVER}")
    options = "--api", "device-plugin", "--kubeconfig", "/absent"
    served = Served(tmp_path / "driver.log", "--driver", driver, *options)
    try:
        served.start()
        node_shows(resource, "2", "2")
        yield
    finally:
        served.process.kill()
        served.process.wait()


def test_a_plugin_that_is_unhealthy_stopped_gone_and_renamed(tmp_path):
    ask("big", DIE, 3)
    assert "which the node does not offer" in reason("big")["message"]
    with plugin(tmp_path, DIE):
        (tmp_path / "broken").touch()
        node_shows(DIE, "2", "0")
        assert "they are unhealthy" in reason("big")["message"]
        (tmp_path / "broken").unlink()
        node_shows(DIE, "2", "2")
    node_shows(DIE, "2", "0")
    assert "their device plugin has just stopped" in reason("big")["message"]

    subprocess.run(["restart-kubelet"], check=True)  # which spares the five minutes
    node_shows(DIE, "0", "0")
    assert "lists it at 0" in reason("big")["message"]

    with plugin(tmp_path, SHARED):
        ask("small", DIE)
        renamed = reason("small")
        assert f"the node offers 2 of {SHARED} (shared)" in renamed["message"]
        assert renamed["fixes"][0].startswith(f"ask for {SHARED}, not {DIE}")
        ask("fixed", SHARED)
        wait_for("the pod to run", lambda: get("pod", "fixed")["status"]["phase"] == "Running")
        [room] = (
            each
            for each in json.loads(kubedevice("plan", "--live", "--headroom", "-o", "json"))["headroom"]
            if each["name"] == "fixed"
        )
        assert room["more"] == 1
    kubectl("delete", "pod", "big", "small", "fixed", "--wait=false")


def test_a_plugins_daemon_set_that_is_repelled_and_then_crashes(tmp_path):
    def install(**more):
        crashing = {"name": "main", "image": IMAGE, "command": ["sh", "-c", "exit 3"]}
        sockets = {"name": "sockets", "hostPath": {"path": "/var/lib/kubelet/device-plugins"}}
        spec = {"containers": [crashing], "volumes": [sockets], **QUICK, **more}
        template = {"metadata": {"labels": {"app": "dongles"}}, "spec": spec}
        apply(
            "apps/v1",
            "DaemonSet",
            "dongle-agent",
            {"selector": {"matchLabels": {"app": "dongles"}}, "template": template},
        )

    def said():
        found = reason("waiting")
        return " ".join([found["message"], *found["details"]])

    kubectl("taint", "node", "node-1", "dedicated:NoSchedule")
    install()
    ask("waiting", "vendor.example/dongle")
    assert "DaemonSet default/dongle-agent does not tolerate the taint dedicated:NoSchedule" in said()
    assert not get("pods", "-l", "app=dongles")["items"]

    kubectl("taint", "node", "node-1", "dedicated:NoSchedule-")
    wait_for("the crash to be told", lambda: any(each in said() for each in ("CrashLoopBackOff", "with status 3")))
    (dump := tmp_path / "dump.yaml").write_text(kubedevice("dump"))
    assert "DaemonSet default/dongle-agent has the pod dongle-agent-" in reason("waiting", "-f", dump)["message"]
