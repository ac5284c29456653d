"""tests/cluster has the rest of `kubedevice run`."""

import json
import subprocess
import sys

import pytest

DEVICES = {"devices": {"requests": [{"name": "gpu", "exactly": {"deviceClassName": "gpu.example.com"}}]}}
SPECS = {"ResourceClaim": DEVICES, "ResourceClaimTemplate": {"spec": DEVICES}}


def named(version, kind, name, spec):
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


@pytest.mark.parametrize("has_class", [False, True])
@pytest.mark.parametrize("kind", SPECS)
def test_a_driver_is_suggested_only_for_a_missing_class(kind, has_class):
    claims = [{"name": "gpu", f"r{kind[1:]}Name": "gpu"}]
    items = [
        named("v1", "Node", "node-1", {}),
        named("resource.k8s.io/v1", kind, "gpu", SPECS[kind]),
        named("v1", "Pod", "pod", {"containers": [{"name": "main", "image": "i"}], "resourceClaims": claims}),
        *[named("resource.k8s.io/v1", "DeviceClass", "gpu.example.com", {})] * has_class,
    ]
    text = json.dumps({"apiVersion": "v1", "kind": "List", "items": items})
    command = [sys.executable, "-m", "kubedevice", "run", "-f", "-"]
    done = subprocess.run(command, input=text, capture_output=True, text=True, check=False)
    assert (done.returncode, "no driver runs" in done.stderr) == (1, not has_class), done.stderr
