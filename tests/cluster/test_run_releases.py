"""Under `run`, a driver meets the cluster of the release and gates that are named."""

import pytest

from tests.support.command import EXAMPLES
from tests.support.manifests import DRIVER, claim, device_class, gpus, manifest, node, pod, resource_slice, wish


@pytest.mark.parametrize(
    ("options", "second"),
    [
        (["--release", "1.34"], "does-not-fit"),
        (["--release", "1.34", "--feature-gates", "DRAPartitionableDevices=true"], "fits"),
        (["--release", "1.36"], "fits"),
    ],
)
def test_partitions_need_their_gate_and_work_in_either_layout(shell, options, second):
    pods = shell.pods("run", *options, "--driver", EXAMPLES / "fpga.py", "-f", EXAMPLES / "fpga-pods.yaml")
    assert [each["verdict"] for each in pods.values()] == ["fits", second]


def test_a_rule_counts_though_its_version_is_off_by_default(shell):
    spec = {"deviceSelector": {"driver": DRIVER}, "taint": {"key": "k", "effect": "NoSchedule"}}
    rule = manifest("DeviceTaintRule", "r", spec=spec) | {"apiVersion": "resource.k8s.io/v1alpha3"}
    files = shell.manifests(node(), device_class(), resource_slice(gpus(1)), rule, claim("c", wish()), pod("p", ["c"]))
    pods = shell.pods("run", "--release", "1.34", "--feature-gates", "DRADeviceTaints=true", "-f", files)
    assert pods["p"]["verdict"] == "does-not-fit"
