"""What `kubedevice manifests` prints, on a real cluster. Run it inside tools/realcluster."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.real import (
    EXAMPLES,
    LOCKERS,
    Served,
    delete_pods,
    get,
    inside,
    kubectl,
    slices,
    start_pod,
    wait_for,
)

pytestmark = pytest.mark.real

ORIGINAL = Path(__file__).parents[1] / "deploy" / "plugin-daemonset.yaml"


def manifests(*arguments):
    command = [sys.executable, "-m", "kubedevice", "manifests", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=True).stdout


def test_the_server_accepts_every_object(tmp_path):
    (tmp_path / "my devices.yaml").write_text("devices: [{name: zero, groups: [{paths: [{path: /dev/zero}]}]}]")
    printed = [
        manifests("--driver", "fake", "--api", "device-plugin", "-o", "json"),
        manifests("--driver", "nvidia", "--api", "both", "--kubelet-dir", "/var/lib/k0s/kubelet"),
        manifests("--driver", tmp_path / "my devices.yaml", "-n", "default"),
        manifests("--from", ORIGINAL, "--api", "both"),
    ]
    strictly = ("--validate=strict", "--warnings-as-errors", "--dry-run=server")
    kubectl("apply", *strictly, "-f", "-", stdin="\n---\n".join(["", *printed]))


def test_the_converted_daemon_set_applies_over_the_original():
    kubectl("apply", "-f", ORIGINAL)
    dump = kubectl("get", "-f", ORIGINAL, "-o", "yaml")
    converted = subprocess.run(
        [sys.executable, "-m", "kubedevice", "manifests", "--from", "-"], input=dump, capture_output=True, text=True
    )
    assert converted.returncode == 0, converted.stderr
    kubectl("apply", "-f", "-", stdin=converted.stdout)
    [container] = get("-n", "kube-system", "daemonset", "shop-devices")["spec"]["template"]["spec"]["containers"]
    assert (container["image"], container["resources"]["limits"]["memory"]) == ("localhost/kubedevice:latest", "192Mi")
    kubectl("delete", "-f", ORIGINAL, "--wait=false")


def test_the_printed_account_is_enough_to_run_a_pod(tmp_path):
    (root := tmp_path / "lockers").mkdir()
    driver = ("--driver", EXAMPLES / "lockers.py", "--driver-option", f"root={root}")
    objects = json.loads(manifests(*driver, "-o", "json"))
    objects["items"] = [each for each in objects["items"] if each["kind"] != "DaemonSet"]  # there is no image here
    kubectl("apply", "-f", "-", stdin=json.dumps(objects))
    account = "kubedevice-lockers-example-com"
    config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
    config["users"][0]["user"] = {"token": kubectl("-n", "kube-system", "create", "token", account).strip()}
    (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
    allowed = kubectl("--kubeconfig", kubeconfig, "auth", "can-i", "--list")
    assert not {"pods", "secrets", "*.*"} & set(allowed.split())

    served = Served(tmp_path / "driver.log", *driver, "--kubeconfig", kubeconfig, "--log-level", "debug")
    try:
        served.start()
        start_pod("allowed", LOCKERS)
        assert inside("allowed", "echo $LOCKERS") == "locker-0"
        assert get("resourceclaim", "allowed")["status"]["devices"][0]["device"] == "locker-0"
        [first] = slices(LOCKERS)
        assert first["metadata"]["ownerReferences"][0]["kind"] == "Node"

        kubectl("patch", "resourceslice", first["metadata"]["name"], "-p", '{"spec": {"devices": []}}', "--type=merge")
        wait_for("the slice to be repaired", lambda: slices(LOCKERS)[0]["spec"].get("devices"))
        delete_pods("allowed")
        wait_for("the claim to be unprepared", lambda: not list(root.iterdir()))
        assert served.stop() == 0
    finally:
        served.process.kill()
        served.process.wait()
        print(served.log.read_text())
    assert "forbidden" not in served.log.read_text().lower()
