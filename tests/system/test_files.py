import os
import stat

import pytest

from kubedevice.system.files import remove, write_atomically


@pytest.mark.parametrize("durable", [False, True])
def test_a_write_replaces_the_file_and_is_private(tmp_path, durable):
    path = tmp_path / "state"
    path.write_text("old")
    with path.open() as reader:
        write_atomically(path, b"new", durable=durable)
        assert reader.read() == "old"
    assert (path.read_text(), stat.S_IMODE(path.stat().st_mode), os.listdir(tmp_path)) == ("new", 0o600, ["state"])


def test_a_failed_write_leaves_no_draft(tmp_path):
    (tmp_path / "state").mkdir()
    with pytest.raises(IsADirectoryError):
        write_atomically(tmp_path / "state", b"new")
    assert os.listdir(tmp_path) == ["state"]


def test_removing_also_clears_the_draft_of_a_crash(tmp_path):
    (tmp_path / ".state.tmp").touch()
    remove(tmp_path / "state")
    assert os.listdir(tmp_path) == []
