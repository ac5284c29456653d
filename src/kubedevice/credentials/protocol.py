"""The request that the kubelet writes to a provider, and its verdict on the answer."""

import json
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from kubedevice.credentials.config import HOW_TO_WRITE, parse_duration
from kubedevice.credentials.keyring import Login
from kubedevice.credentials.provider import CACHE_KEY_TYPES, REQUEST_KIND, RESPONSE_KIND
from kubedevice.model.problems import did_you_mean

MOST_LOGINS = 1000


class BadAnswer(Exception):
    """Raised for an answer that the kubelet would refuse. Its message quotes nothing that could be a secret."""


@dataclass(frozen=True)
class Request:
    """A CredentialProviderRequest."""

    api_version: str
    image: str
    token: str = field(default="", repr=False)
    annotations: tuple[tuple[str, str], ...] = ()

    def encode(self) -> bytes:
        fields = {
            "kind": REQUEST_KIND,
            "apiVersion": self.api_version,
            "image": self.image,
            "serviceAccountToken": self.token,
            "serviceAccountAnnotations": dict(self.annotations),
        }
        return json.dumps({k: v for k, v in fields.items() if v}, separators=(",", ":")).encode() + b"\n"


@dataclass(frozen=True)
class Response:
    """A CredentialProviderResponse that the kubelet would accept."""

    cache_key_type: str
    cache_seconds: float | None
    logins: tuple[Login, ...]


def decode_response(output: bytes, api_version: str) -> Response:
    """Checks a provider's output as the kubelet does. Raises BadAnswer."""
    raw = _parse(output)
    if (version := raw.get("apiVersion")) != api_version:
        is_version = isinstance(version, str) and re.fullmatch(r"([a-z.]+\.k8s\.io/)?v\d(alpha\d|beta\d)?", version)
        found = (
            f"is in version {version}" if is_version else "has another apiVersion" if version else "has no apiVersion"
        )
        raise BadAnswer(f"{found}, and the config asks for {api_version}")
    if raw.get("kind") != RESPONSE_KIND:
        raise BadAnswer(f"must have the kind {RESPONSE_KIND}")
    _refuse_unknown(raw, ("apiVersion", "kind", "cacheKeyType", "cacheDuration", "auth"), "")
    if raw.get("cacheKeyType") not in CACHE_KEY_TYPES:
        raise BadAnswer(f"must have a cacheKeyType, one of {', '.join(CACHE_KEY_TYPES)}")
    duration = raw.get("cacheDuration")
    seconds = parse_duration(duration) if isinstance(duration, str) else None
    if duration is not None and seconds is None:
        raise BadAnswer(f"has a bad cacheDuration: it {HOW_TO_WRITE}")
    if len(auth := _mapping(raw.get("auth"), "auth")) > MOST_LOGINS:
        raise BadAnswer(f"has more than our limit of {MOST_LOGINS} entries in auth")
    return Response(raw["cacheKeyType"], seconds, tuple(_login(*each) for each in auth.items()))


def _parse(output: bytes) -> Mapping[str, Any]:
    if not output.strip():
        raise BadAnswer("is empty")
    try:
        raw = json.loads(output.decode(errors="replace"), object_pairs_hook=_without_repeats)
    except json.JSONDecodeError as error:
        problem = f"is not JSON: {error.msg} at line {error.lineno}, column {error.colno}"
    except (ValueError, RecursionError):
        problem = "is nested too deeply or has too long a number"
    else:
        if isinstance(raw, dict):
            return raw
        problem = "is not a JSON object"
    raise BadAnswer(problem)  # outside the handler, so that it does not carry the answer as its context


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise BadAnswer("repeats a key")
    return mapping


def _mapping(value: Any, what: str) -> Mapping[str, Any]:
    if value is not None and not isinstance(value, dict):
        raise BadAnswer(f"must have an object as {what}")
    return value or {}


def _refuse_unknown(raw: Mapping[str, Any], known: tuple[str, ...], where: str) -> None:
    for key in raw:
        if key not in known:
            name = f' "{key}"' if re.fullmatch("[A-Za-z_]{1,24}", key) else ""
            raise BadAnswer(f"has an unknown key{name}{where}{did_you_mean(key, known)}")


def _login(pattern: str, value: Any) -> Login:
    entry = _mapping(value, "each entry of auth")
    _refuse_unknown(entry, ("username", "password"), " in an entry of auth")
    if not all(isinstance(each, str | None) for each in entry.values()):
        raise BadAnswer("must have strings as username and password")
    texts = (pattern, entry.get("username") or "", entry.get("password") or "")
    return Login(*(re.sub("[\ud800-\udfff]", "\ufffd", each) for each in texts))  # as Go reads half a character
