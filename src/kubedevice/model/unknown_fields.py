"""The record of the fields of a stored object that we do not know and so dropped, or whose values we do not know.

It is an annotation on the typed object, so that it outlasts a dump. No object that has it is sent to a real server.
"""

from collections.abc import Iterable
from typing import Any, TypeVar

from msgspec.structs import replace

from kubedevice.model.claims import Request
from kubedevice.model.meta import Object, StrictStruct
from kubedevice.model.problems import ErrorType, MapKey, Problem
from kubedevice.model.slices import Attribute, Selector

T = TypeVar("T", bound=Object)
ANNOTATION = "kubedevice.io/unknown-fields"
_MOST = 20
_UNKNOWN = (ErrorType.UNKNOWN_FIELD, ErrorType.UNSUPPORTED)


def unknown_fields(obj: Object) -> list[str]:
    """Their paths in the shape of v1, without indexes and keys, as in `spec.devices[].health`."""
    return obj.metadata.annotations.get(ANNOTATION, "").split()


def newer_spec_field(objects: Iterable[Object]) -> str:
    """The doubt about an answer that rests on those objects of custom kinds, if one's spec has an unknown field."""
    for obj in objects:
        if path := next((each for each in unknown_fields(obj) if each.startswith("spec.")), ""):
            return f"{type(obj).__name__} {obj.full_name} has {path} from a newer operator, which may change the answer"
    return ""


def with_unknown_fields(obj: T, problems: Iterable[Problem]) -> T:
    """The object with a record of the unknown fields and values among its problems, apart from its metadata's."""
    found = {_general(x) for x in problems if x.reason in _UNKNOWN and "metadata" not in x.path[:2]}
    if not found:
        return obj
    # Those of a spec come first, and matter most.
    paths = sorted(found.union(unknown_fields(obj)), key=lambda path: (path.startswith("status"), path))[:_MOST]
    annotations = obj.metadata.annotations | {ANNOTATION: " ".join(paths)}
    known: T = _without_hollow_parts(obj)
    return replace(known, metadata=replace(obj.metadata, annotations=annotations))


def _without_hollow_parts(value: Any) -> Any:
    """A request, selector or attribute of a new kind has nothing left that could be evaluated."""
    if isinstance(value, StrictStruct):
        return replace(value, **{name: _without_hollow_parts(getattr(value, name)) for name in value.__struct_fields__})
    if isinstance(value, tuple):
        return tuple(_without_hollow_parts(each) for each in value if not _is_hollow(each))
    if isinstance(value, dict):
        return {key: _without_hollow_parts(each) for key, each in value.items() if not _is_hollow(each)}
    return value


def _is_hollow(value: object) -> bool:
    return not value.alternatives() if isinstance(value, Request) else value in (Selector(), Attribute())


def _general(problem: Problem) -> str:
    steps = ("[]" if isinstance(step, int | MapKey) else f".{'_'.join(step[:100].split())}" for step in problem.path)
    return "".join(steps).removeprefix(".")
