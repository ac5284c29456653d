"""Pastes the text of `--make-room` into a shell, whose kubectl is a function and whose clock runs fast."""

import json
import subprocess

import pytest

from kubedevice.analysis.room_shell import script_lines
from tests.analysis.test_make_room import NEW, ask, in_the_way, pending
from tests.support.policies import GPU, replicas

MOCKS = """
date() { cat clock; }
sleep() { echo $(($(cat clock) + 300)) >clock; }
kubectl() {
  echo "$1" >>calls
  case "$*" in
    %s
    create*) cat >body ;;
    *metadata.name=a,*|*custom-columns*) ;;
    get*) echo pod/sibling; [ ! -e body ] || echo "pod/new-$(wc -l <calls)" ;;
  esac
}
"""
"""Unless a test's own case comes first, the evicted pod ends at once, and every later listing has a new pod."""


def paste(folder, plan, case="", shell="sh"):
    (folder / "clock").write_text("0")
    script = MOCKS % case + "\n".join(script_lines(plan.room.steps))
    done = subprocess.run([shell], input=script, cwd=folder, capture_output=True, text=True, timeout=20)
    return done, [each for each in (folder / "calls").read_text().split() if each != "get"]


CONTESTED = [*in_the_way()[:-1], pending("small", 0), NEW]
JOB = [*in_the_way(), replicas(1, "Job", limits={GPU: 4})]
UNCORDON = "The steps have stopped. Where that is still needed, uncordon n0"
STOPS = {
    "no pod but an old one is bound": (
        in_the_way(),
        "*app=a*) echo pod/sibling ;;",
        "cordon create",
        "Timed out waiting for the replacement of default/a to get a node",
    ),
    "the pod does not end": (in_the_way(), "*name=a,*) echo pod/a ;;", "cordon create", "for default/a to end"),
    "a wait fails": (in_the_way(), "*name=a,*) echo Forbidden >&2; return 1 ;;", "cordon create", "Forbidden"),
    "a check fails": (CONTESTED, "*custom-columns*) echo Forbidden >&2; return 1 ;;", "cordon", "Forbidden"),
    "a pending pod has come": (CONTESTED, "*custom-columns*) echo n0 ;;", "cordon", "has gone to n0, so ask again"),
    "the eviction is refused": (JOB, "create*) echo budget >&2; return 1 ;;", "cordon create", "budget"),
    "the pod is not created": (CONTESTED, "*name=new*) ;;", "cordon create taint uncordon", "new to be created"),
    "the Job is not created": (JOB, "*job-name=w*) ;;", "cordon create taint uncordon", "of the Job default/w to get"),
}


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize("name", STOPS)
def test_it_stops_and_says_why_and_what_to_undo(tmp_path, name, shell):
    objects, case, expected, reason = STOPS[name]
    done, calls = paste(tmp_path, ask(*objects), case, shell)
    assert (done.returncode, calls) == (1, expected.split())
    why, undo = done.stderr.splitlines()
    assert reason in why
    assert (
        undo
        == UNCORDON + ", and remove the taint kubedevice.io/make-room from n0" * (objects in (CONTESTED, JOB)) + "."
    )


@pytest.mark.parametrize(
    ("objects", "expected"),
    [(CONTESTED, "cordon create taint uncordon patch taint"), (JOB, "cordon create taint uncordon taint")],
)
def test_it_asks_for_the_new_manifests_and_goes_on(tmp_path, objects, expected):
    done, calls = paste(tmp_path, ask(*objects))
    assert (done.returncode, done.stderr, calls) == (0, "", expected.split())
    assert "\nNow create the " in done.stdout


@pytest.mark.parametrize(("grace", "status"), [(3600, 0), (None, 1)])
def test_it_waits_out_the_grace_period(tmp_path, grace, status):
    plan = ask(*in_the_way(terminationGracePeriodSeconds=grace))
    done, _ = paste(tmp_path, plan, '*name=a,*) [ "$(date)" -gt 3600 ] || echo pod/a ;;')
    assert done.returncode == status


def test_names_reach_kubectl_as_they_are(tmp_path):
    uid = "a b'; touch x; '$(touch x)`touch x`\\n"
    assert paste(tmp_path, ask(*in_the_way(meta={"uid": uid})))[0].returncode == 0
    assert json.loads((tmp_path / "body").read_text())["deleteOptions"]["preconditions"]["uid"] == uid
    assert not (tmp_path / "x").exists()
