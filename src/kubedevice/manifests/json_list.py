"""Reads the sound items of a JSON List, which is what large input consists of, without building dicts for them.

Replicas of a pod and nodes of one model differ only in their metadata, so equal content is checked once. Whatever
is in any way amiss is declined, and the ordinary reading says why.
"""

from functools import lru_cache

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from kubedevice.manifests.pod_fields import stray_fields
from kubedevice.model import codec
from kubedevice.model.kinds import SERVED, Kind
from kubedevice.model.meta import Object, ObjectMeta, StrictStruct
from kubedevice.model.slices import ResourceSlice, SliceSpec
from kubedevice.model.validation import SelectorCheck, content_problems
from kubedevice.model.versions import FLAT_VERSIONS


class _Envelope(StrictStruct, frozen=True):
    api_version: str
    kind: str
    metadata: ObjectMeta
    spec: Raw = Raw()
    status: Raw = Raw()


_decode_envelope = msgspec.json.Decoder(_Envelope).decode
_decode_slice = codec.text_decoder(SliceSpec)


class Shortcut:
    def __init__(self, check_selector: SelectorCheck) -> None:
        self._check_selector = check_selector
        self._remembered = lru_cache(maxsize=1024)(self._content)

    def read(self, item: Raw) -> tuple[Kind, str, Object] | None:
        """The kind, the apiVersion and the object, of which only the metadata is still to be validated."""
        try:
            envelope = _decode_envelope(item)
            kind = SERVED.get((envelope.api_version, envelope.kind))
            if kind is None:
                return None
            # Slices never repeat, but we know all their fields and none has a default.
            if kind.type is ResourceSlice and envelope.api_version not in FLAT_VERSIONS and not envelope.status:
                obj = self._if_valid(ResourceSlice(spec=_decode_slice(envelope.spec)))
            else:
                obj = self._remembered(
                    envelope.api_version, envelope.kind, bytes(envelope.spec), bytes(envelope.status)
                )
        except msgspec.DecodeError:
            return None
        return None if obj is None else (kind, envelope.api_version, replace(obj, metadata=envelope.metadata))

    def _content(self, api_version: str, kind: str, spec: bytes, status: bytes) -> Object | None:
        raw = {name: msgspec.json.decode(text) for name, text in (("spec", spec), ("status", status)) if text}
        raw |= {"apiVersion": api_version, "kind": kind}
        obj, problems = codec.parse(SERVED[api_version, kind].type, raw)
        return None if obj is None or problems or stray_fields(raw) else self._if_valid(obj)

    def _if_valid(self, obj: Object) -> Object | None:
        return None if next(content_problems(obj, self._check_selector), None) else obj
