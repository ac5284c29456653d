import json
import subprocess
import sys

import pytest

PROGRAM = """
import logging, sys
from kubedevice.system.telemetry.logs import start_logging
start_logging(*sys.argv[1:], sys.stdout)
logging.getLogger("grpc").info("library")
logging.debug("debug")
logging.warning("a\\nforged \\x1b[31m\\udcff line")
logging.error("failed", exc_info=ValueError("cause"))
"""


def logged(level, format):
    command = [sys.executable, "-c", PROGRAM, level, format]
    return subprocess.run(command, capture_output=True, check=True).stdout.decode().splitlines()


@pytest.mark.parametrize(
    ("level", "levels"),
    [("all", "info debug warn error"), ("debug", "debug warn error"), ("warn", "warn error"), ("none", "")],
)
def test_levels(level, levels):
    assert [json.loads(line)["level"] for line in logged(level, "json")] == levels.split()


def test_json_keeps_any_text_on_one_line():
    warning, error = map(json.loads, logged("info", "json"))
    assert warning["msg"] == "a\nforged \x1b[31m\udcff line"
    assert error["exception"] == "ValueError: cause"


def test_text_cannot_forge_a_line():
    assert logged("info", "text")[1] == r"  forged \x1b[31m\udcff line"
