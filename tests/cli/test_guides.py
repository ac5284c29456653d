import re

import pytest
from click.testing import CliRunner

from kubedevice.cli import kubedevice
from tests.support.command import EXAMPLES

GUIDES = "".join((EXAMPLES.parent / f"docs/guide/{each}.md").read_text() for each in ("jobs", "fleet"))


@pytest.mark.parametrize(
    ("command", "shown"), re.findall(r"```console\n\$ kubedevice (.*?)\n(.*?)```", GUIDES, re.DOTALL)
)
def test_each_command_prints_what_the_guide_shows(command, shown, tmp_path, monkeypatch):
    # It stands in for JobSet's example, with that one's name and size.
    ours = (EXAMPLES / "training-job.yaml").read_text()
    (tmp_path / "gpu-training.yaml").write_text(ours.replace(": 8", ": 2").replace("train\n", "pytorch-gpu\n"))
    (tmp_path / "examples").symlink_to(EXAMPLES)
    monkeypatch.chdir(tmp_path)
    printed = CliRunner().invoke(kubedevice, command.split()).stdout
    assert re.fullmatch(".*".join(map(re.escape, shown.split("…\n"))), printed, re.DOTALL), printed
