import pytest

from kubedevice.cdi.spec import CdiError
from kubedevice.kubelet.runtime import plugin_edits
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec


def test_the_first_resource_wins_and_annotations_may_name_cdi_devices():
    first = Allocated({"A": "1"}, (MountSpec("/m", "/", True),), annotations={"cdi.k8s.io/x": "x.io/c=a,x.io/c=b"})
    second = Allocated({"A": "2", "B": "2"}, (MountSpec("/m", "/dev", False),), cdi_ids=("x.io/c=c",))
    edits = plugin_edits({"first": first, "second": second})
    assert edits.injection.env == {"A": "1", "B": "2"}
    assert [(each.host_path, each.options[-1]) for each in edits.injection.mounts] == [("/", "ro")]
    assert edits.cdi_ids == ["x.io/c=c", "x.io/c=a", "x.io/c=b"]
    assert len(edits.warnings) == 2


def test_a_link_is_followed_and_a_directory_gives_its_device_nodes(tmp_path):
    (tmp_path / "link").symlink_to("/dev/null")
    nodes = (NodeSpec("/dev/card", str(tmp_path / "link"), "r"), NodeSpec("/dev/all", "/dev", "rw"))
    found = {each.path: each.host_path for each in plugin_edits({"r": Allocated(nodes=nodes)}).injection.device_nodes}
    assert (found["/dev/card"], found["/dev/all/zero"]) == ("/dev/null", "/dev/zero")


@pytest.mark.parametrize("host_path", ["", "a\0b", "/dev/absent-card", __file__])
def test_what_is_no_device_node_fails_the_container(host_path):
    with pytest.raises(CdiError):
        plugin_edits({"r": Allocated(nodes=(NodeSpec("/dev/card", host_path, "rw"),))})
