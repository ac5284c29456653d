import os

import pytest

from kubedevice.cdi.merge import Injection, check_host, merge
from kubedevice.cdi.spec import CdiError, ContainerEdits, DeviceNode, Hook, Mount

NULL = os.stat("/dev/null").st_rdev


def test_later_edits_win_and_differences_are_reported():
    hook = Hook("prestart", "/bin/h")
    first = ContainerEdits(
        env=("A=1", "SAME=x"),
        device_nodes=(DeviceNode("/dev/d", "/dev/zero"),),
        mounts=(Mount("/old", "/m/deep"), Mount("/z", "/z")),
        hooks=(hook,),
        additional_gids=(0, 5),
    )
    second = ContainerEdits(
        env=("A=2=3", "SAME=x"),
        device_nodes=(DeviceNode("/dev/d", "/dev/null"),),
        mounts=(Mount("/new", "/m/deep"), Mount("/m", "/m")),
        hooks=(hook,),
        additional_gids=(5, 6),
    )
    merged = merge([("one", first), ("two", second)], uid=1000)
    assert merged.env == {"A": "2=3", "SAME": "x"}
    assert merged.device_nodes == (
        DeviceNode("/dev/d", "/dev/null", "c", os.major(NULL), os.minor(NULL), permissions="rwm", uid=1000),
    )
    assert [each.host_path for each in merged.mounts] == ["/z", "/m", "/new"]
    assert (merged.hooks, merged.additional_gids) == ((hook, hook), (5, 6))
    assert [(each.key, each.earlier_value, each.later_value, each.later_id) for each in merged.conflicts] == [
        ("A", "1", "2=3", "two"),
        ("/dev/d", "/dev/zero", "/dev/null", "two"),
        ("/m/deep", "/old", "/new", "two"),
    ]


def test_a_node_with_type_and_numbers_need_not_exist():
    [node] = merge([("id", ContainerEdits(device_nodes=(DeviceNode("/absent", type="b", major=8),)))]).device_nodes
    assert (node.host_path, node.type, node.major) == ("/absent", "b", 8)


@pytest.mark.parametrize(
    ("name", "kind", "message"),
    [
        ("absent", "", "cannot be found"),
        ("link", "", "symbolic link"),
        (".", "", "not a device node"),
        ("/dev/null", "b", "has the type c on the host, not b"),
    ],
)
def test_a_host_node_that_a_runtime_refuses(tmp_path, name, kind, message):
    (tmp_path / "link").symlink_to("/dev/null")
    with pytest.raises(CdiError, match=message):
        merge([("id", ContainerEdits(device_nodes=(DeviceNode("/dev/d", str(tmp_path / name), kind),)))])


@pytest.mark.parametrize(
    "injection",
    [
        Injection(mounts=(Mount("/absent", "/m", ("rbind",)),)),
        Injection(mounts=(Mount("/absent", "/m", type="bind"),)),
        Injection(hooks=(Hook("createContainer", "/absent"),)),
    ],
)
def test_what_the_host_lacks_is_an_error(injection):
    with pytest.raises(CdiError, match=r"/absent, .* cannot be found on the host"):
        check_host(injection)


def test_other_mounts_and_later_hooks_need_nothing_of_the_host():
    check_host(Injection(mounts=(Mount("tmpfs", "/m", type="tmpfs"),), hooks=(Hook("startContainer", "/absent"),)))
