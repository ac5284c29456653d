"""Options that several commands share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import click

F = TypeVar("F", bound=Callable[..., Any])


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    def apply(command: F) -> F:
        for option in reversed(options):
            command = option(command)
        return command

    return apply


files = click.option(
    "-f",
    "--filename",
    "files",
    multiple=True,
    metavar="FILE",
    help="Manifests: a file, a directory, or - for standard input. Repeat it for more.",
)
namespace = click.option(
    "-n", "--namespace", metavar="NAME", help="For objects that name none.  [default: default, or the context's]"
)
output = click.option(
    "-o", "--output", type=click.Choice(["text", "json", "yaml"]), default="text", help="The result's format."
)
release = click.option(
    "--release", default="1.34", show_default=True, metavar="VERSION", help="The Kubernetes whose feature gates count."
)
connection = together(
    click.option("--kubeconfig", type=click.Path(path_type=Path), metavar="FILE", help="As for kubectl."),
    click.option("--context", metavar="NAME", help="The kubeconfig's context."),
)
live = click.option("--live", is_flag=True, help="Add the objects of the cluster in the kubeconfig. Read only.")
sources = together(files, live, connection, namespace)
"""For `cli.loading.gather_inputs`."""
budget = click.option(
    "--budget",
    type=click.IntRange(min=1),
    metavar="STEPS",
    help="How long to search on one node before answering `undecided`.",
)


def _node_counts(_: click.Context, __: click.Parameter, pairs: tuple[str, ...]) -> dict[str, int]:
    counts: dict[str, int] = {}
    for pair in pairs:
        name, _equals, number = pair.rpartition("=")
        if not name or not number.isascii() or not number.isdigit() or len(number) > 9:
            raise click.BadParameter(f"{pair!r} is not of the form NODE=N, as in node-1=3")
        counts[name] = counts.get(name, 0) + int(number)
    return counts


what_if = together(
    click.option(
        "--add-nodes",
        multiple=True,
        metavar="NODE=N",
        callback=_node_counts,
        help="Add N empty copies of a node, with its slices.",
    ),
    click.option("--without", multiple=True, metavar="NODE", help="Take a node away, and place its pods elsewhere."),
)


def _directory(flag: str, default: str, help: str) -> Callable[[Any], Any]:
    return click.option(
        flag, type=click.Path(path_type=Path), metavar="DIR", default=default, show_default=True, help=help
    )


served_driver = together(
    click.option("--driver", "spec", metavar="DRIVER", help="fake, nvidia, a .yaml or .py file, or module:Class."),
    click.option(
        "--driver-option", "driver_options", multiple=True, metavar="KEY=VALUE", help="For the driver's constructor."
    ),
    click.option(
        "--api",
        type=click.Choice(["dra", "device-plugin", "both"]),
        help="What to serve.  [default: dra; device-plugin without --driver]",
    ),
    click.option(
        "--plugin-version",
        type=click.Choice(["v1beta1", "v1alpha"]),
        default="v1beta1",
        show_default=True,
        help="Of the device plugin API.",
    ),
    click.option(
        "--plugin-response",
        type=click.Choice(["auto", "plain", "cdi"]),
        default="auto",
        show_default=True,
        help="How the device plugin API hands devices over; auto uses CDI only where it must.",
    ),
    _directory("--kubelet-dir", "/var/lib/kubelet", "The kubelet's root."),
    _directory("--cdi-dir", "/var/run/cdi", "Where CDI files go."),
    click.option(
        "--plugin-directory",
        type=click.Path(path_type=Path),
        metavar="DIR",
        help="Of the device plugin API.  [default: /var/lib/kubelet/device-plugins]",
    ),
)
"""What `serve` takes, and `manifests` passes on to it."""
