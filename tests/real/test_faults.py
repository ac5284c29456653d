"""`faults watch` against real Kubernetes. Run it inside tools/realcluster, with DRADeviceTaints."""

import itertools
import json
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import pytest

from kubedevice.testing import device_report, node_report
from tests.support.real import create_pod, delete_pods, get, inside, kubectl, serving, start_pod, wait_for

pytestmark = pytest.mark.real

NPU, KUBEDEVICE = "npu.huawei.com", (sys.executable, "-m", "kubedevice")
TIMES = itertools.count(int(time.time()))


def kubedevice(*arguments):
    return subprocess.run([*KUBEDEVICE, *arguments], capture_output=True, text=True, check=True).stdout


def node():
    return get("nodes")["items"][0]


def report(faults=None):
    built = device_report(node()["metadata"]["name"], faults, cards=3, update_time=next(TIMES))
    kubectl("apply", "-f", "-", stdin=json.dumps(built))


def rules():
    return get("devicetaintrules")["items"]


def effects():
    return {each["spec"]["deviceSelector"].get("device"): each["spec"]["taint"]["effect"] for each in rules()}


def pods():
    return {each["metadata"]["name"] for each in get("pods")["items"] if "deletionTimestamp" not in each["metadata"]}


@pytest.fixture
def watch(tmp_path):
    """Starts a controller with the account that `manifests` prints for those flags."""
    numbers = itertools.count()

    def start(*flags):
        objects = json.loads(kubedevice("manifests", "-o", "json", "--faults", "--", *flags))
        kubectl("apply", "--validate=strict", "--dry-run=server", "-f", "-", stdin=json.dumps(objects))
        objects["items"] = [each for each in objects["items"] if each["kind"] != "Deployment"]  # there is no image
        kubectl("apply", "-f", "-", stdin=json.dumps(objects))
        config = json.loads(kubectl("config", "view", "--raw", "-o", "json"))
        token = kubectl("-n", "kube-system", "create", "token", "kubedevice-faults").strip()
        config["users"][0]["user"] = {"token": token}
        (kubeconfig := tmp_path / "kubeconfig").write_text(json.dumps(config))
        log = tmp_path / f"watch-{next(numbers)}.log"
        with log.open("w") as stream:
            command = [*KUBEDEVICE, "faults", "watch", "--kubeconfig", kubeconfig, *flags]
            process = stack.enter_context(subprocess.Popen(command, stderr=stream))
        stack.callback(lambda: print(log.read_text()))
        stack.callback(process.terminate)
        wait_for("the controller to lead", lambda: "watching the reports" in log.read_text())
        return process

    with ExitStack() as stack:
        yield start
    assert all("forbidden" not in each.read_text() for each in tmp_path.glob("watch-*.log"))


def test_a_fault_keeps_pods_off_a_card_evicts_only_its_pod_and_heals(tmp_path, watch):
    with serving(tmp_path, NPU, "--driver", Path(__file__).with_name("npus.py")):
        report({0: "SeparateNPU"})
        gentle = watch("--hold-down=1")
        wait_for("the rule", lambda: effects() == {"a": "NoSchedule"})
        start_pod("victim", NPU)
        start_pod("neighbour", NPU)
        assert (inside("victim", "echo $CARD"), inside("neighbour", "echo $CARD")) == ("b", "c")
        create_pod("waiting", NPU)
        wait_for("a refusal", lambda: "cannot allocate all claims" in kubectl("describe", "pod", "waiting"))

        report({0: "SeparateNPU", 1: "RestartNPU"})
        wait_for("a warning", lambda: "RestartNPU" in kubectl("describe", "pod", "victim"))
        assert pods() == {"victim", "neighbour", "waiting"}
        assert "default/victim" in kubedevice("faults", "show", "--live")
        assert "the fault SeparateNPU" in " ".join(
            subprocess.run([*KUBEDEVICE, "why", "waiting", "--live"], capture_output=True, text=True).stdout.split()
        )
        gentle.terminate()
        assert gentle.wait() == 0

        evicting = watch("--hold-down=1", "--evict")
        wait_for("the eviction", lambda: pods() == {"neighbour", "waiting"})
        wait_for("both rules", lambda: effects() == {"a": "NoExecute", "b": "NoExecute"})
        before = rules()
        evicting.kill()
        watch("--hold-down=1", "--evict")
        assert rules() == before

        report({1: "RestartNPU"})
        wait_for("the card's use", lambda: get("pod", "waiting")["status"]["phase"] == "Running")
        assert inside("waiting", "echo $CARD") == "a"
        assert rules() == [each for each in before if each["spec"]["deviceSelector"]["device"] == "b"]
        assert pods() == {"neighbour", "waiting"}
        report()
        wait_for("no rules", lambda: not rules())
        delete_pods("neighbour", "waiting")


def test_a_node_is_tainted_and_freed(watch):
    def taints():
        return [(each["key"], each["effect"]) for each in node()["spec"].get("taints", [])]

    kubectl("create", "namespace", "mindx-dl")
    watch("--taint-nodes")
    faulty = json.dumps(node_report(node()["metadata"]["name"]))
    kubectl("apply", "-f", "-", stdin=faulty)
    wait_for("the taint", lambda: taints() == [("kubedevice/node", "NoSchedule")])
    kubectl("delete", "-f", "-", stdin=faulty)
    wait_for("its end", lambda: not taints() and not rules())


def test_kubectl_applies_the_rules_that_show_prints():
    printed = kubedevice("faults", "show", "-o", "yaml", "-f", Path(__file__).parents[2] / "examples/npu-reports.yaml")
    assert kubectl("apply", "--validate=strict", "--dry-run=server", "-f", "-", stdin=printed).count("created") == 2
