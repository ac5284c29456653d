import asyncio
import stat

import pytest

from kubedevice import Device, Driver
from kubedevice.drivers.survey import survey
from kubedevice.sdk.api.errors import DriverError
from tests.support.node import on_a_node


class Counting(Driver):
    name = "test.example.com"

    def discover(self):
        with (self.state_directory() / "starts").open("a") as file:
            file.write("x")
            return [Device(f"start-{file.tell()}")]


@on_a_node
async def test_it_is_private_and_outlasts_the_process(node):
    for expected in ("start-1", "start-2"):
        async with node.running(driver := Counting()):
            assert await node.published() == [expected]
    assert driver.state_directory().parent == node.paths.driver_dir(driver.name)
    assert stat.S_IMODE(driver.state_directory().stat().st_mode) == 0o700


def test_a_survey_leaves_nothing():
    driver = Counting()
    assert [asyncio.run(survey(driver, "node"))[0]["name"] for _ in range(2)] == ["start-1"] * 2
    assert not driver._state_path.exists()


def test_the_constructor_is_too_early():
    with pytest.raises(DriverError, match="not in the constructor"):
        Counting().state_directory()
