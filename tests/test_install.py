"""The package works when installed, away from its source."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.install

ROOT = Path(__file__).parents[1]


def call(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout


def wheel(directory):
    """Built from the source distribution, which so is tested too."""
    call(sys.executable, "-m", "build", "--outdir", directory, ROOT)
    return next(directory.glob("*.whl"))


@pytest.mark.parametrize("source", [wheel, lambda _: f"git+file://{ROOT}"], ids=["wheel", "git"])
def test_the_main_job_runs(tmp_path, source):
    programs = tmp_path / "environment" / "bin"
    call(sys.executable, "-m", "venv", programs.parent)
    call(programs / "pip", "install", "--quiet", source(tmp_path))
    drivers = "--driver", "fake", "--driver", ROOT / "examples/dice.py"
    files = "-f", ROOT / "examples/gpu-pods.yaml", "-f", ROOT / "examples/dice-pod.yaml"
    pods = json.loads(call(programs / "kubedevice", "run", *drivers, *files, "-o", "json", cwd=tmp_path))["pods"]
    assert pods[0]["containers"][0]["env"]["GPU_DEVICE_0"] == "gpu-0"
    assert pods[2]["containers"][0]["env"] == {"DIE": "die-0"}
    assert call(programs / "kubectl-device", "why", "--help").startswith("Usage: kubectl device why")
    assert call(programs / "kubectl_complete-device", "wh").startswith("why\t")
    assert list(programs.parent.glob("lib/*/site-packages/kubedevice/py.typed"))
