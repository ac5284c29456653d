"""The oracle's answers as the project stores them: a file for each release, and a line for each case.

A line has the case's name, a checksum of its manifests and gates, and for each pod the outcomes by node.
"""

import json
from pathlib import Path

from tests.oracle.comparison import checksum, summaries, turns
from tests.oracle.generator import generate
from tests.oracle.minimal_cases import MINIMAL_CASES

FOLDER = Path(__file__).parents[1] / "cases" / "oracle"
SEEDS = [str(each) for each in range(80)]


def case_of(release, name):
    """The name is a seed, or the label of a defect."""
    return generate(release, int(name)) if name.isdigit() else MINIMAL_CASES[name].case(release)


def write(release, oracle):
    FOLDER.mkdir(exist_ok=True)
    with (FOLDER / f"{release}.jsonl").open("w") as file:
        for name in [*SEEDS, *(name for name, each in MINIMAL_CASES.items() if each.first_release <= release)]:
            case = case_of(release, name)
            pods = [summaries(oracle.ask(turn.question)) for turn in turns(case)]
            print(json.dumps([name, checksum(case), pods], separators=(",", ":")), file=file)


def read(release):
    """By name, each case's checksum and outcomes."""
    lines = (FOLDER / f"{release}.jsonl").read_text().splitlines()
    return {name: rest for name, *rest in map(json.loads, lines)}
