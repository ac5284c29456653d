"""Directories of the node that a pod has mounted below a root of their own, where they hide nothing of its image."""

import logging
import os
import posixpath
from collections.abc import Mapping
from functools import lru_cache
from pathlib import PurePosixPath
from typing import Self

from msgspec import Struct

log = logging.getLogger(__name__)

ROOT_VARIABLE, DIRECTORIES_VARIABLE = "KUBEDEVICE_HOST_ROOT", "KUBEDEVICE_HOST_DIRECTORIES"
IN_PLACE = ("/dev", "/sys", "/proc")
"""A pod has these where the node has them."""
_MOST_LINKS = 40


class Views(Struct, frozen=True):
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
