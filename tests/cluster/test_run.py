"""`kubedevice run`, from the outside."""

import json
import os
import random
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
    manifest,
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
    return all(has_gone(line.split()[1]) for line in diary(shell) if line.startswith("pid"))


def has_gone(pid):
    try:
        with open(f"/proc/{pid}/stat") as status:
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


ENDED = "the driver diary.example.com is not running, or ended during the call to prepare; its process "
OVERDUE = "NodePrepareResources: no answer within 5 s; its process was stopped for not answering"


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ("raise RuntimeError('on fire')", "prepare() raised RuntimeError: on fire (diarist.py:20)"),
        ("return Edits(device_nodes=['/dev/not-there'])", "cannot be found on the host: No such file or directory"),
        ("return Edits(mounts={'/x': '/absent'})", "/absent, the source of the mount /x, cannot be found on the host"),
        ("await asyncio.Future()", OVERDUE),
        ("time.sleep(999)", OVERDUE),
        ("os._exit(3)", ENDED + "exited with status 3"),
        ("os.kill(os.getpid(), 9)", ENDED + "was ended by SIGKILL"),
    ],
)
def test_a_failing_driver_fails_one_pod_and_all_is_unprepared(shell, second, message):
    p, q, r = shell.pods(*diarist(shell, second), "--timeout", "5" if message is OVERDUE else "45").values()
    assert [p["verdict"], q["verdict"], r["verdict"]] == ["fits", "error", "fits"]
    assert q["message"].endswith(message)
    calls = sorted(line for line in diary(shell) if not line.startswith("pid"))
    assert calls == [f"{verb} d{i}" for verb in ("prepare", "unprepare") for i in range(3)]
    assert driver_has_gone(shell)
    assert shell.left_behind() == []


def test_restarts_are_bounded(shell):
    source = DIARIST.format(second="pass").replace('note(f"prepare', 'os._exit(3), (f"').replace("range(3)", "range(6)")
    files = shell.manifests(template("t", wish(of="diary.example.com")), *(pod(n, templates=["t"]) for n in "pqrstu"))
    done = shell("run", "--driver", shell.write("diarist.py", source), "-f", files)
    assert (done.returncode, len(diary(shell))) == (1, 4)
    assert done.stderr.count("exited with status 3, and after 3 restarts is given up") == 1
    assert "0 of 6 pods fit" in done.stdout


@pytest.mark.parametrize(
    ("failure", "message"),
    [("raise OSError('stuck')", "unprepare() raised OSError: stuck"), ("os._exit(3)", "status 3")],
)
def test_a_failing_unprepare_is_that_pods_error(shell, failure, message):
    arguments = diarist(shell, "pass")
    shell.write("diarist.py", DIARIST.format(second="pass") + f"            if grant.device.name == 'd1': {failure}\n")
    p, q, r = shell.pods(*arguments).values()
    assert [p["verdict"], q["verdict"], r["verdict"]] == ["fits", "error", "fits"]
    assert message in q["message"]
    assert q["containers"][0]["env"] == {"GOT": "d1"}
    assert diary(shell)[-1] == "unprepare d0"


def test_the_log_level_shows_a_drivers_logging_and_traceback(shell):
    arguments = diarist(shell, "import logging; logging.info('a word'); raise RuntimeError('on fire')")
    assert "a word" not in shell(*arguments).stderr
    with shell.start(*arguments, "--log-level", "debug") as process:
        _, stderr = process.communicate(timeout=60)
    assert "driver diarist.py: a word" in stderr
    assert 'diarist.py", line 20, in prepare' in stderr


def test_a_driver_file_can_spawn_processes(shell):
    source = """
        import multiprocessing
        from kubedevice import Device, Driver, Edits

        def probe():
            return "far"

        class Spawner(Driver):
            name = "dice.example.com"

            def discover(self):
                with multiprocessing.get_context("spawn").Pool(1) as pool:
                    return [Device("die", attributes={"sides": 6, "from": pool.apply(probe)})]

            def prepare(self, grant):
                return Edits(env={"FROM": grant.device.attributes["from"]})
    """
    ran = shell.pods("run", "--driver", shell.write("my.driver.py", source), "-f", EXAMPLES / "dice-pod.yaml")
    assert ran["gambler"]["containers"][0]["env"] == {"FROM": "far"}


def test_a_missing_class_without_a_driver_gets_a_hint(shell):
    done = shell("run", "-f", shell.manifests(node(), claim("c", wish()), pod("p", ["c"])))
    assert done.returncode == 1
    assert "--driver" in done.stderr


@pytest.mark.parametrize("seed", range(3))
def test_plan_and_run_agree_on_generated_input(shell, seed):
    choose = random.Random(seed)

    def any_wish():
        return wish(choose.choice([1, 1, 2, 3, "all"]), choose.choice([None, f"{A}.index > 0", f"{A}.index < 2"]))

    def wishes():
        return [choose.choice([any_wish(), [any_wish(), any_wish()]]) for _ in range(choose.choice([1, 1, 2]))]

    world = [device_class(), *map(node, "abc"), *(resource_slice(gpus(choose.randint(3, 8)), on) for on in "abc")]
    world += [each for i in range(4) for each in (template(f"t{i}", *wishes()), claim(f"c{i}", *wishes()))]
    uses = [{"claims": [f"c{i}"]} for i in range(4)] + [{"templates": [f"t{i}"]} for i in range(4)]
    files = shell.manifests(*world, *(pod(f"p{i}", **choose.choice(uses) | choose.choice(uses)) for i in range(15)))
    ran, planned = shell.pods("run", "-f", files), shell.pods("plan", "-f", files)
    for each in ran.values():
        del each["containers"]
    assert ran == planned
    assert {each["verdict"] for each in ran.values()} == {"fits", "does-not-fit"}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("import os\nraise ValueError('no card')", "bad.py:2: importing the driver raised ValueError: no card"),
        ("import os\nos._exit(7)", "exited with status 7 before it could load"),
        ("import time\ntime.sleep(999)", "did not load within 6 s"),
        (
            DIARIST.format(second="pass").replace("return [Dev", "return 1 / 0 or [Dev"),
            "diary.example.com cannot start: discover() raised ZeroDivisionError",
        ),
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
        (["--timeout", "nan"], "not a number"),
    ],
)
def test_bad_usage(shell, arguments, message):
    done = shell("run", "-f", EXAMPLES / "dice-pod.yaml", *arguments)
    assert done.returncode == 2
    assert message in done.stderr


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT])
def test_an_interrupted_run_unprepares_and_leaves_nothing(shell, number):
    with shell.start(*diarist(shell, "await asyncio.sleep(1)"), start_new_session=True) as process:
        eventually_sync(lambda: "prepare d1" in diary(shell))
        os.killpg(process.pid, number)
        _, stderr = process.communicate(timeout=60)
    assert (process.returncode, shell.left_behind()) == (128 + number, [])
    assert "Traceback" not in stderr
    assert diary(shell)[-2:] == ["unprepare d1", "unprepare d0"]
    assert driver_has_gone(shell)


@pytest.mark.parametrize(("presses", "last"), [(1, "unprepare d0"), (2, "prepare d1")])
def test_a_slow_driver_is_waited_for_unless_ctrl_c_comes_again(shell, presses, last):
    with shell.start(*diarist(shell, "await asyncio.sleep(7)")) as process:
        eventually_sync(lambda: "prepare d1" in diary(shell))
        process.send_signal(signal.SIGINT)
        assert any("Ctrl-C again to skip" in line for line in process.stderr)
        if presses == 2:
            process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert (process.returncode, diary(shell)[-1], shell.left_behind()) == (130, last, [])


def test_a_driver_does_not_outlive_a_killed_run(shell):
    with shell.start(*diarist(shell, "time.sleep(999)")) as process:
        eventually_sync(lambda: "prepare d1" in diary(shell))
        process.kill()
    eventually_sync(lambda: driver_has_gone(shell))


def test_neither_a_long_temporary_directory_nor_a_proxy_matters(shell):
    (long := shell.directory / ("x" * 90)).mkdir()
    shell.environment |= {"TMPDIR": str(long), "http_proxy": "http://127.0.0.1:1", "ALL_PROXY": "http://127.0.0.1:1"}
    assert shell("run", "--driver", "fake", "-f", EXAMPLES / "gpu-pods.yaml").returncode == 0


def test_pods_with_gates_or_with_claims_from_a_dump_get_the_verdicts_of_plan(shell):
    def waiting(name, claim_name):
        made = pod(name, templates=["t"])
        made["metadata"] |= {"uid": f"uid-of-{name}", "resourceVersion": "7"}
        statuses = [{"name": "t", "resourceClaimName": claim_name}]
        return made | {"status": {"phase": "Pending", "resourceClaimStatuses": statuses}}

    files = shell.manifests(
        node(),
        device_class(),
        resource_slice(gpus(3)),
        template("t", wish()),
        holding("made-before", "gpu-2"),
        waiting("has-a-claim", "made-before"),
        waiting("needs-none", ""),
        waiting("lost-its-claim", "gone"),
        pod("gated", templates=["t"], schedulingGates=[{"name": "example.com/later"}]),
    )
    ran, planned = shell.pods("run", "-f", files), shell.pods("plan", "-f", files)
    devices = {name: sum(len(x["cdiDevices"]) for x in each.pop("containers")) for name, each in ran.items()}
    assert ran == planned
    assert devices == {"has-a-claim": 1, "needs-none": 0, "lost-its-claim": 1, "gated": 0}
    assert ran["has-a-claim"]["allocations"]["t"]["devices"]["results"][0]["device"] == "gpu-2"


def test_a_pod_that_the_server_finds_invalid_is_an_error_and_takes_no_device(shell):
    # Only the server looks into a field that placement does not read.
    odd = pod("odd", templates=["t"])
    odd["spec"]["containers"][0]["env"] = [{"name": "A", "valueFrom": {"fieldRef": "metadata.name"}}]
    world = node(), device_class(), resource_slice(gpus(1)), template("t", wish())
    refused, after = shell.pods("run", "-f", shell.manifests(*world, odd, pod("q", templates=["t"]))).values()
    assert (refused["verdict"], after["verdict"]) == ("error", "fits")
    assert refused["message"].startswith("the API server refuses the pod: cannot be read as a Pod")


def crowded(shell, second="pass"):
    """Arguments for a node that `low` and `owned` fill, and an urgent pod that needs it all."""
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "gone", "uid": "1", "controller": True}
    pods = (
        pod("low", templates=["t"], limits={"cpu": "4"}),
        pod("owned", templates=["t"], limits={"cpu": "4"}, meta={"ownerReferences": [owner]}),
        pod("urgent", templates=["t"], limits={"cpu": "8"}, priority=9, priorityClassName="high"),
    )
    world = node(), node("spare", room={"cpu": "1"}), manifest("PriorityClass", "high", value=9)
    files = shell.manifests(*world, template("t", wish(of="diary.example.com")), *pods)
    return "run", "--driver", shell.write("diarist.py", DIARIST.format(second=second)), "-f", files


def test_victims_are_unprepared_before_the_pod_that_preempts_them_is_prepared(shell):
    pods = shell.pods(*crowded(shell))
    assert pods["urgent"]["preempts"] == ["default/low", "default/owned"]
    assert "no controller creates it again" in pods["low"]["message"]
    assert "Insufficient cpu" in pods["owned"]["message"]
    steps = diary(shell)[1:]
    assert steps[:2] + sorted(steps[2:4]) == ["prepare d0", "prepare d1", "unprepare d0", "unprepare d1"]
    assert steps[4:] == ["prepare d2", "unprepare d2"]


def test_a_victim_that_cannot_be_unprepared_keeps_its_place(shell):
    arguments = crowded(shell)
    driver = shell.directory / "diarist.py"
    driver.write_text(driver.read_text().replace('note(f"unprepare {grant.device.name}")', 'raise OSError("stuck")'))
    pods = shell.pods(*arguments)
    assert [each["verdict"] for each in pods.values()] == ["error"] * 3
    assert "could not be unprepared" in pods["urgent"]["message"]
    assert "prepare d2" not in diary(shell)


def test_a_pod_of_another_scheduler_is_prepared_but_undecided(shell):
    files = shell.manifests(template("t", wish(of="dice.example.com")), pod("p", [], ["t"], schedulerName="yunikorn"))
    found = shell.pods("run", "--driver", EXAMPLES / "dice.py", "-f", files)["p"]
    assert (found["verdict"], found["node"], found["containers"][0]["env"]) == ("undecided", "node-1", {"DIE": "die-0"})
    assert "yunikorn" in found["message"]


def test_admission_volumes_and_owners_give_the_answers_of_plan(shell):
    wanted = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}, "storageClassName": ""}
    volume = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "hostPath": {"path": "/mnt"}}
    scratch = [{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": wanted}}}]
    labels = {"app": "web"}
    web = {"replicas": 3, "selector": {"matchLabels": labels}}
    web["template"] = {"metadata": {"labels": labels}, "spec": pod("")["spec"]}
    files = shell.manifests(
        node(),
        node("node-2"),
        manifest("ResourceQuota", "q", spec={"hard": {"pods": "5"}}),
        manifest("PersistentVolume", "disk", spec=volume),
        pod("has-the-disk", volumes=scratch),
        pod("has-none", volumes=scratch),
        pod("sandboxed", runtimeClassName="unknown"),
        manifest("Deployment", "web", spec=web),
    )
    ran, planned = shell.pods("run", "-f", files), shell.pods("plan", "-f", files)
    verdicts = ["fits", "does-not-fit", "undecided", "fits", "fits", "does-not-fit"]
    assert [each["verdict"] for each in ran.values()] == verdicts
    assert [each.items() <= ran[name].items() for name, each in planned.items()] == [True] * 6


def test_a_dumps_nominations_hold_and_its_victims_free_their_devices(shell):
    stored = {"resourceVersion": "7"}
    files = shell.manifests(
        node(),
        device_class(),
        resource_slice(gpus(1)),
        template("t", wish()),
        holding("c", "gpu-0", reserved_for=["old"]),
        running("old", claims=["c"], limits={"cpu": "4"}, priority=1),
        pod("rival", limits={"cpu": "4"}, priority=5, preemptionPolicy="Never", meta=stored),
        pod("nominee", limits={"cpu": "8"}, priority=5, meta=stored, status={"nominatedNodeName": "node-1"}),
        pod("new", templates=["t"]),
    )
    done = [shell(command, "-f", files, "-o", "json") for command in ("run", "plan")]
    assert [each.returncode for each in done] == [0, 0]  # only the new pod is asked about
    ran, planned = (json.loads(each.stdout)["pods"] for each in done)
    assert [each["name"] for each in ran if each["verdict"] == "fits"] == ["nominee", "new"]
    assert [each.items() <= same.items() for each, same in zip(planned, ran, strict=True)] == [True] * 4
