"""containerd 1.7 as it comes, with CDI off. Run it inside tools/realcluster --no-cdi."""

import subprocess
from pathlib import Path

import pytest

from tests.support.deployed import deployed
from tests.support.real import (
    DICE,
    EXAMPLES,
    create_pod,
    delete_pods,
    get,
    inside,
    kubectl,
    refusal,
    retry,
    serving,
    wait_for,
)

pytestmark = pytest.mark.real

CONFIG = Path("/etc/containerd/config.toml")
FAILED = "FailedPrepareDynamicResources"


def test_a_deployed_driver_reads_the_setting_from_the_config():
    with deployed(DICE, "--driver", EXAMPLES / "dice.py") as log:
        create_pod("in-a-pod", DICE)
        assert "Set enable_cdi = true in /etc/containerd/config.toml" in refusal("in-a-pod", FAILED)
        assert "prepared die" not in log()
        assert "CDIDisabled" in kubectl("describe", "node", "node-1")
        delete_pods("in-a-pod")
    wait_for("the driver's pod to go", lambda: not get("pods", "-A")["items"])


def test_on_the_host_a_pod_waits_until_containerd_runs_with_cdi(tmp_path):
    table = '[plugins."io.containerd.grpc.v1.cri"]\n'
    CONFIG.write_text(CONFIG.read_text().replace(table, f"{table}enable_cdi = true\n"))
    with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py"):
        create_pod("on-the-host", DICE)
        assert "has CDI off. Set enable_cdi = true" in refusal("on-the-host", FAILED)
        subprocess.run(["restart-containerd"], check=True)
        retry("on-the-host")
        assert inside("on-the-host", "echo $DIE") == "die-0"
        delete_pods("on-the-host")
