import pytest

from kubedevice.drivers.host.globs import compile_glob, glob_problem


@pytest.mark.parametrize(
    ("glob", "matching", "others"),
    [
        ("tty*", ["tty", "ttyUSB0"], ["atty"]),
        ("*", [".hidden", "a\nb"], []),
        ("a*b*b", ["abb", "abxbxb"], ["ab", "abba"]),
        ("video?", ["video0"], ["video", "video10"]),
        ("sd[a-cx]", ["sdb", "sdx"], ["sdd", "sd-"]),
        ("[^a]", ["b", "^"], ["a"]),
        ("[!a]", ["!", "a"], ["b"]),
        (r"a\*[\]]", ["a*]"], ["ab]"]),
        ("{a,b}.", ["{a,b}."], ["a.", "{a,b}x"]),
        ("[z-a]", [], ["a", "z"]),
        ("*a" * 40 + "b", [], ["a" * 200]),
    ],
)
def test_globs_are_those_of_go(glob, matching, others):
    assert [name for name in matching + others if compile_glob(glob).fullmatch(name)] == matching


@pytest.mark.parametrize("glob", ["/dev/[a", "/dev/[]", "/dev/[^]", "/dev/[a-]", "/dev/[-a]", "/dev/a\\"])
def test_an_unfinished_glob_is_refused(glob):
    assert "not a valid glob" in glob_problem(glob)
