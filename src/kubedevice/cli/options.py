"""How a command's flags become one typed value, and the flags that several commands share."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import click

if TYPE_CHECKING:
    from kubedevice.system.telemetry.probe_server import Address

Api = Literal["dra", "device-plugin", "both"]
PATH = click.Path(path_type=Path)
_APIS = click.Choice(["dra", "device-plugin", "both"])
_LOG_LEVELS = click.Choice(["debug", "info", "warning", "error"])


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
            found += [getattr(cls, name)(name)] if hasattr(cls, name) else kind.parameters()
        return found


def option(*flags: str, **settings: Any) -> Any:
    """Declares a field of `Options`, with the arguments of `click.option`."""
    return lambda name: click.Option([*flags, name], **settings)


def argument(**settings: Any) -> Any:
    """Declares a field of `Options`, with the arguments of `click.argument`."""
    return lambda name: click.Argument([name], **settings)


def default_option(flag: str, default: object, metavar: str | None = None, **settings: Any) -> Any:
    """An `option` whose help shows its default."""
    return option(flag, default=default, show_default=True, metavar=metavar, **settings)


def output_option(*formats: str, note: str = "") -> Any:
    """`-o`, whose default is the first format."""
    text = f"The result's format. {note}".strip()
    return option("-o", "--output", type=click.Choice(formats), default=formats[0], help=text)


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


FILES = option(
    "-f",
    "--filename",
    multiple=True,
    metavar="FILE",
    help="Manifests: a file, a directory, or - for standard input. Repeat it for more.",
)
NAMESPACE = option(
    "-n", "--namespace", metavar="NAME", help="For objects that name none.  [default: default, or the context's]"
)
CONTEXT = option("--context", metavar="NAME", help="The kubeconfig's context.")
OUTPUT = output_option("text", "json", "yaml")
RELEASE = default_option("--release", "1.34", "VERSION", help="The Kubernetes whose feature gates count.")
BUDGET = option(
    "--budget",
    type=click.IntRange(min=1),
    metavar="STEPS",
    help="How long to search on one node before answering `undecided`.",
)
KUBELET_CONFIG = option(
    "--kubelet-config", type=PATH, metavar="FILE", help="A KubeletConfiguration: gates, pull verification, tracing."
)
DRIVER = option("--driver", metavar="DRIVER", help="fake, nvidia, a .yaml or .py file, or module:Class.")
DRIVER_OPTIONS = option("--driver-option", multiple=True, metavar="KEY=VALUE", help="For the driver's constructor.")
DRIVER_TIMEOUT = option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=45.0,
    callback=_a_number,
    metavar="SECONDS",
    help="How long a driver may take over any one step.  [default: 45, as for a kubelet]",
)
LOG_LEVEL = default_option("--log-level", "info", type=_LOG_LEVELS)
LOG_FORMAT = default_option("--log-format", "text", type=click.Choice(["text", "json"]))


class Connection(Options):
    """Which cluster to talk to."""

    kubeconfig: Path | None = option("--kubeconfig", type=PATH, metavar="FILE", help="As for kubectl.")
    context: str | None = CONTEXT


class Sources(Options):
    """Where the objects come from: files, a live cluster, or both."""

    files: tuple[str, ...] = FILES
    live: bool = option("--live", is_flag=True, help="Add the objects of the cluster in the kubeconfig. Read only.")
    connection: Connection
    namespace: str | None = NAMESPACE


class Scheduling(Options):
    """The cluster on which `plan` and `why` schedule, and for how long they may search."""

    add_nodes: dict[str, int] = option(
        "--add-nodes",
        multiple=True,
        metavar="NODE=N",
        callback=_node_counts,
        help="Add N empty copies of a node, with its slices.",
    )
    without: tuple[str, ...] = option(
        "--without", multiple=True, metavar="NODE", help="Take a node away, and place its pods elsewhere."
    )
    release: str = RELEASE
    budget: int | None = BUDGET


class Drivers(Options):
    """The drivers that `run` and `cluster` start."""

    specs: tuple[str, ...] = option(
        "--driver",
        multiple=True,
        metavar="DRIVER",
        help="fake, nvidia, a .yaml file of host devices, a .py file, or module:Class. Repeat it for more.",
    )
    driver_options: tuple[str, ...] = option(
        "--driver-option", multiple=True, metavar="KEY=VALUE", help="For each driver whose constructor takes it."
    )
    commands: tuple[str, ...] = option(
        "--driver-command",
        multiple=True,
        metavar="'PROGRAM ARGS'",
        help="A driver in any language. It gets KUBECONFIG and NODE_NAME, and in its arguments {kubeconfig}, {node}, "
        "{registry}, {plugins}, {device_plugins} and {cdi}.",
    )
    api: Api | None = option(
        "--api", type=_APIS, help="What each --driver serves.  [default: dra; for run, what the pods ask for]"
    )
    timeout: float = DRIVER_TIMEOUT
    log_level: str = default_option(
        "--log-level", "warning", type=_LOG_LEVELS, help="For the drivers' logging. debug adds their tracebacks."
    )


class ServedDriver(Options):
    """What `serve` takes, and `manifests` passes on to it."""

    spec: str | None = DRIVER
    driver_options: tuple[str, ...] = DRIVER_OPTIONS
    api: Api | None = option("--api", type=_APIS, help="What to serve.  [default: dra; device-plugin without --driver]")
    plugin_version: Literal["v1beta1", "v1alpha"] = default_option(
        "--plugin-version", "v1beta1", type=click.Choice(["v1beta1", "v1alpha"]), help="Of the device plugin API."
    )
    plugin_response: Literal["auto", "plain", "cdi"] = default_option(
        "--plugin-response",
        "auto",
        type=click.Choice(["auto", "plain", "cdi"]),
        help="How the device plugin API hands devices over; auto uses CDI only where it must.",
    )
    kubelet_dir: Path = default_option(
        "--kubelet-dir", "/var/lib/kubelet", "DIR", type=PATH, help="The kubelet's root."
    )
    cdi_dir: Path = default_option("--cdi-dir", "/var/run/cdi", "DIR", type=PATH, help="Where CDI files go.")
    plugin_directory: Path | None = option(
        "--plugin-directory",
        type=PATH,
        metavar="DIR",
        help="Of the device plugin API.  [default: /var/lib/kubelet/device-plugins]",
    )

    @property
    def served_api(self) -> Api:
        return self.api or ("device-plugin" if self.spec is None else "dra")
