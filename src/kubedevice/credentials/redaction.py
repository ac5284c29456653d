"""Takes secrets out of what a provider prints."""

import base64
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from urllib.parse import quote, quote_plus

HIDDEN = "***"

_SECRET_WORD = r"(?:password|passwd|pwd|secret|token|api[-_]?key|access[-_]?key|private[-_]?key|authorization)"
_STRING = r'"(?:[^"\\]|\\.)*+"?'
_SHORT_WORD = r"""(?:(?<=[_-])(?:pass|pw|auth)|(?<=["'])(?:pass|auth)(?=\\?["']))(?![\\"' \t:=]{1,8}\{)"""
"""As in `REGISTRY_PASS`, or Docker's `"auth"`. Not alone in a sentence, nor before an object, as in an answer."""
_VALUE = rf"""(?:{_STRING}|'[^'\n]*+'?|[^\s&]++)"""
_LABELLED = re.compile(
    rf"""((?:{_SECRET_WORD}|{_SHORT_WORD})(?:\\?["'])?[ \t]*+[:=][ \t]*+)((?:basic |bearer )?{_VALUE})""", re.I
)
# As a shell prints its commands under `set -x`.
_FLAGGED = re.compile(
    rf"(?<!\S)(--(?:[a-z]++-){{0,3}}(?:{_SECRET_WORD}|pass)[ \t]++(?!-|(?:is|must|needs|or|and) )"
    rf"|(?:-u|--user|--creds)[ =](?=[^\s:]*+:\S)){_VALUE}"
)
_SHAPED = re.compile(
    r"(?<=\bBearer )[\w.~+/=-]{8,}|(?<=\bBasic )[A-Za-z0-9+/=]{16,}|\beyJ[\w-]{8,}+(?:\.[\w-]*+){0,4}"
    r"|(?<=://)[^\s/@:]*+:[^\s/@]++(?=@)"
)
_LONG_WORD = re.compile(r"(?<!sha256:)(?<![\w+=-])[\w+=-]{24,}", re.ASCII)
# As in `cannot get a token: connection refused`.
_PROSE = re.compile(r"(?<= )(?:token|secret): [A-Za-z][a-z]{0,11}:? \S")
_VALUES = re.compile(rf"({_STRING})(\s*+:)?|([^\s\"'{{}}\[\],:=]{{4,}}+)", re.S)
_SHORT = 4
_MOST_GUESSES = 500


class Redactor:
    """Hides the secrets that it is given, also in their usual encodings."""

    def __init__(self, secrets: Iterable[str] = ()) -> None:
        forms = {form for secret in set(secrets) for form in _forms(secret) if form.strip()}
        self._forms = sorted(forms, key=len, reverse=True)

    def hide(self, text: str) -> str:
        for form in self._forms:
            if len(form) >= _SHORT:
                text = text.replace(form, HIDDEN)
            elif form in text:  # or a password `a` would be given away by the holes in every word
                text = re.sub(rf"(?<![^\W_]){re.escape(form)}(?![^\W_])", HIDDEN, text)
        return text

    def scrub(self, text: str) -> str:
        """For free text: also hides whatever is labelled or shaped like a secret."""
        text = _FLAGGED.sub(rf"\1{HIDDEN}", _SHAPED.sub(HIDDEN, self.hide(text)))
        return _LONG_WORD.sub(_unless_readable, _LABELLED.sub(_unless_prose, text))


def _unless_prose(found: re.Match[str]) -> str:
    return found[0] if _PROSE.match(found.string, found.start()) else found[1] + HIDDEN


def _unless_readable(found: re.Match[str]) -> str:
    word = found[0]
    is_random = re.search("[0-9a-f]{32}", word) or all(re.search(each, word) for each in ("[a-z]", "[A-Z]", "[0-9]"))
    return HIDDEN if is_random else word


def _forms(secret: str) -> Iterator[str]:
    raw = secret.encode(errors="replace")
    yield from (secret, quote(raw, safe=""), quote(raw), quote_plus(raw), repr(secret)[1:-1], repr(raw)[2:-1])
    yield from (json.dumps(secret, ensure_ascii=each)[1:-1] for each in (True, False))
    yield from (line.strip() for line in secret.splitlines()[:_MOST_GUESSES] if len(line.strip()) > 2 * _SHORT)
    if len(raw) >= _SHORT:
        yield base64.b64encode(raw).decode().rstrip("=")
        # Within longer base64, as of `user:password`, it has one of three spellings.
        yield from (
            base64.b64encode(raw[skip : skip + (len(raw) - skip) // 3 * 3]).decode()
            for skip in range(3)
            if len(raw) - skip >= 6
        )


def is_secret_name(name: str) -> bool:
    """Of a variable or a flag. One that names a file or an address is not."""
    return bool(re.search(rf"(?:{_SECRET_WORD}|pass|pw|auth|key|credentials?)$", name, re.I))


def labelled_secrets(text: str) -> list[str]:
    """The values in `password=…` and the like."""
    return [_unquoted(found[2]) for found in _LABELLED.finditer(text)][:_MOST_GUESSES]


def possible_secrets(answer: str, stderr: str) -> list[str] | None:
    """The values in an answer that is not understood, since any may be the password. None if they are too many.

    Of a flood, the first ones and those that `stderr` repeats word for word.
    """
    values = _values(answer)
    repeated = set(values[_MOST_GUESSES:]).intersection(_values(stderr)) if len(values) > _MOST_GUESSES else set()
    return None if len(repeated) > _MOST_GUESSES else [*values[:_MOST_GUESSES], *repeated]


def _values(text: str) -> list[str]:
    found = dict.fromkeys(string or word for string, colon, word in _VALUES.findall(text) if not colon)
    return [each for each in map(_unquoted, found) if len(each) >= _SHORT]


def _unquoted(text: str) -> str:
    if text.startswith('"'):
        with suppress(ValueError):
            return str(json.loads(text))
    return text.strip("\"'")
