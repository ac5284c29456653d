"""The directory that holds an embedded cluster's sockets and files."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

# A socket's path holds about 100 bytes, and ours add some 65 to the parent.
_LONGEST_PARENT = 36


@contextmanager
def workspace() -> Iterator[Path]:
    """Only its owner can enter it, and it is removed on leaving."""
    parent = tempfile.gettempdir()
    if len(os.fsencode(parent)) > _LONGEST_PARENT:
        parent = "/tmp"
    with tempfile.TemporaryDirectory(prefix="kubedevice-", dir=parent, ignore_cleanup_errors=True) as directory:
        yield Path(directory)
