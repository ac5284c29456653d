"""The rules for a Controller, against careless ones and a sound one."""

import asyncio
import json
import sys

import pytest

from kubedevice.conformance.fake_kubelet import Timeouts
from kubedevice.conformance.harness import DriverUnderTest
from kubedevice.conformance.probe import Parts, parts_of
from kubedevice.conformance.rule import Stage
from kubedevice.conformance.rules import RULES
from kubedevice.conformance.suite import check
from tests.support.array import CONTROLLER, DRIVER, array
from tests.support.command import EXAMPLES

OURS = [name for name, each in RULES.items() if each.stage is Stage.CONTROLLER]
# It knows its attachments only from memory, numbers them anew, and holds a lock file meanwhile.
FORGETFUL = {
    "bind": "open('lock', 'x'); time.sleep(0.8); os.remove('lock'); self.at = time.time_ns(); return {'lun': self.at}",
    "unbind": "del self.at",
}
# Pools are published one by one, and the node reaches only the last.
FAR = '*(Pool(f"far-{{i}}", [Device("far")], nodes=Nodes(names=["far"])) for i in range(60))'
AFTER_OTHER_POOLS = CONTROLLER.replace("return [Pool", f"return [{FAR}, Pool")
DEFECTS = {
    "forgetful": (
        FORGETFUL,
        {
            "bind-repeatable": "bind() returned lun=",
            "unbind-repeatable": "unbinding disk-0 a second time failed: unbind() raised AttributeError",
            "unbind-without-bind": "unbinding disk-0 before any bind failed",
            "unbind-after-restart": "unbinding disk-0 after a restart failed",
            "crash-while-binding": "again after a kill halfway through failed: bind() raised FileExistsError",
        },
    ),
    "renames its pool": (
        {"source": CONTROLLER.replace('"shelf"', 'f"shelf-{{os.getpid()}}"')},
        {"publishes-pools": "/disk-0 is no longer published"},
    ),
    "cannot bind": (
        {"bind": "1 / 0", "nodes": "Nodes(labels='rack in (a,b),fast')", "source": AFTER_OTHER_POOLS},
        {"bind-and-unbind": "binding disk-0 failed: bind() raised ZeroDivisionError"},
    ),
}


@pytest.mark.parametrize(("lines", "failures"), DEFECTS.values(), ids=DEFECTS)
def test_a_planted_defect_is_found(tmp_path, monkeypatch, caplog, lines, failures):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(Timeouts, "brief", 0.3)
    file = array(tmp_path, **{"source": CONTROLLER} | lines)
    command = [sys.executable, "-P", "-m", "kubedevice", "serve", f"--driver={file}", "--controller", "--instance=it"]
    results = asyncio.run(check(DriverUnderTest([], controller=command), Timeouts(), failures))
    assert {it.rule.name: (it.outcome, failures[it.rule.name] in it.summary or it.summary) for it in results} == (
        dict.fromkeys(failures, ("fail", True))
    )
    assert ("shelf/disk-0 may still be attached" in caplog.text) == (lines is FORGETFUL)


def test_every_rule_has_a_defect():
    assert {rule for _, failures in DEFECTS.values() for rule in failures} == set(OURS)


def test_the_example_passes_and_leaves_nothing_attached(shell):
    chosen = [*OURS, "devices-match", "lists-devices"]
    example = "--driver", EXAMPLES / "fabric.py", "--driver-option=fabric=fabric"
    done = shell("check", *example, "--only", ",".join(chosen), "-o", "json")
    outcomes = {each["name"]: each["outcome"] for each in json.loads(done.stdout)["rules"]}
    skipped = dict.fromkeys(("lists-devices", "crash-while-binding"), "skip")
    assert outcomes == dict.fromkeys(chosen, "pass") | skipped, done.stdout
    assert (list((shell.directory / "fabric").iterdir()), shell.left_behind()) == ([], [])


@pytest.mark.parametrize(
    ("source", "parts"),
    [
        (CONTROLLER, Parts(False, True, False)),
        (CONTROLLER + DRIVER + "    def discover(self): return []", Parts(True, True, True)),
        ("1 / 0", Parts()),
    ],
)
def test_the_parts_of_a_file(tmp_path, source, parts):
    assert parts_of(str(array(tmp_path, source)), 30) == parts
