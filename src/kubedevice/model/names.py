"""Checks names against Kubernetes' formats, and generates names and uids.

Each check returns what is wrong, or an empty string. What is generated looks random, but repeats from run to run.
"""

import hashlib
import re
from collections.abc import Callable
from functools import lru_cache

NameCheck = Callable[[str], str]

_PART = r"[a-z0-9](?:[-a-z0-9]*[a-z0-9])?"
_LABEL = re.compile(_PART)
_SUBDOMAIN = re.compile(rf"{_PART}(?:\.{_PART})*")
_LABEL_TEXT = re.compile(r"[A-Za-z0-9](?:[-A-Za-z0-9_.]*[A-Za-z0-9])?")
_IDENTIFIER = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")


def _check(text: str, limit: int, pattern: re.Pattern[str], rule: str) -> str:
    if len(text) > limit:
        return f"must be no more than {limit} characters"
    return "" if pattern.fullmatch(text) else rule


@lru_cache(maxsize=4096)
def dns_label(text: str) -> str:
    return _check(text, 63, _LABEL, "must be lower-case letters, digits and '-', with a letter or digit at each end")


@lru_cache(maxsize=4096)
def rfc1035_label(text: str) -> str:
    """The rule for a Service's name, and so for a job that has one."""
    return dns_label(text) or ("" if text[0].isalpha() else "must start with a letter")


def dns_subdomain(text: str) -> str:
    rule = "must be lower-case letters, digits, '-' and '.', with a letter or digit at each end of every part"
    return _check(text, 253, _SUBDOMAIN, rule)


@lru_cache(maxsize=4096)
def driver_name(text: str) -> str:
    rule = "must be a DNS name such as gpu.example.com: letters, digits, '-' and '.'"
    return _check(text.lower() if text.isascii() else text, 63, _SUBDOMAIN, rule)


def path_segment(name: str) -> str:
    return "must not be . or .., nor contain / or %" if name in (".", "..") or "/" in name or "%" in name else ""


def pool_name(text: str) -> str:
    if len(text) > 253:
        return "must be no more than 253 characters"
    return next(filter(None, map(dns_subdomain, text.split("/"))), "")


@lru_cache(maxsize=4096)
def label_value(text: str) -> str:
    rule = "must be letters, digits, '-', '_' and '.', with a letter or digit at each end"
    return _check(text, 63, _LABEL_TEXT, rule) if text else ""


@lru_cache(maxsize=4096)
def label_key(text: str) -> str:
    prefix, slash, name = text.rpartition("/")
    if slash and (problem := dns_subdomain(prefix)):
        return f"the part before '/' {problem}"
    return label_value(name) if name else "the name must not be empty"


@lru_cache(maxsize=4096)
def annotation_key(text: str) -> str:
    return label_key(text.lower())


@lru_cache(maxsize=4096)
def attribute_name(text: str) -> str:
    """Checks the name of an attribute or a capacity, which is `identifier` or `domain/identifier`."""
    domain, slash, identifier = text.rpartition("/")
    if slash and (problem := driver_name(domain)):
        return f"the domain {problem}"
    return _check(identifier, 32, _IDENTIFIER, "must be letters, digits and '_', not starting with a digit")


def full_attribute_name(text: str) -> str:
    return attribute_name(text) if "/" in text else "must include a domain, as in gpu.example.com/model"


def is_extended_resource(name: str) -> bool:
    """Whether a container resource comes from a device plugin or a DeviceClass, unlike `cpu` or `memory`."""
    return "/" in name and ("kubernetes.io/" not in name or name.startswith("deviceclass.resource.kubernetes.io/"))


_NAME_ALPHABET = "bcdfghjklmnpqrstvwxz2456789"
_BLAKE2B = hashlib.blake2b(digest_size=16)
_BYTES_AS_LETTERS = (_NAME_ALPHABET.encode() * 10)[:256]


def _digest(parts: tuple[object, ...]) -> bytes:
    digest = _BLAKE2B.copy()
    digest.update("\0".join(map(str, parts)).encode("utf-8", "replace"))
    return digest.digest()


def stable_uid(*parts: object) -> str:
    """A well-formed UUID that depends only on `parts`."""
    digits = _digest(parts).hex()
    return f"{digits[:8]}-{digits[8:12]}-4{digits[13:16]}-a{digits[17:20]}-{digits[20:]}"


def generated_name(prefix: str, attempt: int) -> str:
    """The name for a `generateName`. If it is taken, ask again with the next `attempt`."""
    return prefix[:58] + _digest((prefix, attempt))[:5].translate(_BYTES_AS_LETTERS).decode()
