"""`make test-gpu`, with the stand-in NVML and an nvidia-smi that prints fixed text."""

import shlex
import shutil
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

from tests.support.nvidia_machine import LOST, Machine, Orin

ROOT = Path(__file__).parents[3]


def gpu_xml(uuid, minor, bus, name="NVIDIA H100 80GB HBM3", memory="81559 MiB", mode="Disabled", migs=()):
    memory, *sizes = (f"<fb_memory_usage><total>{each}</total></fb_memory_usage>" for each in (memory, *migs))
    return f"""<gpu id="{bus}"><product_name>{name}</product_name><mig_mode><current_mig>{mode}</current_mig></mig_mode>
        <mig_devices>{"".join(f"<mig_device>{each}</mig_device>" for each in sizes) or "None"}</mig_devices>
        <uuid>{uuid}</uuid><minor_number>{minor}</minor_number><pci><pci_bus_id>{bus}</pci_bus_id></pci>{memory}</gpu>"""


def report(driver, cuda, *gpus):
    return f"""<?xml version="1.0" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">\n<nvidia_smi_log>
        <driver_version>{driver}</driver_version><cuda_version>{cuda}</cuda_version>{"".join(gpus)}</nvidia_smi_log>"""


H100S = {
    "-L": """GPU 0: NVIDIA H100 80GB HBM3 (UUID: GPU-2abc)
GPU 1: NVIDIA H100 80GB HBM3 (UUID: GPU-0abc)
GPU 2: NVIDIA H100 80GB HBM3 (UUID: GPU-1abc)
  MIG 1g.10gb     Device  0: (UUID: MIG-7c0)
  MIG 1g.10gb+me  Device  1: (UUID: MIG-8c0)
  MIG 3g.40gb     Device  2: (UUID: MIG-2c0)""",
    "-q": report(
        "570.86.05",
        "12.8",
        gpu_xml("GPU-2abc", 2, "00000000:1C:00.0"),
        gpu_xml("GPU-0abc", 0, "00000000:1A:00.0"),
        gpu_xml("GPU-1abc", 1, "00000000:1B:00.0", mode="Enabled", migs=("9984 MiB", "9984 MiB", "40448 MiB")),
    ),
    "--query-gpu=compute_cap": "9.0\n9.0\n9.0",
}
ORIN = {
    "-L": f"GPU 0: Orin (nvgpu) (UUID: {Orin.UUID})",
    "-q": report("540.4.0", "12.6", gpu_xml(Orin.UUID, "N/A", "N/A", "Orin (nvgpu)", "N/A", "N/A")),
    "--query-gpu=compute_cap": "8.7",
}


@pytest.fixture
def make(tmp_path):
    """In a copy such as one carries to a GPU machine, with a Python that sees only the packages in that copy."""
    if not (program := shutil.which("make")):
        pytest.skip("make is not installed")
    for each in ("bin", "build/gpu-packages", "tools"):
        (tmp_path / each).mkdir(parents=True)
    shutil.copy(ROOT / "tools/test-gpu", tmp_path / "tools")
    for each in ("Makefile", "src", "tests", "tools/oracle", "tools/first-fit"):
        (tmp_path / each).symlink_to(ROOT / each)
    for each in (Path(find_spec("msgspec").origin).parent, Path(find_spec("pynvml").origin)):
        (tmp_path / "build/gpu-packages" / each.name).symlink_to(each)

    def make(answers=None, status=0, environment=()):
        if answers:
            cases = "".join(f"{flag}) echo {shlex.quote(text)};;\n" for flag, text in answers.items())
            (tmp_path / "bin/nvidia-smi").write_text(f'#!/bin/sh\ncase "$1" in\n{cases}esac\nexit {status}\n')
            (tmp_path / "bin/nvidia-smi").chmod(0o755)
        command = [program, "test-gpu", f"PYTHON={sys.executable} -S"]
        variables = {"PATH": str(tmp_path / "bin"), **dict(environment)}
        return subprocess.run(command, cwd=tmp_path, env=variables, capture_output=True, text=True)

    return make


@pytest.mark.parametrize(("machine", "answers", "count"), [(Machine, H100S, 5), (Orin, ORIN, 1)], indirect=["machine"])
def test_agreement_passes(make, machine, answers, count):
    done = make(answers, environment=machine.environment)
    assert (done.returncode, done.stderr, done.stdout.count("agrees with nvidia-smi")) == (0, "", count)


@pytest.mark.parametrize(
    ("gpu", "change", "difference"),
    [
        (0, {"uuid": "GPU-new"}, "gpu-0: we offer GPU-new, which nvidia-smi does not list"),
        (0, {"error": LOST}, "nvidia-smi lists GPU-0abc, which we do not offer"),
        (0, {"name": "T4"}, "gpu-0: productName is T4, but nvidia-smi says NVIDIA H100"),
        (0, {"memory": 81557 << 20}, "gpu-0: MiB is 81557.0, but nvidia-smi says 81559"),
        (0, {"bus": None}, "gpu-0: pciBusID is None, but nvidia-smi says 0000:1a:00.0"),
        (0, {"minor": 5}, "gpu-5: minor is 5, but nvidia-smi says 0"),
        (0, {"capability": "8.0"}, "gpu-0: cudaComputeCapability is 8.0.0"),
        (1, {"mig": "0 0"}, "nvidia-smi lists MIG-7c0, which we do not offer"),
        (1, {"profile2": "9 60 3 3 0 3 0 40448 MIG 4g.40gb"}, "profile is 4g.40gb, but nvidia-smi says 3g.40gb"),
        (None, {"driver": "570.86.15"}, "driverVersion is 570.86.15, but nvidia-smi says 570.86.5"),
        (None, {"cuda": 13000}, "cudaDriverVersion is 13.0.0, but nvidia-smi says 12.8.0"),
        (None, {"error": LOST}, "discovery fails: NVML does not start"),
    ],
)
def test_each_difference_fails(make, machine, gpu, change, difference):
    machine.set(gpu, **change)
    done = make(H100S, environment=machine.environment)
    assert done.returncode != 0
    assert difference in done.stderr


@pytest.mark.parametrize(
    ("answers", "status", "reason"),
    [(None, 0, "nvidia-smi is not on PATH"), ({"-L": "No devices found."}, 6, "finds no GPU: No devices found.")],
)
def test_without_a_gpu_it_skips_and_installs_nothing(make, tmp_path, answers, status, reason):
    shutil.rmtree(tmp_path / "build")
    done = make(answers, status)
    assert (done.returncode, done.stderr) == (0, "")
    assert reason in done.stdout
    assert not (tmp_path / "build").exists()


def test_an_nvidia_smi_that_fails_is_no_reason_to_skip(make):
    done = make(dict.fromkeys(H100S, "GPU is lost"), 15)
    assert done.returncode != 0
    assert "exits with 15: GPU is lost" in done.stderr
