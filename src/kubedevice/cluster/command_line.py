"""Turns `--driver-command` into a program's arguments and environment. No shell is involved."""

import os
import re
import shlex
import shutil
from pathlib import Path
from typing import NamedTuple

from kubedevice.model.problems import InputError, did_you_mean
from kubedevice.system import tracing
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
