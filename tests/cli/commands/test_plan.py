import json
import subprocess
import sys

import pytest
import yaml

from kubedevice.system.text import printable
from tests.support.command import EXAMPLES
from tests.support.manifests import claim, device_class, gpus, node, pod, resource_slice, wish

EXAMPLE = ["-f", EXAMPLES / "gpu-nodes.yaml", "-f", EXAMPLES / "gpu-pods.yaml"]


def test_text(shell):
    done = shell("plan", *EXAMPLE)
    assert (done.returncode, done.stderr) == (0, "")
    assert done.stdout.splitlines() == [
        "default/trainer: fits on rack",
        "  claim accelerators",
        "    gpus  gpu-0  (gpu.example.com, pool rack)",
        "    gpus  gpu-1  (gpu.example.com, pool rack)",
        "",
        "default/notebook: fits on desk",
        "  claim accelerator",
        "    gpu  gpu-0  (gpu.example.com, pool desk)",
        "",
        "for Kubernetes 1.38 with every feature on, since nothing names a release",
        "2 of 2 pods fit",
    ]


def test_yaml_and_json_say_the_same(shell):
    assert yaml.safe_load(shell("plan", *EXAMPLE, "-o", "yaml").stdout) == json.loads(
        shell("plan", *EXAMPLE, "-o", "json").stdout
    )


def test_json_shape(shell):
    objects = node(), device_class(), resource_slice(gpus(1)), claim("none"), claim("two", wish(2))
    pods = shell.pods("plan", "-n", "team", "-f", shell.manifests(*objects, pod("p", ["none"]), pod("q", ["two"])))
    assert pods == {
        "p": {"namespace": "team", "name": "p", "verdict": "fits", "node": "node-1"}
        | {"allocations": {"none": {"devices": {"results": []}}}},
        "q": {"namespace": "team", "name": "q", "verdict": "does-not-fit"}
        | {"message": "0/1 nodes are available: 1 cannot allocate all claims"},
    }


def test_standard_input(shell):
    done = shell("plan", "-f", "-", *EXAMPLE[2:], stdin=(EXAMPLES / "gpu-nodes.yaml").read_text())
    assert done.stdout.endswith("2 of 2 pods fit\n")


@pytest.mark.parametrize("command", ["plan", "run"])
@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("count: 2", "count: [2", "pods.yaml:14: invalid YAML"),
        (
            "count: 2",
            "count: two",
            'pods.yaml:13: ResourceClaimTemplate "two-large-gpus": spec.spec.devices.requests[0]',
        ),
        ("count: 2", "cuont: 2", 'exactly.cuont: unknown field; did you mean "count"?'),
        (">= 0", ">= >", "pods.yaml:16: ResourceClaimTemplate"),
    ],
)
def test_bad_input(shell, command, old, new, message):
    name = shell.write("pods.yaml", (EXAMPLES / "gpu-pods.yaml").read_text().replace(old, new))
    done = shell(command, "-f", name)
    assert (done.returncode, done.stdout) == (2, "")
    assert message in done.stderr
    assert [line for line in done.stderr.splitlines() if not line.startswith(" ")] == done.stderr.splitlines()[:1]


def test_a_missing_file(shell):
    done = shell("plan", "-f", "absent.yaml")
    assert (done.returncode, done.stderr) == (2, "error: absent.yaml: cannot read: No such file or directory\n")


def test_control_characters_are_shown_not_obeyed():
    assert printable("a\x1b[2Jb\rc\u202ed\nerror: é") == "a\\x1b[2Jb\\rc\\u202ed\n  error: é"


def test_help_loads_no_heavy_library():
    code = "import sys, kubedevice.cli; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    assert "click" in loaded
    assert not {"asyncio", "msgspec", "grpc", "yaml", "aiohttp"} & set(loaded)


def test_preemption_and_its_victims(shell):
    done = shell("plan", "-f", EXAMPLES / "preemption.yaml")
    assert done.stdout.splitlines() == [
        "Job default/batch: fits, 1 of 1 pod on small",
        "  default/batch (preempted): fits on small",
        "",
        "default/urgent: fits on large",
        "  preempts default/batch, whose replacement fits on small",
        "",
        "for Kubernetes 1.38 with every feature on, since nothing names a release",
        "2 of 2 pods fit, 1 preempted",
    ]
    done = shell("plan", "-f", EXAMPLES / "preemption.yaml", "--without", "small")
    assert (done.returncode, "preempts default/batch, which then runs nowhere" in done.stdout) == (0, True)
    for command in ("why", "run"):
        pods = shell.pods(command, "-f", EXAMPLES / "preemption.yaml")
        assert (pods["urgent"]["preempts"], pods["batch"]["preemptedBy"]) == (["default/batch"], "default/urgent")


@pytest.mark.parametrize("command", ["plan", "why"])
def test_a_scheduler_config(shell, command):
    asked = command, "-f", EXAMPLES / "stranded.yaml"
    assert shell(*asked).returncode == 1
    assert shell(*asked, "--scheduler-config", EXAMPLES / "most-allocated.yaml").returncode == 0
    done = shell(*asked, "--scheduler-config", EXAMPLES / "stranded.yaml")
    assert (done.returncode, "stranded.yaml:1: expected" in done.stderr) == (2, True)


@pytest.mark.parametrize("command", ["plan", "why", "run"])
def test_warnings_reach_both_people_and_programs(shell, command):
    done = shell(command, "-f", shell.manifests(pod("p")), "-o", "json")
    [warning] = json.loads(done.stdout)["warnings"]
    assert done.stderr == f"warning: {warning}\n"
