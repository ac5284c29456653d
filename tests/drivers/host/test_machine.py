"""The host driver in a pod, which has some of the node's directories below a root of their own."""

import os
from pathlib import Path

import pytest

from kubedevice.drivers.host.machine import HostMounts, Machine


@pytest.fixture
def node(tmp_path):
    for name in ("etc/cards", "var/lib/keys"):
        (tmp_path / name).mkdir(parents=True)
    (tmp_path / "var/lib/keys/one").touch()
    links = {
        "absolute": "/var/lib/keys",
        "relative": "../../var/lib/keys/one",
        "device": "/dev/zero",
        "dangling": "/etc/passwd",  # which only the pod has
        "unseen": "/nix/store/a.conf",
        "loop": "loop",
    }
    for name, target in links.items():
        os.symlink(target, tmp_path / "etc/cards" / name)
    return Machine(Path("/dev"), Path("/sys"), HostMounts(str(tmp_path), ("/etc", "/var/lib")))


@pytest.mark.parametrize(
    ("pattern", "found"),
    [
        ("/etc/passwd", []),
        ("/var/*/keys/*", ["/var/lib/keys/one"]),
        ("/etc/cards/absolute/*", ["/etc/cards/absolute/one"]),
        ("/etc/cards/relative", ["/etc/cards/relative"]),
        ("/etc/cards/dangling", []),
        ("/etc/cards/loop", []),
        ("/etc/cards/unseen", ["/etc/cards/unseen"]),
        ("/dev/zero", ["/dev/zero"]),
    ],
)
def test_paths_and_links_are_the_nodes(node, pattern, found):
    assert node.glob(pattern) == found


def test_a_link_gives_the_nodes_name_for_its_target(node):
    assert node.resolve("/etc/cards/device") == "/dev/zero"
    assert node.nodes_under("/etc/cards") == ["/etc/cards/device"]


def test_the_nearest_directory_is_watched_for_what_is_absent(node, tmp_path):
    node.glob("/etc/later/file")
    assert node.watched[str(tmp_path / "etc")] == {"later"}


def test_a_directory_out_of_sight_is_reported(node, caplog):
    assert node.glob("/etc/cards/unseen/below/*") == []
    os.symlink("/elsewhere", f"{node.mounts.root}/etc/far")
    node.glob("/etc/far/*")
    assert "/etc/far leads to /elsewhere, which this pod does not see" in caplog.text
