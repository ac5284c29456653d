"""`kubedevice run`."""

import math
import re
from typing import Any

import click

from kubedevice.cli import options


def _a_number(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("nan is not a number of seconds")
    return value


@click.command()
@options.sources
@click.option(
    "--driver",
    "specs",
    multiple=True,
    metavar="DRIVER",
    help="fake, a .py file, or module:Class, to run on node-1. Repeat it for more.",
)
@click.option(
    "--driver-option", "pairs", multiple=True, metavar="KEY=VALUE", help="For each driver whose constructor takes it."
)
@click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=45.0,
    callback=_a_number,
    metavar="SECONDS",
    help="How long a driver may take over any one step.  [default: 45, as for a kubelet]",
)
@click.option(
    "--log-level",
    type=click.Choice(["debug", "info", "warning", "error"]),
    default="warning",
    show_default=True,
    help="For the drivers' logging. debug adds their tracebacks.",
)
@options.release
@options.budget
@options.output
def run(
    specs: tuple[str, ...],
    pairs: tuple[str, ...],
    timeout: float,
    log_level: str,
    release: str,
    budget: int | None,
    output: str,
    **sources: Any,
) -> int:
    """Take pods to prepared containers on an embedded cluster.

    Shows each pod's node and devices, and what each container gets, then unprepares everything. The pods'
    commands are not executed, but a driver really prepares its devices. A stand-in serves slices in the input
    whose driver is not running.
    """
    from contextlib import ExitStack

    from kubedevice.cli.interruption import interruptible, run_until_interrupted
    from kubedevice.cluster.driver_process import DriverProcess
    from kubedevice.drivers.options import parse_options

    if pairs and not specs:
        raise click.UsageError("--driver-option needs a --driver")
    with interruptible(), ExitStack() as stack:
        drivers = [
            stack.enter_context(DriverProcess(spec, parse_options(pairs), len(specs) == 1, log_level)) for spec in specs
        ]
        # The drivers load while we do.
        from kubedevice.allocator.search import DEFAULT_BUDGET
        from kubedevice.cli.loading import gather_inputs
        from kubedevice.cli.report import report
        from kubedevice.cli.terminal import log_as_warnings, warn
        from kubedevice.model.features import parse_release
        from kubedevice.placement.scenario import DEFAULT_NODE
        from kubedevice.questions.answers import Plan, PodPlan

        inputs = gather_inputs(**sources)
        inputs.refuse_gaps()
        scenario = inputs.scenario(parse_release(release), [DEFAULT_NODE] if drivers else [])
        for warning in scenario.warnings:
            warn(warning)
        from kubedevice.cluster.run import run_pods

        log_as_warnings()
        results = run_until_interrupted(run_pods(scenario, drivers, timeout, warn, budget or DEFAULT_BUDGET))
    if not specs and any(re.search(r"device class \S+ does not exist", each.message) for each, _ in results.values()):
        warn("a device class is missing and no driver runs: each --driver, such as `--driver fake`, brings its own")
    plan = Plan(tuple(PodPlan.of(pod.key, results[pod.key][0]) for pod in scenario.pods))
    return report(plan, output, {key: containers for key, (_, containers) in results.items()})
