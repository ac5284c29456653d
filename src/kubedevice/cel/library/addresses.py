"""IP addresses and CIDR ranges."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from kubedevice.cel.errors import EvaluationError
from kubedevice.cel.library.registry import Library, accepts, free
from kubedevice.cel.values import Opaque

library = Library()

_LONGEST_ADDRESS = 45
_PARSE_COST = 20


@dataclass(frozen=True, slots=True)
class Address(Opaque):
    type_name = "net.IP"
    number: int
    bits: int


@dataclass(frozen=True, slots=True)
class Range(Opaque):
    """The address keeps any bits that lie beyond the prefix."""

    type_name = "net.CIDR"
    address: Address
    prefix: int


def _cost(*_: object) -> int:
    return _PARSE_COST


@library("ip(string) -> ip", cost=_cost)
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


@library("cidr(string) -> cidr", cost=_cost)
def _parse_range(text: str) -> Range:
    shown = text[: _LONGEST_ADDRESS + 5]
    found = re.fullmatch(r"([^/]+)/(0|[1-9][0-9]{0,2})", shown)
    if not found or int(found[2]) > (address := _parse_address(found[1])).bits:
        raise EvaluationError(f"{shown!r} is not a CIDR range")
    return Range(address, int(found[2]))


@library("string(ip) -> string", cost=_cost)
def _address_to_string(address: Address) -> str:
    import ipaddress

    return str((ipaddress.IPv4Address if address.bits == 32 else ipaddress.IPv6Address)(address.number))


@library("cidr masked() -> cidr", cost=free)
def _masked(span: Range) -> Range:
    spare = span.address.bits - span.prefix
    return Range(Address(span.address.number >> spare << spare, span.address.bits), span.prefix)


@library("cidr containsIP(ip) -> bool", "cidr containsIP(string) -> bool", cost=_cost)
def _contains_address(span: Range, address: Address | str) -> bool:
    other = _parse_address(address) if isinstance(address, str) else address
    return other.bits == span.address.bits and _masked(Range(other, span.prefix)) == _masked(span)


@library("cidr containsCIDR(cidr) -> bool", "cidr containsCIDR(string) -> bool", cost=_cost)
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


library.add("ip isUnspecified() -> bool", _within(*_UNSPECIFIED), _cost)
library.add("ip isLoopback() -> bool", _within(*_LOOPBACK), _cost)
library.add("ip isLinkLocalUnicast() -> bool", _within(*_LINK_LOCAL), _cost)
library.add("ip isGlobalUnicast() -> bool", lambda address: not _is_not_global(address), lambda _: 5 * _PARSE_COST)
library.add("ip family() -> int", lambda address: 4 if address.bits == 32 else 6, free)
library.add("isIP(string) -> bool", accepts(_parse_address), _cost)
library.add("ip.isCanonical(string) -> bool", lambda text: _address_to_string(_parse_address(text)) == text, _cost)
library.add("isCIDR(string) -> bool", accepts(_parse_range), _cost)
library.add("cidr ip() -> ip", lambda span: span.address, free)
library.add("cidr prefixLength() -> int", lambda span: span.prefix, free)
library.add("string(cidr) -> string", lambda span: f"{_address_to_string(span.address)}/{span.prefix}", _cost)
