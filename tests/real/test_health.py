"""Health on a real node. Run it inside tools/realcluster with ResourceHealthStatus on, with and without taints."""

from pathlib import Path

import pytest

from tests.support.real import (
    DICE,
    EXAMPLES,
    SHELF,
    create_pod,
    delete_pods,
    gate_is_on,
    get,
    inside,
    published,
    serving,
    shelf,
    start_pod,
    wait_for,
    wait_until_running,
)

pytestmark = pytest.mark.real


def health_in(pod):
    [container] = get("pod", pod)["status"]["containerStatuses"]
    claims = container.get("allocatedResourcesStatus", [])
    return sorted(each["health"] for claim in claims for each in claim.get("resources", []))


def test_a_fault_shows_in_the_pod_keeps_new_pods_off_and_ends(tmp_path):
    root, arguments = shelf(tmp_path, "a", "b")
    with serving(tmp_path, SHELF, *arguments):
        start_pod("pair", SHELF, count=2)
        wait_for("two healthy devices", lambda: health_in("pair") == ["Healthy", "Healthy"])
        (root / "a").write_text("too hot")
        wait_for("the fault", lambda: health_in("pair") == ["Healthy", "Unhealthy"])
        taints = {name: [each["key"] for each in found.get("taints", [])] for name, found in published(SHELF).items()}
        assert taints == ({"a": [f"{SHELF}/unhealthy"], "b": []} if gate_is_on("DRADeviceTaints") else {"b": []})
        (root / "a").write_text("")
        wait_for("the recovery", lambda: health_in("pair") == ["Healthy", "Healthy"])

        (root / "b").write_text("too cold")
        wait_for("the second fault", lambda: health_in("pair") == ["Healthy", "Unhealthy"])
        delete_pods("pair")
        create_pod("next", SHELF, count=2)
        [refusal] = wait_for("the scheduler", lambda: get("pod", "next")["status"].get("conditions"))
        assert refusal["reason"] == "Unschedulable"
        (root / "b").write_text("")
        wait_until_running("next")
        assert inside("next", "echo $DEVICE_a $DEVICE_b") == "first first"
        delete_pods("next")


def test_the_kubelet_does_not_complain_of_a_driver_without_health(tmp_path):
    log = Path("/run/realcluster/logs/kubelet.log")
    with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py"):
        start_pod("quiet", DICE)
        _, started, since = log.read_text().rpartition("started WatchResources health stream")
        assert started
        assert "health stream" not in since
        delete_pods("quiet")
