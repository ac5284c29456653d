"""Errors begin alike in every command."""

import json
import socket

import click
import pytest

from kubedevice.cli import kubedevice
from kubedevice.cli.program import KUBECTL_PLUGIN, KUBEDEVICE
from tests.support.command import call

PROVIDERS = "--config absent.yaml --bin-dir ."
BAD_INPUT = {
    "check": ("--driver fake -f absent.yaml", "absent.yaml: cannot read"),
    "cluster": ("-f absent.yaml", "absent.yaml: cannot read"),
    "completion": ("dash", "'dash' is not one of"),
    "credentials check": (f"{PROVIDERS} --image :", "image"),
    "credentials get": (f"{PROVIDERS} busybox", "absent.yaml"),
    "credentials records": ("absent", "absent"),
    "discover": ("--config absent.yaml", "absent.yaml"),
    "dump": ("--kubeconfig absent.yaml", "absent.yaml"),
    "faults show": ("-f absent.yaml", "absent.yaml: cannot read"),
    "faults watch": ("--kubeconfig absent.yaml", "absent.yaml"),
    "lint": ("-f absent.yaml", "absent.yaml: cannot read"),
    "manifests": ("--from absent.yaml", "absent.yaml: cannot read"),
    "plan": ("-f absent.yaml", "absent.yaml: cannot read"),
    "run": ("-f absent.yaml", "absent.yaml: cannot read"),
    "serve": ("--driver absent.py", "absent.py"),
    "usage": ("-f absent.yaml", "absent.yaml: cannot read"),
    "usage export": ("--listen nonsense", "--listen"),
    "why": ("-f absent.yaml", "absent.yaml: cannot read"),
}
READ_A_CLUSTER = ["dump", *(f"{each} --live" for each in ("plan", "why", "usage", "run", "cluster", "faults show"))]


def commands(group=kubedevice, path=()):
    for name, command in group.commands.items():
        if not isinstance(command, click.Group) or command.invoke_without_command:
            yield " ".join([*path, name]), command
        if isinstance(command, click.Group):
            yield from commands(command, (*path, name))


COMMANDS = dict(commands())


@pytest.fixture(autouse=True)
def _apart(tmp_path, monkeypatch):
    """A daemon sets up logging and signals for good, which this process must be spared."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("signal.signal", lambda *_: None)
    monkeypatch.setattr("logging.basicConfig", lambda **_: None)
    for module in ("serve", "faults_watch"):
        monkeypatch.setattr(f"kubedevice.cli.commands.{module}.start_logging", lambda *_: None)


def error_of(done):
    """The first line, after checking what all errors have in common."""
    first, *rest = done.stderr.splitlines()
    assert (done.returncode, done.stdout) == (2, "")
    assert first.startswith("error: ")
    assert all(line.startswith("  ") for line in rest)
    return first


@pytest.mark.parametrize("name", [KUBEDEVICE, KUBECTL_PLUGIN])
@pytest.mark.parametrize("command", COMMANDS)
def test_bad_usage(capsys, command, name):
    done = call(capsys, *command.split(), "--nonsense", name=name)
    assert error_of(done).startswith("error: no such option")
    assert done.stderr.endswith(f"\n  see `{name} {command} --help`\n")


@pytest.mark.parametrize("command", COMMANDS)
def test_bad_input(capsys, command):
    words, cause = BAD_INPUT[command]
    done = call(capsys, *command.split(), *words.split())
    assert cause in error_of(done)
    assert "Traceback" not in done.stderr


@pytest.mark.parametrize("command", READ_A_CLUSTER)
def test_a_cluster_that_does_not_answer(capsys, command, tmp_path):
    with socket.socket() as unheard:
        unheard.bind(("127.0.0.1", 0))
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{unheard.getsockname()[1]}"}}],
            "users": [{"name": "c", "user": {}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        done = call(capsys, *command.split(), "--kubeconfig", "config")
    assert error_of(done).startswith("error: cannot read the cluster")


@pytest.mark.parametrize("command", COMMANDS)
def test_a_bug_is_no_verdict(capsys, monkeypatch, command):
    monkeypatch.setattr(COMMANDS[command], "parse_args", lambda *_: 1 / 0)
    done = call(capsys, *command.split())
    assert error_of(done).startswith("error: unexpected ZeroDivisionError")
    assert "Traceback" in done.stderr


def test_an_unknown_command(capsys):
    assert error_of(call(capsys, "wyh")).startswith("error: no such command")
