import os
import subprocess
import sys

import pytest

from tests.support.command import EXAMPLES

PLAN = ["plan", "-f", EXAMPLES / "gpu-nodes.yaml", "-f", EXAMPLES / "gpu-pods.yaml"]


def writing_to(descriptor, arguments):
    command = [sys.executable, "-m", "kubedevice", *arguments]
    done = subprocess.run(command, stdout=descriptor, stderr=subprocess.PIPE, text=True, check=False)
    os.close(descriptor)
    return done.returncode, done.stderr


@pytest.mark.parametrize("arguments", [PLAN, ["--help"]])
def test_a_full_disk_is_one_line(arguments):
    expected = 2, "error: input or output failed: No space left on device\n"
    assert writing_to(os.open("/dev/full", os.O_WRONLY), arguments) == expected


@pytest.mark.parametrize("output", ["text", "json"])
def test_a_closed_pipe_is_silent(output):
    reader, writer = os.pipe()
    os.close(reader)
    assert writing_to(writer, [*PLAN, "-o", output]) == (141, "")
