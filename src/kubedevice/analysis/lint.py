"""Finds the mistakes in manifests that show without nodes or devices, and keeps count of what it read."""

import os
from bisect import bisect_right
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from kubedevice.analysis.inputs import checked_namespace, uses_legacy
from kubedevice.analysis.lint_checks import check
from kubedevice.analysis.release import gate_findings
from kubedevice.cel import check_selector
from kubedevice.manifests import helm
from kubedevice.manifests.codes import Code
from kubedevice.manifests.directories import VENDORED, has_input_name
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Finding, Origin, lines_of
from kubedevice.manifests.loader import Manifest, Manifests, read_manifests
from kubedevice.manifests.selection import Selected, is_excluded, read_selected, select
from kubedevice.manifests.skipped import Skip, Skipped, summarize
from kubedevice.model.configuration import Configuration
from kubedevice.model.problems import InputError, did_you_mean, quoted

if TYPE_CHECKING:
    from kubedevice.drivers.configs import ConfigCheck

_COMMAND = "kubedevice lint"


class Remark(NamedTuple):
    """One finding or warning of `lint`, with its code and its place. Line 0 is the file as a whole."""

    file: str
    line: int
    code: Code
    message: str

    def __str__(self) -> str:
        return f"{self.file}:{self.line}: {self.message}" if self.line else f"{self.file}: {self.message}"


@dataclass(frozen=True)
class Report:
    """What `lint` found, in file order, and what it looked at."""

    findings: list[Remark]
    warnings: list[Remark]
    """They are no mistake in themselves."""
    files: int
    objects: int
    other_kinds: list[str]
    """The kind of each of those objects whose fields were not checked."""
    skipped: list[Skipped]
    ignored: int = 0

    def without(self, codes: Collection[Code]) -> "Report":
        findings = [each for each in self.findings if each.code not in codes]
        warnings = [each for each in self.warnings if each.code not in codes]
        ignored = len(self.findings) + len(self.warnings) - len(findings) - len(warnings)
        return replace(self, findings=findings, warnings=warnings, ignored=ignored)


def parse_codes(values: Iterable[str]) -> set[Code]:
    """Reads the values of `--ignore`, each of which may have several codes. Raises InputError."""
    known = {each.value: each for each in Code}
    names = [name for value in values for name in value.replace(",", " ").split()]
    for name in names:
        if name not in known:
            hint = did_you_mean(name, known) or f"; the codes are {', '.join(known)}"
            raise InputError(f"--ignore: there is no code {quoted(name)}{hint}")
    return {known[name] for name in names}


def lint_paths(
    arguments: Sequence[str],
    namespace: str,
    configuration: Configuration,
    ignore: Collection[Code],
    exclude: Sequence[str],
    drivers: Sequence["ConfigCheck"] = (),
) -> Report:
    """Checks files and directories. Raises InputError if there is nothing to check."""
    whole = lint(read_selected(_select_once(arguments, exclude), _COMMAND), namespace, configuration, drivers)
    report = whole.without(ignore)
    if not report.objects and all(each.code in (Code.EMPTY, Code.UNRENDERED) for each in report.findings):
        causes = [*map(str, whole.findings), *summarize(report.skipped)]
        raise InputError("\n".join(["there is no manifest to check", *causes]))
    return report


def lint_changed(
    paths: Sequence[str],
    namespace: str,
    configuration: Configuration,
    ignore: Collection[Code],
    exclude: Sequence[str],
    drivers: Sequence["ConfigCheck"] = (),
) -> Report:
    """Checks the files of a commit, which need not be manifests, as part of the current directory."""
    changed = [_as_changed(path, exclude) for path in paths]
    report = lint(read_selected(changed, _COMMAND), namespace, configuration, drivers)
    has_errors = any(each.code is not Code.UNRENDERED for each in report.findings)
    if has_errors or any(each.code is Code.REFERENCE for each in report.warnings):
        # Only now is it worth reading the files that did not change.
        report = _lint_in_repository(changed, namespace, configuration, exclude, drivers)
    # Otherwise no change to a chart could be committed.
    unrendered = [each for each in report.findings if each.code is Code.UNRENDERED]
    findings = [each for each in report.findings if each.code is not Code.UNRENDERED]
    return replace(report, findings=findings, warnings=[*report.warnings, *unrendered]).without(ignore)


def _lint_in_repository(
    changed: Sequence[Selected | Skipped],
    namespace: str,
    configuration: Configuration,
    exclude: Sequence[str],
    drivers: Sequence["ConfigCheck"],
) -> Report:
    """Reports on the changed files alone. The others may define what they name, or take one of them as a patch."""
    names = {each.path for each in changed}
    hidden = sorted({str(each) for name in names for each in Path(name).parents if _is_hidden_directory(each)})
    others = [each for each in _select_once([".", *hidden], exclude) if each.path not in names]
    files = list(read_selected([*changed, *others], _COMMAND))
    whole = lint(files, namespace, configuration, drivers)
    return replace(
        lint(files[: len(changed)], namespace, configuration, drivers),
        findings=[each for each in whole.findings if each.file in names],
        warnings=[each for each in whole.warnings if each.file in names],
    )


def _is_hidden_directory(path: Path) -> bool:
    return path.name.startswith(".") and path.name != ".." and path.is_dir()


def _select_once(arguments: Sequence[str], exclude: Sequence[str]) -> list[Selected | Skipped]:
    """Arguments may overlap, and one may name a directory that another passes by."""
    directories = {os.path.abspath(each) for each in arguments if os.path.isdir(each)}
    selected: dict[str, Selected | Skipped] = {}
    for each in select(arguments, exclude):
        path = os.path.abspath(each.path)
        if isinstance(each, Selected):
            selected[path] = each
        elif each.reason is Skip.UNREADABLE or path not in directories:
            selected.setdefault(path, each)
    return list(selected.values())


def _as_changed(name: str, exclude: Sequence[str]) -> Selected | Skipped:
    """Treats a file as if it were found in a directory. A hidden one is no editor's litter if it is committed."""
    path = Path(os.path.relpath(name))
    for each in (path, *path.parents):
        if is_excluded(each, exclude):
            return Skipped(str(path), Skip.EXCLUDED)
        if each != path and each.name in VENDORED:
            return Skipped(str(path), Skip.VENDORED)
    if not has_input_name(path) and not path.is_dir():
        return Skipped(str(path), Skip.NOT_A_MANIFEST)
    return Selected(str(path), found_in=".")


def lint(
    files: Iterable[InputFile], namespace: str, configuration: Configuration, drivers: Sequence["ConfigCheck"] = ()
) -> Report:
    """Checks each version of each object in the files."""
    order: dict[str, int] = {}
    manifests = read_manifests(
        (file for file in files if order.setdefault(file.name, len(order)) >= 0),
        check_selector,
        checked_namespace(namespace),
    )
    everything = [*manifests.superseded, *manifests.items, *manifests.invalid]
    # The reader takes all files for one set of objects, which a repository is not.
    found = [each for each in (*manifests.findings, *manifests.repeated) if each.code is not Code.DUPLICATE_OBJECT]
    found += _empty_files(manifests)
    found += check(manifests, everything, configuration.release)
    found += gate_findings(everything, configuration.gates_off(), configuration.release)
    found += manifests.refused_by(configuration, check_selector)
    if uses_legacy(everything):
        from kubedevice.analysis.legacy import legacy_findings

        found += legacy_findings(everything)
    if drivers:
        found += _config_findings(everything, drivers)
    findings: list[Remark] = []
    warnings: list[Remark] = []
    helm_sources = cache(helm.sources_by_line)
    located = zip(found, lines_of(found), strict=True)
    for finding, line in sorted(located, key=lambda each: (order[each[0].origin.file.name], each[1])):
        # A kustomization's `namespace` or `replicas` changes where pods go, but hides no field from us.
        is_error = finding.is_error and finding.code is not Code.KUSTOMIZATION
        file = finding.origin.file
        message = _with_template(finding.message, line, helm_sources(file.text))
        (findings if is_error else warnings).append(Remark(file.name, line, finding.code, message))
    unchecked = (*manifests.foreign, *manifests.config_maps, *manifests.credentials, *manifests.admission)
    return Report(
        findings,
        warnings,
        files=len(manifests.object_counts),
        objects=sum(manifests.object_counts.values()),
        other_kinds=[raw["kind"] for raw, _ in unchecked],
        skipped=manifests.skipped,
    )


def _config_findings(everything: list[Manifest], drivers: Sequence["ConfigCheck"]) -> Iterator[Finding]:
    from kubedevice.analysis.legacy import legacy_configs
    from kubedevice.analysis.lint_configs import Config, config_findings, configs_of, missing_configs

    for each in everything:
        configs = [*configs_of(each.object), *map(Config._make, legacy_configs(each.object))]
        yield from config_findings(each, configs, drivers)
    for driver in drivers:
        yield from missing_configs(everything, driver)


def _with_template(message: str, line: int, sources: Sequence[tuple[int, str]]) -> str:
    """A line of Helm's output does not tell which template to mend."""
    index = bisect_right(sources, line, key=lambda each: each[0])
    template = sources[index - 1][1] if index else ""
    return f"from {template}: {message}" if template else message


def _empty_files(manifests: Manifests) -> list[Finding]:
    """A renderer that fails leaves an empty pipe or file, which must not pass beside the others."""
    faulty = {each.origin.file for each in manifests.findings if each.is_error}
    return [
        Finding(Origin(file, False, ()), "it holds no object", line=0, code=Code.EMPTY)
        for file, count in manifests.object_counts.items()
        if not count and not file.found_in and file not in faulty
    ]
