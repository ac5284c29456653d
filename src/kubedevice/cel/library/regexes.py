"""Regular expressions, in RE2's syntax and in linear time."""

from functools import lru_cache
from itertools import islice
from typing import Any

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library

builtin = Library()
library = Library()

FUNCTIONS = frozenset({"matches", ".matches", ".find", ".findAll"})
_MAX_MEMORY = 2 << 20
# Finding out that a pattern is too large takes about as long as this many steps.
_REFUSAL_COST = 100_000


@lru_cache(maxsize=64)
def compile_pattern(pattern: str) -> Any:
    import re2

    if "\\C" in pattern.replace("\\\\", "") and "\\Q" not in pattern:
        # RE2 can match a single byte; Go cannot.
        raise EvaluationError("error parsing regexp: invalid escape sequence: \\C")

    options = re2.Options()
    options.log_errors, options.never_capture, options.max_mem = False, True, _MAX_MEMORY
    try:
        return re2.compile(pattern, options)
    except re2.error as error:
        raise EvaluationError(f"error parsing regexp: {error.args[0].decode(errors='replace')[:200]}") from None


def _cost(text: str, pattern: str) -> int:
    try:
        return int(compile_pattern(pattern).programsize * (1 + len(text) // 50))
    except EvaluationError:
        return _REFUSAL_COST


@builtin("string matches(string) -> bool", "matches(string, string) -> bool", cost=_cost)
def _matches(text: str, pattern: str) -> bool:
    return compile_pattern(pattern).search(text) is not None


@library("string find(string) -> string", cost=_cost)
def _find(text: str, pattern: str) -> str:
    found = compile_pattern(pattern).search(text)
    return found.group() if found else ""


@library(
    "string findAll(string) -> list<string>",
    "string findAll(string, int) -> list<string>",
    # Each match may scan the rest of the text.
    cost=lambda text, pattern, *_: _cost(text, pattern) * (1 + len(text) // 50) + 5 * len(text),
)
def _find_all(text: str, pattern: str, limit: int = -1) -> tuple[str, ...]:
    found, previous_end = [], -1
    for match in compile_pattern(pattern).finditer(text):
        # Go skips an empty match that touches the match before it.
        if match.end() > previous_end:
            found.append(match.group())
        previous_end = match.end()
    return tuple(found if limit < 0 else islice(found, limit))
