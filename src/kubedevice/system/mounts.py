"""Bind mounts of namespaces, which keep a namespace alive without a process in it. Only Linux has them."""

import ctypes
import os
from pathlib import Path

from kubedevice.system.libc import call

_MS_BIND, _MNT_DETACH = 0x1000, 2


def is_namespace(path: Path | str) -> bool:
    try:
        return os.stat(path).st_dev == os.stat("/proc/self/ns/net").st_dev
    except OSError:
        return False


def pin_namespace(namespace: Path | str, path: Path) -> None:
    """Raises OSError, which is a PermissionError without CAP_SYS_ADMIN."""
    path.touch(mode=0o600)
    call("mount", os.fsencode(namespace), os.fsencode(path), None, ctypes.c_ulong(_MS_BIND), None)


def unpin_namespace(path: Path) -> None:
    """Removes the path, also if it is absent or a plain file."""
    while is_namespace(path):
        call("umount2", os.fsencode(path), _MNT_DETACH)
    path.unlink(missing_ok=True)


def unmount_below(directory: Path) -> None:
    """Unpins every namespace in a tree, so that it can be deleted."""
    for parent, _, names in os.walk(directory):
        for path in (Path(parent, name) for name in names):
            if not path.is_symlink() and is_namespace(path):
                unpin_namespace(path)
