"""`kubedevice serve` against a real kubelet, scheduler and container runtime. Run it inside tools/realcluster."""

import asyncio
import json
import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from kubedevice.kube import connect
from kubedevice.sdk.resourceslice.desired import ask_features
from tests.support.real import (
    DICE,
    EXAMPLES,
    GPUS,
    LOCKERS,
    SHELF,
    api_version,
    cdi_files,
    create_pod,
    delete_pods,
    gate_is_on,
    get,
    inside,
    kubectl,
    published,
    serving,
    shelf,
    slices,
    start_pod,
    wait_for,
    wait_until_running,
)

pytestmark = pytest.mark.real


def sockets():
    return sorted(each.name for each in Path("/var/lib/kubelet").glob("plugins*/**/*.sock"))


def test_dice_reach_a_pod(tmp_path):
    create_pod("first", DICE)
    with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py") as served:
        [stored] = wait_for("a slice", lambda: slices(DICE))
        assert list(published(DICE)) == ["die-0", "die-1", "die-2", "die-3"]
        assert published(DICE)["die-0"]["capacity"]["rolls"] in ("1k", {"value": "1k"})
        assert stored["metadata"]["ownerReferences"][0]["name"] == os.environ["NODE_NAME"]

        if api_version().endswith("v1alpha3"):  # 1.31's scheduler does not look again for a new slice
            kubectl("label", "node", os.environ["NODE_NAME"], "look=again")
        wait_until_running("first")
        assert "FailedPrepareDynamicResources" not in kubectl("get", "events")
        assert inside("first", "echo $DIE; head -c 16 /dev/die | wc -c").split() == ["die-0", "16"]
        assert cdi_files(DICE)
        delete_pods("first")
        wait_for("the CDI file to go", lambda: not cdi_files(DICE))
        assert not re.search("warning|error", served.log.read_text(), re.IGNORECASE)
    assert not sockets()


def test_slices_return_after_a_kubelet_restart_but_not_before_the_driver(tmp_path):
    with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py") as served:
        start_pod("before", DICE)
        [old] = slices(DICE)
        subprocess.run(["restart-kubelet"], check=True)
        wait_for("a new slice", lambda: [each for each in slices(DICE) if each["metadata"] != old["metadata"]])
        assert served.log.read_text().count("the kubelet has registered") == 2
        start_pod("after", DICE)
        assert inside("after", "echo $DIE") == "die-1"
        delete_pods("before", "after")
        wait_for("the CDI files to go", lambda: not cdi_files(DICE))


def test_a_rolling_update_under_a_running_pod_and_a_device_that_comes_and_goes(tmp_path):
    def builds():
        return {name: each["attributes"]["build"]["string"] for name, each in published(SHELF).items()}

    root, arguments = shelf(tmp_path, "a")
    (logs := tmp_path / "new").mkdir()
    with serving(tmp_path, SHELF, *arguments, "--instance=old") as old:
        start_pod("early", SHELF)
        with serving(logs, SHELF, *arguments, "--instance=new", "--driver-option=build=second"):
            (root / "b").touch()
            wait_for("the device to appear", lambda: builds() == {"a": "second", "b": "second"})
            start_pod("late", SHELF)
            assert inside("late", "echo $DEVICE_b") == "second"
            [stored] = slices(SHELF)
            assert stored["metadata"]["generation"] <= 3  # the two have not written in turns

            assert old.stop() == 0
            assert len(sockets()) == 2
            assert inside("early", "echo $DEVICE_a") == "first"
            delete_pods("early", "late")
            wait_for("the CDI files to go", lambda: not cdi_files(SHELF))
            (root / "a").unlink()
            wait_for("the device to go", lambda: builds() == {"b": "second"})


def test_a_set_up_that_spans_a_claim_is_undone_by_a_later_process(tmp_path):
    root = tmp_path / "lockers"
    root.mkdir()
    with serving(tmp_path, LOCKERS, "--driver", EXAMPLES / "lockers.py", "--driver-option", f"root={root}") as served:
        start_pod("pair", LOCKERS, count=2)
        assert inside("pair", "echo $LOCKERS | tee /scratch/note") == "locker-0,locker-1"
        [scratch] = root.iterdir()
        assert (scratch / "note").read_text() == "locker-0,locker-1\n"
        if gate_is_on("DRAResourceClaimDeviceStatus"):
            reported = get("resourceclaim", "pair")["status"]["devices"]
            assert [each["data"] for each in reported] == [{"path": str(scratch)}] * 2

        assert served.stop() == 0
        served.start()
        delete_pods("pair")
        wait_for("the scratch directory to go", lambda: not scratch.exists())


def test_the_fake_driver_applies_opaque_config(tmp_path):
    sharing = {"strategy": "SpacePartitioning", "spacePartitioningConfig": {"partitionCount": 10}}
    parameters = {"apiVersion": "gpu.resource.example.com/v1alpha1", "kind": "GpuConfig", "sharing": sharing}
    with serving(tmp_path, GPUS, "--driver", "fake"):
        start_pod("gpu", GPUS, parameters=parameters)
        assert inside("gpu", "env | grep ^GPU_DEVICE_ | sort").splitlines() == [
            "GPU_DEVICE_0=gpu-0",
            "GPU_DEVICE_0_PARTITION_COUNT=10",
            "GPU_DEVICE_0_SHARING_STRATEGY=SpacePartitioning",
            f"GPU_DEVICE_GPU_0_RESOURCE_CLAIM={get('resourceclaim', 'gpu')['metadata']['uid']}",
        ]
        delete_pods("gpu")


def test_overlapping_partitions_are_published_only_with_their_counters(tmp_path):
    options = ("--driver-option", "partitions=2", "--driver-option", "num-devices=20")
    with serving(tmp_path, GPUS, "--driver", "fake", *options) as served:
        wait_for("the driver to be ready", lambda: "serving" in served.log.read_text())
        sizes = [len(each["spec"]["devices"]) for each in slices(GPUS)]
        if gate_is_on("DRAPartitionableDevices"):
            assert sizes == [48, 12]
            assert all(each["consumesCounters"] for each in published(GPUS).values())
        else:
            assert sizes == [40]  # the halves, and not the whole GPUs
            assert "lacks the feature gate DRAPartitionableDevices" in served.log.read_text()


def test_partitions_with_the_fields_of_later_releases_are_published_safely(tmp_path):
    driver = "slots.example.com"
    with serving(tmp_path, driver, "--driver", Path(__file__).with_name("slots.py")) as served:
        wait_for("a slice", lambda: slices(driver))
        assert list(published(driver)) == ["a", "c", "d"]
        assert not published(driver)["d"].get("allowMultipleAllocations")
        assert "lacks the feature gate DRADeviceCompatibilityGroups" in served.log.read_text()
        assert "as it was sent" not in served.log.read_text()


def test_a_dry_run_shows_which_gates_are_on():
    async def ask():
        async with connect() as client:
            return await ask_features(client, "asking.example.com", os.environ["NODE_NAME"], "asking")

    found = asyncio.run(ask())
    gates = ("DRADeviceTaints", "DRAPartitionableDevices", "DRAConsumableCapacity", "DRADeviceBindingConditions")
    assert {each.name for each in found.gates} == set(filter(gate_is_on, gates))
    assert f"Server Version: v{found.release}." in kubectl("version")
    assert not slices("asking.example.com")


def test_containers_read_their_device_metadata(tmp_path):
    def read(place, container="all"):
        script = f"cat {root}/{place}/{driver}-metadata.json"
        beta, alpha = map(json.loads, kubectl("exec", "reader", "-c", container, "--", "sh", "-c", script).splitlines())
        assert beta["apiVersion"] == "metadata.resource.k8s.io/v1beta1"
        assert alpha == beta | {"apiVersion": "metadata.resource.k8s.io/v1alpha1"}
        return beta

    driver, root = "ports.example.com", "/var/run/kubernetes.io/dra-device-attributes"
    arguments = "--driver", Path(__file__).with_name("ports.py"), "--driver-option", f"lease={tmp_path / 'lease'}"
    objects = f"""
        apiVersion: v1
        kind: List
        items:
        - apiVersion: resource.k8s.io/v1
          kind: ResourceClaim
          metadata: {{name: named}}
          spec: {{devices: {{requests: [{{name: pair, exactly: {{deviceClassName: {driver}, count: 2}}}}]}}}}
        - apiVersion: resource.k8s.io/v1
          kind: ResourceClaimTemplate
          metadata: {{name: template}}
          spec:
            spec: {{devices: {{requests: [{{name: one, firstAvailable: [{{name: any, deviceClassName: {driver}}}]}}]}}}}
        - apiVersion: v1
          kind: Pod
          metadata: {{name: reader}}
          spec:
            automountServiceAccountToken: false
            terminationGracePeriodSeconds: 1
            resourceClaims: [{{name: a, resourceClaimName: named}}, {{name: b, resourceClaimTemplateName: template}}]
            containers:
            - {{name: all, image: "localhost/busybox:test", resources: {{claims: [{{name: a}}, {{name: b}}]}}}}
            - name: user
              image: localhost/busybox:test
              securityContext: {{runAsUser: 1234, readOnlyRootFilesystem: true}}
              resources: {{claims: [{{name: b, request: one}}]}}
    """
    places = "resourceclaims/named/pair", "resourceclaimtemplates/b/one"
    with serving(tmp_path, driver, *arguments) as served:
        kubectl("create", "-f", "-", stdin=objects)
        wait_until_running("reader")
        named, generated = map(read, places)
        assert named["metadata"]["uid"] == get("resourceclaim", "named")["metadata"]["uid"]
        assert len(named["requests"][0]["devices"]) == 2
        assert (generated["podClaimName"], generated["requests"][0]["name"]) == ("b", "one/any")
        assert read(places[1], "user") == generated
        assert kubectl("exec", "reader", "-c", "user", "--", "ls", root).split() == ["resourceclaimtemplates"]
        assert "Read-only" in inside("reader", f"(echo > {root}/{places[0]}/{driver}-metadata.json) 2>&1; true")

        (tmp_path / "lease").touch()
        [new] = wait_for("the update", lambda: [it for it in map(read, places) if it["metadata"]["generation"] == 2])
        network = {"interfaceName": "net1", "ips": ["192.0.2.7/24"]}
        assert new["requests"][0]["devices"][0]["networkData"] == network
        [status] = wait_for("status", lambda: get("resourceclaim", new["metadata"]["name"])["status"].get("devices"))
        assert status["networkData"] == network

        served.stop(signal.SIGKILL)
        served.start()
        assert new in map(read, places)
        kubectl("delete", "-f", "-", stdin=objects)
        files = Path("/var/lib/kubelet/plugins", driver, "dra-device-metadata")
        wait_for("the files to go", lambda: not list(files.iterdir()) and not cdi_files(driver))
