"""A private view of the file system, in which a node's usual directories are empty and the boot id is ours."""

import ctypes
import os
import shutil
import sys
from pathlib import Path

from kubedevice.model.problems import InputError
from kubedevice.system.clock import BOOT_ID_FILE
from kubedevice.wire.paths import NodePaths

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000


def enter_private_node() -> None:
    """For this process and its children. Call it before any thread starts. Raises InputError."""
    if sys.platform != "linux":
        raise InputError("--standard-paths needs Linux")
    paths = NodePaths()
    try:
        _unshare()
        _mount("none", Path("/"), _RECURSIVE | _PRIVATE)
        _replace_with_empty(paths.kubelet_dir)
        for directory in paths.cdi_dirs:
            _replace_with_empty(directory, keep_files=True)  # a driver may refer to a vendor's specs
    except OSError as error:
        raise InputError(
            f"--standard-paths cannot make a private mount namespace ({error.strerror}). Run it as root (in a "
            "container, with --privileged), allow user namespaces, or pass the driver {registry}, {plugins}, "
            "{device_plugins} and {cdi} instead"
        ) from None


def show_as_boot_id(file: Path) -> None:
    """Only after `enter_private_node`."""
    _mount(str(file), BOOT_ID_FILE, _BIND)


def _unshare() -> None:
    try:
        _call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        _call("unshare", _NEW_MOUNTS | _NEW_USERS)
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
        Path("/proc/self/gid_map").write_text(f"{group} {group} 1")


def _replace_with_empty(directory: Path, keep_files: bool = False) -> None:
    """A mount point may be missing, and must not be made on the host. So the parent is rebuilt in memory."""
    parent = directory.parent.resolve()
    descriptor = os.open(parent, os.O_RDONLY)
    try:
        hidden = Path(f"/proc/self/fd/{descriptor}")
        entries = list(hidden.iterdir())
        _mount("tmpfs", parent, 0, "tmpfs", "mode=755")
        directory.mkdir()
        for entry in entries:
            if entry.name != directory.name:
                _show_again(entry, parent / entry.name)
            elif keep_files:
                for each in filter(Path.is_file, entry.glob("*")):
                    shutil.copyfile(each, directory / each.name)
    finally:
        os.close(descriptor)


def _show_again(hidden: Path, place: Path) -> None:
    if hidden.is_symlink():
        place.symlink_to(hidden.readlink())
        return
    if hidden.is_dir():
        place.mkdir()
    else:
        place.touch()
    _mount(str(hidden), place, _BIND | _RECURSIVE)


def _mount(source: str, target: Path, flags: int, type: str = "", options: str = "") -> None:
    _call("mount", os.fsencode(source), os.fsencode(target), type.encode(), ctypes.c_ulong(flags), options.encode())


def _call(function: str, *arguments: object) -> None:
    if getattr(ctypes.CDLL(None, use_errno=True), function)(*arguments):
        number = ctypes.get_errno()
        raise OSError(number, f"{function}: {os.strerror(number)}")
