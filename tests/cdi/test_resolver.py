import pytest

from kubedevice.cdi import resolver as module
from kubedevice.cdi.files import read_spec, write_spec
from kubedevice.cdi.resolver import Resolver
from kubedevice.cdi.spec import NO_EDITS, CdiError, ContainerEdits, Device
from kubedevice.cdi.validation import make_spec


def write(path, shared=NO_EDITS, **variables):
    devices = [Device(name, ContainerEdits(env=(each,))) for name, each in variables.items()]
    write_spec(path, make_spec("a/b", devices, shared))


def test_a_files_own_edits_come_once_before_its_first_device(tmp_path):
    write(tmp_path / "s.json", ContainerEdits(env=("A=file", "B=file")), x="A=x", y="C=y")
    injection = Resolver([tmp_path]).resolve(["a/b=x", "a/b=y", "a/b=x"])
    assert (injection.env, injection.conflicts) == ({"A": "x", "B": "file", "C": "y"}, ())


def test_the_later_directory_wins(tmp_path):
    write(tmp_path / "etc" / "s.json", x="X=etc", y="Y=etc")
    write(tmp_path / "run" / "s.json", x="X=run")
    write(tmp_path / "run" / "s.json.bak", x="X=ignored")
    resolver = Resolver([tmp_path / "etc", tmp_path / "run", tmp_path / "absent"])
    assert resolver.resolve(["a/b=x", "a/b=y"]).env == {"X": "run", "Y": "etc"}


def test_the_error_says_why_ids_do_not_resolve(tmp_path):
    write(tmp_path / "1.json", x="X=1", fine="F=1")
    write(tmp_path / "2.json", x="X=2")
    (tmp_path / "3.json").write_text("{}")
    with pytest.raises(CdiError) as caught:
        Resolver([tmp_path]).resolve(["a/b=x", "a/b=fine", "a/b=y"])
    assert str(caught.value).startswith(
        "unresolvable CDI devices a/b=x, a/b=y; a/b=x is defined in 1.json and 2.json; 3.json is invalid: "
    )


def test_files_that_are_replaced_edited_or_removed_are_noticed(tmp_path):
    path, resolver = tmp_path / "s.json", Resolver([tmp_path])
    for value in "12":
        write(path, x=f"X={value}")
        assert resolver.resolve(["a/b=x"]).env == {"X": value}
    path.write_text(path.read_text().replace('"x"', '"renamed"'))
    assert resolver.resolve(["a/b=renamed"]).env == {"X": "2"}
    path.unlink()
    with pytest.raises(CdiError):
        resolver.resolve(["a/b=renamed"])


def test_each_file_is_parsed_once(tmp_path, monkeypatch):
    parsed, resolver = [], Resolver([tmp_path])
    monkeypatch.setattr(module, "read_spec", lambda path: parsed.append(path.stem) or read_spec(path))
    for name in "xyz":
        write(tmp_path / f"{name}.json", **{name: "A=1"})
        resolver.resolve([f"a/b={name}", "a/b=x"])
    assert parsed == ["x", "y", "z"]
