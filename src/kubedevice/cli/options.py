"""How a command's flags become one typed value, and the flags that several commands share."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

import click

if TYPE_CHECKING:
    from click.shell_completion import CompletionItem

    from kubedevice.system.telemetry.probe_server import Address

Api = Literal["dra", "device-plugin", "both"]
Output = Literal["text", "json", "yaml"]
LogLevel = Literal["debug", "info", "warning", "error"]
LogFormat = Literal["text", "json"]


class Options:
    """The values of some flags. A subclass has a field for each, in the order of `--help`.

    A field is either assigned an `option` or `argument`, or has the type of another subclass, whose flags it includes.
    """

    def __init__(self, values: Mapping[str, Any]) -> None:
        for name, kind in type(self).__annotations__.items():
            setattr(self, name, values[name] if hasattr(self, name) else kind(values))

    def __bool__(self) -> bool:
        """Whether any of them has a value."""
        return any(vars(self).values())

    @classmethod
    def parameters(cls) -> list[click.Parameter]:
        found: list[click.Parameter] = []
        for name, kind in cls.__annotations__.items():
            found += [getattr(cls, name)(name, kind)] if hasattr(cls, name) else kind.parameters()
        return found


def option(usage: str, help: str | None = None, **settings: Any) -> Any:
    """Declares a field of `Options`. `usage` is as `--help` shows it, such as `-n, --namespace NAME`.

    The field's type makes it a flag (bool), repeatable (tuple), a path, or a choice (Literal). A shell completes
    the values FILE, DIR, DRIVER and CODE. `settings` go to click.
    """
    flags = [word.rstrip(",") for word in usage.split() if word.startswith("-")]
    metavar = usage.partition(flags[-1])[2].strip() or None
    settings = {"metavar": metavar, "help": help, "show_default": "default" in settings} | settings
    settings["shell_complete"] = _COMPLETERS.get(metavar)
    return lambda name, kind: click.Option([*flags, name], **_settings_for(kind) | settings)


def _complete_driver(context: click.Context, parameter: click.Parameter, typed: str) -> "list[CompletionItem[str]]":
    built_in = click.Choice(["fake", "nvidia"]).shell_complete(context, parameter, typed)
    return built_in or click.Path().shell_complete(context, parameter, typed)


def _complete_code(context: click.Context, parameter: click.Parameter, typed: str) -> list[str]:
    from kubedevice.manifests.codes import Code

    earlier, comma, last = typed.rpartition(",")
    return [f"{earlier}{comma}{each}" for each in Code if each.startswith(last)]


_COMPLETERS: dict[str | None, Any] = {
    "FILE": click.Path().shell_complete,
    "DIR": click.Path(file_okay=False).shell_complete,
    "DRIVER": _complete_driver,
    "CODE,...": _complete_code,
}


def _settings_for(kind: Any) -> dict[str, Any]:
    if kind is bool:
        return {"is_flag": True}
    if kind is Path:
        return {"type": click.Path(path_type=Path)}
    if get_origin(kind) is Literal:
        return {"type": click.Choice(get_args(kind))}
    inner = _settings_for(get_args(kind)[0]) if get_args(kind) else {}  # of `X | None` or `tuple[X, ...]`
    return inner | {"multiple": True} if get_origin(kind) is tuple else inner


def argument(**settings: Any) -> Any:
    """Declares a field of `Options`, with the keywords of `click.argument`."""
    return lambda name, _kind: click.Argument([name], **settings)


def output_option(default: str, note: str = "") -> Any:
    """Declares `-o`."""
    return option("-o, --output", f"The result's format. {note}".strip(), default=default, show_default=False)


def parse_listen(text: str) -> "Address":
    """Reads the value of `--listen`."""
    from kubedevice.system.telemetry.probe_server import Address

    try:
        return Address.parse(text)
    except ValueError as error:
        raise click.BadParameter(str(error), param_hint="--listen") from None


def _a_number(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("nan is not a number of seconds")
    return value


def _node_counts(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for pair in pairs:
        name, _equals, number = pair.rpartition("=")
        if not name or not number.isascii() or not number.isdigit() or len(number) > 9:
            raise click.BadParameter(f"{pair!r} is not of the form NODE=N, as in node-1=3")
        counts[name] = counts.get(name, 0) + int(number)
    return counts


FILES = option("-f, --filename FILE", "Manifests: a file, a directory, or - for standard input. Repeat it for more.")
NAMESPACE = option("-n, --namespace NAME", "For objects that name none.  [default: default, or the context's]")
ALL_NAMESPACES = option(
    "-A, --all-namespaces", "Report the cluster's pods in every namespace, whatever -n or the context says."
)
# For a command that covers them all anyway, so that kubectl's habit is no error.
ALWAYS_ALL_NAMESPACES = option("-A, --all-namespaces", hidden=True)
CONTEXT = option("--context NAME", "The kubeconfig's context.")
OUTPUT = output_option("text")
RELEASE = option("--release VERSION", "The Kubernetes whose feature gates count.", default="1.34")
RELEASE_OF_INPUT = option("--release VERSION", "The Kubernetes to answer for.  [default: the server's, or the nodes']")
FEATURE_GATES = option("--feature-gates NAME=BOOL,...", "As in Kubernetes.")
BUDGET = option(
    "--budget STEPS", "How long to search on one node before answering `undecided`.", type=click.IntRange(min=1)
)
KUBELET_CONFIG = option("--kubelet-config FILE", "A KubeletConfiguration: gates, pull verification, tracing.")
DRIVER = option("--driver DRIVER", "fake, nvidia, a .yaml or .py file, or module:Class.")
DRIVER_OPTIONS = option("--driver-option KEY=VALUE", "For the driver's constructor.")
DRIVER_TIMEOUT = option(
    "--timeout SECONDS",
    "How long a driver may take over any one step.  [default: 45, as for a kubelet]",
    type=click.FloatRange(0, 86400, min_open=True),
    default=45.0,
    callback=_a_number,
    show_default=False,
)
LOG_LEVEL = option("--log-level", default="info")
LOG_FORMAT = option("--log-format", default="text")


class Connection(Options):
    """Which cluster to talk to."""

    kubeconfig: Path | None = option("--kubeconfig FILE", "As for kubectl.")
    context: str | None = CONTEXT


class Sources(Options):
    """Where the objects come from: files, a live cluster, or both."""

    files: tuple[str, ...] = FILES
    live: bool | None = option(
        "--live/--no-live",
        "Add the objects of the cluster in the kubeconfig. Read only.  "
        "[default: only for plan, why, usage and faults show under kubectl]",
        default=None,
        show_default=False,
    )
    connection: Connection
    namespace: str | None = NAMESPACE


class Scheduling(Options):
    """The cluster on which `plan` and `why` schedule, and for how long they may search."""

    add_nodes: dict[str, int] = option(
        "--add-nodes NODE=N", "Add N empty copies of a node, with its slices.", multiple=True, callback=_node_counts
    )
    without: tuple[str, ...] = option(
        "--without NODES", "Drain nodes, by name, pattern (gpu-*) or label selector (pool=old). Repeatable."
    )
    force: bool = option("--force", "Drain also the pods with no controller, and place them as if you recreated them.")
    delete_emptydir_data: bool = option("--delete-emptydir-data", "Drain also the pods that have an emptyDir.")
    scheduler_config: Path | None = option(
        "--scheduler-config FILE", "A KubeSchedulerConfiguration: profiles, plugins, weights and scoring."
    )
    gang: bool = option("--gang", "Place each new workload whole or not at all.")
    within: str | None = option("--within LABEL", "Like --gang, and inside one value of that node label.")
    policy: Literal["default", "pack"] = option(
        "--policy", "pack strands the fewest devices, which kube-scheduler does not.", default="default"
    )
    nodes_needed: str | None = option("--nodes-needed NODE", "Find the fewest copies of a node with which all fits.")
    make_room: bool = option("--make-room", "Find the fewest moves of running pods with which all fits.")
    release: str | None = RELEASE_OF_INPUT
    gates: tuple[str, ...] = FEATURE_GATES
    budget: int | None = BUDGET


class Drivers(Options):
    """The drivers that `run` and `cluster` start."""

    specs: tuple[str, ...] = option(
        "--driver DRIVER",
        "fake, nvidia, a .yaml file of host devices, a .py file, or module:Class. Repeat it for more.",
    )
    driver_options: tuple[str, ...] = option("--driver-option KEY=VALUE", "For each driver whose constructor takes it.")
    commands: tuple[str, ...] = option(
        "--driver-command 'PROGRAM ARGS'",
        "A driver in any language. It gets KUBECONFIG and NODE_NAME, and in its arguments {kubeconfig}, {node}, "
        "{registry}, {plugins}, {device_plugins} and {cdi}.",
    )
    api: Api | None = option("--api", "What each --driver serves.  [default: dra; for run, what the pods ask for]")
    timeout: float = DRIVER_TIMEOUT
    log_level: LogLevel = option(
        "--log-level", "For the drivers' logging. debug adds their tracebacks.", default="warning"
    )


class ServedDriver(Options):
    """What `serve` takes, and `manifests` passes on to it."""

    spec: str | None = DRIVER
    driver_options: tuple[str, ...] = DRIVER_OPTIONS
    api: Api | None = option("--api", "What to serve.  [default: dra; device-plugin without --driver]")
    plugin_version: Literal["v1beta1", "v1alpha"] = option(
        "--plugin-version", "Of the device plugin API.", default="v1beta1"
    )
    plugin_response: Literal["auto", "plain", "cdi"] = option(
        "--plugin-response",
        "How the device plugin API hands devices over; auto uses CDI only where it must.",
        default="auto",
    )
    kubelet_dir: Path = option("--kubelet-dir DIR", "The kubelet's root.", default="/var/lib/kubelet")
    cdi_dir: Path = option("--cdi-dir DIR", "Where CDI files go.", default="/var/run/cdi")
    nri_socket: Path = option("--nri-socket PATH", "The runtime's, for NRI.", default="/var/run/nri/nri.sock")
    plugin_directory: Path | None = option(
        "--plugin-directory DIR", "Of the device plugin API.  [default: /var/lib/kubelet/device-plugins]"
    )

    @property
    def served_api(self) -> Api:
        return self.api or ("device-plugin" if self.spec is None else "dra")
