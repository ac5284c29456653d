"""Reports whatever ends a command. Every error goes to standard error, and begins with `error: `."""

import signal
from collections.abc import Callable

import click
from click.exceptions import NoArgsIsHelpError

from kubedevice.cli.render import complain, discard_output

_NO_ANSWER = 2
"""The exit status of an error. Python's own for an exception is 1, which is our "no"."""


def exit_status(command: Callable[[], int]) -> int:
    """Runs a command, and reports its error if it has one."""
    try:
        return command()
    except NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        hint = f"\nsee `{error.ctx.command_path} --help`" if error.ctx else ""
        message = error.format_message()
        complain("error", f"{message[:1].lower()}{message[1:]}{hint}")
    except click.ClickException as error:
        complain("error", error.format_message())
        return error.exit_code
    except click.Abort:
        return 128 + signal.SIGINT
    except OSError as error:
        discard_output(1)
        complain("error", f"{error.filename or 'input or output failed'}: {error.strerror or error}")
    except Exception as error:
        complain("error", _described(error))
    return _NO_ANSWER


def _described(error: Exception) -> str:
    import traceback

    from kubedevice.model.problems import InputError

    if isinstance(error, InputError):
        return str(error)
    details = "".join(traceback.format_exception(error)).rstrip()
    return f"unexpected {type(error).__name__}, which is a bug in kubedevice; please report it with this:\n{details}"
