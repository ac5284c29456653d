"""`run` with the device plugin API, and with programs as drivers."""

import os
import shlex
import signal
import subprocess
import sys

import pytest

from kubedevice.system.processes import marked_processes
from tests.support.command import EXAMPLES, serve_command
from tests.support.dice import CLAIMING, DIARY, DICE
from tests.support.manifests import device_class, pod
from tests.support.waiting import eventually_sync

RESOURCE = "dice.example.com/device"
ASKING = pod("old", limits={RESOURCE: 1})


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


WRAPPER = shlex.join(["sh", "-c", "setsid sleep 600 & sleep 600 & touch started; wait"])
SPAWNER = """
    import subprocess, time
    from kubedevice import Driver

    class Spawner(Driver):
        name = "spawner.example.com"

        def discover(self):
            subprocess.Popen(["sh", "-c", "touch started; exec sleep 600"], start_new_session=True)
            time.sleep(600)

        def prepare(self, grant): ...
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and setsid")
@pytest.mark.parametrize(
    "arguments",
    [
        ["kubedevice", "run", "-f", "input.json", "--driver-command", WRAPPER],
        ["kubedevice", "run", "-f", "input.json", "--driver", "spawner.py"],
        ["kubedevice", "cluster", "--driver-command", WRAPPER],
        ["kubedevice", "check", "--driver-command", WRAPPER],
        ["pytest", "test_it.py"],
    ],
    ids=["run", "run a class", "cluster", "check", "pytest"],
)
def test_no_process_of_a_driver_outlives_a_kill(shell, arguments):
    shell.manifests(ASKING)
    shell.write("spawner.py", SPAWNER)
    shell.write("test_it.py", f"def test_it(cluster): cluster.add_command({WRAPPER!r})")
    environment = shell.environment | {"OWNER": (owner := str(shell.directory))}
    with subprocess.Popen([sys.executable, "-m", *arguments], cwd=shell.directory, env=environment) as process:
        try:
            eventually_sync((shell.directory / "started").exists)
            process.kill()
            eventually_sync(lambda: not marked_processes("OWNER", owner))
        finally:
            for pid in marked_processes("OWNER", owner):
                os.kill(pid, signal.SIGKILL)
