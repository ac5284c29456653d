"""The SDK under a real kubelet that traces. It restarts the kubelet."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.support.otlp import receiving
from tests.support.real import DICE, EXAMPLES, delete_pods, serving, start_pod, wait_for

pytestmark = pytest.mark.real


def test_the_driver_begins_its_own_trace_as_the_kubelet_sends_none(tmp_path):
    with receiving() as receiver:
        tracing = {"endpoint": receiver.endpoint, "samplingRatePerMillion": 1_000_000}
        usual = json.loads(Path("/run/realcluster/kubelet.json").read_text())
        (config := tmp_path / "kubelet.json").write_text(json.dumps(usual | {"tracing": tracing}))
        subprocess.run(["restart-kubelet", f"--config={config}"], check=True)
        try:
            with serving(tmp_path, DICE, "--driver", EXAMPLES / "dice.py", "--tracing-endpoint", receiver.endpoint):
                start_pod("traced", DICE)
                (prepare,) = wait_for("the driver's span", lambda: receiver.named("prepare"))
                wait_for("the kubelet's span", lambda: receiver.named("syncPod"))
                assert prepare.attributes["kubedevice.claim"] == "default/traced"
                path = wait_for("the span's ancestors", lambda: receiver.ancestry(prepare))
                assert [(each.service, each.name.rpartition("/")[2]) for each in path] == [
                    (DICE, "NodePrepareResources"),
                    (DICE, "prepare"),
                ]
                delete_pods("traced")
        finally:
            subprocess.run(["restart-kubelet"], check=True)
