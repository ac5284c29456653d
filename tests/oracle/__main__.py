"""Compares `plan` with upstream's allocator on random cases, or records the allocator's answers."""

import json
import sys
from collections import Counter

import click
import yaml

from tests.oracle import recorded
from tests.oracle.comparison import agrees, excuses, modelled, summaries, turns
from tests.oracle.features import COUNTED, without
from tests.oracle.generator import RELEASES, generate
from tests.oracle.upstream import Oracle


@click.group(help=__doc__)
def main():
    pass


@main.command()
@click.argument("releases", nargs=-1, type=click.Choice(RELEASES))
@click.option("--cases", default=2000, help="How many, for each release.")
@click.option("--first", default=0, help="The first seed.")
@click.option("--count-features", is_flag=True, help="Count the pods for which each feature occurs and decides.")
def compare(releases, cases, first, count_features):
    """Fails on any difference that a known defect of upstream's does not account for."""
    differences = 0
    for release in releases or RELEASES:
        counts, occurs, decides = Counter(), Counter(), Counter()
        with Oracle(release) as oracle:
            for seed in range(first, first + cases):
                for turn in turns(generate(release, seed)):
                    expected = summaries(oracle.ask(turn.question, once=not count_features))
                    if not agrees(turn, expected):
                        expected = summaries(oracle.ask(turn.question))
                    if agrees(turn, expected):
                        counts[f"agree: {turn.verdict}"] += 1
                    elif found := excuses(turn, expected):
                        counts[f"excused: {turn.verdict}, upstream {_verdict(expected)}"] += 1
                        counts.update(f"excused by {each.label}" for each in found)
                    else:
                        counts["DIFFER"] += 1
                        print(f"differs: show {release} {seed}  # {turn.pod}, {turn.verdict}", flush=True)
                    for feature, question in _variants(turn.question) if count_features else ():
                        occurs[feature] += 1
                        decides[feature] += _changes(summaries(oracle.ask(question, once=True)), expected)
        print(f"{release}: {cases} cases. Pods:")
        for name, count in sorted(counts.items()):
            print(f"  {count:5} {name}")
        for feature in sorted(occurs):
            print(f"  {occurs[feature]:5} have {feature}, which decides for {decides[feature]}")
        differences += counts["DIFFER"]
    sys.exit(differences > 0)


def _verdict(expected):
    """The pod's, from the outcomes by node."""
    if ["error"] in expected.values():
        return "error"
    return "fits" if any(" #" in each for outcomes in expected.values() for each in outcomes) else "does-not-fit"


def _variants(question):
    """The question without each feature that it has."""
    for feature in COUNTED:
        if (manifests := without(feature, question.manifests)) != question.manifests:
            yield feature, question._replace(manifests=manifests)


def _changes(answer, expected):
    """Whether some node gets a verdict or devices that it never got before."""
    return any(_devices(answer[node]).isdisjoint(_devices(expected[node])) for node in expected)


def _devices(outcomes):
    return {each.partition(" #")[0] for each in outcomes}


@main.command()
@click.argument("release", type=click.Choice(RELEASES))
@click.argument("name")
def show(release, name):
    """Prints the case of a seed or a defect as manifests, and in comments the answers that differ."""
    case = recorded.case_of(release, name)
    gates = ",".join(f"{name}={json.dumps(on)}" for name, on in case.flags.items())
    print(f"# --release {release} --feature-gates '{gates}'")
    print(yaml.safe_dump_all(json.loads(json.dumps(case.manifests)), default_flow_style=None, width=120))
    with Oracle(release) as oracle:
        for turn in turns(case):
            if not agrees(turn, summaries(answer := oracle.ask(turn.question))):
                print(f"# {turn.pod}\n#   we: {turn.node} {json.dumps(turn.outcome)}")
                print(f"#   upstream: {json.dumps(answer)}\n#   without defects: {modelled(turn.question, [])}")


@main.command()
def record():
    """Writes the oracle's answers to tests/cases/oracle."""
    for release in RELEASES:
        with Oracle(release) as oracle:
            recorded.write(release, oracle)


main()
