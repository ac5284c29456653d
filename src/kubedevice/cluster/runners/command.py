"""A driver in any language: the program of `--driver-command`, run once for each node. No shell is involved."""

import asyncio
import os
import re
import shlex
import shutil
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple, Self

from kubedevice.cluster.runners import DriverNode, Runner
from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.system.clock import BOOT_ID_VARIABLE
from kubedevice.system.processes import Child
from kubedevice.system.telemetry import tracing
from kubedevice.wire.paths import NodePaths

PLACEHOLDERS = ("kubeconfig", "node", "registry", "plugins", "device_plugins", "cdi", "nri")
_PLACEHOLDER = re.compile(r"(?<!\$)\{([a-z_-]+)\}")


class CommandLine(NamedTuple):
    """A program's arguments and environment, ready to run."""

    arguments: list[str]
    environment: dict[str, str]


def split_command(text: str) -> list[str]:
    """Splits a command into words and checks its placeholders. Other braces are left alone. Raises InputError."""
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
    """Replaces the placeholders with the values of one node."""
    places = kubeconfig, node_name, paths.registry, paths.plugins, paths.device_plugins, paths.cdi_dir, paths.nri_socket
    values = dict(zip(PLACEHOLDERS, map(str, places), strict=True))
    # Inside a pod these would send the driver to that pod's own cluster.
    inherited = {name: value for name, value in os.environ.items() if not name.startswith("KUBERNETES_SERVICE_")}
    return CommandLine(
        [_PLACEHOLDER.sub(lambda found: values.get(found[1], found[0]), word) for word in words],
        inherited | tracing.variables() | {"KUBECONFIG": str(kubeconfig), "NODE_NAME": node_name},
    )


class DriverCommand(Runner):
    """Runs a program as a driver, or raises InputError if it cannot. Leaving ends it, and whatever it started."""

    def __init__(self, command: str) -> None:
        self._words = split_command(command)
        self.spec = Path(self._words[0]).name
        self._children: list[Child] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        while self._children:
            self._children.pop().stop()

    async def serve(self, nodes: Sequence[DriverNode], timeout: float) -> Collection[str]:
        for node in nodes:
            paths = NodePaths.under(Path(node.root))
            for directory in (paths.registry, paths.plugins, paths.device_plugins, paths.cdi_dir):
                directory.mkdir(parents=True, exist_ok=True)
            arguments, environment = fill_in(self._words, node.node_name, paths, Path(node.kubeconfig))
            environment |= {BOOT_ID_VARIABLE: node.boot_id} if node.boot_id else {}
            try:
                self._children.append(Child(arguments, environment=environment))
            except OSError as error:
                raise InputError(f"cannot run the driver {self.spec}: {error.strerror}") from None
        return ()

    async def ending(self, wait: float = 0) -> str:
        endings = [await asyncio.to_thread(each.ending, wait / len(self._children)) for each in self._children]
        return next(filter(None, endings), "")

    async def stop(self) -> None:
        """Off the loop, which the driver may need to hear from."""
        await asyncio.gather(*(asyncio.to_thread(each.stop) for each in self._children))
        self._children = []
