import pytest

from tests.support.hardware import FakeMachine


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path)
