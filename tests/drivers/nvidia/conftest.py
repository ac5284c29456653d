import ctypes
import os
import shutil
import sys

import pytest

from tests.support.nvidia_machine import Machine, build_library
from tests.support.waiting import eventually_sync


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("the stand-in NVML library needs Linux and a C compiler, cc")
    path = build_library(tmp_path_factory.mktemp("nvml"))
    # Once it is loaded, the binding gets it by name, even on a machine that has the real one.
    ctypes.CDLL(str(path))
    return path


@pytest.fixture
def machine(request, library, tmp_path, monkeypatch):
    """An indirect parameter chooses another kind."""
    machine = getattr(request, "param", Machine)(tmp_path / "machine", library)
    # Never unset, since the threads of a test's driver may outlast it by one wait.
    os.putenv("NVML_STANDIN", machine.environment["NVML_STANDIN"])
    monkeypatch.setenv("KUBEDEVICE_CDI_DIRS", machine.environment["KUBEDEVICE_CDI_DIRS"])
    yield machine
    eventually_sync(lambda: not machine.is_in_use())
