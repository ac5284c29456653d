"""Reads the node's files under the names that they have on the node, wherever this pod has them mounted."""

import logging
import os
import posixpath
import stat
from collections import defaultdict
from collections.abc import Iterator, Mapping
from functools import lru_cache
from pathlib import Path, PurePosixPath
from typing import Self

from msgspec import Struct, field

from kubedevice.drivers.host.globs import compile_glob, is_glob

log = logging.getLogger(__name__)

ROOT_VARIABLE, DIRECTORIES_VARIABLE = "KUBEDEVICE_HOST_ROOT", "KUBEDEVICE_HOST_DIRECTORIES"
IN_PLACE = ("/dev", "/sys", "/proc")
"""A pod has these where the node has them."""
_MOST_LINKS = 40


class HostMounts(Struct, frozen=True):
    """Directories of the node that a pod has mounted below a root of their own, to hide nothing of its image."""

    root: str
    directories: tuple[str, ...]
    """As the node names them."""

    @classmethod
    def from_environment(cls, environ: Mapping[str, str]) -> Self | None:
        if not (root := environ.get(ROOT_VARIABLE)):
            return None
        return cls(root.rstrip("/"), tuple(environ.get(DIRECTORIES_VARIABLE, "/").split(":")))

    def as_environment(self) -> dict[str, str]:
        return {ROOT_VARIABLE: self.root, DIRECTORIES_VARIABLE: ":".join(self.directories)}

    def local(self, path: str) -> str:
        return path if is_below(path, IN_PLACE) else self.root + path

    def shows(self, path: str) -> bool:
        return is_below(path, IN_PLACE + self.directories) or any(is_below(it, (path,)) for it in self.directories)

    def resolve(self, path: str) -> str:
        """`realpath` as on the node. The kernel would follow an absolute link into the pod's own files."""
        done, pending, links = "/", path.split("/")[::-1], 0
        while pending:
            step = posixpath.normpath(posixpath.join(done, pending.pop()))
            try:
                target = os.readlink(self.local(step))
            except OSError:
                done = step
                continue
            if (links := links + 1) > _MOST_LINKS:
                return step
            done = "/" if target.startswith("/") else done
            pending += target.split("/")[::-1]
        if links and not self.shows(done):
            _warn_once(path, done)
        return done


def is_below(path: str, directories: tuple[str, ...]) -> bool:
    return any(map(PurePosixPath(path).is_relative_to, directories))


@lru_cache(1024)
def _warn_once(path: str, target: str) -> None:
    log.warning("%s leads to %s, which this pod does not see: pass its directory as --host-path", path, target)


# Each container has its own, which the host's must not replace.
_PER_CONTAINER = frozenset({"/dev/pts", "/dev/shm", "/dev/fd", "/dev/mqueue", "/dev/console"})


class Machine(Struct, frozen=True):
    """The node's file system, as one scan sees it.

    Make one for each scan: it notes where it has looked, which is where a change would matter.
    """

    dev_root: Path
    sys_root: Path
    mounts: HostMounts | None = None
    watched: defaultdict[str, set[str]] = field(default_factory=lambda: defaultdict(set))
    """Local directories, each with the names or globs that were sought there."""

    def local(self, path: str) -> str:
        """Where this process finds what it leads to."""
        return self._placed(self.mounts.resolve(path) if self.mounts else path)

    def _entry(self, path: str) -> str:
        """Where it finds the path itself, which may be a link."""
        directory, name = posixpath.split(path)
        return self._placed(posixpath.join(self.mounts.resolve(directory), name) if self.mounts else path)

    def _placed(self, path: str) -> str:
        for prefix, root in (("/dev", self.dev_root), ("/sys", self.sys_root)):
            if path == prefix or path.startswith(prefix + "/"):
                return f"{root}{path.removeprefix(prefix)}"
        return self.mounts.local(path) if self.mounts else path

    def resolve(self, path: str) -> str:
        if self.mounts:
            return self.mounts.resolve(path)
        target = Path(os.path.realpath(self.local(path)))
        for prefix, root in (("/dev", self.dev_root), ("/sys", self.sys_root)):
            if target.is_relative_to(root):
                return str(prefix / target.relative_to(root))
        return str(target)

    def status(self, path: str) -> os.stat_result | None:
        """Follows links. One that leads out of this pod's sight is taken for a file, and left to the runtime."""
        try:
            if self.mounts and not self.mounts.shows(self.mounts.resolve(path)):
                return os.lstat(self._entry(path))
            return os.stat(self.local(path))
        except OSError:
            return None

    def glob(self, pattern: str) -> list[str]:
        """Clean paths, sorted bytewise. As in Go, a link to nothing matches a wildcard but not its own name."""
        found = ["/"]
        for part in filter(None, posixpath.normpath(pattern).split("/")):
            found = [posixpath.join(directory, name) for directory in found for name in self._names(directory, part)]
        for path in found:
            if os.path.islink(self._entry(path)):
                self._note_target(path)
        return sorted(found if is_glob(pattern) else filter(self.status, found), key=os.fsencode)

    def nodes_under(self, directory: str) -> list[str]:
        """Links count only where there is nothing else: /dev/serial/by-id gives its links, /dev/snd its nodes."""
        nodes = [path for path in self._files_under(directory) if is_node(self.status(path))]
        return sorted([path for path in nodes if not os.path.islink(self._entry(path))] or nodes)

    def _files_under(self, directory: str) -> Iterator[str]:
        for name in list_directory(self.local(directory)):
            path = posixpath.join(directory, name)
            if path in _PER_CONTAINER:
                continue
            if os.path.isdir(self.local(path)) and not os.path.islink(self._entry(path)):
                yield from self._files_under(path)
            else:
                yield path

    def _names(self, directory: str, part: str) -> list[str]:
        if not os.path.isdir(local := self.local(directory)):
            return []
        self.watched[local].add(part)
        if is_glob(part):
            return list(filter(compile_glob(part).fullmatch, list_directory(local)))
        return [part] if os.path.lexists(self._entry(posixpath.join(directory, part))) else []

    def _note_target(self, link: str) -> None:
        directory, name = os.path.split(os.path.realpath(self.local(link)))
        while not os.path.isdir(directory):
            directory, name = os.path.split(directory)
        self.watched[directory].add("*" if is_glob(name) else name)


def is_node(status: os.stat_result | None) -> bool:
    return status is not None and stat.S_IFMT(status.st_mode) in (stat.S_IFCHR, stat.S_IFBLK, stat.S_IFIFO)


def list_directory(directory: str | Path) -> list[str]:
    try:
        return os.listdir(directory)
    except OSError:
        return []
