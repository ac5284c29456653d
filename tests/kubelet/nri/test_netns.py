import os

import pytest

from kubedevice.kubelet.nri import netns
from kubedevice.kubelet.nri.netns import NetworkNamespace


def test_each_is_a_namespace_of_its_own_and_this_process_stays_where_it_was(tmp_path):
    before = os.stat("/proc/self/ns/net").st_ino if os.path.exists("/proc/self") else 0
    one, other = NetworkNamespace(tmp_path / "one"), NetworkNamespace(tmp_path / "other")
    if one.problem:
        pytest.skip(f"cannot create a network namespace: {one.problem}")
    assert len({one.path.stat().st_ino, other.path.stat().st_ino, before}) == 3
    assert (os.stat("/proc/thread-self/ns/net").st_ino, one.added_links()) == (before, set())
    one.destroy()
    other.destroy()
    assert list(tmp_path.iterdir()) == []


def test_without_the_right_to_create_one_there_is_an_empty_file(tmp_path, monkeypatch):
    def refuse():
        raise PermissionError(1, "Operation not permitted")

    monkeypatch.setattr(netns, "_unshare", refuse)
    made = NetworkNamespace(tmp_path / "one")
    assert (made.problem, made.path.read_bytes(), made.added_links()) == ("Operation not permitted", b"", set())
    made.destroy()
    assert list(tmp_path.iterdir()) == []
