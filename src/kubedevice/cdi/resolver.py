"""The runtime's side: from CDI IDs to what the container gets."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubedevice.cdi.files import SUFFIXES, read_spec
from kubedevice.cdi.merge import Injection, merge
from kubedevice.cdi.spec import NO_EDITS, CdiError, ContainerEdits

_Stamp = tuple[int, int, int]


@dataclass(eq=False, slots=True)
class _File:
    path: Path
    stamp: _Stamp
    shared: ContainerEdits = NO_EDITS
    devices: dict[str, ContainerEdits] = field(default_factory=dict)
    problem: str = ""


class Resolver:
    """Resolves IDs against directories, of which a later one wins. Keep it: it parses each file once."""

    def __init__(self, directories: Sequence[Path]) -> None:
        self._directories = [_Directory(path) for path in reversed(directories)]

    def resolve(self, ids: Sequence[str], *, uid: int = 0, gid: int = 0) -> Injection:
        """Raises CdiError wherever a runtime would fail to create the container."""
        ids = list(dict.fromkeys(ids))
        if not ids:
            return Injection()
        for directory in self._directories:
            directory.refresh(ids)
        if self._unresolved(ids):
            for directory in self._directories:
                directory.refresh_all()
            if unresolved := self._unresolved(ids):
                raise CdiError(self._explain(unresolved))
        return merge(self._edits(ids), uid=uid, gid=gid)

    def _files_defining(self, device_id: str) -> list[_File]:
        return next((each.by_id[device_id] for each in self._directories if device_id in each.by_id), [])

    def _unresolved(self, ids: Sequence[str]) -> list[str]:
        return [each for each in ids if len(self._files_defining(each)) != 1]

    def _edits(self, ids: Sequence[str]) -> Iterator[tuple[str, ContainerEdits]]:
        seen: set[_File] = set()
        for device_id in ids:
            [file] = self._files_defining(device_id)
            if file not in seen:
                seen.add(file)
                yield device_id, file.shared
            yield device_id, file.devices[device_id]

    def _explain(self, unresolved: Sequence[str]) -> str:
        parts = [f"unresolvable CDI devices {', '.join(unresolved)}"]
        for device_id in unresolved:
            if files := self._files_defining(device_id):
                parts.append(f"{device_id} is defined in {' and '.join(sorted(each.path.name for each in files))}")
        invalid = (file for directory in self._directories for file in directory.files.values() if file.problem)
        return "; ".join(parts + sorted(f"{file.path.name} is invalid: {file.problem}" for file in invalid))


class _Directory:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._listing: set[tuple[str, int]] = set()
        self.files: dict[str, _File] = {}
        self.by_id: dict[str, list[_File]] = {}

    def refresh(self, ids: Sequence[str]) -> None:
        """Catch up with files that came, went or were replaced, and with edits to those that define `ids`.

        That takes one listing, where looking for edits everywhere would take a system call per file.
        """
        try:
            with os.scandir(self._path) as entries:
                listing = {(entry.name, entry.inode()) for entry in entries}
        except OSError:
            listing = set()
        names = {name for name, _ in listing ^ self._listing if name.endswith(SUFFIXES)}
        names.update(file.path.name for each in ids for file in self.by_id.get(each, ()))
        self._listing = listing
        for name in names:
            self._reload(name)

    def refresh_all(self) -> None:
        for name, _ in self._listing:
            if name.endswith(SUFFIXES):
                self._reload(name)

    def _reload(self, name: str) -> None:
        path = self._path / name
        stamp = _stamp(path)
        if old := self.files.get(name):
            if old.stamp == stamp:
                return
            del self.files[name]
            for device_id in old.devices:
                self.by_id[device_id].remove(old)
                if not self.by_id[device_id]:
                    del self.by_id[device_id]
        if stamp:
            self.files[name] = file = _load(path, stamp)
            for device_id in file.devices:
                self.by_id.setdefault(device_id, []).append(file)


def _stamp(path: Path) -> _Stamp | None:
    try:
        found = path.stat()
    except OSError:
        return None
    return found.st_ino, found.st_ctime_ns, found.st_size


def _load(path: Path, stamp: _Stamp) -> _File:
    try:
        spec = read_spec(path)
    except (CdiError, OSError) as error:
        return _File(path, stamp, problem=str(error))
    return _File(path, stamp, spec.container_edits, {spec.id_of(each): each.container_edits for each in spec.devices})
