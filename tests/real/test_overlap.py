"""Devices that overlap, with a real scheduler and kubelet.

Run it inside tools/realcluster, both with DRAPartitionableDevices and without.
"""

import json
import os
import stat
from pathlib import Path

import pytest

from tests.support.real import (
    delete_pods,
    gate_is_on,
    get,
    inside,
    kubectl,
    published,
    refusal,
    retry,
    serving,
    wait_for,
    wait_for_event,
    wait_until_running,
)

pytestmark = pytest.mark.real

DOMAIN, CARD = "devic.es", "card.example.com"


def create(name, driver, attribute, value):
    selector = {"cel": {"expression": f'device.attributes["{driver}"].{attribute} == "{value}"'}}
    request = {"name": "main", "exactly": {"deviceClassName": driver, "selectors": [selector]}}
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {"devices": {"requests": [request]}}}
    spec = {
        "containers": [{"name": "main", "image": "localhost/busybox:test", "resources": {"claims": [{"name": "it"}]}}],
        "resourceClaims": [{"name": "it", "resourceClaimName": name}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
    }
    items = [each | {"metadata": {"name": name}} for each in (claim, {"apiVersion": "v1", "kind": "Pod", "spec": spec})]
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def write_config(root, *entries):
    paths = {"serial": f"{root}/by-id/*"}
    devices = [
        {"name": each, "groups": [{"paths": [{"path": paths.get(each, f"{root}/tty0"), "mountPath": "/dev/stick"}]}]}
        for each in entries
    ]
    (root / "host.json").write_text(json.dumps({"devices": devices}))
    return root / "host.json"


@pytest.fixture
def dongle(tmp_path):
    os.mknod(tmp_path / "tty0", stat.S_IFCHR | 0o600, os.makedev(1, 5))
    (tmp_path / "by-id").mkdir()
    (tmp_path / "by-id/stick").symlink_to("../tty0")
    return tmp_path / "tty0"


def entries():
    return {each["attributes"]["type"]["string"] for each in published(DOMAIN).values()}


def test_one_dongle_under_two_names_goes_to_one_pod_at_a_time(tmp_path, dongle):
    with serving(tmp_path, DOMAIN, "--driver", write_config(tmp_path, "zigbee", "serial")):
        wait_for("both entries", lambda: entries() == {"zigbee", "serial"})
        for name in ("zigbee", "serial"):
            create(name, DOMAIN, "type", name)
        running = ("pods", "--field-selector=status.phase=Running")
        [first] = wait_for("a pod to run", lambda: [each["metadata"]["name"] for each in get(*running)["items"]])
        [second] = {"zigbee", "serial"} - {first}
        if gate_is_on("DRAPartitionableDevices"):
            refusal(second, "FailedScheduling")
        else:
            message = refusal(second, "FailedScheduling", "FailedPrepareDynamicResources")
            was_bound = "nodeName" in get("pod", second)["spec"]
            assert (f"is still held by the claim default/{first}" in message) == was_bound
            wait_for("the other name to be withdrawn", lambda: entries() == {first})
        delete_pods(first)
        retry(second)
        assert inside(second, "head -c 2 /dev/stick | wc -c") == "2"
        delete_pods(second)


def test_a_renamed_entry_waits_for_its_pod_and_unplugging_is_reported(tmp_path, dongle):
    with serving(tmp_path, DOMAIN, "--driver", write_config(tmp_path, "old")) as served:
        create("old", DOMAIN, "type", "old")
        wait_until_running("old")
        served.stop()
        write_config(tmp_path, "new")
        served.start()
        wait_for("the old name to go", lambda: "old" not in entries())
        create("new", DOMAIN, "type", "new")
        refusal("new", "FailedScheduling")
        delete_pods("old")
        wait_until_running("new")

        dongle.unlink()
        wait_for_event("new", "is gone: it was unplugged")
        assert "DeviceMissing" in kubectl("describe", "node", "node-1")
        delete_pods("new")


def test_a_partition_waits_for_the_card_of_a_pod_that_was_deleted_by_force(tmp_path):
    if not gate_is_on("DRAPartitionableDevices"):
        pytest.skip("without the gate, only one of the two is published")
    (root := tmp_path / "card").mkdir()
    with serving(tmp_path, CARD, "--driver", Path(__file__).with_name("card.py"), f"--driver-option=root={root}"):
        create("whole", CARD, "part", "whole")
        wait_until_running("whole")
        (root / "stuck").touch()
        kubectl("delete", "pod", "whole", "--force")
        create("half", CARD, "part", "half")
        message = refusal("half", "FailedPrepareDynamicResources")
        assert "half needs the counter n of card, which is still held by the claim default/whole" in message
        assert not (root / "half").exists()
