"""Semantic versions, as device attributes hold them."""

import re
from dataclasses import dataclass, field
from functools import total_ordering

_NUMBER = r"(?:0|[1-9][0-9]*)"
_PRERELEASE_PART = rf"(?:{_NUMBER}|[0-9]*[A-Za-z-][0-9A-Za-z-]*)"
_SYNTAX = re.compile(
    rf"({_NUMBER})\.({_NUMBER})\.({_NUMBER})"
    rf"(?:-({_PRERELEASE_PART}(?:\.{_PRERELEASE_PART})*))?"
    r"(?:\+[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*)?"
)

_Precedence = tuple[int, int, int, bool, tuple[tuple[bool, int, str], ...]]


@total_ordering
@dataclass(frozen=True, slots=True)
class Version:
    """A strict SemVer 2.0.0 version, such as `Version("1.2.3")`. Comparison ignores build metadata."""

    text: str = field(compare=False)
    _precedence: _Precedence = field(init=False, repr=False)

    def __post_init__(self) -> None:
        found = _SYNTAX.fullmatch(self.text)
        if not found:
            raise ValueError(
                f"{self.text!r} is not a semantic version: expected three numbers such as 1.2.0, "
                "with no 'v' and no leading zeros"
            )
        parts = found[4].split(".") if found[4] else []
        prerelease = tuple((False, int(part), "") if part.isdigit() else (True, 0, part) for part in parts)
        object.__setattr__(self, "_precedence", (int(found[1]), int(found[2]), int(found[3]), not parts, prerelease))

    @property
    def major(self) -> int:
        return self._precedence[0]

    @property
    def minor(self) -> int:
        return self._precedence[1]

    @property
    def patch(self) -> int:
        return self._precedence[2]

    def __lt__(self, other: "Version") -> bool:
        if not isinstance(other, Version):
            return NotImplemented
        return self._precedence < other._precedence

    def __str__(self) -> str:
        return self.text
