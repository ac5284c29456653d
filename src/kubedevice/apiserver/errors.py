"""The Status objects with which the server answers. Clients branch on an error's code and reason."""

from collections.abc import Sequence
from http import HTTPStatus

from kubedevice.model.kinds import Kind
from kubedevice.model.meta import Json
from kubedevice.model.problems import ErrorType, MapKey, Problem, quoted

MAX_BODY_BYTES = 3 << 20


class StatusError(Exception):
    """A request that fails, with its HTTP code and the Status object that is the reply."""

    def __init__(self, code: HTTPStatus, reason: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        detailed = {} if details is None else {"details": details}
        self.status = status(status="Failure", message=message, reason=reason, **detailed, code=code.value)


class PatchError(StatusError):
    """A patch that fails: with 400 if it is malformed, 413 if it is too much work, and 422 if it does not apply."""

    def __init__(self, message: str, code: int = 400, details: Json | None = None) -> None:
        reason = {409: "Conflict", 413: "RequestEntityTooLarge", 422: "Invalid"}.get(code, "BadRequest")
        super().__init__(HTTPStatus(code), reason, message, details)


class ApplyConflict(PatchError):
    """A server-side apply that would change fields of other managers. There is a cause for each field."""

    def __init__(self, message: str, causes: list[Json]) -> None:
        super().__init__(message, 409, {"causes": causes})
        self.causes = causes


def status(**fields: object) -> Json:
    """Makes a Status object, which reports success unless the fields say otherwise."""
    return {"kind": "Status", "apiVersion": "v1", "metadata": {}, "status": "Success", **fields}


def deleted(kind: Kind, obj: Json) -> Json:
    return status(details=_details(kind, obj["metadata"]["name"]) | {"uid": obj["metadata"]["uid"]})


def too_large(what: str) -> StatusError:
    message = f"{what} is larger than the limit of {MAX_BODY_BYTES} bytes"
    return StatusError(HTTPStatus.REQUEST_ENTITY_TOO_LARGE, "RequestEntityTooLarge", message)


def bad_request(message: str) -> StatusError:
    return StatusError(HTTPStatus.BAD_REQUEST, "BadRequest", message)


def expired(wanted: int, oldest: int) -> StatusError:
    return StatusError(HTTPStatus.GONE, "Expired", f"too old resource version: {wanted} ({oldest})")


def not_found(kind: Kind, name: str) -> StatusError:
    return StatusError(HTTPStatus.NOT_FOUND, "NotFound", f"{_subject(kind, name)} not found", _details(kind, name))


def already_exists(kind: Kind, name: str) -> StatusError:
    message = f"{_subject(kind, name)} already exists"
    return StatusError(HTTPStatus.CONFLICT, "AlreadyExists", message, _details(kind, name))


def conflict(kind: Kind, name: str, cause: str) -> StatusError:
    message = f"Operation cannot be fulfilled on {_subject(kind, name)}: {cause}"
    return StatusError(HTTPStatus.CONFLICT, "Conflict", message, _details(kind, name))


def forbidden(kind: Kind, name: str, cause: str) -> StatusError:
    message = f"{_subject(kind, name)} is forbidden: {cause}"
    return StatusError(HTTPStatus.FORBIDDEN, "Forbidden", message, _details(kind, name))


def namespace_terminating(kind: Kind, name: str, namespace: str) -> StatusError:
    """Controllers look for this cause, to stop trying."""
    message = f"the namespace {namespace} is being deleted"
    error = forbidden(kind, name, message)
    cause = {"reason": "NamespaceTerminating", "message": message, "field": "metadata.namespace"}
    error.status["details"]["causes"] = [cause]
    return error


def invalid(kind: Kind, name: str, problems: Sequence[Problem]) -> StatusError:
    return _invalid(kind.group, kind.name, name, [_as_kubernetes_puts_it(each) for each in problems])


def _as_kubernetes_puts_it(problem: Problem) -> Problem:
    """It names a map of labels, where the model names the entry."""
    path, message = problem.path, problem.message
    if len(path) > 1 and isinstance(path[-1], MapKey) and path[-2] in ("labels", "annotations", "nodeSelector"):
        path = path[:-1]
    if problem.reason is ErrorType.INVALID and not message.startswith("Invalid value"):
        message = f"Invalid value: {message}"
    return Problem(path, problem.reason, message)


def unreadable(cause: str, is_patched: bool) -> StatusError:
    if is_patched:
        return _invalid("", "", "", [Problem(("patch",), ErrorType.INVALID, f"Invalid value: {cause}")])
    return bad_request(cause)


def invalid_options(kind_name: str, problem: Problem) -> StatusError:
    return _invalid("meta.k8s.io", kind_name, "", [problem])


def _invalid(group: str, kind_name: str, name: str, problems: Sequence[Problem]) -> StatusError:
    listed = str(problems[0]) if len(problems) == 1 else f"[{', '.join(map(str, problems))}]"
    causes = [{"reason": each.reason.value, "message": each.message, "field": each.field} for each in problems]
    details = {"name": name, "group": group, "kind": kind_name, "causes": causes}
    message = f"{_qualified(kind_name, group)} {quoted(name)} is invalid: {listed}"
    return StatusError(HTTPStatus.UNPROCESSABLE_ENTITY, "Invalid", message, {key: x for key, x in details.items() if x})


def _qualified(word: str, group: str) -> str:
    return f"{word}.{group}" if group else word


def _subject(kind: Kind, name: str) -> str:
    return f"{_qualified(kind.plural, kind.group)} {quoted(name)}"


def _details(kind: Kind, name: str) -> Json:
    return {"name": name, **({"group": kind.group} if kind.group else {}), "kind": kind.plural}
