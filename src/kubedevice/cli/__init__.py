"""The command line. Each command imports what it needs when it runs, so that `--help` is quick."""

import signal
import sys

import click

from kubedevice.cli.plan import plan
from kubedevice.cli.run import run
from kubedevice.cli.serve import serve
from kubedevice.cli.terminal import complain


@click.group(commands=[run, plan, serve], context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="kubedevice", message="%(package)s %(version)s")
def kubedevice() -> None:
    """How GPUs and other devices reach Kubernetes pods: try it without a cluster, then serve it on one.

    Exit status: 0 yes, 1 no (a pod is not placed), 2 bad input or usage.
    """


def main() -> None:
    try:
        status = kubedevice.main(prog_name="kubedevice", standalone_mode=False)
    except click.ClickException as error:
        error.show()
        status = error.exit_code
    except click.Abort:
        status = 128 + signal.SIGINT
    except Exception as error:
        from kubedevice.model.problems import InputError

        if not isinstance(error, InputError):
            raise
        complain("error", str(error))
        status = 2
    sys.exit(status)
