import os
import shlex
import signal
import subprocess
import sys

import pytest

from kubedevice.system.processes import Child
from tests.support.waiting import eventually_sync

SLEEPER = "sh -c 'echo $$ > pid.new; mv pid.new pid; exec sleep 600'"
WRAPPERS = {
    "replaced by the program": f"exec {SLEEPER}",
    "waits for it": f"{SLEEPER}; true",
    "ignores signals": f"trap '' TERM HUP; {SLEEPER}; true",
    "has gone": f"{SLEEPER} &",
    "clears the environment": f"exec env -i {SLEEPER}",
    "clears it and has gone": f"env -i {SLEEPER} &",
    "makes a daemon": f"setsid {SLEEPER} &",
    "clears it in another session": f"setsid env -i {SLEEPER}; true",
}
wrappers = pytest.mark.parametrize("script", WRAPPERS.values(), ids=WRAPPERS)
pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it needs /proc and setsid")


def sleeper_in(directory):
    eventually_sync((directory / "pid").exists)
    return int((directory / "pid").read_text())


def has_ended(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


@wrappers
def test_what_a_child_started_is_stopped_with_it_and_nothing_else_is(tmp_path, script):
    bystander = Child(["sleep", "600"])
    try:
        child = Child(["sh", "-c", f"cd {shlex.quote(str(tmp_path))}; {script}"])
        sleeper = sleeper_in(tmp_path)
        child.stop()
        eventually_sync(lambda: has_ended(sleeper))
        assert bystander.ending() == ""
    finally:
        bystander.stop()


@wrappers
def test_nothing_outlives_a_parent_whose_whole_group_is_killed(tmp_path, script):
    program = (
        "from kubedevice.system.processes import Child;"
        f"child = Child(['sh', '-c', {script!r}]); print(flush=True); input()"
    )
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", program], cwd=tmp_path, start_new_session=True, **pipes) as parent:
        parent.stdout.readline()
        sleeper = sleeper_in(tmp_path)
        assert not has_ended(sleeper)
        os.killpg(parent.pid, signal.SIGKILL)
    try:
        eventually_sync(lambda: has_ended(sleeper))
    except AssertionError:
        os.kill(sleeper, signal.SIGKILL)
        raise
