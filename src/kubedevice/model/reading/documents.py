"""Splits a file into documents, whether it is JSON, a stream of JSON values or YAML."""

import json
import re
from collections.abc import Callable
from typing import Any

import msgspec

from kubedevice.model.reading.files import InputFile
from kubedevice.model.reading.limits import MAX_NESTING, TOO_DEEP, SyntaxProblem
from kubedevice.model.reading.lines import line_of_json_depth

_STARTS_AS_JSON = re.compile(r"\s*[{\[]")
_SPACE = re.compile(r"\s*")
_ESCAPE = re.compile(rb"\\.", re.DOTALL)
_STRING = re.compile(rb'"[^"]*"')
_BRACKETS = bytes.maketrans(b"{}", b"[]")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))


def load_documents(file: InputFile, warn: Callable[[int, str], None]) -> tuple[list[Any], bool]:
    """The documents, and whether the file was JSON. Raises SyntaxProblem."""
    json_problem = None
    if _STARTS_AS_JSON.match(file.text):
        try:
            documents = _load_json(file.text)
        except SyntaxProblem as problem:
            json_problem = problem
        else:
            _check_nesting(file.text)
            return documents, True
    # KYAML and other flow-style YAML start as JSON does.
    from kubedevice.model.reading.yaml_documents import load_yaml

    try:
        return load_yaml(file.text, warn), False
    except SyntaxProblem as problem:
        # It was meant as whichever of the two it is for longer.
        if json_problem and (json_problem.line >= problem.line or file.name.lower().endswith(".json")):
            raise json_problem from None
        raise


def _load_json(text: str) -> list[Any]:
    try:
        try:
            return [msgspec.json.decode(text)]
        except msgspec.DecodeError:
            return _load_json_stream(text)
    except RecursionError:
        raise _too_deep(text) from None


def _load_json_stream(text: str) -> list[Any]:
    """Several values in a row, as `jq` prints them. The standard library also says on which line an error is."""
    decoder, documents, position = json.JSONDecoder(), [], 0
    while (space := _SPACE.match(text, position)) and (start := space.end()) < len(text):
        try:
            position = decoder.raw_decode(text, start)[1]
            documents.append(msgspec.json.decode(text[start:position]))
        except json.JSONDecodeError as error:
            raise SyntaxProblem(error.lineno, f"invalid JSON: {error.msg} (column {error.colno})") from None
        except (ValueError, msgspec.DecodeError) as error:
            raise SyntaxProblem(text.count("\n", 0, start) + 1, f"invalid JSON: {error}") from None
    return documents


def _too_deep(text: str) -> SyntaxProblem:
    return SyntaxProblem(line_of_json_depth(text, MAX_NESTING + 1), TOO_DEEP)


def _check_nesting(text: str) -> None:
    """Reduces valid JSON to its brackets and peels off a level at a time, which beats walking the values."""
    structure = _ESCAPE.sub(b"", text.encode()).translate(_BRACKETS, _NOT_STRUCTURE)
    brackets = _STRING.sub(b"", structure.replace(b'""', b""))
    for _ in range(MAX_NESTING):
        brackets = brackets.replace(b"[]", b"")
    if brackets:
        raise _too_deep(text)
