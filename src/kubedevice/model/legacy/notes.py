"""What a claim in the modern shape cannot say about the alpha claim that it stands for. It travels as an annotation."""

from functools import lru_cache

import msgspec
from msgspec.structs import replace

from kubedevice.model.legacy import v1alpha2
from kubedevice.model.meta import TRANSLATED, ObjectMeta, StrictStruct


class Notes(StrictStruct, frozen=True):
    spec: v1alpha2.ClaimSpec = v1alpha2.ClaimSpec()
    driver: str = ""
    """That of its class."""
    shareable: bool = True
    obstacle: str = ""
    """Why it cannot be allocated, on any node."""
    handlers: tuple[str, ...] = ()
    """The drivers that prepare it. One with an opaque handle has no device among the results."""


def notes_in(meta: ObjectMeta) -> Notes:
    return _decode(meta.annotations.get(TRANSLATED, "{}"))


@lru_cache(maxsize=1024)
def _decode(text: str) -> Notes:
    try:
        return msgspec.json.decode(text, type=Notes)
    except msgspec.DecodeError:
        return Notes()


def with_notes(meta: ObjectMeta, notes: Notes) -> ObjectMeta:
    return replace(meta, annotations=meta.annotations | {TRANSLATED: msgspec.json.encode(notes).decode()})


def without_notes(meta: ObjectMeta) -> ObjectMeta:
    return replace(meta, annotations={key: value for key, value in meta.annotations.items() if key != TRANSLATED})


def is_immediate(meta: ObjectMeta) -> bool:
    """Such a claim keeps its allocation when its last consumer has gone."""
    return notes_in(meta).spec.allocation_mode == v1alpha2.IMMEDIATE
