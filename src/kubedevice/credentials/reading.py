"""Reads a provider config from a file or a directory, with file and line for each mistake."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from kubedevice.credentials.config import ProviderConfig, header_problems, provider_problems
from kubedevice.credentials.patterns import never_matches
from kubedevice.manifests.documents import load_documents
from kubedevice.manifests.files import InputFile, read_files
from kubedevice.manifests.findings import Finding, Origin, lines_of
from kubedevice.manifests.limits import SyntaxProblem
from kubedevice.model.codec import check_json
from kubedevice.model.meta import StrictStruct
from kubedevice.model.problems import ErrorType, InputError, Problem, duplicate, invalid, quoted, required
from kubedevice.model.releases import DEFAULT_RELEASE, PROVIDER_TOKENS, Release

LARGEST_FILE = 1 << 20
_SUFFIXES = (".json", ".yaml", ".yml")
_MOST_SHOWN = 20


class _Document(StrictStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    providers: tuple[Any, ...] = ()


@dataclass(frozen=True)
class Remark:
    file: str
    line: int
    key: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}" if self.line else self.file, self.key, self.message)))


@dataclass
class Reading:
    providers: list[ProviderConfig] = field(default_factory=list)
    mistakes: list[Remark] = field(default_factory=list)
    """With any of these the kubelet does not start."""
    warnings: list[Remark] = field(default_factory=list)

    def require_valid(self) -> None:
        if self.mistakes:
            more = [f"and {len(self.mistakes) - _MOST_SHOWN} more"] * (len(self.mistakes) > _MOST_SHOWN)
            raise InputError("\n".join([*map(str, self.mistakes[:_MOST_SHOWN]), *more]))


def read_config(
    path: Path, bin_dir: Path, release: Release = DEFAULT_RELEASE, token_gate: bool | None = None
) -> Reading:
    """Raises InputError only if something cannot be read at all. The gate is by default as in that release."""
    if not os.path.isdir(bin_dir):
        raise InputError(f"{bin_dir}: the directory of the providers' executables does not exist")
    reader = _Reader(bin_dir, release, release.enables(PROVIDER_TOKENS) if token_gate is None else token_gate)
    for each in _paths(path, release):
        reader.read(_read_file(each))
    reading = reader.reading
    if not reading.providers and not reading.mistakes:
        problem = required(("providers",), "at least one provider")
        reading.mistakes.append(Remark(str(path), 0, problem.field, problem.message))
    return reading


def _paths(path: Path, release: Release) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    if not release.reads_provider_config_directory:
        raise InputError(f"{path}: a directory of configs needs Kubernetes 1.34 or later")
    # Unlike `-f`, and like the kubelet: hidden files count, and `.YAML` does not.
    paths = [each for each in sorted(path.iterdir()) if each.name.endswith(_SUFFIXES) and not each.is_dir()]
    if not paths:
        raise InputError(f"{path}: the directory holds no {', '.join(_SUFFIXES)} file")
    return paths


def _read_file(path: Path) -> InputFile:
    if os.path.isfile(path) and path.stat().st_size > LARGEST_FILE:
        raise InputError(f"{path}: is larger than the limit of {LARGEST_FILE >> 20} MiB")
    return next(read_files([path]))


class _Reader:
    def __init__(self, bin_dir: Path, release: Release, tokens: bool) -> None:
        self.reading = Reading()
        self._bin_dir, self._release, self._tokens = bin_dir, release, tokens
        self._names: set[str] = set()

    def read(self, file: InputFile) -> None:
        def refuse(line: int, message: str) -> None:
            self.reading.mistakes.append(Remark(file.name, line, "", message))

        def repeated(line: int, message: str) -> None:
            refuse(line, message.partition("; the later")[0])

        if file.has_invalid_bytes:
            refuse(file.text.count("\n", 0, file.text.find("\ufffd")) + 1, "holds bytes that are not UTF-8 text")
            return
        try:
            documents, is_json = load_documents(file, repeated)
            if is_json:
                _find_repeated_keys(file, repeated)
        except SyntaxProblem as problem:
            refuse(problem.line, str(problem))
            return
        if not documents or not isinstance(documents[0], dict):
            refuse(1, "expected a mapping with apiVersion, kind and providers, as the file's first document")
            return
        known = len(self.reading.providers)
        origin = Origin(file, is_json, (0,))
        self.reading.mistakes += _located(origin, list(self._problems(documents[0])))
        if not self.reading.mistakes:
            self.reading.warnings += _located(origin, list(_doubts(self.reading.providers[known:])))
        if any(documents[1:]):
            self.reading.warnings.append(Remark(file.name, 0, "", "the kubelet reads only the first document"))

    def _problems(self, raw: dict[str, Any]) -> Iterator[Problem]:
        document, problems = check_json(_Document, raw)
        yield from problems
        if document is None:
            return
        yield from header_problems(document.api_version, document.kind)
        for index, item in enumerate(document.providers):
            yield from (each.under("providers", index) for each in self._add(item, document.api_version))

    def _add(self, raw: Any, file_version: str) -> Iterator[Problem]:
        provider, problems = check_json(ProviderConfig, raw)
        yield from map(_without_secrets, problems)
        if provider is None:
            return
        self.reading.providers.append(provider)
        problems = list(provider_problems(provider, file_version, self._release, self._tokens))
        yield from problems
        if provider.name in self._names:
            yield duplicate(("name",), provider.name)
        elif all(each.path != ("name",) for each in problems) and (lack := _lack(self._bin_dir / provider.name)):
            yield invalid(("name",), provider.name, lack)
        self._names.add(provider.name)


def _find_repeated_keys(file: InputFile, report: Callable[[int, str], None]) -> None:
    """The JSON reader lets them pass and the kubelet does not. JSON is nearly always YAML too."""
    from kubedevice.manifests.yaml_documents import load_yaml

    try:
        load_yaml(file.text, report)
    except SyntaxProblem as problem:
        if "appears twice" in str(problem):
            raise


def _without_secrets(problem: Problem) -> Problem:
    if problem.reason is ErrorType.WRONG_TYPE and problem.path[:1] in (("env",), ("args",)):
        hint = "; put it in quotes" if problem.message.endswith("in quotes") else ""
        return problem._replace(message=problem.message.partition(", got ")[0] + hint)
    return problem


def _lack(executable: Path) -> str:
    if not os.path.isfile(executable):
        return f"there is no file {executable}"
    return "" if os.access(executable, os.X_OK) else f"{executable} is not executable; run chmod +x on it"


def _doubts(providers: list[ProviderConfig]) -> Iterator[Problem]:
    for index, provider in enumerate(providers):
        for place, pattern in enumerate(provider.match_images):
            if why := never_matches(pattern):
                path = ("providers", index, "matchImages", place)
                yield Problem(path, ErrorType.INVALID, f"{quoted(pattern)} matches no image: {why}")


def _located(origin: Origin, problems: list[Problem]) -> list[Remark]:
    lines = lines_of([Finding(origin.at(*each.path), each.message) for each in problems])
    remarks = (Remark(origin.file.name, n, each.field, each.message) for each, n in zip(problems, lines, strict=True))
    return sorted(remarks, key=lambda each: each.line)
