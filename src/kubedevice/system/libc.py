"""System calls that Python 3.11 has no function for."""

import ctypes
import os


def call(function: str, *arguments: object) -> None:
    """Calls a function of the C library that returns 0 or sets errno. Raises OSError."""
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
