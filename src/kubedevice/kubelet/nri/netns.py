"""A sandbox's network namespace."""

import fcntl
import os
import socket
import struct
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

from kubedevice.system.libc import call

T = TypeVar("T")

_CLONE_NEWNET = 0x40000000
_SIOCSIFFLAGS, _IFF_UP = 0x8914, 1


class NetworkNamespace:
    """A new network namespace that can be opened at `path`, with its loopback link up.

    This process holds it by a descriptor, so nothing is mounted and nothing outlasts a kill. Where the process may not
    create one, `path` is an empty file that nothing can be moved into, and `problem` says why.
    """

    def __init__(self, path: Path) -> None:
        self.path, self.problem = path, ""
        self._descriptor: int | None = None
        self._first_links: set[str] = set()
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            self._descriptor, self._first_links = _in_own_thread(lambda: (_unshare(), link_names()))
        except OSError as error:
            self.problem = error.strerror or str(error)
            path.touch()
        else:
            # The descriptor's number will be used again, perhaps for another pod, and this name will not.
            path.symlink_to(f"/proc/{os.readlink('/proc/self')}/fd/{self._descriptor}")

    def added_links(self) -> set[str]:
        """The names of those that have been put into it."""

        def names() -> set[str]:
            call("setns", self._descriptor, _CLONE_NEWNET)
            return link_names() - self._first_links

        return set() if self._descriptor is None else _in_own_thread(names)

    def destroy(self) -> None:
        """As on a node, the kernel then deletes the virtual links that are still in it."""
        self.path.unlink(missing_ok=True)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None


def link_names() -> set[str]:
    """Those in the namespace of the calling thread."""
    return {name for _, name in socket.if_nameindex()}


def _in_own_thread(work: Callable[[], T]) -> T:
    """A thread that has changed its namespace must not be used for anything else."""
    with ThreadPoolExecutor(1) as thread:
        return thread.submit(work).result()


def _unshare() -> int:
    """Moves the calling thread into a new network namespace, and opens that. Raises OSError."""
    if sys.platform != "linux":
        raise OSError("this is not Linux")
    call("unshare", _CLONE_NEWNET)
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as any_socket:
        fcntl.ioctl(any_socket, _SIOCSIFFLAGS, struct.pack("16sh22x", b"lo", _IFF_UP))
    return os.open("/proc/thread-self/ns/net", os.O_RDONLY)
