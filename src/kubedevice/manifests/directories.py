"""Finds the YAML and JSON files in a directory and all below it."""

import os
import stat
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path

from kubedevice.manifests.codes import Code
from kubedevice.manifests.files import SUFFIXES
from kubedevice.manifests.kustomize import FILE_NAMES
from kubedevice.manifests.skipped import Complaint, Skip, Skipped

VENDORED = ("vendor", "node_modules", "site-packages")


def unreadable(path: str, cause: str | None) -> Skipped:
    return Skipped(path, Skip.UNREADABLE, Complaint(Code.UNREADABLE, f"cannot read: {cause}"))


def has_input_name(path: Path) -> bool:
    """Whether it is named as YAML or JSON, or as a kustomization, which needs no suffix."""
    return path.suffix.lower() in SUFFIXES or path.name in FILE_NAMES


def _reason_to_pass_by(name: str, is_directory: bool) -> Skip | None:
    """Editors and macOS leave hidden files such as `.#pod.yaml` and `._pod.yaml`."""
    if name.startswith("."):
        return Skip.HIDDEN
    return Skip.VENDORED if is_directory and name in VENDORED else None


def walk(root: str, is_excluded: Callable[[Path], bool]) -> Iterator[str | Skipped]:
    """Each file's path, and what is left out. A directory's files come in name order, before its subdirectories.

    Links to directories come last, so that a directory is read once and under its own name, and a loop ends.
    """
    top = Path(root)
    # A link to a directory above would lead out into all that is beside this one.
    seen = set(top.resolve().parents)
    pending = deque([top])
    while pending:
        directory = pending.popleft()
        if (real := directory.resolve()) in seen:
            continue
        seen.add(real)
        try:
            with os.scandir(directory) as listing:
                entries = sorted(listing, key=lambda each: each.name)
        except OSError as error:
            yield unreadable(str(directory), error.strerror)
            continue
        below: list[Path] = []
        for entry in entries:
            path, is_directory = directory / entry.name, os.path.isdir(entry)
            if entry.name == ".git" or not (is_directory or has_input_name(path)):
                continue
            if reason := Skip.EXCLUDED if is_excluded(path) else _reason_to_pass_by(entry.name, is_directory):
                yield Skipped(str(path), reason)
            elif is_directory:
                (pending if entry.is_symlink() else below).append(path)
            else:
                yield _regular_file(entry, str(path))
        pending.extendleft(reversed(below))


def _regular_file(entry: os.DirEntry[str], path: str) -> str | Skipped:
    """Opening a named pipe would wait for ever."""
    try:
        return path if stat.S_ISREG(entry.stat().st_mode) else unreadable(path, "it is not a regular file")
    except OSError as error:
        return unreadable(path, error.strerror)
