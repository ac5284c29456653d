"""Tells which files of a Helm chart are manifests as they stand, and which template made a rendered one."""

import os
import re
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

from kubedevice.manifests.files import SUFFIXES

CHART_FILE = "Chart.yaml"
_SOURCE = "# Source: "
_OWN_FILE = re.compile(r"Chart\.yaml|requirements\.yaml|(.*[-_.])?values.*\.(ya?ml|json)")


def sources_by_line(rendered: str) -> list[tuple[int, str]]:
    """In the output of `helm template`, the line where each document starts, and the template that made it or ""."""
    pairs = enumerate(pairwise(rendered.split("\n")), start=1)
    return [
        (number, following.removeprefix(_SOURCE) if following.startswith(_SOURCE) else "")
        for number, (line, following) in pairs
        if line == "---"
    ]


def is_own_file(path: Path, chart: Path) -> bool:
    """Whether it describes the chart or holds its values, which may look like a manifest."""
    if path.parent == chart:
        return bool(_OWN_FILE.fullmatch(path.name))
    return path.parent in (chart / "ci", chart / "values")


def is_template(path: Path, text: str, chart: Path) -> bool:
    """Helm renders what is in `templates` before it parses it, so even an action in a comment or a string counts."""
    return "{{" in text and path.is_relative_to(chart / "templates")


def has_templates(chart: Path) -> bool:
    """Whether any of its files needs rendering, or cannot be read."""
    try:
        return any(b"{{" in each.read_bytes() for each in _in_templates(chart))
    except OSError:
        return True


def _in_templates(chart: Path) -> Iterator[Path]:
    """The files that become manifests, which helpers and notes do not."""
    return (each for each in (chart / "templates").rglob("[!_.]*") if os.path.isfile(each) and each.name != "NOTES.txt")


def has_unseen_parts(chart: Path, chart_text: str) -> bool:
    """Whether it renders more than its YAML and JSON files: dependencies, or templates with other suffixes."""
    return (
        bool(re.search(r"^dependencies:(?!\s*\[\s*\])", chart_text, re.MULTILINE))
        or (chart / "requirements.yaml").exists()
        or any((chart / "charts").glob("*.tgz"))
        or any(each.suffix.lower() not in SUFFIXES for each in _in_templates(chart))
    )
