"""Typed access to a config's text, with keys in any case and mistakes tied to their lines."""

import logging
import re
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

from msgspec import Struct

from kubedevice.manifests.documents import load_config
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import capped
from kubedevice.model.problems import ErrorType, FieldPath, InputError, Problem, did_you_mean, wrong_type

log = logging.getLogger(__name__)


class Document:
    """A config file or the value of one `--device`, with the mistakes found in it so far. Raises InputError.

    One that is `lenient` has run under generic-device-plugin, so what that lets pass is only a warning.
    """

    def __init__(self, file: InputFile, *, lenient: bool, is_flag: bool = False) -> None:
        self.file, self.lenient, self.is_flag = file, lenient, is_flag
        self._errors: list[Problem] = []
        self._warnings: list[Problem] = []
        self._parsed = load_config(file, lambda warning: log.warning("%s", warning))
        roots = [Node(self, (index,), value) for index, value in enumerate(self._parsed.documents) if value is not None]
        self.root = roots[0] if roots else Node(self, (0,), None)
        for extra in roots[1:]:
            extra.fail_if_strict("only the first document is read")

    @cached_property
    def words(self) -> set[str]:
        """Without `0x` and leading zeros. They tell how a number was written, which parsing forgets."""
        return {word.removeprefix("0x").lstrip("0") for word in re.findall(r"\w+", self.file.text.lower())}

    def note(self, path: FieldPath, message: str, is_error: bool) -> None:
        (self._errors if is_error else self._warnings).append(Problem(path, ErrorType.INVALID, message))

    def report(self) -> None:
        """Logs the warnings, or raises InputError with them and the errors."""
        lines = capped(self._parsed.locate(self._errors + self._warnings))
        if self._errors:
            raise InputError("\n".join(lines))
        for line in lines:
            log.warning("%s", line)


class Node(Struct, frozen=True):
    """A value in a document, None if absent. One of the wrong type is noted and reads as absent."""

    document: Document
    path: FieldPath
    value: Any

    def fail(self, message: str) -> None:
        self.document.note(self.path, message, is_error=True)

    def warn(self, message: str) -> None:
        self.document.note(self.path, message, is_error=False)

    def fail_if_strict(self, message: str) -> None:
        self.document.note(self.path, message, is_error=not self.document.lenient)

    def expected(self, wanted: str, hint: str = "") -> None:
        if self.value is not None:
            self.fail(wrong_type((), wanted, self.value, hint).message)

    def fields(self, *known: str) -> dict[str, "Node"]:
        found = {name: Node(self.document, (*self.path, name), None) for name in known}
        if not isinstance(self.value, dict):
            self.expected(f"a mapping with keys such as {known[0]}")
            return found
        spellings = {name.lower(): name for name in known}
        for key, value in self.value.items():
            node = Node(self.document, (*self.path, key), value)
            if name := spellings.get(key.lower()):
                if found[name].value is not None:
                    node.fail_if_strict(f"repeats the key {found[name].path[-1]}")
                found[name] = node
            else:
                node._unknown(key, known)
        return found

    def _unknown(self, key: str, known: Sequence[str]) -> None:
        if hint := did_you_mean(key, known):
            self.fail_if_strict(f"unknown key{hint}")
        else:
            self.warn(f"unknown key, which is skipped; the keys here are {', '.join(known)}")

    def items(self) -> Iterator["Node"]:
        if not isinstance(self.value, list):
            self.expected("a list", "; start each item with `- `")
            return
        for index, value in enumerate(self.value):
            yield Node(self.document, (*self.path, index), value)

    def text(self) -> str:
        if isinstance(self.value, str):
            if "\0" in self.value or (self.document.file.has_invalid_bytes and "\ufffd" in self.value):
                self.fail("holds bytes that are not UTF-8 text")
            return self.value
        if type(self.value) is int and self.document.is_flag:
            self.warn(f'is a number, and is read as "{self.value}"; put it in quotes')
            return str(self.value)
        self.expected("a string", "" if isinstance(self.value, dict | list) else "; put it in quotes")
        return ""

    def required_text(self) -> str:
        if self.value is None or (isinstance(self.value, str) and not self.value.strip()):
            self.fail("is required")
        return self.text().strip()

    def switch(self) -> bool | None:
        if isinstance(self.value, bool):
            return self.value
        self.expected("true or false")
        return None

    def count(self) -> int:
        """Zero means one, as absence does."""
        if type(self.value) in (int, float) and self.value >= 0 and self.value == int(self.value):
            return int(self.value) or 1
        self.expected("a whole number that is not negative")
        return 1
