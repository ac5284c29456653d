"""Shell completion. Click does the work; this prints its scripts, and gives kubectl its answers in kubectl's form."""

from collections.abc import Iterator, Sequence

import click
from click.shell_completion import BashComplete, FishComplete, ShellComplete, ZshComplete

from kubedevice.cli.program import KUBECTL_PLUGIN, KUBEDEVICE

_SHELLS = {"bash": BashComplete, "zsh": ZshComplete, "fish": FishComplete}

# Cobra's ShellCompDirective, the last line of an answer to kubectl.
_FILES, _NO_FILES, _DIRECTORIES = ":0", ":4", ":16"


def script(root: click.Command, shell: str) -> str:
    """The script with which a shell completes `kubedevice`."""
    return _SHELLS[shell](root, {}, KUBEDEVICE, "_KUBEDEVICE_COMPLETE").source()


def kubectl_completions(root: click.Command, words: Sequence[str]) -> Iterator[str]:
    """The lines that kubectl expects for the words after `kubectl device`, of which the last is being typed."""
    *typed, incomplete = words or [""]
    items = ShellComplete(root, {}, KUBECTL_PLUGIN, "").get_completions(typed, incomplete)
    for item in items:
        if item.type == "plain":
            yield f"{item.value}\t{item.help}" if item.help else item.value
    types = {item.type for item in items}
    yield _FILES if "file" in types else _DIRECTORIES if "dir" in types else _NO_FILES
