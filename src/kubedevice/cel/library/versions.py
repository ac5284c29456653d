"""Semantic versions."""

from functools import lru_cache

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import accepts, free, library
from kubedevice.cel.values import UINT_MAX
from kubedevice.model.semver import Version

# Far beyond the 64 characters of an attribute, and short enough that comparing two versions is a single step.
_MAX_LENGTH = 256

library.add("semver compareTo(semver) -> int", lambda left, right: (right < left) - (left < right), free)
library.add("semver isGreaterThan(semver) -> bool", lambda left, right: right < left, free)
library.add("semver isLessThan(semver) -> bool", lambda left, right: left < right, free)
library.add("semver major() -> int", lambda version: version.major, free)
library.add("semver minor() -> int", lambda version: version.minor, free)
library.add("semver patch() -> int", lambda version: version.patch, free)


def _cost(text: str, *_: bool) -> int:
    return len(text) // 2


@library("semver(string) -> semver", "semver(string, bool) -> semver", cost=_cost)
@lru_cache(maxsize=1024)
def parse_version(text: str, normalize: bool = False) -> Version:
    if len(text) > _MAX_LENGTH:
        raise EvaluationError(f"a semantic version has at most {_MAX_LENGTH} characters")
    try:
        version = Version(_normalized(text) if normalize else text)
    except ValueError as error:
        raise EvaluationError(str(error)) from None
    if max(version.major, version.minor, version.patch) > UINT_MAX:
        raise EvaluationError(f"a number in the version {text!r} is out of range")
    return version


def _normalized(text: str) -> str:
    parts = text.removeprefix("v").split(".", 2)
    if len(parts) < 3 and not parts[-1].isdigit():
        return text
    for position, part in enumerate(parts):
        if len(part) > 1:
            rest = part.lstrip("0")
            parts[position] = rest if rest[:1].isdigit() else f"0{rest}"
    return ".".join([*parts, "0", "0"][:3])


library("isSemver(string) -> bool", "isSemver(string, bool) -> bool", cost=_cost)(accepts(parse_version))
