"""Situations rebuilt from public bug reports.

Each file begins with comments. The first says what it shows, and whether a real component confirmed that. `run` is the
command and `exit` its status. `says` and `never` are patterns for its output, and `placed` counts the pods that fit.
"""

import json
import re
import shlex
from pathlib import Path

import pytest

REPORTS = sorted((Path(__file__).with_name("cases") / "reports").glob("*/*.yaml"))


@pytest.mark.parametrize("path", REPORTS, ids=lambda each: f"{each.parent.name}/{each.stem}")
def test_the_answer_is_the_expected_one(shell, path):
    text = path.read_text()

    def stated(key):
        return re.findall(rf"^# {key}: (.*)$", text, re.MULTILINE)

    [command], [status] = stated("run"), stated("exit")
    arguments = *shlex.split(command), "-f", shell.write("input.yaml", text)
    done = shell(*arguments)
    printed = done.stdout + done.stderr
    assert done.returncode == int(status), printed
    for pattern in stated("says"):
        assert re.search(pattern, printed, re.IGNORECASE), printed
    for pattern in stated("never"):
        assert not re.search(pattern, printed, re.IGNORECASE), printed
    for placed in stated("placed"):
        pods = json.loads(shell(*arguments, "-o", "json").stdout)["pods"]
        assert sum(pod["verdict"] == "fits" for pod in pods) == int(placed)
