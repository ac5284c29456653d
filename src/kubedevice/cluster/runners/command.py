"""A driver in any language: a program that is run once for each node.

Turns `--driver-command` into a program's arguments and environment. No shell is involved.
"""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kubedevice.cluster.runners import DriverNode
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.system.clock import BOOT_ID_VARIABLE
from kubedevice.system.processes import Child
from kubedevice.system.telemetry import tracing
from kubedevice.wire.paths import NodePaths

PLACEHOLDERS = ("kubeconfig", "node", "registry", "plugins", "device_plugins", "cdi")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_-]+)\}")


class CommandLine(NamedTuple):
    arguments: list[str]
    environment: dict[str, str]


def split_command(text: str) -> list[str]:
    """Raises InputError. Other braces, as in a YAML argument, are left alone."""
    try:
        words = shlex.split(text)
    except ValueError as error:
        raise InputError(f"cannot read the driver's command {text!r}: {error}") from None
    if not words:
        raise InputError("the driver's command is empty")
    if not shutil.which(words[0]):
        raise InputError(f"cannot run the driver's command: {words[0]} is not an executable program")
    for name in (name for word in words for name in _PLACEHOLDER.findall(word) if name not in PLACEHOLDERS):
        if hint := did_you_mean(name, PLACEHOLDERS):
            raise InputError(f"the driver's command has the unknown placeholder {{{name}}}{hint}")
    return words


def fill_in(words: list[str], node_name: str, paths: NodePaths, kubeconfig: Path) -> CommandLine:
    places = kubeconfig, node_name, paths.registry, paths.plugins, paths.device_plugins, paths.cdi_dir
    values = dict(zip(PLACEHOLDERS, map(str, places), strict=True))
    # Inside a pod these would send the driver to that pod's own cluster.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_SERVICE_")}
    return CommandLine(
        [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in words],
        inherited | tracing.variables() | {"KUBECONFIG": str(kubeconfig), "NODE_NAME": node_name},
    )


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

    async def serve(self, sites: Sequence[DriverNode], timeout: float) -> Collection[str]:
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
