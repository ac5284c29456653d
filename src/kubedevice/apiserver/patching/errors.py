"""How a patch fails."""

from typing import Any

from kubedevice.apiserver.protobuf.nesting import MAX_DEPTH, is_too_deep
from kubedevice.model.meta import Json


class PatchError(ValueError):
    """`code` is the HTTP status: 400 for a malformed patch, 413 for too much work, 422 for one that does not fit."""

    def __init__(self, message: str, code: int = 400) -> None:
        super().__init__(message)
        self.code = code


class ApplyConflict(PatchError):
    """`causes` go into the Status's details as they are."""

    def __init__(self, message: str, causes: list[Json]) -> None:
        super().__init__(message, 409)
        self.causes = causes


def check_object(value: Any, what: str) -> None:
    if not isinstance(value, dict):
        raise PatchError(f"{what} must be a JSON object")
    if is_too_deep(value):
        raise PatchError(f"{what} is nested more than {MAX_DEPTH} deep")
