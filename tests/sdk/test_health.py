import asyncio
import shutil
from pathlib import Path

import pytest

from kubedevice import Device, Driver, Health, Taint
from kubedevice.sdk.health import next_fault
from tests.support.node import on_a_node
from tests.support.waiting import eventually

STATES = {"+": Health(), "-": Health("unhealthy"), "?": Health("unknown")}


@pytest.mark.parametrize(
    ("reports", "faulty"),
    [("++?+", "...."), ("-++++", "FFFF."), ("-++-++++", "FFFFFFF."), ("-++?++++", "FFFFFFF."), ("-????", "FFFFF")],
)
def test_a_fault_ends_after_an_unbroken_hold_down(reports, faulty):
    fault, seen = None, ""
    for second, report in enumerate(reports):
        fault = next_fault(fault, STATES[report], second, hold_down=3)
        seen += "F" if fault else "."
    assert seen == faulty


class Patient(Driver):
    name = "test.example.com"

    def __init__(self, report, hold_down=0.05):
        self.report, self.health_hold_down = report, hold_down

    def discover(self):
        return [Device("a"), Device("b")]

    async def health(self, device):
        return Health() if device.name == "b" else await self.report() if callable(self.report) else self.report


@on_a_node
async def test_a_restart_does_not_forget_a_fault_and_the_hold_down_ends_it(node):
    async with node.plugin(Patient(Health("unhealthy", "too hot"))):
        pass
    async with node.plugin(Patient(Health(), hold_down=0.5)) as plugin:
        monitor = plugin.context.health
        assert (monitor.of("a").message, monitor.taint_of("a")) == ("too hot", Taint("test.example.com/unhealthy"))
        await eventually(lambda: monitor.of("a") == Health())


@pytest.mark.parametrize(
    ("content", "taint"),
    [
        (None, Taint("example.com/heat", value="98", effect="NoExecute")),
        (b"{", None),
        (b'{"format": 2, "faults": {"a": {}}}', None),
    ],
)
@on_a_node
async def test_the_first_format_and_a_damaged_file(node, content, taint):
    (directory := node.paths.driver_dir(Patient.name)).mkdir(parents=True)
    saved = shutil.copy(Path(__file__).with_name("faults-format-1.json"), directory / "faults.json")
    if content:
        saved.write_bytes(content)
    async with node.plugin(Patient(Health(), hold_down=60)) as plugin:
        assert plugin.context.health.taint_of("a") == taint


async def raising():
    raise OSError("no sensor")


@pytest.mark.parametrize(
    ("report", "state", "says"),
    [
        (raising, "unknown", "no sensor"),
        (asyncio.Future, "unknown", "has not answered"),
        (True, "unknown", "must return Health"),
        (Health("poorly"), "unknown", "not 'poorly'"),
        (Health("Unhealthy", "hot", taint=Taint("no good")), "unhealthy", "its taint is invalid"),
    ],
)
@on_a_node
async def test_a_bad_answer_concerns_one_device(node, report, state, says):
    node.timings.health_answer = 0.5
    async with node.plugin(Patient(report)) as plugin:
        found = plugin.context.health.of("a")
        assert (found.state, plugin.context.health.of("b").state) == (state, "healthy")
        assert says in found.message


@on_a_node
async def test_a_watcher_that_fails_is_started_again(node):
    class Watching(Patient):
        starts = 0

        async def watch_devices(self):
            self.starts += 1
            if self.starts == 1:
                raise OSError("lost")
            self.report = Health("unhealthy")
            self.rescan()
            await asyncio.Future()

    async with node.plugin(Watching(Health())) as plugin:
        await eventually(lambda: plugin.context.health.taint_of("a"))


@on_a_node
async def test_calls_that_hang_do_not_hide_the_faults_of_other_devices(node):
    node.timings.health_slot = 0.01
    node.timings.health_answer = 0.05

    class Hanging(Driver):
        name, health_interval = "test.example.com", 0.01

        def discover(self):
            return [Device(f"d{i}") for i in range(40)]

        async def health(self, device):
            return Health("unhealthy") if device.name == "d39" else await asyncio.Future()

    async with node.plugin(Hanging()) as plugin:
        await eventually(lambda: plugin.context.health.of("d39").state == "unhealthy")
        assert plugin.context.health.of("d0").state == "unknown"
