"""`kubedevice run`."""

import click

from kubedevice.cli import options


@click.command()
@options.files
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
    metavar="SECONDS",
    help="How long a driver may take over any one step.  [default: 45, as for a kubelet]",
)
@options.namespace
@options.output
def run(
    files: tuple[str, ...], specs: tuple[str, ...], pairs: tuple[str, ...], timeout: float, namespace: str, output: str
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
        drivers = [stack.enter_context(DriverProcess(spec, parse_options(pairs), len(specs) == 1)) for spec in specs]
        # The drivers load while we do.
        from kubedevice.cli.loading import load_scenario
        from kubedevice.cli.report import PodReport, report
        from kubedevice.cli.terminal import log_as_warnings, warn
        from kubedevice.placement.scenario import DEFAULT_NODE

        scenario = load_scenario(files, namespace, [DEFAULT_NODE] if drivers else [])
        from kubedevice.cluster.run import run_pods

        log_as_warnings()
        results = run_until_interrupted(run_pods(scenario, drivers, timeout, warn))
    return report([PodReport(pod, *results[pod.key]) for pod in scenario.pods], output)
