"""`kubedevice run`, from the outside."""

import os
import signal

import pytest

from tests.support.command import EXAMPLES
from tests.support.manifests import (
    A,
    claim,
    device,
    device_class,
    gpus,
    holding,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.waiting import eventually_sync

DIARIST = """
    import asyncio, os, time
    from kubedevice import Device, Driver, Edits

    def note(text):
        with open("diary", "a") as diary:
            print(text, file=diary)

    class Diarist(Driver):
        name = "diary.example.com"

        async def discover(self):
            print("chatter on standard output")
            note(f"pid {{os.getpid()}}")
            return [Device(f"d{{i}}") for i in range(3)]

        async def prepare(self, grant):
            note(f"prepare {{grant.device.name}}")
            if grant.device.name == "d1":
                {second}
            return Edits(env={{"GOT": grant.device.name}})

        async def unprepare(self, grant):
            note(f"unprepare {{grant.device.name}}")
"""


def diarist(shell, second):
    """Arguments for three pods, of which the second makes the driver do `second`."""
    pods = [pod(name, templates=["t"]) for name in "pqr"]
    files = shell.manifests(template("t", wish(of="diary.example.com")), *pods)
    return "run", "--driver", shell.write("diarist.py", DIARIST.format(second=second)), "-f", files


def diary(shell):
    path = shell.directory / "diary"
    return path.read_text().splitlines() if path.exists() else []


def driver_has_gone(shell):
    try:
        with open(f"/proc/{diary(shell)[0].split()[1]}/stat") as status:
            return status.read().rpartition(")")[2].split()[0] == "Z"
    except (FileNotFoundError, ProcessLookupError):
        return True


def test_the_designs_driver(shell):
    gambler = shell.pods("run", "--driver", EXAMPLES / "dice.py", "-f", EXAMPLES / "dice-pod.yaml")["gambler"]
    [container] = gambler["containers"]
    assert len(container.pop("cdiDevices")) == 1
    assert container == {
        "name": "main",
        "env": {"DIE": "die-0"},
        "mounts": [],
        "deviceNodes": [{"path": "/dev/die", "hostPath": "/dev/urandom"}],
    }
    assert (gambler["node"], shell.left_behind()) == ("node-1", [])


def test_the_demo_reads_well_and_repeats(shell):
    arguments = ["run", "--driver", "fake", "--driver", EXAMPLES / "dice.py", "--driver-option", "num-devices=3"]
    arguments += ["-f", EXAMPLES / "gpu-pods.yaml", "-f", EXAMPLES / "dice-pod.yaml"]
    done = shell(*arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert "    env  GPU_DEVICE_2_TIMESLICE_INTERVAL=Short\n" in done.stdout
    assert "    device  /dev/die <- /dev/urandom (rwm)\n" in done.stdout
    assert shell(*arguments).stdout == done.stdout


def test_a_claim_wide_set_up_is_undone(shell):
    spec = {"initContainers": [{"name": "first", "image": "busybox", "env": [{"name": "OWN", "value": "1"}]}]}
    files = shell.manifests(claim("c", wish(2, of="lockers.example.com")), pod("p", ["c"], **spec))
    first, main = shell.pods("run", "--driver", EXAMPLES / "lockers.py", "-f", files)["p"]["containers"]
    assert (first["name"], first["init"], first["env"]) == ("first", True, {"OWN": "1"})
    assert main["env"] == {"LOCKERS": "locker-0,locker-1"}
    assert main["mounts"][0]["containerPath"] == "/scratch"
    assert shell.left_behind() == []


def test_a_dump_runs_on_stand_ins_and_agrees_with_plan(shell):
    shareable = [device("link", capacity={"rate": "10"}, allowMultipleAllocations=True)]
    files = shell.manifests(
        *map(node, "ab"),
        device_class(extendedResourceName="example.com/gpu"),
        device_class("net", "net.example.com"),
        *(resource_slice(gpus(2), name) for name in "ab"),
        resource_slice(shareable, None, driver="net.example.com", allNodes=True),
        template("both", wish(), wish(of="net", capacity={"rate": "4"})),
        template("broken", wish(1, f"{A}.absent")),
        template("classless", wish(of="absent")),
        pod("first", templates=["both"]),
        pod("failing", templates=["broken"]),
        pod("lacks-class", templates=["classless"]),
        pod("lacks-claim", ["absent"]),
        pod("lacks-template", templates=["absent"]),
        pod("extended", limits={"example.com/gpu": "1"}),
        pod("pinned", templates=["both"], nodeName="b"),
        pod("late", templates=["both"]),
        holding("held", "gpu-0", pool="a", reserved_for=["old", "unseen"]),
        running("old", "a", claims=["held"]),
    )
    ran, planned = shell.pods("run", "-f", files), shell.pods("plan", "-f", files)
    containers = {name: each.pop("containers") for name, each in ran.items()}
    assert list(ran.items()) == list(planned.items())
    assert {name: len(each[0]["env"]) for name, each in containers.items() if each} == {
        "first": 2,
        "extended": 1,
        "pinned": 2,
        "old": 1,
    }


def test_a_running_driver_replaces_only_its_own_slices(shell):
    world = [resource_slice([device(f"from-{name}")], name) for name in ("node-1", "far")]
    pods = [pod(name, templates=["t"]) for name in "pq"]
    files = shell.manifests(*world, template("t", wish(of="gpu.example.com")), *pods)
    ran = shell.pods("run", "--driver", "fake", "-f", files)
    assert [each["allocations"]["t"]["devices"]["results"][0]["device"] for each in ran.values()] == [
        "from-far",
        "gpu-0",
    ]


def test_two_devices_setting_one_variable_get_a_warning(shell):
    files = shell.manifests(claim("c", wish(2, of="dice.example.com")), pod("p", ["c"]))
    done = shell("run", "--driver", EXAMPLES / "dice.py", "-f", files)
    assert "DIE=die-1" in done.stdout
    assert "default/p: container main: two devices set the variable DIE" in done.stderr


@pytest.mark.parametrize(
    ("second", "message", "third"),
    [
        ("raise RuntimeError('on fire')", "RuntimeError: on fire", "fits"),
        ("return Edits(device_nodes=['/dev/not-there'])", "/dev/not-there cannot be found", "fits"),
        ("await asyncio.Future()", "diary.example.com", "fits"),
        ("time.sleep(999)", "diary.example.com", "error"),
        ("os._exit(3)", "is not running", "error"),
    ],
)
def test_a_failing_driver(shell, second, message, third):
    p, q, r = shell.pods(*diarist(shell, second), "--timeout", "6").values()
    assert [p["verdict"], q["verdict"], r["verdict"]] == ["fits", "error", third]
    assert message in q["message"]
    if third == "fits":
        assert {"unprepare d0", "unprepare d2"} <= set(diary(shell))
    assert driver_has_gone(shell)
    assert shell.left_behind() == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os\nraise ValueError('no card')", "bad.py:2: importing the driver raised ValueError: no card"),
        ("import os\nos._exit(7)", "exited with status 7 before it could load"),
        ("import time\ntime.sleep(999)", "did not load within 6 s"),
        (DIARIST.format(second="pass").replace("return [Dev", "return 1 / 0 or [Dev"), "ZeroDivisionError"),
    ],
)
def test_a_driver_that_does_not_start(shell, source, message):
    done = shell("run", "--driver", shell.write("bad.py", source), "-f", EXAMPLES / "dice-pod.yaml", "--timeout", "6")
    assert (done.returncode, done.stdout, shell.left_behind()) == (2, "", [])
    assert message in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--driver", "fake", "--driver", "fake"], "have the same name"),
        (["--driver", "fake", "--driver", EXAMPLES / "dice.py", "--driver-option", "x=1"], "none of the drivers has"),
        (["--driver-option", "x=1"], "needs a --driver"),
    ],
)
def test_bad_usage(shell, arguments, message):
    done = shell("run", "-f", EXAMPLES / "dice-pod.yaml", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_an_interrupted_run_unprepares_and_leaves_nothing(shell, number):
    with shell.start(*diarist(shell, "await asyncio.Future()"), start_new_session=True) as process:
        eventually_sync(lambda: "prepare d1" in diary(shell))
        os.killpg(process.pid, number)
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, shell.left_behind()) == (128 + number, [])
    assert "Traceback" not in stderr
    assert "unprepare d0" in diary(shell)
    assert driver_has_gone(shell)


def test_a_driver_does_not_outlive_a_killed_run(shell):
    with shell.start(*diarist(shell, "time.sleep(999)")) as process:
        eventually_sync(lambda: "prepare d1" in diary(shell))
        process.kill()
    eventually_sync(lambda: driver_has_gone(shell))


def test_neither_a_long_temporary_directory_nor_a_proxy_matters(shell):
    (long := shell.directory / ("x" * 90)).mkdir()
    shell.environment |= {"TMPDIR": str(long), "http_proxy": "http://127.0.0.1:1", "ALL_PROXY": "http://127.0.0.1:1"}
    assert shell("run", "--driver", "fake", "-f", EXAMPLES / "gpu-pods.yaml").returncode == 0
