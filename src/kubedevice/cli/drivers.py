"""Starts the drivers of `run`, `cluster` and `discover`. It imports little, so that they load while we do."""

from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

import click

from kubedevice.cli.options import Drivers
from kubedevice.cli.render import warn
from kubedevice.cli.signals import interruptible, run_until_interrupted
from kubedevice.cluster.runners import Runner
from kubedevice.cluster.runners.process import DriverProcess, check_options
from kubedevice.drivers.options import parse_options

if TYPE_CHECKING:
    from kubedevice.cluster.kubelet_config import KubeletConfig

T = TypeVar("T")


class Launcher(ExitStack):
    """Owns a command's driver processes and its tracing. Closing it ends them, and so does a signal."""

    def __init__(self) -> None:
        super().__init__()
        self.runners: list[Runner] = []
        self.kubelet_config: KubeletConfig | None = None
        self.gates_off: frozenset[str] = frozenset()
        """The feature gates that the kubelet's config turns off."""

    def __enter__(self) -> Self:
        self.enter_context(interruptible())
        return self

    def configure_kubelet(self, path: Path | None, release: str | None) -> None:
        """Reads `--kubelet-config`, and traces if it says so. Drivers that are started later then trace too."""
        if path is None:
            return
        from kubedevice.cluster.kubelet_config import read_kubelet_config
        from kubedevice.model.releases import DEFAULT_RELEASE, parse_release
        from kubedevice.wire.traces import exporting

        config = read_kubelet_config(path, parse_release(release) if release else DEFAULT_RELEASE)
        self.kubelet_config, self.gates_off = config, config.gates_off
        warn(*config.warnings)
        if config.tracing:
            self.enter_context(exporting("kubedevice", config.tracing))

    def start(self, drivers: Drivers) -> None:
        """Starts a process for each `--driver` and `--driver-command`."""
        if drivers.driver_options and not drivers.specs:
            raise click.UsageError("--driver-option needs a --driver")
        for spec in drivers.specs:
            settings = parse_options(drivers.driver_options), len(drivers.specs) == 1, drivers.log_level
            self.runners.append(self.enter_context(DriverProcess(spec, *settings)))
        for command in drivers.commands:
            from kubedevice.cluster.runners.command import DriverCommand

            self.runners.append(self.enter_context(DriverCommand(command)))

    def start_one(self, spec: str, driver_options: Sequence[str]) -> DriverProcess:
        """Starts a process for a command's only `--driver`."""
        return self.enter_context(DriverProcess(spec, parse_options(driver_options)))

    def run(self, work: Callable[[], Awaitable[T]], timeout: float) -> T:
        """Runs the work once the drivers have loaded, until it ends or a signal comes."""

        async def once_loaded() -> T:
            await check_options([each for each in self.runners if isinstance(each, DriverProcess)], timeout)
            return await work()

        return run_until_interrupted(once_loaded())
