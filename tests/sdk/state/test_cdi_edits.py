import re
from pathlib import Path

import pytest

from kubedevice import DeviceNode, Edits, Hook, Mount, Status
from kubedevice.model.codec import to_json
from kubedevice.sdk.state.cdi_edits import prepare_result


@pytest.mark.parametrize(
    ("edits", "expected"),
    [
        (Edits(env={"A": "x=y", "B": ""}), {"env": ["A=x=y", "B="]}),
        (Edits(device_nodes={"/dev/a": Path("/dev/b")}), {"deviceNodes": [{"path": "/dev/a", "hostPath": "/dev/b"}]}),
        (
            Edits(device_nodes=["/dev/a", DeviceNode("/dev/b", permissions="r", mode=0o444, gid=0)]),
            {"deviceNodes": [{"path": "/dev/a"}, {"path": "/dev/b", "permissions": "r", "fileMode": 0o444, "gid": 0}]},
        ),
        (Edits(mounts={"/a": "/b"}), {"mounts": [{"hostPath": "/b", "containerPath": "/a", "options": ["rbind"]}]}),
        (
            Edits(mounts=[Mount("/a", read_only=True, options=["bind"]), Mount("/t", type="tmpfs")]),
            {
                "mounts": [
                    {"hostPath": "/a", "containerPath": "/a", "options": ["bind", "ro"]},
                    {"hostPath": "tmpfs", "containerPath": "/t", "type": "tmpfs"},
                ]
            },
        ),
        (
            Edits(hooks=[Hook("poststop", path="/bin/h", args=["h"], env={"A": "1"}, timeout=5)]),
            {"hooks": [{"hookName": "poststop", "path": "/bin/h", "args": ["h"], "env": ["A=1"], "timeout": 5}]},
        ),
        (Edits(groups=[44]), {"additionalGids": [44]}),
        (Edits(network_devices={"net0": "eth1"}), {"netDevices": [{"hostInterfaceName": "eth1", "name": "net0"}]}),
        (Edits(network_devices=["eth1"]), {"netDevices": [{"hostInterfaceName": "eth1", "name": "eth1"}]}),
    ],
)
def test_edits_in_cdi_terms(edits, expected):
    assert to_json(prepare_result(edits).edits) == expected


@pytest.mark.parametrize(
    ("edits", "message"),
    [
        (Edits(env=["A=1"]), "env must be a dict, not list"),
        (Edits(env={"A=B": "1"}), "cannot be the name of a variable"),
        (Edits(env={"A": "\0"}), "NUL"),
        (Edits(env={"A": "\udcff"}), "not valid Unicode"),
        (Edits(device_nodes="/dev/a"), "device_nodes must be a list, not str"),
        (Edits(device_nodes=["dev/a"]), "device_nodes[0] must be an absolute path"),
        (Edits(device_nodes={"/dev/a": None}), "device_nodes['/dev/a'] must be str, not None"),
        (Edits(device_nodes=[DeviceNode("/dev/a", permissions="rwx")]), "not letters of rwm"),
        (Edits(device_nodes=[DeviceNode("/dev/a", uid="root")]), "DeviceNode.uid must be int, not str"),
        (Edits(mounts=[{"hostPath": "/a"}]), "mounts[0] must be Mount, not dict"),
        (Edits(hooks=[Hook("later", path="/bin/h")]), "the hook 'later' is not one of"),
        (Edits(groups=["video"]), "groups[0] must be int, not str"),
        (Edits(cdi_devices=["gpu0"]), "vendor/class=name"),
        (Edits(status={"a": 1}), "status must be Status, not dict"),
        (Edits(status=Status(data={"a": float("nan")})), "Status.data must be a JSON value"),
    ],
)
def test_invalid_edits_name_the_field(edits, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        prepare_result(edits)
