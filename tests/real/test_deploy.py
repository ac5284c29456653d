"""What `kubedevice manifests` prints, on a real cluster. Run it inside tools/realcluster."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.deployed import deployed, in_driver, manifests
from tests.support.real import (
    EXAMPLES,
    LOCKERS,
    delete_pods,
    get,
    inside,
    kubectl,
    published,
    slices,
    start_pod,
    wait_for,
)

pytestmark = pytest.mark.real

ORIGINAL = Path(__file__).parents[1] / "deploy" / "plugin-daemonset.yaml"
KUBELET = Path("/var/lib/kubelet")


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


def test_a_daemon_set_runs_as_printed_and_sees_of_the_kubelet_only_its_state():
    shutil.rmtree(KUBELET / "checkpoints", ignore_errors=True)  # as on a node that never had it
    (KUBELET / "plugins/other.example.com").mkdir()
    with deployed(LOCKERS, "--driver", EXAMPLES / "lockers.py") as log:
        for name in ("first", "second"):
            start_pod(name, LOCKERS)
            assert get("resourceclaim", name)["metadata"]["uid"] in in_driver(
                LOCKERS, f"cat {KUBELET}/dra_manager_state"
            )
        assert inside("first", "echo $LOCKERS") == "locker-0"
        scratch = Path(get("resourceclaim", "first")["status"]["devices"][0]["data"]["path"])
        inside("first", "echo hello > /scratch/note")
        assert (scratch / "note").read_text() == "hello\n"

        for hidden in ("pods", "pki", "device-plugins"):
            assert list((KUBELET / hidden).glob("[!.]*"))
            assert in_driver(LOCKERS, f"ls -A {KUBELET / hidden}") == ""
        assert in_driver(LOCKERS, f"ls -A {KUBELET}/plugins") == LOCKERS
        assert in_driver(LOCKERS, f"touch {KUBELET}/new /etc/containerd/new 2>&1 | grep -c Read-only") == "2"
        assert "enable_cdi" in in_driver(LOCKERS, "cat /etc/containerd/config.toml")
        assert not os.path.exists("/dev/termination-log")

        [first] = slices(LOCKERS)
        assert first["metadata"]["ownerReferences"][0]["kind"] == "Node"
        kubectl("patch", "resourceslice", first["metadata"]["name"], "-p", '{"spec": {"devices": []}}', "--type=merge")
        wait_for("the slice to be repaired", lambda: slices(LOCKERS)[0]["spec"].get("devices"))
        delete_pods("first", "second")
        wait_for("the claim to be unprepared", lambda: not scratch.exists())
        assert "forbidden" not in log().lower()


def test_optional_paths_are_not_created_and_may_come_change_and_go(tmp_path):
    driver, file, directory = "optional.example.com", Path("/etc/optional.conf"), Path("/run/optional/keys")
    (config := tmp_path / "optional.yaml").write_text(f"""
        domain: {driver}
        devices:
        - name: zero
          groups:
          - count: 5
            paths:
            - {{path: /dev/zero, mountPath: /dev/mine}}
            - {{path: {file}, type: Mount, optional: true}}
        - name: key
          groups: [{{paths: [{{path: {directory}/*, type: Mount}}]}}]
    """)

    def given_after(change):
        """Inotify reports in order, so the key that follows the change shows that the driver has seen it."""
        change()
        name = f"pod-{len(published(driver))}"
        directory.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
        wait_for("the key", lambda: any(name in each for each in published(driver)))
        start_pod(name, f"zero.{driver}")
        return inside(name, f"test -e {file} && cat {file} || echo nothing")

    def link():
        Path("/run/linked.conf").write_text("linked")
        file.unlink()
        file.symlink_to("/run/linked.conf")

    with deployed(driver, "--driver", config):
        assert not file.exists()
        assert not directory.parent.exists()
        assert in_driver(driver, "ls -A /kubedevice/host/run/containerd") == ""
        assert given_after(lambda: file.write_text("new")) == "new"
        assert given_after(link) == "linked"
        assert given_after(Path("/run/linked.conf").unlink) == "nothing"
        shutil.rmtree(directory.parent)
        wait_for("the keys to go", lambda: len(published(driver)) == 5)
        delete_pods("pod-5", "pod-6", "pod-7")
