"""A driver's state against a real kubelet and scheduler.

Run it inside tools/realcluster, with DRADeviceBindingConditions, DRAPartitionableDevices and DRAConsumableCapacity on.
"""

import signal
import subprocess
import uuid
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.support.real import (
    EXAMPLES,
    cdi_files,
    create_pod,
    delete_pods,
    get,
    inside,
    kubectl,
    serving,
    start_pod,
    wait_for,
    wait_for_event,
    wait_until_running,
)

pytestmark = pytest.mark.real

NIC, FPGA = "nic.example.com", "fpga.example.com"
PLUGINS = Path("/var/lib/kubelet/plugins")


def example(tmp_path, name, *options):
    arguments = [f"--driver-option={each}" for each in (f"root={tmp_path / 'hardware'}", *options)]
    return serving(tmp_path, f"{name}.example.com", "--driver", EXAMPLES / f"{name}.py", *arguments)


@contextmanager
def mounted(target, *source):
    subprocess.run(["mount", *source, target], check=True)
    try:
        yield
    finally:
        subprocess.run(["umount", "--lazy", target], check=True)


def device_status(claim):
    [entry] = get("resourceclaim", claim)["status"]["devices"]
    return entry, {each["type"]: each["status"] for each in entry["conditions"]}


def restart_container(pod):
    """The runtime reads the CDI file again, and the kubelet does not prepare again."""
    before = get("pod", pod)["status"]["containerStatuses"][0]
    task = before["containerID"].rpartition("/")[2]
    subprocess.run(["ctr", "-n", "k8s.io", "tasks", "kill", "-s", "KILL", task], check=True)

    def restarted():
        status = get("pod", pod)["status"]["containerStatuses"][0]
        return status["restartCount"] > before["restartCount"] and "running" in status["state"]

    wait_for("the container to restart", restarted)


def test_ports_are_reported_and_outlast_a_kill_a_damaged_record_and_a_full_disk(tmp_path):
    claims = PLUGINS / NIC / "claims"
    claims.mkdir(parents=True)
    with mounted(claims, "-t", "tmpfs", "-o", "size=64k", "tmpfs"), example(tmp_path, "nic", "cards=1") as served:
        create_pod("typo", NIC, parameters={"mtu": "large"})
        start_pod("first", NIC, parameters={"interfaceName": "data0"})
        wait_for_event("typo", "invalid PortConfig for nic.example.com in the request main: mtu: Expected `int`")
        entry, conditions = device_status("first")
        network = {"interfaceName": "data0", "ips": ["192.0.2.1/24"], "hardwareAddress": "02:00:c0:00:02:01"}
        assert (entry["networkData"], entry["data"]["bandwidth"], conditions) == (network, "1G", {"Ready": "True"})

        served.stop(signal.SIGKILL)
        [record] = claims.iterdir()
        record.write_text("{")
        served.start()
        start_pod("second", NIC)
        assert inside("second", "echo $NET1_ADDRESS") == "192.0.2.2"
        assert "rebuilt the checkpoint of the claim default/first" in served.log.read_text()

        with pytest.raises(OSError, match="No space left"):
            (claims / "ballast").write_bytes(bytes(100_000))
        create_pod("late", NIC)
        wait_for_event("late", "No space left on device")
        delete_pods("first", "second", "typo", "late")
        assert (list((tmp_path / "hardware").iterdir()), cdi_files(NIC)) == ([], [])


def test_the_scheduler_waits_for_a_bitstream_which_is_loaded_again_after_a_reboot(tmp_path):
    with example(tmp_path, "fpga") as served:
        start_pod("cipher", FPGA, parameters={"bitstream": "aes"})
        assert inside("cipher", "cat /fpga/$FPGA") == "aes"
        entry, conditions = device_status("cipher")
        assert (entry["data"], conditions) == ({"bitstream": "aes"}, {"fpga.example.com/Loaded": "True"})

        # Each failure makes the scheduler take the device back, and try again.
        create_pod("large", FPGA, parameters={"bitstream": "video"})
        wait_for_event("large", "the bitstream video does not fit")
        wait_for("a second try", lambda: served.log.read_text().count("cannot bind the claim default/large") > 1)
        assert "nodeName" not in get("pod", "large")["spec"]
        delete_pods("large")

        served.stop(signal.SIGKILL)
        for each in (*cdi_files(FPGA), *(tmp_path / "hardware").iterdir()):
            each.unlink()
        (tmp_path / "boot_id").write_text(f"{uuid.uuid4()}\n")
        with mounted("/proc/sys/kernel/random/boot_id", "--bind", tmp_path / "boot_id"):
            served.start()
            wait_for("the CDI file to return", lambda: cdi_files(FPGA))
            restart_container("cipher")
            assert inside("cipher", "cat /fpga/$FPGA") == "aes"
            delete_pods("cipher")
        assert (list((tmp_path / "hardware").iterdir()), cdi_files(FPGA)) == ([], [])


def test_a_container_restarts_after_both_its_record_and_its_cdi_file_were_lost(tmp_path):
    dice = "dice.example.com"
    with serving(tmp_path, dice, "--driver", EXAMPLES / "dice.py") as served:
        start_pod("unlucky", dice)
        served.stop(signal.SIGKILL)
        [record], [spec] = (PLUGINS / dice / "claims").iterdir(), cdi_files(dice)
        record.write_text("")
        spec.unlink()
        served.start()
        wait_for("the CDI file to return", spec.exists)
        restart_container("unlucky")
        assert inside("unlucky", "echo $DIE") == "die-0"
        delete_pods("unlucky")
        record.with_suffix(".corrupt").unlink()


def test_a_device_that_the_kubelet_has_forgotten_goes_to_the_next_pod(tmp_path):
    with serving(tmp_path, "dice.example.com", "--driver", EXAMPLES / "dice.py") as served:
        start_pod("forgotten", "dice.example.com")
        [record] = (PLUGINS / "dice.example.com" / "claims").iterdir()
        assert record.stem in Path("/var/lib/kubelet/dra_manager_state").read_text()
        content = record.read_bytes()
        kubectl("delete", "pod/forgotten", "resourceclaim/forgotten")
        served.stop()
        record.write_bytes(content)
        served.start()

        create_pod("next", "dice.example.com")
        wait_until_running("next")
        assert inside("next", "echo $DIE") == "die-0"
        assert "released the devices of the claim default/forgotten" in served.log.read_text()
        delete_pods("next")
