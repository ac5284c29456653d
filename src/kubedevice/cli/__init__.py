"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import gc
import signal
import sys

import click

from kubedevice.cli.check import check
from kubedevice.cli.cluster import cluster
from kubedevice.cli.credentials import credentials
from kubedevice.cli.discover import discover
from kubedevice.cli.faults import faults
from kubedevice.cli.lint import lint
from kubedevice.cli.manifests import manifests
from kubedevice.cli.plan import plan, why
from kubedevice.cli.run import run
from kubedevice.cli.serve import serve
from kubedevice.cli.terminal import complain, discard_output
from kubedevice.cli.usage import usage


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> object:
        try:
            return super().invoke(ctx)
        except BrokenPipeError:  # click would exit with 1, which is our "no"
            discard_output(1)
            return 128 + signal.SIGPIPE


@click.group(
    cls=_Commands,
    commands=[run, plan, why, lint, check, cluster, serve, discover, manifests, usage, faults, credentials],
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
