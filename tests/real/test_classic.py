"""Classic DRA: needs 1.31 with a node and the gate DRAControlPlaneController."""

import json
import subprocess
import sys

import pytest

from tests.support.real import DICE, EXAMPLES, get, inside, kubectl, serving, wait_for, wait_until_running

pytestmark = pytest.mark.real


def create_pod(name, count):
    devices = {"requests": [{"name": "main", "deviceClassName": DICE, "count": count}]}
    claim = {"apiVersion": "resource.k8s.io/v1alpha3", "kind": "ResourceClaim", "metadata": {"name": name}}
    spec = {
        "containers": [{"name": "main", "image": "localhost/busybox:test", "resources": {"claims": [{"name": "c"}]}}],
        "resourceClaims": [{"name": "c", "resourceClaimName": name}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec}
    items = [claim | {"spec": {"controller": DICE, "devices": devices}}, pod]
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def test_a_control_plane_controller_takes_a_pod_to_running_and_frees_its_claim(tmp_path):
    controller = subprocess.Popen([sys.executable, EXAMPLES / "dice_controller.py"])
    try:
        with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py"):
            create_pod("roller", 1)
            create_pod("greedy", 5)
            wait_until_running("roller")
            assert inside("roller", "echo $DIE; head -c 3 /dev/die | wc -c").split() == ["die-3", "3"]
            assert get("resourceclaim", "roller")["status"]["allocation"]["controller"] == DICE
            wait_for("the scheduler to hear of the refusal", lambda: "(unsuitable)" in kubectl("get", "events"))
            kubectl("delete", "pod", "roller", "greedy")
            wait_for("deallocation", lambda: "finalizers" not in get("resourceclaim", "roller")["metadata"])
            assert not get("resourceclaim", "roller")["status"]
    finally:
        controller.kill()
        controller.wait()
