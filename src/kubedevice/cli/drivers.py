"""The options with which `run` and `cluster` name their drivers."""

import math
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import TYPE_CHECKING, Any, TypeVar

import click

from kubedevice.cli.options import together

if TYPE_CHECKING:
    from kubedevice.cluster.runners import Runner

T = TypeVar("T")


def _a_number(_: click.Context, __: click.Parameter, value: float) -> float:
    if math.isnan(value):
        raise click.BadParameter("nan is not a number of seconds")
    return value


timeout = click.option(
    "--timeout",
    type=click.FloatRange(0, 86400, min_open=True),
    default=45.0,
    callback=_a_number,
    metavar="SECONDS",
    help="How long a driver may take over any one step.  [default: 45, as for a kubelet]",
)
options = together(
    click.option(
        "--driver",
        "specs",
        multiple=True,
        metavar="DRIVER",
        help="fake, nvidia, a .yaml file of host devices, a .py file, or module:Class. Repeat it for more.",
    ),
    click.option(
        "--driver-option",
        "pairs",
        multiple=True,
        metavar="KEY=VALUE",
        help="For each driver whose constructor takes it.",
    ),
    click.option(
        "--driver-command",
        "commands",
        multiple=True,
        metavar="'PROGRAM ARGS'",
        help="A driver in any language. It gets KUBECONFIG and NODE_NAME, and in its arguments {kubeconfig}, {node}, "
        "{registry}, {plugins}, {device_plugins} and {cdi}.",
    ),
    click.option(
        "--api",
        type=click.Choice(["dra", "device-plugin", "both"]),
        help="What each --driver serves.  [default: dra; for run, what the pods ask for]",
    ),
    timeout,
    click.option(
        "--log-level",
        type=click.Choice(["debug", "info", "warning", "error"]),
        default="warning",
        show_default=True,
        help="For the drivers' logging. debug adds their tracebacks.",
    ),
)


@contextmanager
def launched(given: dict[str, Any]) -> "Iterator[list[Runner]]":
    """Takes its own options out of `given`. Leaving ends every process."""
    from kubedevice.cluster.runners.process import DriverProcess
    from kubedevice.drivers.options import parse_options

    specs, pairs, commands, log_level = (given.pop(each) for each in ("specs", "pairs", "commands", "log_level"))
    if pairs and not specs:
        raise click.UsageError("--driver-option needs a --driver")
    with ExitStack() as stack:
        runners: list[Runner] = [
            stack.enter_context(DriverProcess(spec, parse_options(pairs), len(specs) == 1, log_level)) for spec in specs
        ]
        if commands:
            from kubedevice.cluster.runners.command import DriverCommand

            runners += (stack.enter_context(DriverCommand(each)) for each in commands)
        yield runners


async def once_loaded(runners: "Sequence[Runner]", timeout: float, work: Callable[[], Awaitable[T]]) -> T:
    from kubedevice.cluster.runners.process import DriverProcess, check_options

    await check_options([each for each in runners if isinstance(each, DriverProcess)], timeout)
    return await work()
