"""`kubedevice run`."""

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import drivers, kubelet, options

if TYPE_CHECKING:
    from kubedevice.credentials.pulling import Decision
    from kubedevice.scheduling.outcome import Outcome


@click.command()
@options.sources
@drivers.options
@kubelet.config
@kubelet.providers
@options.release
@options.budget
@options.output
def run(
    api: Any, timeout: float, kubelet_config: Path | None, release: str, budget: int | None, output: str, **rest: Any
) -> int:
    """Take pods to prepared containers on an embedded cluster.

    Shows each pod's node and devices, and what each container gets, then unprepares everything. The pods'
    commands are not executed, but a driver really prepares its devices. A stand-in serves slices in the input
    whose driver is not running.
    """
    from kubedevice.cli.signals import interruptible, run_until_interrupted

    providers = kubelet.provider_paths(rest)
    with interruptible(), kubelet.configured(kubelet_config, release) as config, drivers.launched(rest) as runners:
        # The drivers load while we do.
        from kubedevice.allocator import DEFAULT_BUDGET
        from kubedevice.analysis.answers import Plan, PodPlan
        from kubedevice.cli.loading import gather_inputs
        from kubedevice.cli.render.plan import report
        from kubedevice.cli.render.terminal import log_as_warnings, warn
        from kubedevice.model.releases import parse_release
        from kubedevice.simulation.scenario import DEFAULT_NODE

        inputs = gather_inputs(**rest)
        inputs.refuse_gaps()
        scenario = inputs.scenario(parse_release(release), [DEFAULT_NODE] if runners else [])
        for warning in scenario.warnings:
            warn(warning)
        puller = kubelet.puller(config, providers, inputs, parse_release(release))
        from kubedevice.cluster.embedded import Options
        from kubedevice.cluster.run import run_pods

        log_as_warnings()
        settings = Options(
            timeout=timeout,
            budget=budget or DEFAULT_BUDGET,
            kubelet_gates_off=config.gates_off if config else frozenset(),
        )
        results = run_until_interrupted(
            drivers.once_loaded(runners, timeout, lambda: run_pods(scenario, runners, api, settings, warn))
        )
    if not runners and any(re.search(r"device class \S+ does not exist", each.message) for each, _ in results.values()):
        warn("a device class is missing and no driver runs: each --driver, such as `--driver fake`, brings its own")
    started = [(pod, results[pod.key][0].node or "") for pod in scenario.turns() if results[pod.key][1]]
    pulls = run_until_interrupted(puller.decide(started)) if puller else {}
    outcomes = {key: _after_pulling(outcome, pulls.get(key, {})) for key, (outcome, _) in results.items()}
    plan = Plan(tuple(PodPlan.of(pod.key, outcomes[pod.key]) for pod in scenario.pods))
    return report(plan, output, {key: containers for key, (_, containers) in results.items()}, pulls)


def _after_pulling(outcome: "Outcome", decisions: "dict[str, Decision]") -> "Outcome":
    from kubedevice.scheduling.outcome import Verdict

    errors = [f"the container {name} has no image: {each.error}" for name, each in decisions.items() if each.error]
    message = "\n".join(filter(None, (outcome.message, *errors)))
    return replace(outcome, verdict=Verdict.ERROR, message=message) if errors else outcome
