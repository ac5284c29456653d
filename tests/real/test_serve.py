"""`kubedevice serve` against a real kubelet, scheduler and container runtime. Run it inside tools/realcluster."""

import os
import signal
import subprocess
from pathlib import Path

import pytest

from tests.support.real import (
    DICE,
    EXAMPLES,
    GPUS,
    LOCKERS,
    api_version,
    cdi_files,
    create_pod,
    delete_pods,
    get,
    inside,
    kubectl,
    serving,
    slices,
    start_pod,
    wait_for,
    wait_until_running,
)

pytestmark = pytest.mark.real


def test_dice_reach_a_pod_and_outlast_restarts_of_the_driver_and_the_kubelet(tmp_path):
    create_pod("first", DICE)
    with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py") as served:
        [published] = wait_for("a slice", lambda: slices(DICE))
        assert [device["name"] for device in published["spec"]["devices"]] == ["die-0", "die-1", "die-2", "die-3"]
        assert published["metadata"]["ownerReferences"][0]["name"] == os.environ["NODE_NAME"]

        wait_until_running("first")
        assert "FailedPrepareDynamicResources" not in kubectl("get", "events")
        assert inside("first", "echo $DIE; head -c 16 /dev/die | wc -c").split() == ["die-0", "16"]
        [first_file] = cdi_files(DICE)

        served.stop(signal.SIGKILL)
        served.start()

        # A kubelet that starts wipes its node's slices.
        subprocess.run(["restart-kubelet"], check=True)
        served.wait_for_registration(2)
        old_uid = published["metadata"]["uid"]
        wait_for("a new slice", lambda: [each for each in slices(DICE) if each["metadata"]["uid"] != old_uid])
        start_pod("second", DICE)
        assert inside("second", "echo $DIE") == "die-1"

        delete_pods("first")
        wait_for("the CDI file to go", lambda: not first_file.exists())
        assert len(cdi_files(DICE)) == 1
        delete_pods("second")
        wait_for("the last CDI file to go", lambda: not cdi_files(DICE))
    assert not list(Path("/var/lib/kubelet").glob("plugins*/**/*.sock"))


def test_a_set_up_that_spans_a_claim_is_undone_by_a_later_process(tmp_path):
    root = tmp_path / "lockers"
    root.mkdir()
    with serving(tmp_path, LOCKERS, "--driver", EXAMPLES / "lockers.py", "--driver-option", f"root={root}") as served:
        start_pod("pair", LOCKERS, count=2)
        assert inside("pair", "echo $LOCKERS | tee /scratch/note") == "locker-0,locker-1"
        [scratch] = root.iterdir()
        assert (scratch / "note").read_text() == "locker-0,locker-1\n"
        if api_version().endswith("/v1"):  # 1.32 drops device status by default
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


def test_fields_that_the_server_drops_are_reported_and_not_sent_again(tmp_path):
    options = ("--driver-option", "partitions=2", "--driver-option", "num-devices=20")
    with serving(tmp_path, GPUS, "--driver", "fake", *options) as served:
        wait_for("the driver to be ready", lambda: "serving" in served.log.read_text())
        assert "DRAPartitionableDevices" in served.log.read_text()
        published = slices(GPUS)
        assert [len(each["spec"]["devices"]) for each in published] == [48, 12]
        assert len({each["spec"]["pool"]["generation"] for each in published}) == 1

        generation = published[0]["spec"]["pool"]["generation"]
        kubectl("delete", "resourceslice", published[1]["metadata"]["name"])
        wait_for("the slice to return", lambda: len(slices(GPUS)) == 2)
        assert [each["spec"]["pool"]["generation"] for each in slices(GPUS)] == [generation + 1] * 2
