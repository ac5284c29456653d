"""Which of several logins the kubelet tries for an image, and in what order."""

import hashlib
import json
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import TypeVar

from kubedevice.credentials.images import DOCKER_HUB, DOCKER_INDEX, Image
from kubedevice.credentials.patterns import mismatch, parse_pattern

Owner = TypeVar("Owner")


@dataclass(frozen=True)
class Login:
    """Any of its fields may hold a secret, so its repr shows none."""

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
    """Those that match, in the order of trial. Among equal keys, the order of `offered` holds."""
    keyed = []
    for each in offered:
        with suppress(ValueError):
            keyed.append((lookup_key(each[1].pattern), each))
    keyed.sort(key=lambda pair: pair[0], reverse=True)
    matching = [each for key, each in keyed if not mismatch(key, image.name)]
    return matching or [each for key, each in keyed if key == DOCKER_INDEX and image.registry == DOCKER_HUB]
