"""Stored objects as one client asks to see them: in its version, as a table, or as metadata alone."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from http import HTTPStatus

import msgspec
from msgspec.json import decode, encode

from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.kinds.columns import Column
from kubedevice.apiserver.kinds.resources import Resource
from kubedevice.apiserver.storage.store import encoded
from kubedevice.model.kinds import Kind
from kubedevice.model.meta import Json
from kubedevice.model.releases import Release
from kubedevice.model.versions import convert, with_claim_sources

_META = "meta.k8s.io/v1"
_TABLE, _PARTIAL = "Table", "PartialObjectMetadata"


@lru_cache(64)
def negotiate(accept: str) -> str:
    """The first form in an Accept header that we can give: a kind of meta.k8s.io, or nothing for the object itself."""
    for accepted in (accept or "*/*").split(","):
        media_type, *rest = (part.strip() for part in accepted.split(";"))
        options = dict(each.partition("=")[::2] for each in rest)
        form = options.get("as", "").removesuffix("List")
        is_known = not form or (form in (_TABLE, _PARTIAL) and f"{options.get('g')}/{options.get('v')}" == _META)
        if is_known and media_type in ("application/json", "application/*", "*/*"):
            return form
    raise StatusError(HTTPStatus.NOT_ACCEPTABLE, "NotAcceptable", "only application/json is served")


def in_version(obj: Json, version: str, release: Release) -> Json:
    return convert(with_claim_sources(obj) if release.has_v1alpha2 else obj, version)


@dataclass(frozen=True, slots=True)
class View:
    """Renders stored objects in the version and the form that one request asks for."""

    resource: Resource
    kind: Kind
    version: str
    release: Release
    form: str = ""
    include: str = ""
    """What each row of a table holds: `None`, `Object`, or by default the metadata."""

    def one(self, text: bytes, headings: bool = True) -> bytes:
        if self.form == _TABLE:
            return self._table([text], {"resourceVersion": decode(text)["metadata"].get("resourceVersion")}, headings)
        return _partial(text) if self.form else self._whole(text)

    def many(self, texts: Iterable[bytes], metadata: Json) -> bytes:
        kind = self.kind
        if self.form == _TABLE:
            return self._table(texts, metadata, headings=True)
        if self.form:
            return _list(_META, _PARTIAL, {"metadata": metadata}, map(_partial, texts))
        is_misnamed = self.release.misnames_slice_list_metadata and kind.name == "ResourceSlice"  # as listMeta
        names = ("metadata", "listMeta") if is_misnamed else ("metadata",)
        items = (b"{" + each[each.index(b'"metadata"') :] for each in map(self._whole, texts))
        return _list(kind.api_version(self.version), kind.name, dict.fromkeys(names, metadata), items)

    def bookmark(self, metadata: Json) -> bytes:
        kind = self.kind
        if self.form == _TABLE:
            return self._table([], {"resourceVersion": metadata["resourceVersion"]}, headings=False)
        api_version, name = (_META, _PARTIAL) if self.form else (kind.api_version(self.version), kind.name)
        return encode({"kind": name, "apiVersion": api_version, "metadata": metadata})

    def _whole(self, text: bytes) -> bytes:
        if self.version == self.kind.versions[0] and self.kind is self.resource.kind and not self.release.has_v1alpha2:
            return text
        return _converted(text, self.kind.name, self.version, self.release)

    def _table(self, texts: Iterable[bytes], metadata: Json, headings: bool) -> bytes:
        columns, rows = self.resource.columns, []
        show = self._whole if self.include == "Object" else _partial
        for text in texts:
            obj = decode(text)
            cells = [_cell(column, obj, self.release) for column in columns]
            rows.append({"cells": cells, "object": None if self.include == "None" else msgspec.Raw(show(text))})
        definitions = [_heading(each) for each in columns] if headings else None
        return encode(
            {"kind": _TABLE, "apiVersion": _META, "metadata": metadata, "columnDefinitions": definitions, "rows": rows}
        )


@lru_cache(4)  # every watcher asks for the latest change
def _converted(text: bytes, kind: str, version: str, release: Release) -> bytes:
    return encoded(in_version(decode(text), version, release) | {"kind": kind})


def _partial(text: bytes) -> bytes:
    return encode({"kind": _PARTIAL, "apiVersion": _META, "metadata": decode(text)["metadata"]})


def _list(api_version: str, kind: str, metadata: Json, items: Iterable[bytes]) -> bytes:
    return encode({"kind": f"{kind}List", "apiVersion": api_version, **metadata, "items": [*map(msgspec.Raw, items)]})


def _heading(column: Column) -> Json:
    style = "name" if column.name == "Name" else ""
    return {"name": column.name, "type": column.type, "format": style, "description": "", "priority": column.priority}


def _cell(column: Column, obj: Json, release: Release) -> object:
    try:
        return column.legacy_cell(obj) if column.legacy_cell and release.has_classic_dra else column.cell(obj)
    except (AttributeError, KeyError, TypeError, ValueError):  # fields outside the model may hold anything
        return "<unknown>"
