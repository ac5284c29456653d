"""What sets our commands apart from click's own: they answer to two names, and take kubectl's flags first."""

import signal
from collections.abc import Sequence
from typing import Any

import click

from kubedevice.cli.render import discard_output

KUBEDEVICE = "kubedevice"
KUBECTL_PLUGIN = "kubectl device"

_GLOBAL_FLAGS_WITH_VALUE = ("-n", "--namespace", "--context", "--kubeconfig")
_GLOBAL_SWITCHES = ("-A", "--all-namespaces")


def is_kubectl_plugin() -> bool:
    """Whether the running command was called as `kubectl device`."""
    return click.get_current_context().find_root().info_name == KUBECTL_PLUGIN


class Command(click.Command):
    """A command whose help has examples, for the name by which the program was called."""

    def __init__(
        self, *arguments: Any, examples: Sequence[str] = (), kubectl_examples: Sequence[str] = (), **settings: Any
    ) -> None:
        super().__init__(*arguments, **settings)
        self._examples, self._kubectl_examples = examples, kubectl_examples or examples

    def format_help_text(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        super().format_help_text(ctx, formatter)
        is_plugin = ctx.find_root().info_name == KUBECTL_PLUGIN
        if examples := self._kubectl_examples if is_plugin else self._examples:
            formatter.write_paragraph()
            for each in examples:
                formatter.write(f"    {ctx.command_path} {each}".rstrip() + "\n")


class CommandWithSubcommands(Command, click.Group):
    """A command that also does something without a subcommand."""


class Group(click.Group):
    """A group of commands. As in kubectl, the flags that choose a cluster or a namespace may precede the command."""

    group_class = type

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = _count_global_flags(args)
        if end < len(args):
            args = [args[end], *args[:end], *args[end + 1 :]]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which is our "no"
            discard_output(1)
            return 128 + signal.SIGPIPE


def _count_global_flags(words: Sequence[str]) -> int:
    """How many of the first words are such flags, or their values."""
    count = 0
    while count < len(words):
        word = words[count]
        if word in _GLOBAL_FLAGS_WITH_VALUE:
            count += 2
        elif word in _GLOBAL_SWITCHES or word.startswith("-n") or word.partition("=")[0] in _GLOBAL_FLAGS_WITH_VALUE:
            count += 1
        else:
            break
    return count
