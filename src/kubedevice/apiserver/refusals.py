"""The errors with which the server answers. Clients branch on their code and reason."""

from collections.abc import Sequence
from http import HTTPStatus

from kubedevice.model.kinds import Kind
from kubedevice.model.meta import Json
from kubedevice.model.problems import Problem, quoted


class Refusal(Exception):
    def __init__(self, code: HTTPStatus, reason: str, message: str, details: Json | None = None) -> None:
        super().__init__(message)
        self.code = code
        self.status: Json = {
            "kind": "Status",
            "apiVersion": "v1",
            "metadata": {},
            "status": "Failure",
            "message": message,
            "reason": reason,
            **({"details": details} if details else {}),
            "code": code.value,
        }


def bad_request(message: str) -> Refusal:
    return Refusal(HTTPStatus.BAD_REQUEST, "BadRequest", message)


def expired(wanted: int, oldest: int) -> Refusal:
    return Refusal(HTTPStatus.GONE, "Expired", f"too old resource version: {wanted} ({oldest})")


def not_found(kind: Kind, name: str) -> Refusal:
    return Refusal(HTTPStatus.NOT_FOUND, "NotFound", f"{_subject(kind, name)} not found", _details(kind, name))


def already_exists(kind: Kind, name: str) -> Refusal:
    return Refusal(HTTPStatus.CONFLICT, "AlreadyExists", f"{_subject(kind, name)} already exists", _details(kind, name))


def conflict(kind: Kind, name: str, cause: str) -> Refusal:
    message = f"Operation cannot be fulfilled on {_subject(kind, name)}: {cause}"
    return Refusal(HTTPStatus.CONFLICT, "Conflict", message, _details(kind, name))


def forbidden(kind: Kind, name: str, cause: str) -> Refusal:
    message = f"{_subject(kind, name)} is forbidden: {cause}"
    return Refusal(HTTPStatus.FORBIDDEN, "Forbidden", message, _details(kind, name))


def invalid(kind: Kind, name: str, problems: Sequence[Problem]) -> Refusal:
    listed = str(problems[0]) if len(problems) == 1 else f"[{', '.join(map(str, problems))}]"
    causes = [{"reason": each.reason.value, "message": each.message, "field": each.field} for each in problems]
    return Refusal(
        HTTPStatus.UNPROCESSABLE_ENTITY,
        "Invalid",
        f"{_qualified(kind.name, kind)} {quoted(name)} is invalid: {listed}",
        _details(kind, name) | {"kind": kind.name, "causes": causes},
    )


def _qualified(word: str, kind: Kind) -> str:
    return f"{word}.{kind.group}" if kind.group else word


def _subject(kind: Kind, name: str) -> str:
    return f"{_qualified(kind.plural, kind)} {quoted(name)}"


def _details(kind: Kind, name: str) -> Json:
    return {"name": name, **({"group": kind.group} if kind.group else {}), "kind": kind.plural}
