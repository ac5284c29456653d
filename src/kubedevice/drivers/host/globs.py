"""Go's globs, in which `*` matches a leading dot, `[^a]` negates and a backslash escapes."""

import re
from functools import lru_cache

_CHARACTER = r"(?:\\.|[^\\\]-])"
_RANGE = re.compile(rf"({_CHARACTER})(?:-({_CHARACTER}))?", re.DOTALL)
_TOKEN = re.compile(rf"\[\^?+(?:{_CHARACTER}(?:-{_CHARACTER})?)++\]|\\.|[^\[\\]", re.DOTALL)


def is_glob(text: str) -> bool:
    return any(each in text for each in "*?[\\")


def escape_glob(text: str) -> str:
    return re.sub(r"[*?[\\]", r"\\\g<0>", text)


def glob_problem(path: str) -> str:
    """Says why a path is not a valid glob, or nothing."""
    try:
        for part in path.split("/"):
            compile_glob(part)
    except ValueError as error:
        return str(error)
    return ""


@lru_cache(maxsize=1024)
def compile_glob(part: str) -> re.Pattern[str]:
    """Compiles one component of a path, for `fullmatch`. Raises ValueError."""
    chunks, position = [""], 0
    while position < len(part):
        if not (token := _TOKEN.match(part, position)):
            raise ValueError("is not a valid glob: it has an unfinished `[…]` or ends in a backslash")
        position = token.end()
        if token[0] == "*":
            chunks.append("")
        else:
            chunks[-1] += _translate(token[0])
    first, *rest = chunks
    # Atomic groups take each chunk's first place, so many stars cost no backtracking.
    middle = "".join(f"(?>.*?{chunk})" for chunk in rest[:-1])
    return re.compile(first + middle + (f".*{rest[-1]}" if rest else ""), re.DOTALL)


def _translate(token: str) -> str:
    if token == "?":
        return "."
    if not token.startswith("["):
        return re.escape(token[-1])
    negated = token[1] == "^"
    bounds = [(low[-1], (high or low)[-1]) for low, high in _RANGE.findall(token[1 + negated : -1])]
    ranges = "".join(f"{re.escape(low)}-{re.escape(high)}" for low, high in bounds if low <= high)
    if not ranges:
        return "." if negated else "(?!)"
    return f"[{'^' * negated}{ranges}]"
