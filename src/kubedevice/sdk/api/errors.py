"""Failures of a driver, worded for the person who wrote it."""

import inspect
import os
import traceback
from collections.abc import Collection, Iterable
from contextlib import suppress
from types import FrameType

_PACKAGE, _STANDARD_LIBRARY = os.path.normpath(f"{__file__}/../../.."), os.path.dirname(traceback.__file__)
_NOT_THE_DRIVERS = (_PACKAGE + os.sep, _STANDARD_LIBRARY + os.sep, "<")


class DriverError(Exception):
    """A failure of a driver or of serving it. The message is complete, and fit to show without a traceback."""


class ApiChanged(DriverError):
    """The cluster has moved to or from the DRA API of Kubernetes 1.30, so serving must start over."""


class Taken(DriverError):
    """A device is not free yet. `holders` are the uids of the claims in its way."""

    def __init__(self, message: str, holders: Collection[str]) -> None:
        super().__init__(message)
        self.holders = holders


def message_of(error: Exception) -> str:
    """The error as text for the kubelet or the API server, which refuse a string that is not valid Unicode."""
    message = str(error) if isinstance(error, DriverError) else summary(error)
    return message.encode(errors="backslashreplace").decode()


def summary(error: BaseException) -> str:
    """The error's type, and its message if it has one."""
    return f"{type(error).__name__}: {error}" if str(error) else type(error).__name__


def source_files(driver_class: type) -> set[str]:
    """Where the class and its bases are written, not counting the SDK's."""
    files = set()
    for each in driver_class.__mro__:
        if not each.__module__.startswith("kubedevice.sdk."):
            with suppress(TypeError, OSError):  # built in, or typed at a prompt
                files.add(inspect.getfile(each))
    return files


def place(error: BaseException, own_files: Collection[str]) -> str:
    """Where in the driver's code the error was raised, as `file:line`."""
    return place_among(traceback.walk_tb(error.__traceback__), own_files)


def place_among(stack: Iterable[tuple[FrameType, int]], own_files: Collection[str]) -> str:
    """`file:line` of the deepest frame in the driver's files, else in any code but ours and Python's, else empty."""
    frames = [(frame.f_code.co_filename, line) for frame, line in stack]
    found = [each for each in frames if each[0] in own_files]
    found = found or [each for each in frames if not each[0].startswith(_NOT_THE_DRIVERS)]
    return f"{short_path(found[-1][0])}:{found[-1][1]}" if found else ""


def short_path(file: str) -> str:
    """The path, made relative if it is under the working directory."""
    with suppress(OSError):
        return file.removeprefix(os.getcwd().rstrip(os.sep) + os.sep)
    return file


def a_type(value: object) -> str:
    """How to name a value of the wrong type."""
    return "None" if value is None else type(value).__name__
