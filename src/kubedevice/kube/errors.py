"""The ways in which a call to the API server fails."""

from http import HTTPStatus

import msgspec

from kubedevice.model.meta import Json


class ApiError(Exception):
    """A call failed. `code` is the HTTP status, and `reason` Kubernetes' word for it."""

    def __init__(self, code: int, reason: str, message: str) -> None:
        super().__init__(message)
        self.code = code
        self.reason = reason
        self.message = message

    @property
    def may_pass(self) -> bool:
        """Whether the same call could succeed later: the server was away or busy, or we lost a race."""
        busy = self.code == HTTPStatus.TOO_MANY_REQUESTS or self.code >= HTTPStatus.INTERNAL_SERVER_ERROR
        return busy or isinstance(self, Unreachable) or self.is_race

    @property
    def is_race(self) -> bool:
        return isinstance(self, Conflict | NotFound) and self.reason != "NotServed"


class NotFound(ApiError):
    """No such object, or the server does not serve its kind."""


class Conflict(ApiError):
    """The name is taken (reason `AlreadyExists`), or the object has changed: read it again before retrying."""


class Forbidden(ApiError):
    """The server knows who we are and refuses."""


class Unreachable(ApiError):
    """No usable answer came, so a write may or may not have happened. A retry can help."""

    def __init__(self, message: str) -> None:
        super().__init__(0, "Unreachable", message)


_BY_CODE: dict[int, type[ApiError]] = {
    HTTPStatus.FORBIDDEN: Forbidden,
    HTTPStatus.NOT_FOUND: NotFound,
    HTTPStatus.CONFLICT: Conflict,
}


def from_status(status: Json) -> ApiError:
    code = status.get("code", 0)
    return _BY_CODE.get(code, ApiError)(code, status.get("reason", ""), status.get("message", f"HTTP {code}"))


def from_reply(code: int, body: bytes) -> ApiError:
    """The error in a reply, which is a Status unless a proxy on the way wrote it."""
    try:
        status = msgspec.json.decode(body, type=Json)
    except msgspec.DecodeError:
        status = {"message": f"HTTP {code}: {body[:200].decode(errors='replace').strip()}"}
    return from_status({**status, "code": code})
