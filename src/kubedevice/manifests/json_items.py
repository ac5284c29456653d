"""Reads the valid items of a JSON List, which is what large input consists of, without building dicts."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from sys import intern

from msgspec import UNSET, DecodeError, Raw, json, structs

from kubedevice.manifests.json_nesting import is_too_deep
from kubedevice.manifests.pod_fields import pod_spec_decoder, unknown_pod_fields
from kubedevice.model import codec, names
from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import Affinity, Pod, PodSpec, PodStatus
from kubedevice.model.kinds import SERVED, Kind
from kubedevice.model.meta import Object, ObjectMeta, OwnerReference, StrictStruct
from kubedevice.model.problems import FieldPath
from kubedevice.model.slices import ResourceSlice, SliceSpec
from kubedevice.model.validation import claims, pods, rules, written
from kubedevice.model.validation.objects import content_problems, new_content_problems
from kubedevice.model.validation.rules import SelectorCheck
from kubedevice.model.versions import FLAT_VERSIONS

_MOST_REMEMBERED = 1 << 14
_MOST_NEWER_FIELDS = 50
_LEVELS_AROUND_FIELDS = 6
"""The List, its items, an object, its metadata, its managed fields and one of those."""
_TOKEN_VOLUME = re.compile(rb'"(kube-api-access-[a-z0-9]{5})"')
_ANY_TOKEN_VOLUME = Raw(b'"kube-api-access-xxxxx"')


class _ManagedFieldsEntry(StrictStruct, frozen=True):
    api_version: str = ""
    fields_type: str = ""
    fields_v1: Raw = Raw()
    manager: str = ""
    operation: str = ""
    subresource: str = ""
    time: str = ""


class _Metadata(ObjectMeta, frozen=True):
    managed_fields: tuple[_ManagedFieldsEntry, ...] = ()  # type: ignore[assignment]


class Envelope(StrictStruct, frozen=True):
    """An object whose spec and status are still text."""

    metadata: _Metadata
    api_version: str = ""
    kind: str = ""
    """The items of a server's list have neither."""
    spec: Raw = Raw()
    status: Raw = Raw()


_encode = json.Encoder().encode
_decode_envelope = json.Decoder(Envelope).decode
_decode_envelopes = json.Decoder(list[Envelope]).decode
_decode_slice = codec.text_decoder(SliceSpec)
_decode_claim_status = codec.text_decoder(ClaimStatus)
_decode_pod_spec = codec.text_decoder(PodSpec)
_decode_pod_status = codec.text_decoder(PodStatus)
_decode_affinity = codec.text_decoder(Affinity)


def decode_envelopes(array: bytes) -> list[Envelope] | None:
    """None if they may be nested too deep. Raises DecodeError."""
    found = _decode_envelopes(array)
    parts = [part for each in found for part in (each.spec, each.status)]
    parts += [entry.fields_v1 for each in found for entry in each.metadata.managed_fields]
    return None if is_too_deep(map(bytes, parts), around=_LEVELS_AROUND_FIELDS) else found


class JsonItemReader:
    """Reads the items of one file.

    What like objects have in common is decoded and checked once, and they share the value. An item that is in any
    way amiss is declined, and the ordinary reading says why.
    """

    def __init__(self, check_selector: SelectorCheck) -> None:
        self._check_selector = check_selector
        self._remembered = lru_cache(_MOST_REMEMBERED)(self._content)
        self._pod_specs = _StoredPodSpecs()
        self._labels = lru_cache(_MOST_REMEMBERED)(_labels)
        self._owners: dict[tuple[OwnerReference, ...], tuple[OwnerReference, ...]] = {}

    def read(self, item: Envelope | Raw) -> tuple[Kind, str, Object] | None:
        """The kind, the apiVersion and the object, whose name and namespace are still to be validated."""
        try:
            envelope = item if isinstance(item, Envelope) else _decode_envelope(item)
            kind = SERVED.get((envelope.api_version, envelope.kind))
            if kind is None or (meta := self._metadata(envelope.metadata)) is None:
                return None
            if obj := self._unique(kind.type, envelope, meta):
                return kind, envelope.api_version, obj
            spec, status = bytes(envelope.spec), bytes(envelope.status)
            obj = self._remembered(envelope.api_version, envelope.kind, spec, status, not meta.resource_version)
        except DecodeError:
            return None
        return None if obj is None else (kind, envelope.api_version, structs.replace(obj, metadata=meta))

    def read_listed_pod(self, item: Raw) -> Pod | None:
        """An item of an API server's list of pods."""
        with suppress(DecodeError, UnicodeError):
            envelope = _decode_envelope(item)
            if envelope.kind in ("", "Pod") and envelope.metadata.name and (meta := self._metadata(envelope.metadata)):
                if isinstance(pod := self._unique(Pod, envelope, meta), Pod):
                    return pod
                unknown = unknown_pod_fields({"kind": "Pod", "spec": json.decode(envelope.spec)})
                self.pass_over(each.problem.path for each in unknown)
        return None

    def pass_over(self, paths: Iterable[FieldPath]) -> None:
        """From now on, no stored pod is declined for those unknown fields, which need no further warning."""
        self._pod_specs.pass_over(paths)

    def _metadata(self, meta: _Metadata) -> ObjectMeta | None:
        labels = self._labels(tuple(meta.labels.items()))
        if labels is None or any(map(names.annotation_key, meta.annotations)):
            return None
        return ObjectMeta(
            meta.name,
            intern(meta.generate_name),
            intern(meta.namespace),
            meta.uid,
            meta.resource_version,
            meta.generation,
            meta.creation_timestamp,
            meta.deletion_timestamp,
            meta.deletion_grace_period_seconds,
            labels,
            meta.annotations,
            self._owners.setdefault(meta.owner_references, meta.owner_references),
            meta.finalizers,
            self_link=meta.self_link,
        )

    def _unique(self, kind: type[Object], envelope: Envelope, meta: ObjectMeta) -> Object | None:
        """An object of a kind whose content never repeats as a whole, if it can be decoded straight from its text."""
        try:
            if kind is Pod and meta.resource_version and (spec := self._pod_specs.read(envelope.spec)):
                return Pod(meta, spec, _decode_pod_status(envelope.status or b"{}"))
            if kind is ResourceClaim and meta.resource_version and envelope.status:
                return self._stored_claim(envelope, meta)
            # We know all the fields of a slice, and none has a default.
            if kind is ResourceSlice and envelope.api_version not in FLAT_VERSIONS and not envelope.status:
                return self._if_valid(ResourceSlice(meta, _decode_slice(envelope.spec)))
        except DecodeError:  # perhaps only for a `null`
            pass
        return None

    def _stored_claim(self, envelope: Envelope, meta: ObjectMeta) -> Object | None:
        bare = self._remembered(envelope.api_version, envelope.kind, bytes(envelope.spec), b"", False)
        status = _decode_claim_status(envelope.status)
        is_classic = status.deallocation_requested or (status.allocation and status.allocation.controller)
        if is_classic or not isinstance(bare, ResourceClaim):
            return None
        claim = ResourceClaim(meta, bare.spec, status)
        return None if any(claims.claim_status(claim)) else claim

    def _content(self, api_version: str, kind: str, spec: bytes, status: bytes, is_new: bool) -> Object | None:
        raw = {name: json.decode(text) for name, text in (("spec", spec), ("status", status)) if text}
        raw |= {"apiVersion": api_version, "kind": kind}
        obj, problems = codec.parse(SERVED[api_version, kind].type, raw)
        if obj is None or problems or unknown_pod_fields(raw):
            return None
        if is_new and any(chain(new_content_problems(obj), written.new_object(raw), written.release_bound(raw))):
            return None
        return self._if_valid(obj)

    def _if_valid(self, obj: Object) -> Object | None:
        return None if any(content_problems(obj, self._check_selector)) else obj


class _StoredPodSpecs:
    """Reads the specs of stored pods.

    Those of one controller differ in their node, in the name of the token's volume, and if it is a DaemonSet in their
    affinity. They share the rest, such as their containers.
    """

    def __init__(self) -> None:
        self._newer: frozenset[tuple[str, ...]] = frozenset()
        self._common = lru_cache(_MOST_REMEMBERED)(_common_part)
        self._affinity = lru_cache(_MOST_REMEMBERED)(_affinity)
        self._node_name = lru_cache(_MOST_REMEMBERED)(_node_name)

    def pass_over(self, paths: Iterable[FieldPath]) -> None:
        fields = {tuple(step for step in path[1:] if isinstance(step, str)) for path in paths if path[0] == "spec"}
        fields = {each for each in fields if each[-1].isidentifier()}
        if not fields <= self._newer and len(fields | self._newer) <= _MOST_NEWER_FIELDS:
            self._newer |= fields

    def read(self, text: Raw) -> PodSpec | None:
        """None if it is not valid. Raises DecodeError."""
        spec = pod_spec_decoder(self._newer)(text)
        node_name = "" if spec.nodeName is UNSET else self._node_name(bytes(spec.nodeName))
        affinity = None if spec.affinity is UNSET else self._affinity(_encode(spec.affinity))
        if node_name is None or (affinity is None and spec.affinity is not UNSET):
            return None
        # These are put back below, or are never read.
        spec.nodeName = spec.affinity = spec.hostname = UNSET
        for containers in (spec.containers, spec.initContainers):
            for container in containers if type(containers) is list else ():
                container.volumeMounts = container.command = container.args = UNSET
        tokens = []
        for index, volume in enumerate(spec.volumes) if type(spec.volumes) is list else ():
            if volume.name and (name := _TOKEN_VOLUME.fullmatch(volume.name)):
                tokens.append((index, name[1].decode()))
                volume.name, volume.projected = _ANY_TOKEN_VOLUME, UNSET
        if not (common := self._common(_encode(spec))):
            return None
        volumes = list(common.volumes)
        for index, token in tokens:
            volumes[index] = structs.replace(volumes[index], name=token)
        return structs.replace(common, node_name=node_name, affinity=affinity, volumes=tuple(volumes))


def _labels(items: tuple[tuple[str, str], ...]) -> dict[str, str] | None:
    labels = dict(items)
    return None if any(rules.labels((), labels)) else labels


def _common_part(text: bytes) -> PodSpec | None:
    spec = _decode_pod_spec(text)
    return None if any(pods.pod_spec((), spec)) else spec


def _affinity(text: bytes) -> Affinity | None:
    affinity = _decode_affinity(text)
    return None if any(pods.affinity((), affinity)) else affinity


def _node_name(text: bytes) -> str | None:
    name = json.decode(text, type=str)
    return None if name and names.dns_subdomain(name) else name
