"""Work on the text of an expression, whose layout the tree does not keep."""

import re
from collections.abc import Iterator

_TOKEN = re.compile(
    r"""
    (?P<comment> //[^\n]* )
    | [bB]?[rR] (?: \"\"\".*?\"\"\" | '''.*?''' | "[^"\n]*" | '[^'\n]*' )
    | [bB]? (?: \"\"\"(?:\\.|[^\\])*?\"\"\" | '''(?:\\.|[^\\])*?''' | "(?:\\.|[^"\\\n])*" | '(?:\\.|[^'\\\n])*' )
    | `[^`\n]*` | \w+ | && | \|\| | \.\s*\? | \S
    """,
    re.VERBOSE | re.DOTALL,
)
_NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}
_WINDOW = 100

Token = re.Match[str]


def tokens(expression: str) -> list[Token]:
    """Splits an expression into tokens, without its comments."""
    return [token for token in _TOKEN.finditer(expression) if not token["comment"]]


def _outermost(run: list[Token]) -> Iterator[int]:
    """The positions of the tokens that no bracket encloses, up to a bracket that closes more than the run opened."""
    depth = 0
    for position, token in enumerate(run):
        change = _NESTING.get(token[0], 0)
        if depth + change < 0:
            return
        if depth == 0 or depth + change == 0:
            yield position
        depth += change


def conjuncts(expression: str) -> list[str]:
    """The text of each operand of the top-level `&&`, looking through parentheses that hold more of them."""
    found: list[str] = []
    waiting = [tokens(expression)]
    while waiting:
        run = waiting.pop()
        if operands := _operands(run):
            waiting += reversed(operands)
        elif run:
            found.append(expression[run[0].start() : run[-1].end()])
    return found or [expression]


def _operands(run: list[Token]) -> list[list[Token]]:
    """Empty unless the run is a conjunction."""
    while (outer := list(_outermost(run))) == [0, len(run) - 1] and run[0][0] == "(":
        run = run[1:-1]
    cuts = [position for position in outer if run[position][0] == "&&"]
    if not cuts or any(run[position][0] in ("||", "?") for position in outer):
        return []
    return [run[start + 1 : end] for start, end in zip([-1, *cuts], [*cuts, len(run)], strict=True)]


def excerpt(expression: str, line: int, column: int) -> str:
    """Two lines: the given line of the expression, or a window of it, and a caret under the column."""
    text = expression.split("\n")[line - 1].rstrip("\r")
    start = max(0, min(column - 1 - _WINDOW // 2, len(text) - _WINDOW))
    before, after = "..." if start else "", "..." if start + _WINDOW < len(text) else ""
    shown = "".join(character if character.isprintable() else " " for character in text[start : start + _WINDOW])
    return f" | {before}{shown}{after}\n | {'.' * (len(before) + column - 1 - start)}^"
