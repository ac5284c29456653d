"""`kubedevice run`."""

import re
from typing import Any

import click

from kubedevice.cli import drivers, options


@click.command()
@options.sources
@drivers.options
@options.release
@options.budget
@options.output
def run(api: Any, timeout: float, release: str, budget: int | None, output: str, **rest: Any) -> int:
    """Take pods to prepared containers on an embedded cluster.

    Shows each pod's node and devices, and what each container gets, then unprepares everything. The pods'
    commands are not executed, but a driver really prepares its devices. A stand-in serves slices in the input
    whose driver is not running.
    """
    from kubedevice.cli.interruption import interruptible, run_until_interrupted

    with interruptible(), drivers.launched(rest) as runners:
        # The drivers load while we do.
        from kubedevice.allocator.search import DEFAULT_BUDGET
        from kubedevice.cli.loading import gather_inputs
        from kubedevice.cli.report import report
        from kubedevice.cli.terminal import log_as_warnings, warn
        from kubedevice.model.features import parse_release
        from kubedevice.placement.scenario import DEFAULT_NODE
        from kubedevice.questions.answers import Plan, PodPlan

        inputs = gather_inputs(**rest)
        inputs.refuse_gaps()
        scenario = inputs.scenario(parse_release(release), [DEFAULT_NODE] if runners else [])
        for warning in scenario.warnings:
            warn(warning)
        from kubedevice.cluster.embedded import Options
        from kubedevice.cluster.run import run_pods

        log_as_warnings()
        settings = Options(timeout=timeout, budget=budget or DEFAULT_BUDGET)
        results = run_until_interrupted(
            drivers.once_loaded(runners, timeout, lambda: run_pods(scenario, runners, api, settings, warn))
        )
    if not runners and any(re.search(r"device class \S+ does not exist", each.message) for each, _ in results.values()):
        warn("a device class is missing and no driver runs: each --driver, such as `--driver fake`, brings its own")
    plan = Plan(tuple(PodPlan.of(pod.key, results[pod.key][0]) for pod in scenario.pods))
    return report(plan, output, {key: containers for key, (_, containers) in results.items()})
