"""The command line.

Each command below is its help text, a class of `command_options` with its flags, and a module of `commands` that does
the work. That module is imported only when the command runs, so that `--help` is quick and a daemon stays small. A
command that needs drivers starts them first, so that they load meanwhile. `render` writes the results.

The same commands are `kubedevice` and, as a plugin, `kubectl device`.
"""

import gc
import os
import signal
import sys
from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from kubedevice.cli import command_options as flags
from kubedevice.cli.errors import exit_status
from kubedevice.cli.program import KUBECTL_PLUGIN, KUBEDEVICE, Command, CommandWithSubcommands, Group
from kubedevice.cli.render import show

_version = click.version_option(package_name="kubedevice", message="%(package)s %(version)s")


def _command(
    group: click.Group, cls: type[Command] = Command, **settings: Any
) -> Callable[[Callable[[Any], int]], Any]:
    """Adds a function to the group as a command. The type of its parameter `options` declares the flags."""

    def add(function: Callable[[Any], int]) -> Any:
        kind = function.__annotations__["options"]
        callback = wraps(function)(lambda **values: function(kind(values)))
        return group.command(cls=cls, params=kind.parameters(), **settings)(callback)

    return add


@click.group(cls=Group, context_settings={"help_option_names": ["-h", "--help"]})
@_version
def kubedevice() -> None:
    """How GPUs and other devices reach Kubernetes pods: try it without a cluster, then serve it on one.

    Exit status: 0 yes, 1 no (a pod is not placed), 2 bad input or usage.
    """


@_command(kubedevice)
def run(options: flags.RunOptions) -> int:
    """Take pods to prepared containers on an embedded cluster.

    Shows each pod's node and devices, and what each container gets, then unprepares everything. The pods'
    commands are not executed, but a driver really prepares its devices. A stand-in serves slices in the input
    whose driver is not running.
    """
    from kubedevice.cli.drivers import Launcher

    if (options.provider_config is None) != (options.provider_dir is None):
        raise click.UsageError("--image-credential-provider-config and --image-credential-provider-bin-dir go together")
    with Launcher() as launcher:
        launcher.configure_kubelet(options.kubelet_config, options.release)
        launcher.start(options.drivers)
        from kubedevice.cli.commands.run import run

        return run(options, launcher)


@_command(
    kubedevice,
    examples=["--live -f my-job.yaml", "-f cluster.yaml -f my-job.yaml --add-nodes node-1=2 --headroom"],
    kubectl_examples=["-f my-job.yaml", "--without node-1", "--no-live -f cluster.yaml -f my-job.yaml"],
)
def plan(options: flags.PlanOptions) -> int:
    """Show which pod gets which devices. Nothing is started.

    Pods pass admission and are placed as kube-scheduler would, on the nodes and devices that the input describes.
    """
    from kubedevice.cli.commands.plan import plan

    return plan(options)


@_command(
    kubedevice,
    examples=["--live my-pod", "-f cluster.yaml -f my-job.yaml"],
    kubectl_examples=["my-pod -n my-team", "deploy/my-server", "-A", "-f my-job.yaml"],
)
def why(options: flags.WhyOptions) -> int:
    """Say why pods do not fit, and the smallest changes with which they would.

    POD is a name, NAMESPACE/NAME, or a workload as in deploy/NAME. Without it, all that is stuck is explained.
    """
    from kubedevice.cli.commands.plan import why

    return why(options)


@_command(kubedevice, examples=["> cluster.json"])
def dump(options: flags.DumpOptions) -> int:
    """Print what `plan --live` reads, to ask about the cluster offline.

    It has no Secrets, environment values or managed fields. Given with -f, it stands for the live cluster.
    """
    from kubedevice.cli.commands.dump import dump

    return dump(options)


@_command(kubedevice)
def lint(options: flags.LintOptions) -> int:
    """Report every mistake in manifests. No nodes or devices are needed.

    Checks objects as the API server would, selectors, references between objects, and feature gates. A PATH is the
    same as -f PATH. Exit status 1 if there is a finding, and 2 if there is no manifest to check.

    \b
      kubedevice lint -f deploy/
      helm template ./chart | kubedevice lint -f -
    """
    from kubedevice.cli.commands.lint import lint

    return lint(options)


@_command(kubedevice)
def check(options: flags.CheckOptions) -> int:
    """Judge a driver by the rules that a kubelet holds it to.

    Starts the driver, makes claims from its devices, and kills, restarts and reboots around it. -f adds claims,
    classes and config of your own. The driver really prepares its devices: use a machine where none is in use.
    """
    from kubedevice.cli.commands.check import check

    return check(options)


@_command(
    kubedevice,
    examples=["--driver fake -- kubectl get resourceslices"],
    context_settings={"allow_interspersed_args": False},
)
def cluster(options: flags.ClusterOptions) -> int:
    """Run a DRA cluster for kubectl, with no Docker, root or GPU.

    It prints the path of its kubeconfig, and runs until Ctrl-C. Given a command, it runs that with KUBECONFIG set,
    and exits with its status. Pods are scheduled and their devices really prepared, but nothing in them is executed.
    """
    from kubedevice.cli.drivers import Launcher

    with Launcher() as launcher:
        launcher.configure_kubelet(options.kubelet_config, options.release)
        launcher.start(options.drivers)
        from kubedevice.cli.commands.cluster import cluster

        return cluster(options, launcher)


@_command(kubedevice)
@_version
def serve(options: flags.ServeOptions) -> int:
    """Run a driver on a real node, until SIGTERM.

    Without --driver it stands in for generic-device-plugin, and takes its flags, variables and config file.
    """
    # A container's first process ignores a signal for which it has no handler. There is nothing to clean up yet.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    from kubedevice.cli.commands.serve import serve

    return serve(options)


@_command(kubedevice)
def discover(options: flags.DiscoverOptions) -> int:
    """Show the devices that a driver finds on this machine, and a claim to start from.

    The text output is a manifest that `run` and kubectl take, with the devices as comments. Nothing is prepared.

    With no driver, list the machine's serial, USB, video, sound, DRI, KVM and FUSE devices as a config for --driver.
    """
    from kubedevice.cli.drivers import Launcher

    spec, driver_options = options.spec, options.driver_options
    has_config = bool(options.devices or options.config)
    if spec is None and not has_config:
        from kubedevice.cli.commands.discover_machine import discover_machine

        return discover_machine(options)
    if (has_config or options.domain) if spec is not None else driver_options:
        raise click.UsageError("give either --driver, with any --driver-option, or --device or --config")
    with Launcher() as launcher:
        process = None if spec is None else launcher.start_one(spec, driver_options)
        from kubedevice.cli.commands.discover import discover

        return discover(options, process, launcher)


@_command(kubedevice)
def manifests(options: flags.ManifestsOptions) -> int:
    """Print what deploys a driver, the fault controller or the exporter, for `kubectl apply -f -`."""
    from kubedevice.cli.commands.manifests import manifests

    return manifests(options)


@_command(
    kubedevice,
    CommandWithSubcommands,
    examples=["--live", "--live --by namespace -o csv > week.csv", "-f dump.yaml -o html > usage.html"],
    kubectl_examples=["--node 'gpu-*' --state free", "--by namespace -o csv > week.csv", "-o html > usage.html"],
    invoke_without_command=True,
    subcommand_metavar="[export]",
)
def usage(options: flags.UsageOptions) -> int:
    """Show who holds which device, with totals and fragmentation.

    If it reads neither files nor a live cluster, it asks the kubelet of this node.
    """
    if click.get_current_context().invoked_subcommand:
        selects = options.nodes or options.states or options.classes or options.by
        if options.sources or options.kubelet or selects or options.output != "text":
            raise click.UsageError("the options of export go after it")
        return 0
    from kubedevice.cli.commands.usage import usage

    return usage(options)


@_command(usage)
def export(options: flags.UsageExportOptions) -> int:
    """Serve who holds this node's devices as Prometheus metrics, until SIGTERM."""
    from kubedevice.cli.commands.usage_node import export

    return export(options)


@kubedevice.group()
def faults() -> None:
    """Turn Ascend (MindCluster) fault reports into device taints."""


@_command(faults, name="show")
def show_faults(options: flags.FaultsShowOptions) -> int:
    """Show the faults in reports, their taints, and the pods that they affect.

    -o json and -o yaml give the DeviceTaintRules, for kubectl apply. Exit status 1 if a report had to be ignored,
    or a card's name was not understood.
    """
    from kubedevice.cli.commands.faults_show import show_faults

    return show_faults(options)


@_command(faults)
def watch(options: flags.FaultsWatchOptions) -> int:
    """Keep a cluster's DeviceTaintRules in step with its fault reports, until SIGTERM."""
    from kubedevice.cli.commands.faults_watch import watch

    return watch(options)


@kubedevice.group()
def credentials() -> None:
    """Try image credential providers without a node."""


@_command(credentials, name="check")
def check_credentials(options: flags.CredentialsCheckOptions) -> int:
    """Validate a config, and put each provider through the protocol.

    Exit status 1 if the kubelet would refuse the config or an answer.
    """
    from kubedevice.cli.commands.credentials import check

    return check(options)


@_command(credentials)
def get(options: flags.CredentialsGetOptions) -> int:
    """Show which providers match an image, and what they answer.

    Exit status 1 if there are no credentials for it.
    """
    from kubedevice.cli.commands.credentials import get

    return get(options)


@_command(credentials)
def records(options: flags.CredentialsRecordsOptions) -> int:
    """Show who may use which image on a node.

    DIR is the kubelet's root, such as /var/lib/kubelet, or its image_manager. Exit status 1 if a record is corrupt.
    """
    from kubedevice.cli.commands.credentials import records

    return records(options)


@_command(kubedevice, examples=["bash > ~/.local/share/bash-completion/completions/kubedevice"], name="completion")
def print_completion(options: flags.CompletionOptions) -> int:
    """Print the script with which bash, zsh or fish completes `kubedevice`.

    `kubectl device` needs none: kubectl's own completion asks kubectl_complete-device, which is installed beside it.
    """
    from kubedevice.cli.completion import script

    show(script(kubedevice, options.shell))
    return 0


def main(name: str = KUBEDEVICE) -> None:
    """The program `kubedevice`."""
    # Imports and input make many objects and few cycles, and the default collector would walk them again and again.
    gc.set_threshold(200_000, 50, 100)
    status = exit_status(lambda: kubedevice.main(prog_name=name, standalone_mode=False))
    gc.freeze()  # or Python would free a fleet's objects one by one before it exits
    sys.exit(status)


def kubectl_main() -> None:
    """The program `kubectl-device`, which kubectl runs for `kubectl device`."""
    main(KUBECTL_PLUGIN)


def kubectl_complete() -> None:
    """The program `kubectl_complete-device`, which kubectl asks to complete `kubectl device`."""
    from kubedevice.cli.completion import kubectl_completions

    show(*kubectl_completions(kubedevice, sys.argv[1:]))
