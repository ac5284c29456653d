import json

import pytest
from click.testing import CliRunner

from kubedevice.cli import kubedevice
from kubedevice.drivers.host import HostDevices
from tests.support.hardware import FakeMachine, nodes_of

ODD = [
    "0012",
    "no",
    "1e3",
    " a: b # c ",
    "x\n- name: evil",
    "\x1b[2J\x7f\x85\r",
    "\u202e\u2028\uffff\ufeff",
    "é😀'\"\\",
]


@pytest.fixture
def machine(tmp_path):
    return FakeMachine(tmp_path)


def roots(machine):
    return [f"--driver-option={name}_root={getattr(machine, name)}" for name in ("dev", "sys")]


def saved(machine, *options):
    """Gives what `discover` prints, and the driver that it configures."""
    done = CliRunner().invoke(kubedevice, ["discover", *roots(machine), *options], catch_exceptions=False)
    (config := machine.root / "saved.yaml").write_bytes(done.stdout_bytes)
    return done.stdout, HostDevices(config, dev_root=machine.dev, sys_root=machine.sys)


@pytest.mark.parametrize("output", ["text", "yaml", "json"])
def test_a_devices_own_strings_stay_text(machine, output, caplog):
    for number, text in enumerate(ODD, 1):
        machine.write(machine.usb(f"1-{number}", number, text), product=text, manufacturer=text)
        machine.interface(disk := machine.usb(f"2-{number}", number + 20, text, product="5581"), 0, "08")
        machine.write(disk, product=text)
    machine.node(machine.usb("3-1", 50, product="0001"), "3-1:1.0/tty/ttyACM0", links=[r"serial/by-id/a\x20[b]*: #é"])
    text, driver = saved(machine, "-o", output)
    assert text.replace("\n", "").isprintable()
    assert [group.usb[0].serial for each in driver.config.devices for group in each.groups if group.usb] == ODD
    assert (len(driver.discover()), caplog.text) == (len(ODD) + 1, "")
    assert [*nodes_of(driver).values()] == ["/dev/ttyACM0"]


def test_what_is_left_out_can_be_uncommented(machine):
    machine.nodes("fuse", "dri/card0")
    text, driver = saved(machine, "--domain", "example.com")
    assert (driver.name, len(driver.discover())) == ("example.com", 10)
    before, _, entry = text.partition("as its display.\n")
    (machine.root / "edited.yaml").write_text(before + "\n" + entry.replace("# ", ""))
    assert len(HostDevices(machine.root / "edited.yaml", dev_root=machine.dev, sys_root=machine.sys).discover()) == 11


def test_a_machine_with_nothing_still_gets_a_config(machine):
    assert saved(machine)[1].discover() == []


def test_the_output_is_a_driver(shell, machine):
    machine.usb("1-2", 3, "A5")
    driver = ["--driver", shell.write("host.yaml", shell("discover", *roots(machine)).stdout), *roots(machine)]
    done = shell("discover", *driver, "-o", "json")
    assert ([each["name"] for each in json.loads(done.stdout)["devices"]], done.stderr) == (["usb-0403-6001-a5-0"], "")


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--driver-option=count=1", "the only options are dev_root and sys_root"),
        ("--driver-option=dev_root=absent", "is not a directory"),
        ("--domain=No_Domain", "the domain"),
    ],
)
def test_a_bad_option_is_refused(shell, option, message):
    done = shell("discover", option)
    assert (done.returncode, done.stdout, message in done.stderr) == (2, "", True)
