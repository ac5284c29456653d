"""The record of the fields of a stored object that we do not know, and so dropped when we read it.

It is an annotation on the typed object, so that it outlasts a dump. No object that has it is sent to a real server.
"""

from collections.abc import Iterable
from typing import TypeVar

from msgspec.structs import replace

from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, MapKey, Problem

T = TypeVar("T", bound=Object)
ANNOTATION = "kubedevice.io/unknown-fields"
_MOST = 20


def unknown_fields(obj: Object) -> list[str]:
    """Their paths in the shape of v1, without indexes and keys, as in `spec.devices[].health`."""
    return obj.metadata.annotations.get(ANNOTATION, "").split()


def with_unknown_fields(obj: T, problems: Iterable[Problem]) -> T:
    """The object with a record of the unknown fields among the problems of decoding it, apart from its metadata's."""
    found = {_general(x) for x in problems if x.reason is ErrorType.UNKNOWN_FIELD and "metadata" not in x.path[:2]}
    if not found:
        return obj
    # Those of a spec come first, and matter most.
    paths = sorted(found.union(unknown_fields(obj)), key=lambda path: (path.startswith("status"), path))[:_MOST]
    annotations = obj.metadata.annotations | {ANNOTATION: " ".join(paths)}
    return replace(obj, metadata=replace(obj.metadata, annotations=annotations))


def _general(problem: Problem) -> str:
    steps = ("[]" if isinstance(step, int | MapKey) else f".{'_'.join(step[:100].split())}" for step in problem.path)
    return "".join(steps).removeprefix(".")
