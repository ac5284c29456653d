"""What the kubelet knows of a pod when it looks for credentials."""

import base64
import json
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from kubedevice.credentials.keyring import Login
from kubedevice.model.problems import InputError

_CONFIG_KEYS = {"kubernetes.io/dockerconfigjson": ".dockerconfigjson", "kubernetes.io/dockercfg": ".dockercfg"}


@dataclass(frozen=True)
class ServiceAccount:
    """A pod's service account, as far as providers see it."""

    name: str
    uid: str = ""
    annotations: Mapping[str, str] = field(default_factory=dict)
    token: Callable[[str], Awaitable[str]] | None = field(default=None, repr=False)
    """Given an audience, the token bound to this pod: the same each time, until it is renewed. None for a stand-in."""


@dataclass(frozen=True)
class PullSecret:
    """One of a pod's `imagePullSecrets`, which are in its namespace."""

    name: str
    uid: str
    logins: tuple[Login, ...]

    @classmethod
    def from_object(cls, secret: Mapping[str, Any]) -> "PullSecret":
        """From a Secret's JSON. One of another type has no logins. Raises InputError, which quotes nothing of it."""
        metadata = secret.get("metadata") or {}
        name, key = metadata.get("name", ""), _CONFIG_KEYS.get(secret.get("type", ""), "")
        try:
            logins = _read_logins(secret, key) if key else ()
        except (ValueError, TypeError, AttributeError, RecursionError):
            logins = None
        if logins is None:
            raise InputError(f"the secret {name}: {key} is not a Docker config with a login for each registry")
        return cls(name, metadata.get("uid", ""), logins)


def _read_logins(secret: Mapping[str, Any], key: str) -> tuple[Login, ...]:
    text = (secret.get("stringData") or {}).get(key) or base64.b64decode((secret.get("data") or {}).get(key, ""))
    config = json.loads(text or "{}")
    entries = config if key == ".dockercfg" else _lowered(config).get("auths") or {}
    return tuple(_read_login(pattern, _lowered(entry or {})) for pattern, entry in entries.items())


def _lowered(mapping: dict[str, Any]) -> dict[str, Any]:
    return {key.lower(): value for key, value in mapping.items()}


def _read_login(pattern: str, entry: dict[str, Any]) -> Login:
    username, password, email, auth = (entry.get(key) or "" for key in ("username", "password", "email", "auth"))
    if not all(isinstance(each, str) for each in (username, password, email, auth)):
        raise TypeError
    if auth:
        username, password = base64.b64decode(auth + "==").decode().split(":", 1)
    return Login(pattern, username, password, email)


@dataclass(frozen=True)
class Pod:
    """A pod, with only what bears on pulling its images."""

    namespace: str
    name: str
    uid: str = ""
    account: ServiceAccount | None = None
    pull_secrets: tuple[PullSecret, ...] = ()


async def token_of(pod: Pod, account: ServiceAccount, audience: str) -> str:
    """Gets the pod's token for an audience.

    A stand-in has the shape and the claims of a real token, but nobody has signed it.
    """
    if account.token:
        return await account.token(audience)
    bound = {
        "namespace": pod.namespace,
        "pod": {"name": pod.name, "uid": pod.uid},
        "serviceaccount": {"name": account.name, "uid": account.uid},
    }
    subject = f"system:serviceaccount:{pod.namespace}:{account.name}"
    claims = {"aud": [audience], "iss": "kubedevice", "sub": subject, "kubernetes.io": bound}
    parts = (json.dumps({"alg": "none"}), json.dumps(claims), "unsigned")
    return ".".join(base64.urlsafe_b64encode(each.encode()).decode().rstrip("=") for each in parts)
