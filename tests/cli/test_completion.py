import os
import subprocess
import sys
from pathlib import Path

import pytest

from kubedevice.cli import kubedevice
from kubedevice.cli.completion import kubectl_completions
from tests.support.command import call


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("wh", ["why", ":4"]),
        ("faults ", ["show", "watch", ":4"]),
        ("why --no-", ["--no-live", ":4"]),
        ("-n team why --con", ["--context", ":4"]),
        ("plan -o ", ["text", "json", "yaml", "html", ":4"]),
        ("plan --output=j", ["json", ":4"]),
        ("lint --ignore empty,unren", ["empty,unrendered", ":4"]),
        ("plan -f ", [":0"]),
        ("why --kubeconfig ", [":0"]),
        ("serve --cdi-dir ", [":16"]),
        ("run --driver f", ["fake", ":4"]),
        ("run --driver ./", [":0"]),
        ("why --budget nonsense -n ", [":4"]),
    ],
)
def test_what_kubectl_is_told(line, expected):
    assert [each.partition("\t")[0] for each in kubectl_completions(kubedevice, line.split(" "))] == expected


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish"])
def test_each_shell_has_a_script(capsys, shell):
    assert f"_KUBEDEVICE_COMPLETE={shell}_complete" in call(capsys, "completion", shell).stdout


def test_bash_completes_without_loading_a_command():
    script = """
        eval "$(kubedevice completion bash)"
        COMP_WORDS=(kubedevice plan --he) COMP_CWORD=2
        PYTHONPROFILEIMPORTTIME=1 _kubedevice_completion kubedevice
        echo "${COMPREPLY[@]}"
    """
    path = {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(["bash", "-c", script], env=os.environ | path, capture_output=True, text=True, check=True)
    assert done.stdout == "--headroom --help\n"
    assert "kubedevice.cli.options" in done.stderr
    assert not any(each in done.stderr for each in ("kubedevice.cli.commands", "msgspec", "asyncio"))
