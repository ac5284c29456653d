"""URLs that are absolute, or an absolute path."""

import re
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library, accepts, free
from kubedevice.cel.values import Opaque, Value

library = Library()

_PARTS = r"(?:([A-Za-z][A-Za-z0-9+.-]*):(?://([^/?]*))?)?([^?]*)(?:\?(.*))?"
_AUTHORITY = r"(?a)(?:([\w.:~!$&'()*+,;=%@-]*)@)?((\[[^ /@]*\]|[^\[ /?#@\\^`{|}][^ /?#@\\^`{|}]*?|)(?::([0-9]*))?)"
_BROKEN_ESCAPE = r"%(?![0-9A-Fa-f]{2})"
_PATH_CHARACTERS = "/$&+,:;=@"
# Far beyond what an attribute can hold, and short enough that handling a URL is a fixed amount of work.
_MAX_LENGTH = 2048


@dataclass(frozen=True, slots=True)
class Url(Opaque):
    type_name = "kubernetes.URL"
    scheme: str
    user: str
    host: str
    hostname: str
    port: str
    escaped_path: str
    query: str
    fragment: str


def _split(text: str) -> tuple[str, re.Match[str], str, str]:
    """The scheme, authority, path and query of text in which `#` has no meaning."""
    parts = re.fullmatch(_PARTS, text) if len(text) <= _MAX_LENGTH and not re.search(r"[\0-\x1f\x7f]", text) else None
    if parts:
        scheme, written_authority, path, query = parts.groups("")
        authority = re.fullmatch(_AUTHORITY, written_authority)
        if scheme and not path.startswith("/"):
            path = ""  # as in mailto:someone
        escapes_hold = not re.search(_BROKEN_ESCAPE, written_authority + path)
        if authority and escapes_hold and (scheme or path.startswith("/") or text == "*"):
            bare_colon = not authority[3].startswith("[") and ":" in authority[3] and authority[4] is None
            if not bare_colon:
                return scheme.lower(), authority, path, query
    raise EvaluationError(f"{text[:100]!r} is not an absolute URL or an absolute path")


def _cost(text: str) -> int:
    return 10 + min(len(text), _MAX_LENGTH)


@library("url(string) -> url", cost=_cost)
def _parse(text: str) -> Url:
    _split(text)
    rest, _, fragment = text.partition("#")
    relative = rest.startswith("//") and not rest.startswith("///")
    scheme, authority, path, query = _split(f"x:{rest}" if relative else rest)
    user, host, hostname, port = authority.groups("")
    if not re.fullmatch(r"(?a)[\w.~!$&'()*+,;=:@\[\]%/-]*", path):
        path = quote(unquote_to_bytes(path), safe=_PATH_CHARACTERS)
    hostname = unquote(hostname.removeprefix("[").removesuffix("]"))
    return Url("" if relative else scheme, user, unquote(host), hostname, port, path, query, fragment)


@library("url getQuery() -> map<string,list<string>>", cost=lambda url: len(url.query))
def _query(url: Url) -> dict[str, Value]:
    found: dict[str, Value] = {}
    for pair in url.query.split("&"):
        if ";" not in pair and not re.search(_BROKEN_ESCAPE, pair):
            for key, value in parse_qsl(pair, keep_blank_values=True):
                found[key] = (*found.get(key, ()), value)
    return found


is_url = library("isURL(string) -> bool", cost=_cost)(accepts(_split))
library.add("url getScheme() -> string", lambda url: url.scheme, free)
library.add("url getHost() -> string", lambda url: url.host, free)
library.add("url getHostname() -> string", lambda url: url.hostname, free)
library.add("url getPort() -> string", lambda url: url.port, free)
library.add("url getEscapedPath() -> string", lambda url: url.escaped_path, free)
