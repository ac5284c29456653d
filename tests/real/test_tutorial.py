"""Follows docs/guide/tutorial.md. Run it inside tools/realcluster."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.image import import_image

pytestmark = pytest.mark.real

TUTORIAL = Path(__file__).parents[2] / "docs" / "guide" / "tutorial.md"


def test_every_block_works(tmp_path):
    import_image()
    text = TUTORIAL.read_text().replace("image: busybox", "image: localhost/busybox:test")
    text = text.replace("/tmp/scratch", str(tmp_path / "deployed"))
    for name, content in re.findall(r"Save this as `(\S+)`.*?```\w+\n(.*?)```", text, re.DOTALL):
        (tmp_path / name).write_text(content)
    script = "".join(re.findall(r"```sh\n(.*?)```", text, re.DOTALL))
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    done = subprocess.run(
        ["bash", "-exc", script], cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True, timeout=240
    )
    assert done.returncode == 0, done.stdout
    assert "1 passed" in done.stdout
    assert "hello from slot-0" in done.stdout
    assert "deployed in slot-0" in done.stdout
    assert not list((tmp_path / "slots").iterdir())
    assert not list((tmp_path / "deployed").iterdir())
