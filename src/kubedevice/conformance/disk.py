"""The node's files: what a driver writes there, and what a crash or a reboot leaves of it.

They are in a scratch directory. For `--standard-paths` they are at a node's usual paths, in a private mount namespace.
"""

import ctypes
import os
import shutil
import socket
import sys
import tempfile
import uuid
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from kubedevice.cdi.files import SUFFIXES, host_directories
from kubedevice.cdi.merge import Injection, check_host
from kubedevice.cdi.resolver import Resolver
from kubedevice.model.problems import InputError
from kubedevice.sdk.state.nri_guard import is_guard
from kubedevice.sdk.state.prepared import PLUGIN_UID_PREFIX
from kubedevice.system.clock import BOOT_ID_FILE, current_boot_id
from kubedevice.system.files import write_atomically
from kubedevice.system.libc import call
from kubedevice.system.mounts import unmount_below
from kubedevice.wire.paths import NodePaths

_NEW_MOUNTS, _NEW_USERS = 0x20000, 0x10000000
_BIND, _RECURSIVE, _PRIVATE = 0x1000, 0x4000, 0x40000


def enter_private_node() -> None:
    """Gives this process and its children a mount namespace in which a node's usual directories are empty.

    Call it before any thread starts. Raises InputError.
    """
    if sys.platform != "linux":
        raise InputError("--standard-paths needs Linux")
    paths = NodePaths()
    try:
        _unshare()
        _mount("none", Path("/"), _RECURSIVE | _PRIVATE)
        _replace_with_empty(paths.kubelet_dir)
        _replace_with_empty(paths.nri_socket.parent)
        for directory in paths.cdi_dirs:
            _replace_with_empty(directory, keep_files=True)  # a driver may refer to a vendor's specs
    except OSError as error:
        raise InputError(
            f"--standard-paths cannot make a private mount namespace ({error.strerror}). Run it as root (in a "
            "container, with --privileged), allow user namespaces, or pass the driver {registry}, {plugins}, "
            "{device_plugins} and {cdi} instead"
        ) from None


def _unshare() -> None:
    try:
        call("unshare", _NEW_MOUNTS)
    except PermissionError:
        user, group = os.geteuid(), os.getegid()
        call("unshare", _NEW_MOUNTS | _NEW_USERS)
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
    call("mount", os.fsencode(source), os.fsencode(target), type.encode(), ctypes.c_ulong(flags), options.encode())


_LARGEST_STATE = 1 << 24


class Disk:
    """The directories of the node, with its boot id."""

    def __init__(self, root: Path, standard_paths: bool) -> None:
        self.paths = NodePaths() if standard_paths else NodePaths.under(root)
        self.root, self.kubeconfig = root, root / "kubeconfig"
        self.temporary = root / "tmp"
        """The driver's TMPDIR. A reboot empties it."""
        self._searched = self.paths.cdi_dirs if standard_paths else (*host_directories(), self.paths.cdi_dir)
        self._boot_file = root / "boot_id"
        self._unchanging_boot_id = "" if standard_paths else current_boot_id()
        self._vendor_specs = {each for directory in self.paths.cdi_dirs for each in directory.glob("*")}
        self.wipe()
        if standard_paths:
            _mount(str(self._boot_file), BOOT_ID_FILE, _BIND)

    @property
    def boot_id(self) -> str:
        return self._boot_file.read_text().strip()

    def wipe(self) -> None:
        """Leaves them as on a node that the driver has never run on."""
        unmount_below(self.paths.plugins)
        for each in (self.paths.registry, self.paths.plugins, self.paths.device_plugins, *self.paths.cdi_dirs):
            self._empty(each)
        self.reboot()

    def reboot(self) -> None:
        self._empty(self.paths.cdi_dir)
        self._empty(self.temporary)
        self._boot_file.write_text(f"{uuid.uuid4()}\n")

    def remembers_real_boot(self) -> bool:
        """Whether the driver has saved the machine's own boot id, and so cannot tell that we have rebooted."""
        real = self._unchanging_boot_id.encode()
        for each in self.paths.kubelet_dir.rglob("*") if real else ():
            with suppress(OSError):
                if each.is_file() and each.stat().st_size < _LARGEST_STATE and real in each.read_bytes():
                    return True
        return False

    def remove_dead_sockets(self) -> None:
        for directory in (self.paths.registry, self.paths.plugins, self.paths.device_plugins):
            for each in sockets_under(directory):
                if not is_listening(each):
                    each.unlink(missing_ok=True)

    def has_plugin_allocations(self) -> bool:
        return any(self.paths.plugins.rglob(f"{PLUGIN_UID_PREFIX}*.json"))

    def record_no_allocations(self) -> None:
        checkpoint = self.paths.device_plugins / "kubelet_internal_checkpoint"
        write_atomically(checkpoint, b'{"Data": {"PodDeviceEntries": []}}')

    def spec_files(self) -> list[Path]:
        """The CDI files that the driver has written."""
        found = (each for directory in self.paths.cdi_dirs for each in directory.glob("*"))
        return sorted(each for each in found if each.suffix in SUFFIXES and each not in self._vendor_specs)

    def specs_naming(self, uid: str) -> list[str]:
        names = []
        for each in self.spec_files():
            with suppress(OSError):
                if uid in each.name or uid.encode() in each.read_bytes():
                    names.append(each.name)
        return names

    def resolve(self, ids: Sequence[str]) -> Injection:
        """Resolves CDI IDs as a runtime would. Raises CdiError."""
        return self.resolver().resolve(ids)

    def resolver(self) -> Resolver:
        return Resolver(self._searched)

    def create_container(self, ids: Sequence[str]) -> Injection:
        """Resolves CDI IDs and checks the host. Raises CdiError wherever a runtime would fail, but for NRI."""
        injection = self.resolve(ids)
        check_host(replace(injection, mounts=tuple(each for each in injection.mounts if not is_guard(each))))
        return injection

    @contextmanager
    def unwritable_cdi(self) -> Iterator[None]:
        """Makes writes of CDI files fail. A file takes each directory's place, since root ignores permissions."""
        aside = {each: each.with_name(f".{each.name}-aside") for each in self.paths.cdi_dirs}
        for directory, away in aside.items():
            directory.rename(away)
            directory.touch()
        try:
            yield
        finally:
            for directory, away in aside.items():
                _remove(directory)
                away.rename(directory)

    def _empty(self, directory: Path) -> None:
        directory.mkdir(parents=True, exist_ok=True)
        for each in set(directory.iterdir()) - self._vendor_specs:
            _remove(each)


@contextmanager
def scratch_disk(standard_paths: bool) -> Iterator[Disk]:
    """Makes a disk in a temporary directory.

    Its path is as long as /var/lib/kubelet, so that a socket's name fits exactly when it would on a node.
    """
    parent = "/tmp" if os.access("/tmp", os.W_OK) else None
    with tempfile.TemporaryDirectory(prefix="kd-", dir=parent, ignore_cleanup_errors=True) as root:
        try:
            yield Disk(Path(root), standard_paths)
        finally:
            unmount_below(Path(root))


def _remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def sockets_under(directory: Path) -> list[Path]:
    found = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return sorted(filter(Path.is_socket, found))


def is_listening(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(str(path))
        except OSError as error:
            return isinstance(error, BlockingIOError)
    return True
