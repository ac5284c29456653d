"""Matches images against patterns, and picks the logins that the kubelet tries for an image.

The patterns are those of `matchImages` and of `auth` keys. The kubelet reads them as URLs, with all that follows
from it.
"""

import hashlib
import ipaddress
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from typing import NamedTuple, TypeVar
from urllib.parse import unquote

from kubedevice.credentials.images import DOCKER_HUB, DOCKER_INDEX, Image
from kubedevice.model.phrases import counted

_BAD_ESCAPE = re.compile(r"%(?![0-9a-fA-F]{2})")
_BAD_IN_HOST = re.compile(r"[ \\^`{|}]|%(?!25|[89a-fA-F][0-9a-fA-F])")
_USER = re.compile(r"[A-Za-z0-9\-._:~!$&'()*+,;=%@]*")


class Pattern(NamedTuple):
    """A pattern, split as a URL is."""

    host: str
    port: str
    path: str

    @property
    def registry(self) -> str:
        host = f"[{self.host}]" if self.port and ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host


def parse_pattern(text: str) -> Pattern:
    """Splits a pattern. Raises ValueError where Go refuses the URL `https://` + text."""
    rest, _, fragment = text.partition("#")
    if re.search("[\x00-\x1f\x7f]", rest):
        raise ValueError("must not hold a control character")
    authority, slash, path = rest.partition("?")[0].partition("/")
    user, _, address = authority.rpartition("@")
    if any(map(_BAD_ESCAPE.search, (user, path, fragment))):
        raise ValueError("'%' must be followed by two hexadecimal digits")
    if not _USER.fullmatch(user):
        raise ValueError("what stands before '@' is not a user name")
    host, port = _split_address(address)
    if found := _BAD_IN_HOST.search(host):
        raise ValueError(f"a host cannot hold {found[0]!r}")
    if not re.fullmatch("[0-9]*", port):
        raise ValueError("the port must be a number; a wildcard works only in the host, and a tag not at all")
    return Pattern(unquote(host), port, unquote(slash + path))


def _split_address(address: str) -> tuple[str, str]:
    if "[" not in address:
        host, colon, port = address.rpartition(":")
        return (host, port) if colon else (address, "")
    if found := re.fullmatch(r"\[([^%\]]*)(%25[^\]]*)?\](?::(.*))?", address):
        with suppress(ValueError):
            ipaddress.IPv6Address(found[1])
            return (address, "") if found[3] is None else (found[1], found[3])
    raise ValueError("square brackets are only for an IPv6 address")


def mismatch(pattern: str, image_name: str) -> str:
    """Why the pattern misses the image, or nothing if it matches."""
    try:
        wanted, image = parse_pattern(pattern), parse_pattern(image_name)
    except ValueError as error:
        return str(error)
    if "://" in pattern:
        return "the pattern must not have a scheme"
    globs, parts = wanted.host.split("."), image.host.split(".")
    if len(globs) != len(parts):
        hint = "; a * does not cross a dot" if "*" in wanted.host else ""
        return f"the host has {counted(len(parts), 'part')} and the pattern's has {len(globs)}{hint}"
    for glob, part in zip(globs, parts, strict=True):
        if not fnmatchcase(part, glob.replace("[", "[[]")):
            return f"the host part {part!r} is not {glob!r}"
    if wanted.port != image.port:
        has, wants = (f"port {each.port}" if each.port else "no port" for each in (image, wanted))
        return f"the image has {has} and the pattern has {wants}"
    if not image.path.startswith(wanted.path):
        hint = f"; {problem}" if (problem := _path_problem(wanted.path)) else ""
        return f"the path {image.path} does not start with {wanted.path}{hint}"
    return ""


def _path_problem(path: str) -> str:
    if "*" in path:
        return "a * works only in the host"
    return "a tag or digest is dropped before matching" if re.search("[:@]", path) else ""


def never_matches(pattern: str) -> str:
    """Why no image at all can match a valid pattern, or nothing."""
    if "://" in pattern:
        return "it must not have a scheme"
    parsed = parse_pattern(pattern)
    return _path_problem(parsed.path) if parsed.host else "it has no host"


def sample_image(pattern: str) -> str:
    """An image name that the pattern matches."""
    parsed = parse_pattern(pattern)
    path = parsed.path or "/"
    ending = "" if path[-1].isalnum() else "sample"
    is_short = parsed.host == "docker.io" and "/" not in path[1:]  # `library/` would be put in front
    return f"{parsed.registry.replace('*', 'sample')}{path}{ending}{'/sample' if is_short else ''}"


Owner = TypeVar("Owner")


@dataclass(frozen=True)
class Login:
    """A user name and password for the images that match a pattern.

    Any of its fields may hold a secret, so its repr shows none.
    """

    pattern: str = field(repr=False)
    username: str = field(repr=False)
    password: str = field(repr=False)
    email: str = field(default="", repr=False)

    @property
    def hash(self) -> str:
        """As in pull records: of the JSON that Go would write."""
        fields = {"username": self.username, "password": self.password, "email": self.email}
        text = json.dumps({k: v for k, v in fields.items() if v}, separators=(",", ":"), ensure_ascii=False)
        escaped = re.sub("[<>&\u2028\u2029]", lambda found: f"\\u{ord(found[0]):04x}", text)
        return hashlib.sha256(escaped.encode(errors="replace")).hexdigest()


def lookup_key(pattern: str) -> str:
    """The pattern without a scheme or an API prefix. Raises ValueError."""
    parsed = parse_pattern(re.sub("^https?://", "", pattern))
    path = re.sub("^/v[12]/", "/", parsed.path)
    return parsed.registry + ("" if path == "/" else path)


def logins_for(image: Image, offered: Iterable[tuple[Owner, Login]]) -> list[tuple[Owner, Login]]:
    """Picks the logins that match an image, in the order of trial. Among equal keys, the order of `offered` holds."""
    keyed = []
    for each in offered:
        with suppress(ValueError):
            keyed.append((lookup_key(each[1].pattern), each))
    keyed.sort(key=lambda pair: pair[0], reverse=True)
    matching = [each for key, each in keyed if not mismatch(key, image.name)]
    return matching or [each for key, each in keyed if key == DOCKER_INDEX and image.registry == DOCKER_HUB]
