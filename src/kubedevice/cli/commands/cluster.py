"""`kubedevice cluster`."""

import shlex

import click

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.analysis.release import lacks_of
from kubedevice.cli.command_options import ClusterOptions
from kubedevice.cli.drivers import Launcher
from kubedevice.cli.inputs import gather_inputs
from kubedevice.cli.options import Sources
from kubedevice.cli.render import log_as_warnings, warn
from kubedevice.cluster.contents import Dump
from kubedevice.cluster.embedded import Cluster, Options
from kubedevice.cluster.session import Setup, run_cluster
from kubedevice.model.configuration import Configuration, configure
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER, GATES, parse_release
from kubedevice.simulation.scenario import Scenario


def cluster(options: ClusterOptions, launcher: Launcher) -> int:
    config, runners, sources = launcher.kubelet_config, launcher.runners, options.sources
    # What the kubelet turns on is of no use unless the API server has it too.
    needed = [f"{gate.name}=true" for gate in GATES if config and config.gates.get(gate.name)]
    configuration = configure(
        parse_release(options.release), ",".join([*needed, *options.gates]), ",".join(options.apis)
    )
    has_dump = bool(sources.files or sources.live)
    if options.nodes == 0 and runners:
        raise click.UsageError("a driver needs a node to run on")
    count = int(bool(runners) or not has_dump) if options.nodes is None else options.nodes
    names = [f"node-{number}" for number in range(1, count + 1)]
    settings = Options(
        timeout=options.drivers.timeout,
        budget=options.budget or DEFAULT_BUDGET,
        configuration=configuration,
        data=options.data,
        port=options.port,
        kubelet_gates=dict.fromkeys(launcher.gates_off, False),
    )
    dump = _load_dump(sources, configuration, names) if has_dump or sources.connection else None
    setup = Setup(settings, names, runners, options.drivers.api or "dra", dump)
    log_as_warnings()
    on_ready = (lambda _: None) if options.command else _announce
    return launcher.run(lambda: run_cluster(setup, options.command, on_ready, warn), options.drivers.timeout)


def _load_dump(sources: Sources, configuration: Configuration, node_names: list[str]) -> tuple[Scenario, Dump]:
    """The objects keep their gated fields, which are only warned of."""
    release = configuration.release
    inputs = gather_inputs(sources)
    inputs.refuse_gaps()
    if release.has(CONTROL_PLANE_CONTROLLER) and inputs.untranslated:  # a driver's controller allocates these
        inputs.manifests.items = inputs.untranslated
    inputs.configuration, inputs.warnings = configuration, lacks_of(inputs, configuration)
    scenario = inputs.scenario(node_names, needs_pods=False)
    warn(*scenario.warnings)
    dump = Dump(inputs.manifests, scenario)
    if release.has_classic_dra:
        from kubedevice.cluster.legacy import split_off_legacy

        scenario, dump.legacy = split_off_legacy(scenario, inputs.untranslated or inputs.manifests.items, release)
    return scenario, dump


def _announce(running: Cluster) -> None:

    click.echo(f"export KUBECONFIG={shlex.quote(str(running.kubeconfig))}")
    click.echo(f"ready at {running.server.url}; Ctrl-C stops it", err=True)
