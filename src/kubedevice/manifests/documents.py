"""Parses a file into documents, whether it is JSON, a stream of JSON values or YAML."""

import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec

from kubedevice.manifests.files import TOO_DEEP, InputFile, SyntaxProblem
from kubedevice.manifests.findings import Diagnostic, find_lines
from kubedevice.manifests.json_nesting import is_too_deep, line_past_the_limit
from kubedevice.manifests.large_list import JsonList
from kubedevice.model.problems import InputError, Problem

_STARTS_AS_JSON = re.compile(r"\s*[{\[]")
_SPACE = re.compile(r"\s*")


class _CutShort(SyntaxProblem):
    """A bracket is never closed, so the text is no YAML either. That parser would take long to say so of a dump."""


class ConfigSyntaxError(InputError):
    """A config file is not valid YAML or JSON."""

    def __init__(self, diagnostic: Diagnostic) -> None:
        super().__init__(str(diagnostic))
        self.diagnostic = diagnostic


class ParsedConfig(NamedTuple):
    """A config file's documents as plain values, with what it takes to find their lines again."""

    file: InputFile
    documents: list[Any]
    is_json: bool

    def locate(self, problems: Sequence[Problem], *document: int) -> list[Diagnostic]:
        """Gives each problem its line. Its path is within `document`, or else starts with a document's index."""
        paths = [(*document, *each.path) for each in problems]
        lines = find_lines(self.file.text, self.is_json, paths) if paths else {}
        return [
            Diagnostic(self.file.name, lines[path], each._replace(path=path[1:]).field, each.message)
            for each, path in zip(problems, paths, strict=True)
        ]


def load_config(file: InputFile, warn: Callable[[Diagnostic], None], strict: bool = False) -> ParsedConfig:
    """Parses a file whose schema the caller checks itself. Raises ConfigSyntaxError.

    `warn` hears of each key that appears twice: in YAML always, and in JSON if `strict`.
    """

    def repeated(line: int, message: str) -> None:
        warn(Diagnostic(file.name, line, "", message))

    try:
        config = ParsedConfig(file, *load_documents(file, repeated))
        if strict and config.is_json:
            _find_repeated_keys(file, repeated)
    except SyntaxProblem as problem:
        raise ConfigSyntaxError(Diagnostic(file.name, problem.line, "", str(problem))) from None
    return config


def _find_repeated_keys(file: InputFile, report: Callable[[int, str], None]) -> None:
    """The JSON parser lets them pass, but JSON is nearly always YAML too."""
    from kubedevice.manifests.yaml_documents import load_yaml

    try:
        load_yaml(file.text, report)
    except SyntaxProblem as problem:
        if "appears twice" in str(problem):
            raise


def load_documents(file: InputFile, warn: Callable[[int, str], None]) -> tuple[list[Any], bool]:
    """Returns a file's documents, and whether it was JSON. Raises SyntaxProblem.

    The items of a JSON List stay text, as `msgspec.Raw`, so that they need not all be in memory as dicts.
    """
    if items := file.large_list:
        return [{"apiVersion": items.api_version, "kind": "List", "items": items}], True
    json_problem = None
    if _STARTS_AS_JSON.match(file.text):
        try:
            documents = _load_json(file.text)
        except _CutShort:
            raise
        except SyntaxProblem as problem:
            json_problem = problem
        except RecursionError:
            raise _too_deep(file.text) from None
        else:
            if is_too_deep([file.text.encode()]):
                raise _too_deep(file.text)
            return documents, True
    # KYAML and other flow-style YAML start as JSON does.
    from kubedevice.manifests.yaml_documents import load_yaml

    try:
        return load_yaml(file.text, warn), False
    except SyntaxProblem as problem:
        # It was meant as whichever of the two it is for longer.
        if json_problem and (json_problem.line >= problem.line or file.name.lower().endswith(".json")):
            raise json_problem from None
        raise


def _load_json(text: str) -> list[Any]:
    with suppress(msgspec.DecodeError):
        found = msgspec.json.decode(text, type=JsonList)
        return [{"apiVersion": found.api_version, "kind": found.kind, "items": found.items}]
    with suppress(msgspec.DecodeError):
        return [msgspec.json.decode(text)]
    return _load_json_stream(text)


def _load_json_stream(text: str) -> list[Any]:
    """Several values in a row, as `jq` prints them. The standard library also says on which line an error is."""
    decoder, documents, position = json.JSONDecoder(), [], 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        try:
            position = decoder.raw_decode(text, start)[1]
            documents.append(msgspec.json.decode(text[start:position]))
        except json.JSONDecodeError as error:
            problem = _CutShort if error.pos > max(start, text.rfind("}"), text.rfind("]")) else SyntaxProblem
            raise problem(error.lineno, f"invalid JSON: {error.msg} (column {error.colno})") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise SyntaxProblem(text.count("\n", 0, start) + 1, f"invalid JSON: {error}") from None
    return documents


def _too_deep(text: str) -> SyntaxProblem:
    return SyntaxProblem(line_past_the_limit(text.encode()), TOO_DEEP)
