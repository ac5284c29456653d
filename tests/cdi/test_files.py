import json
import re

import pytest

from kubedevice.cdi.files import read_spec, write_spec
from kubedevice.cdi.spec import CdiError, ContainerEdits, Device, DeviceNode, IntelRdt, Mount, NetDevice
from kubedevice.cdi.validation import make_spec

ENV = ContainerEdits(env=("A=1",))


@pytest.mark.parametrize(
    ("kind", "device", "version"),
    [
        ("a.com/b", Device("d", ENV), "0.3.0"),
        ("a.com/b", Device("d", ContainerEdits(mounts=(Mount("/a", "/b", type="bind"),))), "0.4.0"),
        ("a.com/b", Device("d", ContainerEdits(device_nodes=(DeviceNode("/a", "/b"),))), "0.5.0"),
        ("a.com/b", Device("0d", ENV), "0.5.0"),
        ("a.com/b.c", Device("d", ENV), "0.6.0"),
        ("a.com/b", Device("d", ENV, {"a": "b"}), "0.6.0"),
        ("a.com/b", Device("d", ContainerEdits(additional_gids=(5,))), "0.7.0"),
        ("a.com/b", Device("d", ContainerEdits(intel_rdt=IntelRdt("c"))), "0.7.0"),
        ("a.com/b", Device("d", ContainerEdits(intel_rdt=IntelRdt(schemata=("x",)))), "1.1.0"),
        ("a.com/b", Device("d", ContainerEdits(net_devices=(NetDevice("a", "b"),))), "1.1.0"),
    ],
)
def test_a_spec_is_written_in_the_lowest_version_and_read_back(tmp_path, kind, device, version):
    spec = make_spec(kind, [device])
    write_spec(path := tmp_path / "new" / "spec.json", spec)
    assert spec.cdi_version == version
    assert read_spec(path) == spec


def test_an_invalid_spec_is_not_written(tmp_path):
    with pytest.raises(CdiError, match="no devices"):
        write_spec(tmp_path / "spec.json", make_spec("a/b", []))
    assert not list(tmp_path.iterdir())


def document(name="d", edits=None, copies=1, **top):
    device = {"name": name, "containerEdits": {"env": ["A=1"]} if edits is None else edits}
    return json.dumps({"cdiVersion": "1.1.0", "kind": "a.com/b", "devices": [device] * copies} | top)


@pytest.mark.parametrize("suffix", [".json", ".yaml"])
@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("{", ""),
        (document(extra=1), "unknown field `extra`"),
        (document(cdiVersion="9.0.0"), "is not one of"),
        (document("0d", cdiVersion="0.4.0"), "needs 0.5.0"),
        (document(kind="1a/b"), "vendor/class"),
        (document("d-"), "must be alphanumeric"),
        (document(copies=2), "defined twice"),
        (document(edits={}), "has no edits"),
        (document(edits={"env": ["=1"]}), "NAME=value"),
        (document(edits={"deviceNodes": [{"path": "/a", "type": "x"}]}), "not one of b, c, u, p"),
        (document(edits={"mounts": [{"hostPath": "", "containerPath": "/a"}]}), "needs both"),
        (document(edits={"additionalGids": [-1]}), "negative"),
        (document(edits={"intelRdt": {"enableCMT": True}}), "enableMonitoring"),
        (document(edits={"netDevices": [{"hostInterfaceName": each, "name": "n"} for each in "ab"]}), "named twice"),
    ],
)
def test_what_a_runtime_discards(tmp_path, suffix, content, message):
    (path := tmp_path / f"spec{suffix}").write_text(content)
    with pytest.raises(CdiError, match=re.escape(message) or "."):
        read_spec(path)


def test_yaml_with_the_nulls_that_go_writes(tmp_path):
    text = "cdiVersion: 0.3.0\nkind: a.com/b\ncontainerEdits: null\ndevices:\n- {name: d, containerEdits: {env: [A=1]}}"
    (path := tmp_path / "spec.yaml").write_text(text)
    assert read_spec(path) == make_spec("a.com/b", [Device("d", ENV)])
