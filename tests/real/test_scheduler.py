"""Holds the allocator's table against a real kube-scheduler. Run it inside tools/realcluster, with the alpha gates."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from kubedevice.model.claims import Allocation
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.configuration import DEFAULT
from tests.allocator.cases import CASES
from tests.support.manifests import as_json, plan

pytestmark = pytest.mark.real

ASK_SCHEDULER = Path(__file__).parents[2] / "tools" / "ask-scheduler"


def ask_scheduler(directory, objects):
    """The real outcome of each pod."""
    (path := directory / "case.json").write_text(as_json(objects))
    subprocess.run([sys.executable, ASK_SCHEDULER, path], check=True, timeout=120)
    answer = json.loads(path.with_suffix(".answer.json").read_text())
    assert "refused" not in answer
    return answer["pods"]


def comparable(allocation):
    """Without what is random or a time, and the tolerations, which 1.34 fails to copy."""
    allocation = to_json(from_json(Allocation, to_json(allocation)))
    allocation.pop("allocationTimestamp", None)
    for result in allocation.get("devices", {}).get("results", []):
        result["shareID"] = "shareID" in result
        result.pop("tolerations", None)
    return allocation


@pytest.mark.parametrize("name", [name for name, case in CASES.items() if not case.defect])
def test_the_real_scheduler_agrees(tmp_path, name):
    [real] = ask_scheduler(tmp_path, CASES[name].objects)
    ours = plan(*CASES[name].objects, configuration=DEFAULT)["p"]
    assert ours.verdict == real["verdict"], real.get("message")
    assert {key: comparable(each) for key, each in ours.allocations.items()} == {
        key: comparable(each) for key, each in real.get("allocations", {}).items()
    }
