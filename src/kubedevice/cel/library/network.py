"""IP addresses, CIDR ranges and URLs."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from urllib.parse import parse_qsl, quote, unquote, unquote_to_bytes

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import accepts, free, library
from kubedevice.cel.values import Opaque, Value

_LONGEST_ADDRESS = 45
_PARSE_COST = 20


@dataclass(frozen=True, slots=True)
class Address(Opaque):
    """An IPv4 or IPv6 address."""

    type_name = "net.IP"
    number: int
    bits: int


@dataclass(frozen=True, slots=True)
class Range(Opaque):
    """A CIDR range. Its address keeps any bits that lie beyond the prefix."""

    type_name = "net.CIDR"
    address: Address
    prefix: int


def _address_cost(*_: object) -> int:
    return _PARSE_COST


@library("ip(string) -> ip", cost=_address_cost)
def _parse_address(text: str) -> Address:
    import ipaddress

    shown = text[: _LONGEST_ADDRESS + 1]
    try:
        parsed = ipaddress.ip_address(shown)
    except ValueError:
        raise EvaluationError(f"{shown!r} is not an IP address") from None
    if "%" in shown:
        raise EvaluationError(f"IP address {shown!r} with zone value is not allowed")
    if parsed.version == 6 and int(parsed) >> 32 == 0xFFFF:
        raise EvaluationError(f"IPv4-mapped IPv6 address {shown!r} is not allowed")
    return Address(int(parsed), parsed.max_prefixlen)


@library("cidr(string) -> cidr", cost=_address_cost)
def _parse_range(text: str) -> Range:
    shown = text[: _LONGEST_ADDRESS + 5]
    found = re.fullmatch(r"([^/]+)/(0|[1-9][0-9]{0,2})", shown)
    if not found or int(found[2]) > (address := _parse_address(found[1])).bits:
        raise EvaluationError(f"{shown!r} is not a CIDR range")
    return Range(address, int(found[2]))


@library("string(ip) -> string", cost=_address_cost)
def _address_to_string(address: Address) -> str:
    import ipaddress

    return str((ipaddress.IPv4Address if address.bits == 32 else ipaddress.IPv6Address)(address.number))


@library("cidr masked() -> cidr", cost=free)
def _masked(span: Range) -> Range:
    spare = span.address.bits - span.prefix
    return Range(Address(span.address.number >> spare << spare, span.address.bits), span.prefix)


@library("cidr containsIP(ip) -> bool", "cidr containsIP(string) -> bool", cost=_address_cost)
def _contains_address(span: Range, address: Address | str) -> bool:
    other = _parse_address(address) if isinstance(address, str) else address
    return other.bits == span.address.bits and _masked(Range(other, span.prefix)) == _masked(span)


@library("cidr containsCIDR(cidr) -> bool", "cidr containsCIDR(string) -> bool", cost=_address_cost)
def _contains_range(span: Range, inner: Range | str) -> bool:
    other = _parse_range(inner) if isinstance(inner, str) else inner
    return span.prefix <= other.prefix and _contains_address(span, other.address)


def _within(*spans: str) -> Callable[[Address], bool]:
    return lambda address: any(_contains_address(_parse_range(span), address) for span in spans)


_UNSPECIFIED = ("0.0.0.0/32", "::/128")
_LOOPBACK = ("127.0.0.0/8", "::1/128")
_LINK_LOCAL = ("169.254.0.0/16", "fe80::/10")
_is_not_global = _within(*_UNSPECIFIED, *_LOOPBACK, *_LINK_LOCAL, "224.0.0.0/4", "ff00::/8", "255.255.255.255/32")


@library("ip isLinkLocalMulticast() -> bool", cost=free)
def _is_link_local_multicast(address: Address) -> bool:
    """224.0.0.0/24, or IPv6 multicast of scope 2 with any flags."""
    return address.number >> 8 == 0xE00000 if address.bits == 32 else address.number >> 112 & 0xFF0F == 0xFF02


library.add("ip isUnspecified() -> bool", _within(*_UNSPECIFIED), _address_cost)
library.add("ip isLoopback() -> bool", _within(*_LOOPBACK), _address_cost)
library.add("ip isLinkLocalUnicast() -> bool", _within(*_LINK_LOCAL), _address_cost)
library.add("ip isGlobalUnicast() -> bool", lambda address: not _is_not_global(address), lambda _: 5 * _PARSE_COST)
library.add("ip family() -> int", lambda address: 4 if address.bits == 32 else 6, free)
library.add("isIP(string) -> bool", accepts(_parse_address), _address_cost)
library.add(
    "ip.isCanonical(string) -> bool", lambda text: _address_to_string(_parse_address(text)) == text, _address_cost
)
library.add("isCIDR(string) -> bool", accepts(_parse_range), _address_cost)
library.add("cidr ip() -> ip", lambda span: span.address, free)
library.add("cidr prefixLength() -> int", lambda span: span.prefix, free)
library.add("string(cidr) -> string", lambda span: f"{_address_to_string(span.address)}/{span.prefix}", _address_cost)


_PARTS = r"(?:([A-Za-z][A-Za-z0-9+.-]*):(?://([^/?]*))?)?([^?]*)(?:\?(.*))?"
_AUTHORITY = r"(?a)(?:([\w.:~!$&'()*+,;=%@-]*)@)?((\[[^ /@]*\]|[^\[ /?#@\\^`{|}][^ /?#@\\^`{|}]*?|)(?::([0-9]*))?)"
_BROKEN_ESCAPE = r"%(?![0-9A-Fa-f]{2})"
_PATH_CHARACTERS = "/$&+,:;=@"
# Far beyond what an attribute can hold, and short enough that handling a URL is a fixed amount of work.
_MAX_LENGTH = 2048


@dataclass(frozen=True, slots=True)
class Url(Opaque):
    """A URL that is absolute, or an absolute path."""

    type_name = "kubernetes.URL"
    scheme: str
    user: str
    host: str
    hostname: str
    port: str
    escaped_path: str
    query: str
    fragment: str


def _split_url(text: str) -> tuple[str, re.Match[str], str, str]:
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


def _url_cost(text: str) -> int:
    return 10 + min(len(text), _MAX_LENGTH)


@library("url(string) -> url", cost=_url_cost)
def _parse_url(text: str) -> Url:
    _split_url(text)
    rest, _, fragment = text.partition("#")
    relative = rest.startswith("//") and not rest.startswith("///")
    scheme, authority, path, query = _split_url(f"x:{rest}" if relative else rest)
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


is_url = library("isURL(string) -> bool", cost=_url_cost)(accepts(_split_url))
library.add("url getScheme() -> string", lambda url: url.scheme, free)
library.add("url getHost() -> string", lambda url: url.host, free)
library.add("url getHostname() -> string", lambda url: url.hostname, free)
library.add("url getPort() -> string", lambda url: url.port, free)
library.add("url getEscapedPath() -> string", lambda url: url.escaped_path, free)
