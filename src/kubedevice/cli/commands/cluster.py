"""`kubedevice cluster`."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from kubedevice.cli import drivers, kubelet, options

if TYPE_CHECKING:
    from kubedevice.cluster.contents import Dump
    from kubedevice.cluster.embedded import Cluster
    from kubedevice.model.releases import Release
    from kubedevice.simulation.scenario import Scenario

_MOST_NODES = 500


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("command", nargs=-1, metavar="[-- COMMAND...]")
@click.option("--data", type=click.Path(file_okay=False, path_type=Path), metavar="DIR", help="Keep the cluster there.")
@click.option(
    "--nodes",
    type=click.IntRange(0, _MOST_NODES),
    metavar="N",
    help="node-1 to node-N, each running the drivers.  [default: 1, or 0 for a dump without drivers]",
)
@drivers.options
@options.sources
@click.option(
    "--release", default="1.34", show_default=True, metavar="VERSION", help="The Kubernetes to be, 1.30 to 1.34."
)
@click.option("--feature-gates", multiple=True, metavar="NAME=BOOL,...", help="As in Kubernetes.")
@click.option("--runtime-config", multiple=True, metavar="API=BOOL,...", help="As in Kubernetes.")
@kubelet.config
@click.option("--port", type=click.IntRange(0, 65535), default=0, metavar="PORT", help="On loopback.  [default: any]")
@options.budget
def cluster(
    command: tuple[str, ...],
    data: Path | None,
    nodes: int | None,
    api: Any,
    timeout: float,
    release: str,
    feature_gates: tuple[str, ...],
    runtime_config: tuple[str, ...],
    kubelet_config: Path | None,
    port: int,
    budget: int | None,
    **rest: Any,
) -> int:
    """Run a DRA cluster for kubectl, with no Docker, root or GPU.

    It prints the path of its kubeconfig, and runs until Ctrl-C. Given a command, it runs that with KUBECONFIG set,
    and exits with its status. Pods are scheduled and their devices really prepared, but nothing in them is executed.

    \b
      kubedevice cluster --driver fake -- kubectl get resourceslices
    """
    from kubedevice.cli.signals import interruptible, run_until_interrupted

    with interruptible(), kubelet.configured(kubelet_config, release) as config, drivers.launched(rest) as runners:
        from kubedevice.allocator import DEFAULT_BUDGET
        from kubedevice.cli.render.terminal import log_as_warnings, warn
        from kubedevice.cluster.embedded import Options
        from kubedevice.cluster.session import Setup, run_cluster
        from kubedevice.model.configuration import configure
        from kubedevice.model.releases import GATES, parse_release

        # What the kubelet turns on is of no use unless the API server has it too.
        needed = [f"{gate.name}=true" for gate in GATES if config and config.gates.get(gate.name)]
        configuration = configure(parse_release(release), ",".join([*needed, *feature_gates]), ",".join(runtime_config))
        has_dump = bool(rest["files"] or rest["live"])
        if nodes == 0 and runners:
            raise click.UsageError("a driver needs a node to run on")
        count = int(bool(runners) or not has_dump) if nodes is None else nodes
        names = [f"node-{number}" for number in range(1, count + 1)]
        settings = Options(
            timeout=timeout,
            budget=budget or DEFAULT_BUDGET,
            configuration=configuration,
            data=data,
            port=port,
            kubelet_gates_off=config.gates_off if config else frozenset(),
        )
        dump = (
            _load_dump(rest, configuration.release, names)
            if has_dump or rest["kubeconfig"] or rest["context"]
            else None
        )
        setup = Setup(settings, names, runners, api or "dra", dump)
        log_as_warnings()
        on_ready = (lambda _: None) if command else _announce
        return run_until_interrupted(
            drivers.once_loaded(runners, timeout, lambda: run_cluster(setup, command, on_ready, warn))
        )


def _load_dump(sources: dict[str, Any], release: "Release", node_names: list[str]) -> "tuple[Scenario, Dump]":
    from kubedevice.cli.loading import gather_inputs
    from kubedevice.cli.render.terminal import warn
    from kubedevice.cluster.contents import Dump
    from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER

    inputs = gather_inputs(**sources)
    inputs.refuse_gaps()
    if release.has(CONTROL_PLANE_CONTROLLER) and inputs.untranslated:  # a driver's controller allocates these
        inputs.manifests.items = inputs.untranslated
    scenario = inputs.scenario(release, node_names, needs_pods=False)
    for warning in scenario.warnings:
        warn(warning)
    twin = Dump(inputs.manifests, scenario)
    if release.has_classic_dra:
        from kubedevice.cluster.legacy import split_off_legacy

        scenario, twin.alpha = split_off_legacy(scenario, inputs.untranslated or inputs.manifests.items, release)
    return scenario, twin


def _announce(running: "Cluster") -> None:
    import shlex

    click.echo(f"export KUBECONFIG={shlex.quote(str(running.kubeconfig))}")
    click.echo(f"ready at {running.server.url}; Ctrl-C stops it", err=True)
