import subprocess
import sys
from pathlib import Path
from typing import Literal

import click
import pytest

from kubedevice.cli.options import Connection, Options, option


class Sample(Options):
    loud: bool = option("--loud")
    connection: Connection
    names: tuple[str, ...] = option("-n, --name NAME")
    file: Path | None = option("--file FILE")
    colour: Literal["red", "blue"] | None = option("--colour")


def parse(*words):
    return Sample(click.Command("sample", params=Sample.parameters()).make_context("sample", list(words)).params)


def test_a_fields_type_decides_how_its_flag_is_read():
    given = parse("--loud", "-n", "a", "--name=b", "--file=f", "--colour=red", "--context=c")
    assert (given.loud, given.names, given.file, given.colour) == (True, ("a", "b"), Path("f"), "red")
    assert (given.connection.kubeconfig, given.connection.context) == (None, "c")
    with pytest.raises(click.BadParameter, match="'red', 'blue'"):
        parse("--colour=green")


@pytest.mark.parametrize(("words", "expected"), [([], False), (["--loud"], True), (["--context=c"], True)])
def test_options_are_true_if_any_has_a_value(words, expected):
    assert bool(parse(*words)) is expected


@pytest.mark.parametrize("words", [[], ["run"], ["faults", "watch"]])
def test_help_loads_no_command(words):
    command = [sys.executable, "-X", "importtime", "-m", "kubedevice", *words, "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "kubedevice.cli.options" in done.stderr
    assert "kubedevice.cli.commands" not in done.stderr
