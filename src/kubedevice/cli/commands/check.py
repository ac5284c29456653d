"""`kubedevice check`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import click

from kubedevice.cli import drivers, kubelet, options
from kubedevice.cli.render.terminal import show

if TYPE_CHECKING:
    from kubedevice.conformance.claims import UserObjects
    from kubedevice.conformance.rule import Result, Rule

_COLOURS = {"pass": "green", "fail": "red", "warn": "yellow", "skip": None}


@click.command()
@click.option("--driver", "spec", metavar="DRIVER", help="fake, nvidia, a .yaml or .py file, or module:Class.")
@click.option("--driver-option", "pairs", multiple=True, metavar="KEY=VALUE", help="For the driver's constructor.")
@click.option(
    "--driver-command",
    "command",
    metavar="'PROGRAM ARGS'",
    help="A driver in any language. It gets KUBECONFIG and NODE_NAME, and {kubeconfig}, {node}, {registry}, "
    "{plugins}, {device_plugins} and {cdi} are filled in.",
)
@click.option(
    "--standard-paths", is_flag=True, help="Use /var/lib/kubelet and /var/run/cdi, in a private mount namespace."
)
@options.files
@click.option("--only", multiple=True, metavar="RULE,...", help="Judge only these.")
@click.option("--skip", multiple=True, metavar="RULE,...", help="Leave these out.")
@click.option("--expect-fail", multiple=True, metavar="RULE,...", help="Their failures do not count.")
@click.option("--list", "lists", is_flag=True, help="Show the rules, and run nothing.")
@drivers.timeout
@kubelet.config
@click.option("--junit", type=click.Path(dir_okay=False, path_type=Path), metavar="FILE", help="Also write JUnit XML.")
@options.output
def check(
    spec: str | None,
    pairs: tuple[str, ...],
    command: str | None,
    standard_paths: bool,
    files: tuple[str, ...],
    only: tuple[str, ...],
    skip: tuple[str, ...],
    expect_fail: tuple[str, ...],
    lists: bool,
    timeout: float,
    kubelet_config: Path | None,
    junit: Path | None,
    output: str,
) -> int:
    """Judge a driver by the rules that a kubelet holds it to.

    Starts the driver, makes claims from its devices, and kills, restarts and reboots around it. -f adds claims,
    classes and config of your own. The driver really prepares its devices: use a machine where none is in use.
    """
    if lists:
        return _list_rules(output)
    if (spec is None) == (command is None):
        raise click.UsageError("give either --driver or --driver-command")
    if pairs and spec is None:
        raise click.UsageError("--driver-option needs --driver")
    if standard_paths:
        from kubedevice.conformance.disk import enter_private_node

        enter_private_node()

    from kubedevice.cli.render.formats import show_document
    from kubedevice.cli.signals import run_until_interrupted
    from kubedevice.cluster.runners.command import split_command
    from kubedevice.conformance import suite
    from kubedevice.conformance.fake_kubelet import Timeouts
    from kubedevice.conformance.harness import DriverUnderTest
    from kubedevice.conformance.rules import RULES

    chosen = (suite.rule_names("--only", only) or RULES.keys()) - suite.rule_names("--skip", skip)
    expected = suite.rule_names("--expect-fail", expect_fail)
    if not chosen:
        raise click.UsageError("--skip leaves no rule to judge")
    config = click.get_current_context().with_resource(kubelet.configured(kubelet_config, "1.34"))
    words = split_command(command or "") if spec is None else _serve_command(spec, pairs)
    tested = DriverUnderTest(words, spec is not None, standard_paths, _extras(files, spec, pairs))
    gates_off = config.gates_off if config else frozenset()
    if junit:
        junit.write_bytes(b"")  # better to fail now, and an interrupted run leaves no old report
    try:
        results = run_until_interrupted(
            suite.check(tested, Timeouts(step=timeout, start=timeout), chosen, expected, _show_progress, gates_off)
        )
    finally:
        _show_progress(None)
    if junit:
        junit.write_bytes(suite.junit(results))
    if output == "text":
        _show_results(results)
    else:
        show_document(suite.document(results), output)
    return 0 if suite.is_success(results) else 1


def _serve_command(spec: str, pairs: Sequence[str]) -> list[str]:
    return [
        *(sys.executable, "-P", "-m", "kubedevice", "serve", f"--driver={spec}", "--api=both"),
        *("--cdi-dir={cdi}", "--plugin-directory={device_plugins}"),
        *(f"--driver-option={each}" for each in pairs),
    ]


def _extras(files: Sequence[str], spec: str | None, pairs: Sequence[str]) -> "UserObjects":
    from kubedevice.analysis.inputs import gather
    from kubedevice.conformance.claims import UserObjects, device_class
    from kubedevice.drivers.loading import device_classes, load_driver
    from kubedevice.drivers.options import parse_options
    from kubedevice.manifests.files import read_files
    from kubedevice.model.problems import InputError

    if not files:
        return UserObjects()
    objects = [each.object for each in gather(read_files(files), None, None).written()]
    if UserObjects.among(objects) == UserObjects.among([]):
        raise InputError("the input has no claim, claim template, device class or slice")
    own = {} if spec is None else device_classes(spec, load_driver(spec, parse_options(pairs)))
    return UserObjects.among([*(device_class(*each) for each in own.items()), *objects])


def _show_progress(rule: "Rule | None") -> None:
    if sys.stderr.isatty():
        click.echo(f"\r\x1b[K{f'checking {rule.name}' if rule else ''}", err=True, nl=False)


def _show_results(results: "Sequence[Result]") -> None:
    from kubedevice.conformance import suite

    width = max(len(each.rule.name) for each in results)
    for each in results:
        first, *rest = suite.message(each).split("\n")
        show(f"{click.style(each.outcome, fg=_COLOURS[each.outcome])}  {each.rule.name:{width}}  {first}")
        for line in rest:
            show(f"      {line}")
    show(f"\n{suite.tally(results)}")


def _list_rules(output: str) -> int:
    from kubedevice.cli.render.formats import show_document
    from kubedevice.conformance.rules import RULES

    if output == "text":
        width = max(map(len, RULES))
        for each in RULES.values():
            show(f"{each.name:{width}}  {each.requirement}{' (advice)' * each.is_advice}")
    else:
        rules = [{"name": it.name, "requirement": it.requirement, "advice": it.is_advice} for it in RULES.values()]
        show_document({"rules": rules}, output)
    return 0
