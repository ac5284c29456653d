"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import signal
import sys
from importlib import import_module

import click

from kubedevice.cli.render.terminal import complain, discard_output

_COMMANDS = (
    "run",
    "plan",
    "why",
    "lint",
    "check",
    "cluster",
    "serve",
    "discover",
    "manifests",
    "usage",
    "faults",
    "credentials",
)


class _Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        """Loads only that one, or all for a name that is unknown, so that click can suggest another."""
        for each in [name] if name in _COMMANDS else _COMMANDS:
            self.add_command(getattr(import_module(f"{__name__}.commands.{'plan' if each == 'why' else each}"), each))
        return self.commands.get(name)

    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which is our "no"
            discard_output(1)
            return 128 + signal.SIGPIPE


@click.group(
    cls=_Commands,
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(package_name="kubedevice", message="%(package)s %(version)s")
def kubedevice() -> None:
    """How GPUs and other devices reach Kubernetes pods: try it without a cluster, then serve it on one.

    Exit status: 0 yes, 1 no (a pod is not placed), 2 bad input or usage.
    """


def main() -> None:
    # Imports and input make many objects and few cycles, and the default collector would walk them again and again.
    gc.set_threshold(200_000, 50, 100)
    try:
        status = kubedevice.main(prog_name="kubedevice", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 128 + signal.SIGINT
    except OSError as error:
        discard_output(1)
        complain("error", f"{error.filename or 'input or output failed'}: {error.strerror or error}")
        status = 2
    except Exception as error:
        from kubedevice.model.problems import InputError

        if not isinstance(error, InputError):
            raise
        complain("error", str(error))
        status = 2
    sys.exit(status)
