import json
import os
import pty

import pytest

from kubedevice.cli import render
from tests.simulation.why.cases import CASES, wanting
from tests.support.manifests import A, claim, device, device_class, gpus, node, pod, resource_slice, template, wish
from tests.support.waiting import eventually_sync

STUCK = [*CASES["held devices"].objects, pod("fine"), pod("far", meta={"namespace": "lab"})]


def test_json_has_reasons_for_each_pod(shell):
    pods = shell.pods("why", "-f", shell.manifests(*STUCK))
    assert [bool(each["reasons"]) for each in pods.values()] == [True, False, False]
    assert pods["p"]["reasons"][0].keys() == {"code", "message", "nodes", "fixes", "details"}


@pytest.mark.parametrize(
    ("arguments", "status", "says"),
    [
        (["p"], 1, "fix: in request r0, ask for 1 device, not 2"),
        (["pod/fine"], 0, "default/fine: fits on node-1"),
        (["far"], 0, "lab/far: fits"),
        (["lab/far"], 0, "lab/far: fits"),
        (["far", "-n", "default"], 2, "there is one in the namespace lab"),
        (["fien"], 2, 'did you mean "default/fine"?'),
        (["p", "--add-nodes", "node-1=1"], 0, "fits on node-1-copy-1"),
        (["--add-nodes", "node-1"], 2, "NODE=N"),
        (["--context", "x"], 2, "need --live"),
    ],
)
def test_arguments(shell, arguments, status, says):
    done = shell("why", "-f", shell.manifests(*STUCK), *arguments)
    assert done.returncode == status
    assert says in done.stdout + done.stderr


def test_a_thousand_different_nodes_fit_on_one_screen(shell):
    names = [f"n{i}" for i in range(1000)]
    nodes = [
        node(name, taints=[{"key": f"t{i}", "effect": "NoSchedule"}] * (i % 3 == 0)) for i, name in enumerate(names)
    ]
    slices = [resource_slice(gpus(1 + i % 4, size=i), name) for i, name in enumerate(names)]
    pods = [pod(f"p{i}", templates=["t"]) for i in range(50)]
    wanted = template("t", wish(2, f"{A}.size % 3 == 0"))
    done = shell("why", "-f", shell.manifests(*nodes, *slices, device_class(), wanted, *pods))
    assert "default/p0, default/p1, default/p2 and 47 more: does not fit" in done.stdout
    assert len(done.stdout.splitlines()) <= 30


def test_text_from_the_cluster_stays_text(shell):
    objects = wanting([device("gpu-0", {"model": "\x1b[2J\u202e"})], wish(where=f'{A}.model == "\\x1b[31m"'))
    shown = shell("why", "-f", shell.manifests(*objects)).stdout
    assert "devices have" in shown
    assert not {"\x1b", "\u202e"} & set(shown)


def test_lint(shell):
    broken = shell.manifests(claim("c", wish(-1)), pod("p", ["d"]))
    done = shell("lint", "-f", broken)
    assert (done.returncode, done.stdout.count("input.json:"), done.stdout.splitlines()[-1]) == (1, 2, "2 findings")
    assert len(json.loads(shell("lint", "-f", broken, "-o", "json").stdout)["findings"]) == 2
    assert shell("lint", "-f", shell.manifests(claim("c", wish()))).returncode == 0
    assert shell("lint", "-f", "absent.yaml").returncode == 2


def test_the_progress_bar_appears_on_a_terminal_and_is_wiped(monkeypatch):
    ours, theirs = pty.openpty()
    os.set_blocking(ours, False)
    monkeypatch.setattr(render, "_QUIET_SECONDS", 0)
    seen = bytearray()

    def shows(text):
        try:
            seen.extend(os.read(ours, 4096))
        except BlockingIOError:
            return False
        return text(seen)

    with open(theirs, "w") as terminal, open(ours):
        monkeypatch.setattr("sys.stderr", terminal)
        with render.progress_bar() as update:
            update("placing pods", 5, 10)
            eventually_sync(lambda: shows(lambda seen: b"placing pods [############------------] 5/10" in seen))
        eventually_sync(lambda: shows(lambda seen: seen.endswith(b"\r\x1b[K")))
