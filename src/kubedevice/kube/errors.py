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
        """Whether the same call could succeed later: the server was away, busy or being upgraded, or we lost a race."""
        busy = self.code == HTTPStatus.TOO_MANY_REQUESTS or self.code >= HTTPStatus.INTERNAL_SERVER_ERROR
        away = isinstance(self, Unreachable | NotServed) and not isinstance(self, NoResourceMatch)
        return busy or away or self.is_race

    @property
    def is_race(self) -> bool:
        return isinstance(self, Conflict | NotFound)


class NotFound(ApiError):
    """The server says that the object asked for does not exist, or for a creation, that its namespace does not."""

    def __init__(self, message: str, plural: str, name: str) -> None:
        super().__init__(HTTPStatus.NOT_FOUND, "NotFound", message)
        self.plural = plural
        self.name = name


class NotServed(ApiError):
    """Any other 404, as for a version that the server lacks or from a proxy. It says nothing of what exists."""

    def __init__(self, message: str) -> None:
        super().__init__(HTTPStatus.NOT_FOUND, "NotServed", message)


class NoResourceMatch(NotServed):
    """Discovery has never shown this client the kind, in any version: the cluster has it switched off."""


class Conflict(ApiError):
    """The name is taken (reason `AlreadyExists`), or the object has changed: read it again before retrying."""


class Forbidden(ApiError):
    """The server knows who we are and refuses."""


class Unreachable(ApiError):
    """No usable answer came, so a write may or may not have happened. A retry can help."""

    def __init__(self, message: str) -> None:
        super().__init__(0, "Unreachable", message)


class _Details(msgspec.Struct):
    name: str = ""
    kind: str = ""


class _Status(msgspec.Struct):
    kind: str = ""
    code: int = 0
    reason: str = ""
    message: str = ""
    details: _Details | None = None


_BY_CODE: dict[int, type[ApiError]] = {HTTPStatus.FORBIDDEN: Forbidden, HTTPStatus.CONFLICT: Conflict}


def _from(status: _Status, code: int) -> ApiError:
    message, details = status.message or f"HTTP {code}", status.details
    if code != HTTPStatus.NOT_FOUND:
        return _BY_CODE.get(code, ApiError)(code, status.reason, message)
    if (status.kind, status.reason) == ("Status", "NotFound") and details and details.name:
        return NotFound(message, details.kind, details.name)
    return NotServed(message)


def from_status(raw: Json) -> ApiError:
    """The error with which a watch ends."""
    try:
        status = msgspec.convert(raw, _Status)
    except msgspec.ValidationError as error:
        return Unreachable(f"the API server's error is not a Status: {error}")
    return _from(status, status.code)


def from_reply(code: int, body: bytes) -> ApiError:
    """The error in a reply, which is a Status unless a proxy on the way wrote it."""
    try:
        status = msgspec.json.decode(body, type=_Status)
    except (msgspec.DecodeError, UnicodeError):
        status = _Status(message=f"HTTP {code}: {body[:200].decode(errors='replace').strip()}")
    return _from(status, code)
