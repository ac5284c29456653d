"""Reads what `-f` names: whole directories, less the parts of charts and kustomizations that are no manifests."""

import os
import shlex
from collections.abc import Iterable, Iterator, Sequence
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from kubedevice.manifests import helm
from kubedevice.manifests.codes import Code
from kubedevice.manifests.directories import walk
from kubedevice.manifests.files import (
    MAX_INPUT_BYTES,
    InputFile,
    Unreadable,
    check_size,
    no_manifests_in,
    read_file,
    reporting,
)
from kubedevice.manifests.kustomize import (
    FILE_NAMES,
    LABELS,
    REWRITES,
    Kustomization,
    changes_by_resource,
    kustomization_in,
)
from kubedevice.manifests.skipped import Complaint, Skip, Skipped
from kubedevice.model.phrases import some


class Selected(NamedTuple):
    """A file to read, or `-` for standard input."""

    path: str
    found_in: str = ""


def read_inputs(arguments: Iterable[str | os.PathLike[str]], command: str = "kubedevice plan") -> Iterator[InputFile]:
    """Reads the files and directories for a command that needs them all. Raises InputError."""
    for file in read_selected(select(os.fspath(each) for each in arguments), command):
        if file.skipped and file.skipped.reason is Skip.UNREADABLE and file.skipped.complaint:
            raise Unreadable(file.name, file.skipped.complaint.message, file.skipped.complaint.line)
        yield file


def is_excluded(path: Path, patterns: Sequence[str]) -> bool:
    """Whether a pattern matches the path, or its end from some directory on."""
    wanted = (os.path.normpath(each) for each in patterns)
    return any(fnmatchcase(str(path), each) or fnmatchcase(str(path), f"*/{each}") for each in wanted)


def select(arguments: Iterable[str], exclude: Sequence[str] = ()) -> list[Selected | Skipped]:
    """All files at once, so that a missing one or too much input is refused before any work. Raises InputError."""
    selected: list[Selected | Skipped] = []
    size = 0
    for argument in arguments:
        if argument == "-":
            selected.append(Selected(argument))
            continue
        found: list[Selected | Skipped]
        if os.path.isdir(argument):
            paths = walk(argument, lambda path: is_excluded(path, exclude))
            found = [each if isinstance(each, Skipped) else Selected(each, argument) for each in paths]
            if not found:
                raise no_manifests_in(argument)
        elif is_excluded(Path(argument), exclude):
            found = [Skipped(argument, Skip.EXCLUDED)]
        else:
            found = [Selected(argument)]
        with reporting(argument):
            size += sum(os.path.getsize(each.path) for each in found if isinstance(each, Selected))
        check_size(argument, size)
        selected += found
    return selected


def read_selected(selected: Sequence[Selected | Skipped], command: str) -> Iterator[InputFile]:
    """Reads each file, or says why it is skipped. `command` is the one that the rendered manifests should go to."""
    packages = _Packages([each.path for each in selected if isinstance(each, Selected)], command)
    room = MAX_INPUT_BYTES
    for each in selected:
        if isinstance(each, Skipped):
            yield _left_out(each)
            continue
        try:
            file = structs.replace(read_file(each.path, room, is_manifest=True), found_in=each.found_in)
        except Unreadable as error:
            complaint = Complaint(Code.UNREADABLE, error.cause, line=error.line)
            yield _left_out(Skipped(error.name, Skip.UNREADABLE, complaint))
        else:
            room -= file.size
            yield file if each.path == "-" else packages.classify(file)


def _left_out(skipped: Skipped) -> InputFile:
    return InputFile(skipped.path, "", skipped=skipped)


def _absolute(path: str) -> Path:
    return Path(os.path.abspath(path))


class _Packages:
    """The charts and kustomizations that some files are in, including those that begin above the named directory."""

    def __init__(self, paths: Iterable[str], command: str) -> None:
        self._command = command
        self._files = {_absolute(each) for each in paths if each != "-"}
        self._charts: dict[Path, Path | None] = {}
        self._kustomizations: dict[Path, Kustomization | None] = {}
        """Both have the nearest one, for each directory."""
        self._has_templates = cache(helm.has_templates)
        self._reported_charts: set[Path] = set()
        for directory in {each.parent for each in self._files}:
            self._look_around(directory)
        known = {each.file: each for each in self._kustomizations.values() if each}.values()
        self._unread = {each.file: self._find_unread(each) for each in known}
        self._patches = {path for each in known for path in each.patches}
        self._resources = {path for each in known for path in each.resources.values()}
        self._own_files = {path for each in known for path in each.own_files} - self._resources
        self._changes = changes_by_resource(known)
        self._includers = {path: each for each in known if not each.is_component for path in each.resources.values()}

    def _look_around(self, start: Path) -> None:
        chart = kustomization = None
        for directory in (*reversed(start.parents), start):
            if directory not in self._charts:
                self._charts[directory] = directory if os.path.isfile(directory / helm.CHART_FILE) else chart
                self._kustomizations[directory] = kustomization_in(directory) or kustomization
            chart, kustomization = self._charts[directory], self._kustomizations[directory]

    def classify(self, file: InputFile) -> InputFile:
        path = _absolute(file.name)
        chart, kustomization = self._charts[path.parent], self._kustomizations[path.parent]
        if chart and helm.is_template(path, file.text, chart):
            return _left_out(Skipped(file.name, Skip.TEMPLATE, self._render_chart(chart, file.name)))
        if chart and helm.is_own_file(path, chart):
            hides_more = path.name == helm.CHART_FILE and helm.has_unseen_parts(chart, file.text)
            complaint = self._render_chart(chart, file.name) if hides_more else None
            return _left_out(Skipped(file.name, Skip.CHART, complaint))
        if kustomization and path == kustomization.file:
            return _left_out(Skipped(file.name, Skip.KUSTOMIZATION, self._build(kustomization, file.name)))
        if path in self._patches and path not in self._resources:
            return _left_out(Skipped(file.name, Skip.PATCH, self._apply_patch(kustomization, file.name)))
        if path in self._own_files and file.found_in:
            return _left_out(Skipped(file.name, Skip.KUSTOMIZATION))
        if chart and path.is_relative_to(chart / "templates"):
            return structs.replace(file, is_part_of_more=self._has_templates(chart))
        changes = self._changes.get(path, set())
        return structs.replace(
            file,
            namespace_may_change="namespace" in changes,
            labels_may_change=not changes.isdisjoint(LABELS),
            may_be_patched=not changes.isdisjoint(REWRITES),
            is_part_of_more=bool(kustomization and (kustomization.rewrites or self._unread[kustomization.file])),
            is_unlisted=self._is_unlisted(file, path, kustomization),
        )

    def _is_unlisted(self, file: InputFile, path: Path, kustomization: Kustomization | None) -> bool:
        is_beside = kustomization is not None and path.parent == kustomization.file.parent
        return is_beside and bool(file.found_in) and path not in self._resources

    def _pipe(self, tool: str, directory: Path, beside: str) -> str:
        """The command that renders a directory. Its path is relative if the user's was."""
        shown = str(directory) if os.path.isabs(beside) else os.path.join(".", os.path.relpath(directory))
        return f"{tool} {shlex.quote(shown.removesuffix('/.'))} | {self._command} -f -"

    def _kustomize(self, kustomization: Kustomization, beside: str) -> str:
        """How to render it. A component is built as part of what includes it."""
        if not kustomization.is_component:
            return f"render it first: {self._pipe('kubectl kustomize', kustomization.file.parent, beside)}"
        if includer := self._includers.get(kustomization.file.parent):
            return f"render what includes it: {self._pipe('kubectl kustomize', includer.file.parent, beside)}"
        return "render what includes this component"

    def _render_chart(self, chart: Path, name: str) -> Complaint | None:
        """Said once for each chart."""
        if chart in self._reported_charts:
            return None
        self._reported_charts.add(chart)
        pipe = self._pipe("helm template", chart, name)
        return Complaint(Code.UNRENDERED, f"the templates of this Helm chart were not read; render it first: {pipe}")

    def _apply_patch(self, kustomization: Kustomization | None, name: str) -> Complaint | None:
        """A kustomization that is among the files speaks for its patches."""
        if kustomization is None or kustomization.file in self._files:
            return None
        advice = self._kustomize(kustomization, name)
        return Complaint(Code.UNRENDERED, f"this patch of a kustomization was not read; {advice}")

    def _build(self, kustomization: Kustomization, name: str) -> Complaint | None:
        advice = self._kustomize(kustomization, name)
        if kustomization.rewrites:
            message = f"the {some(kustomization.rewrites)} of this kustomization were not applied; {advice}"
            return Complaint(Code.UNRENDERED, message)
        if unread := self._unread[kustomization.file]:
            message = f"this kustomization includes what was not read ({some(unread)}); {advice}"
            return Complaint(Code.UNRENDERED, message)
        if kustomization.changes:
            message = f"what this kustomization sets was not applied ({some(kustomization.changes)}); {advice}"
            return Complaint(Code.KUSTOMIZATION, message)
        if kustomization.file.parent in self._resources:
            return None
        message = f"this kustomization's files were read as they are; to read what it builds, {advice}"
        return Complaint(Code.KUSTOMIZATION, message, is_error=False)

    def _find_unread(self, kustomization: Kustomization) -> list[str]:
        """Its resources that are not among the files, as it writes them."""
        return [
            written
            for written, path in kustomization.resources.items()
            if self._files.isdisjoint([path, *(path / name for name in FILE_NAMES)])
        ]
