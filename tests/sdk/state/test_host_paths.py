"""Host paths outside a pod. tests/real/test_host_paths.py has the driver in one."""

import os
import sys
from pathlib import Path

import pytest

from kubedevice.sdk.api.edits import DeviceNode, Edits, Hook, Mount
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.cdi_edits import prepare_result
from kubedevice.sdk.state.container_runtime import check_host_paths

ABSENT = "/absent/it"
on_a_host = pytest.mark.skipif(
    sys.platform != "linux" or " /etc/hosts " in Path("/proc/self/mountinfo").read_text(),
    reason="in a container, nothing is known of the host",
)


def check(edits, kubelet_dir):
    check_host_paths(prepare_result(edits).edits, kubelet_dir / "plugins" / "it.example.com")


@on_a_host
@pytest.mark.parametrize(
    ("edits", "role"),
    [
        (Edits(mounts={"/a": ABSENT}), "the source of the mount /a"),
        (Edits(device_nodes={"/dev/a": ABSENT}), "the source of the device node /dev/a"),
        (Edits(hooks=[Hook("poststop", path=ABSENT)]), "the program of a poststop hook"),
    ],
)
def test_an_absent_path_is_refused_only_beside_a_real_kubelet(tmp_path, edits, role):
    check(edits, tmp_path / "imitation")
    (tmp_path / "pods").mkdir()
    with pytest.raises(DriverError, match=f"{ABSENT}, {role}, does not exist on the node"):
        check(edits, tmp_path)


@pytest.mark.parametrize(
    "edits",
    [
        Edits(mounts=[__file__], device_nodes=[os.devnull]),
        Edits(mounts=[Mount(ABSENT, type="tmpfs")]),
        Edits(device_nodes=[DeviceNode(ABSENT, type="c", major=1, minor=3), DeviceNode("/fifo", type="p")]),
        Edits(hooks=[Hook("startContainer", path=ABSENT)]),
    ],
)
def test_what_the_runtime_finds_or_does_not_look_for(tmp_path, edits):
    (tmp_path / "pods").mkdir()
    check(edits, tmp_path)
