import os

from kubedevice.manifests.directories import walk
from kubedevice.manifests.skipped import Skip, Skipped
from tests.support.repositories import write_tree


def walked(root):
    """The files in order, and why the rest was skipped."""
    found = list(walk(str(root), lambda path: path.name == "old"))
    files = [os.path.relpath(each, root) for each in found if not isinstance(each, Skipped)]
    return files, {os.path.relpath(each.path, root): each.reason for each in found if isinstance(each, Skipped)}


def test_order_and_what_is_passed_by(tmp_path):
    read = ["b.YML", "z.json", "a/x.yaml", "a/deep/y.Yaml", "c.yaml/x.yaml"]
    others = ["a.txt", "._b.yaml", ".github/ci.yml", ".git/x.json", "a/vendor/x.yaml", "old/x.yaml"]
    write_tree(tmp_path, dict.fromkeys(read + others, ""))
    reasons = {"._b.yaml": Skip.HIDDEN, ".github": Skip.HIDDEN, "a/vendor": Skip.VENDORED, "old": Skip.EXCLUDED}
    assert walked(tmp_path) == (read, reasons)


def test_links_are_followed_once_and_never_upward(tmp_path):
    write_tree(tmp_path, dict.fromkeys(["root/real/a.yaml", "shared/b.yaml", "beside.yaml"], ""))
    for link, target in {"alias": "real", "real/loop": "..", "up": "..", "out": "../shared", "self": "self"}.items():
        (tmp_path / "root" / link).symlink_to(target)
    assert walked(tmp_path / "root") == (["real/a.yaml", "out/b.yaml"], {})


def test_what_cannot_be_read_is_reported(tmp_path, monkeypatch):
    write_tree(tmp_path, {"locked/a.yaml": "", "open/a.yaml": ""})
    (tmp_path / "dangling.yaml").symlink_to("absent")
    os.mkfifo(tmp_path / "pipe.yaml")
    scandir = os.scandir

    def refusing(path):  # permissions would not stop root
        if path == tmp_path / "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        found = walked(tmp_path)
    assert found == (["open/a.yaml"], dict.fromkeys(["dangling.yaml", "pipe.yaml", "locked"], Skip.UNREADABLE))
