"""The provider's side: one function from a request to credentials.

The kubelet starts a provider for each pull, so this imports next to nothing: not even `typing` or `dataclasses`.
"""

from __future__ import annotations

import json
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Awaitable, Callable, Mapping, Sequence
    from typing import Any, Literal, NoReturn, TypeAlias

    Result: TypeAlias = "Credentials | Sequence[Credentials] | None"

REQUEST_KIND, RESPONSE_KIND = "CredentialProviderRequest", "CredentialProviderResponse"
CACHE_KEY_TYPES = ("Image", "Registry", "Global")
"""From the narrowest to the widest."""
PROTOCOL_VERSIONS = tuple(f"credentialprovider.kubelet.k8s.io/{each}" for each in ("v1", "v1beta1", "v1alpha1"))
_MOST_CACHE_SECONDS = 9e9  # Go's durations end a little later


class ImageRequest:
    """What the kubelet asks. `image` has no tag or digest. `token` and `annotations` need `tokenAttributes`."""

    __slots__ = ("annotations", "image", "token")

    def __init__(self, image: str, *, token: str = "", annotations: Mapping[str, str] | None = None) -> None:
        self.image, self.token, self.annotations = image, token, dict(annotations or {})

    @property
    def registry(self) -> str:
        return self.image.partition("/")[0]

    def __repr__(self) -> str:
        return f"ImageRequest({self.image!r}, annotations={self.annotations!r})"


class Credentials:
    """A login, and for which later requests the kubelet may reuse it.

    `match` has the patterns for which it is good: by default the image, or its registry if it is cached by that.
    Without `cache_seconds` the config's default holds; zero means no caching.
    """

    __slots__ = ("cache_by", "cache_seconds", "match", "password", "username")

    def __init__(
        self,
        username: str,
        password: str,
        *,
        match: str | Sequence[str] = (),
        cache_by: Literal["Image", "Registry", "Global"] = "Image",
        cache_seconds: float | None = None,
    ) -> None:
        if not isinstance(username, str) or not isinstance(password, str):
            raise TypeError("username and password must be strings")
        if cache_by not in CACHE_KEY_TYPES:
            raise ValueError(f"cache_by must be one of {', '.join(CACHE_KEY_TYPES)}")
        if cache_by == "Global" and not match:
            raise ValueError("credentials that are cached globally need `match`, the patterns for which they are good")
        self.username, self.password, self.cache_by, self.cache_seconds = username, password, cache_by, cache_seconds
        self.match = (match,) if isinstance(match, str) else tuple(match)

    def __repr__(self) -> str:
        return f"Credentials(match={self.match!r}, cache_by={self.cache_by!r}, cache_seconds={self.cache_seconds!r})"


def provide_credentials(function: Callable[[ImageRequest], Result | Awaitable[Result]]) -> NoReturn:
    """Answers the request on standard input with `function`, plain or async, and exits.

    It returns credentials, a list of them, or None if it has none. What it prints goes to standard error, and so
    does an exception, without the token.
    """
    version, request = _read_request()
    sys.stdout.flush()
    with open(os.dup(1), "w", encoding="ascii") as answer:
        os.dup2(2, 1)
        try:
            result: Any = function(request)
            if hasattr(result, "__await__"):
                import asyncio

                result = asyncio.run(_awaited(result))
            answer.write(json.dumps(_response(version, request, result)) + "\n")
        except Exception as error:
            sys.exit(_describe(error, request.token))
    sys.exit(0)


async def _awaited(result: Awaitable[Result]) -> Result:
    return await result


def _read_request() -> tuple[str, ImageRequest]:
    try:
        raw = None if sys.stdin.isatty() else json.loads(sys.stdin.buffer.read())
    except (ValueError, RecursionError):
        raw = None
    if not isinstance(raw, dict) or raw.get("kind") != REQUEST_KIND:
        sys.exit(f"expected a {REQUEST_KIND} on standard input; try this provider with `kubedevice credentials get`")
    if raw.get("apiVersion") not in PROTOCOL_VERSIONS:
        sys.exit(f"the request's apiVersion must be one of {', '.join(PROTOCOL_VERSIONS)}")
    image, token = raw.get("image"), raw.get("serviceAccountToken") or ""
    annotations = raw.get("serviceAccountAnnotations") or {}
    if not (image and isinstance(image, str) and isinstance(token, str) and isinstance(annotations, dict)):
        sys.exit("the request needs an image, and may have a token as a string and annotations as an object")
    return raw["apiVersion"], ImageRequest(image, token=token, annotations=annotations)


def _response(version: str, request: ImageRequest, result: Any) -> dict[str, object]:
    """An answer is cached whole, so of several credentials the narrowest key and the shortest time hold."""
    logins = [] if result is None else list(result) if isinstance(result, list | tuple) else [result]
    if not all(isinstance(each, Credentials) for each in logins):
        raise TypeError("a provider must return Credentials, a list of them, or None")
    key_type = min((each.cache_by for each in logins), key=CACHE_KEY_TYPES.index, default="Image")
    auth = {
        pattern: {"username": each.username, "password": each.password}
        for each in logins
        for pattern in each.match or [request.image if each.cache_by == "Image" else request.registry]
    }
    response = {"apiVersion": version, "kind": RESPONSE_KIND, "cacheKeyType": key_type, "auth": auth}
    if times := [each.cache_seconds for each in logins if each.cache_seconds is not None] if logins else [0]:
        response["cacheDuration"] = f"{min(max(0, min(times)), _MOST_CACHE_SECONDS):.3f}".rstrip("0").rstrip(".") + "s"
    return response


def _describe(error: Exception, token: str) -> str:
    """No source lines, in which a password may stand: this goes to the kubelet's log."""
    import traceback

    from kubedevice.credentials.redaction import Redactor

    frames = traceback.extract_tb(error.__traceback__)[1:]
    places = "".join(f"\n  at {each.filename}:{each.lineno} in {each.name}" for each in reversed(frames))
    return Redactor([token]).scrub(f"{type(error).__name__}: {error}") + places
