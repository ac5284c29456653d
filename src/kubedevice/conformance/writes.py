"""Sees files being written, as it happens."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from kubedevice.conformance.rule import Skip


@contextmanager
def watching_writes(directories: Iterable[Path], on_write: Callable[[Path], None]) -> Iterator[None]:
    """`on_write` gets a file under the name that it has while it is written or cut short."""
    if sys.platform != "linux":
        raise Skip("watching files being written needs Linux")
    from asyncinotify import Inotify, Mask

    def deliver() -> None:
        while event := inotify.sync_get():
            if event.path and Mask.MODIFY in event.mask:
                on_write(event.path)

    with ExitStack() as stack:
        try:
            inotify = stack.enter_context(Inotify(sync_timeout=0))
            for each in directories:
                inotify.add_watch(each, Mask.MODIFY)
        except OSError as error:
            raise Skip(f"cannot watch files being written: {error}") from None
        asyncio.get_running_loop().add_reader(inotify.fd, deliver)
        stack.callback(asyncio.get_running_loop().remove_reader, inotify.fd)
        yield
        deliver()
