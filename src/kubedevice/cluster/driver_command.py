"""A driver in any language: a program that is run once for each node."""

import asyncio
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Self

from kubedevice.cluster.command_line import fill_in, split_command
from kubedevice.cluster.runner import Site
from kubedevice.model.problems import InputError
from kubedevice.system.boot import BOOT_ID_VARIABLE
from kubedevice.system.processes import Child
from kubedevice.wire.paths import NodePaths


class DriverCommand:
    """Raises InputError for a command that cannot be run. Leaving ends it, and whatever it started."""

    def __init__(self, command: str) -> None:
        self._words = split_command(command)
        self.spec, self.name = Path(self._words[0]).name, ""
        self.classes: Mapping[str, str] = {}
        self.extended_resources: Mapping[str, str] = {}
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._children:
            self._children.pop().stop()

    async def load(self, timeout: float) -> None:
        """There is nothing to do before it has a node."""

    async def serve(self, sites: Sequence[Site], timeout: float) -> Collection[str]:
        for site in sites:
            paths = NodePaths.under(Path(site.root))
            for directory in (paths.registry, paths.plugins, paths.device_plugins, paths.cdi_dir):
                directory.mkdir(parents=True, exist_ok=True)
            arguments, environment = fill_in(self._words, site.node_name, paths, Path(site.kubeconfig))
            environment |= {BOOT_ID_VARIABLE: site.boot_id} if site.boot_id else {}
            try:
                self._children.append(Child(arguments, environment=environment))
            except OSError as error:
                raise InputError(f"cannot run the driver {self.spec}: {error.strerror}") from None
        return ()

    async def release(self, timeout: float) -> None:
        """The device plugin API has no call for it."""

    async def ending(self, wait: float = 0) -> str:
        endings = [await asyncio.to_thread(each.ending, wait / len(self._children)) for each in self._children]
        return next(filter(None, endings), "")

    async def stop(self) -> None:
        """Off the loop, which the driver may need to hear from."""
        await asyncio.gather(*(asyncio.to_thread(each.stop) for each in self._children))
        self._children = []
