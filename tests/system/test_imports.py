import sys
from importlib import import_module

import pytest

from kubedevice.system.imports import load_on_first_use


@pytest.fixture
def library(tmp_path, monkeypatch):
    (tmp_path / "some_library").mkdir()
    (tmp_path / "some_library/__init__.py").write_text("loads = []")
    (tmp_path / "some_library/costly.py").write_text("import some_library\nsome_library.loads.append(1)\nanswer = 42")
    (tmp_path / "some_library/user.py").write_text("from some_library import costly\nask = lambda: costly.answer")
    monkeypatch.syspath_prepend(tmp_path)
    yield import_module("some_library")
    for name in [each for each in sys.modules if each.startswith("some_library")]:
        del sys.modules[name]


def test_a_module_is_loaded_when_it_is_first_used(library):
    load_on_first_use("some_library.costly")
    user = import_module("some_library.user")
    assert "user.py" in str([getattr(each, "__file__", "") for each in sys.modules.values()])
    assert library.loads == []
    assert (user.ask(), user.ask(), library.loads) == (42, 42, [1])


def test_one_that_is_loaded_already_or_no_longer_exists_is_left_alone(library):
    costly = import_module("some_library.costly")
    load_on_first_use("some_library.costly")
    load_on_first_use("some_library.absent")
    assert (library.costly, library.costly.answer, library.loads) == (costly, 42, [1])
    assert not hasattr(library, "absent")
