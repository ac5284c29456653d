"""`run` with the device plugin API, and with programs as drivers."""

import shlex
import sys

import pytest

from tests.support.command import EXAMPLES, serve_command
from tests.support.manifests import device_class, pod, template, wish

DICE, RESOURCE = "dice.example.com", "dice.example.com/device"
DIARY = """
    from pathlib import Path
    from kubedevice import Device, Driver, Edits

    class Dice(Driver):
        name = "dice.example.com"

        def discover(self):
            return [Device(f"die-{i}") for i in range(2)]

        def prepare(self, grant):
            Path(grant.device.name).mkdir()
            return Edits(env={"DIE": grant.device.name, "API": "dra" if grant.claim else "plugin"})

        def unprepare(self, grant):
            Path(grant.device.name).rmdir()
"""
ASKING = pod("old", limits={RESOURCE: 1})
CLAIMING = [template("t", wish(of=DICE)), pod("new", templates=["t"])]


def environments(pods):
    return [" ".join(each["containers"][0]["env"].values()) if each["containers"] else None for each in pods.values()]


@pytest.mark.parametrize(
    ("objects", "expected"),
    [
        ([ASKING], ["die-0 plugin"]),
        ([device_class(DICE, DICE, extendedResourceName=RESOURCE), ASKING], ["die-0 dra"]),
        ([ASKING, *CLAIMING, pod("late", limits={RESOURCE: 1})], ["die-1 plugin", "die-0 dra", None]),
    ],
    ids=["device plugin", "through DRA", "both"],
)
def test_extended_resources(shell, objects, expected):
    pods = shell.pods("run", "--driver", shell.write("dice.py", DIARY), "-f", shell.manifests(*objects))
    assert [each and set(each.split()) for each in environments(pods)] == [
        each and set(each.split()) for each in expected
    ]
    assert not list(shell.directory.glob("die-*"))


@pytest.mark.parametrize(("api", "objects"), [("dra", CLAIMING), ("device-plugin", [ASKING])])
def test_a_program(shell, api, objects):
    command = serve_command(EXAMPLES / "dice.py", "--api", api)
    assert environments(shell.pods("run", "--driver-command", command, "-f", shell.manifests(*objects))) == ["die-0"]
    assert not shell.left_behind()


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("no-such-program", "not an executable program"),
        ("true {kubeconfg}", 'did you mean "kubeconfig"'),
        ("sh -c 'exit 3'", "exited with status 3 before it could register"),
        (shlex.join([sys.executable, "-c", "import signal; signal.pause()"]), "did not register with the kubelet"),
    ],
)
def test_a_program_that_is_no_driver(shell, command, message):
    done = shell("run", "--driver-command", command, "--timeout", "1", "-f", shell.manifests(ASKING))
    assert done.returncode == 2
    assert message in done.stderr
