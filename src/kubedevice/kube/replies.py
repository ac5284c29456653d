"""Checks that a successful reply is what was asked for. A proxy's `{}` must not pass for an empty list or object."""

from typing import Any, TypeVar

import msgspec

from kubedevice.kube.errors import Unreachable
from kubedevice.model.kinds import Kind
from kubedevice.model.meta import Json

S = TypeVar("S", bound=msgspec.Struct)


class _Named(msgspec.Struct):
    name: str


class _Object(msgspec.Struct):
    metadata: _Named
    kind: str = ""
    """The items of a list have none."""


class _Objects(msgspec.Struct):
    items: list[_Object] | None = None


class _ListMeta(msgspec.Struct):
    resource_version: str = msgspec.field(default="", name="resourceVersion")
    next_page: str = msgspec.field(default="", name="continue")


class _List(msgspec.Struct, rename="camel"):
    items: list[Any] | None
    kind: str = ""
    metadata: _ListMeta | None = None
    list_meta: _ListMeta | None = None
    """Its name in 1.31's lists of slices."""


class _GroupVersion(msgspec.Struct, rename="camel"):
    group_version: str


class _Group(msgspec.Struct):
    versions: list[_GroupVersion] = []


class _Groups(msgspec.Struct):
    groups: list[_Group] | None


class _Event(msgspec.Struct):
    type: str
    object: Json


class _Bookmark(msgspec.Struct):
    metadata: _ListMeta


class _Resources(msgspec.Struct):
    resources: list[_Named] | None


class _Version(msgspec.Struct, rename="camel"):
    git_version: str


def unexpected(what: str, cause: object) -> Unreachable:
    return Unreachable(f"the API server's reply is not {what}: {cause}")


def _as(shape: type[S], reply: Json, what: str) -> S:
    try:
        return msgspec.convert(reply, shape)
    except msgspec.ValidationError as error:
        raise unexpected(what, error) from None


def object_in(reply: Json, kind: Kind, name: str = "") -> Json:
    """The reply itself, if it is an object of that kind, and of that name if one is given."""
    found = _as(_Object, reply, f"a {kind.name}")
    if found.kind not in ("", kind.name) or not found.metadata.name or name not in ("", found.metadata.name):
        raise unexpected(f"the {kind.name} asked for", f'it is the {found.kind or "object"} "{found.metadata.name}"')
    return reply


def page_in(reply: Json, kind: Kind) -> tuple[list[msgspec.Raw], str, str]:
    """The items as text, the resource version, and the token for the next page."""
    page = _as(_List, reply, f"a list of {kind.plural}")
    metadata = page.metadata or page.list_meta
    if metadata is None or page.kind not in ("", f"{kind.name}List"):
        raise unexpected(f"a list of {kind.plural}", f"it is a {page.kind}" if metadata else "it has no metadata")
    return page.items or [], metadata.resource_version, metadata.next_page


def items_in(reply: Json, plural: str) -> list[Json]:
    """Each has a name."""
    if not all(each.metadata.name for each in _as(_Objects, reply, f"a list of {plural}").items or ()):
        raise unexpected(f"a list of {plural}", "an item has no name")
    return reply.get("items") or []


def item_in(text: msgspec.Raw, kind: Kind) -> Json:
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
        raise unexpected(f"a list of {kind.plural}", error) from None


def event_in(line: Json) -> tuple[str, Json]:
    event = _as(_Event, line, "a watch event")
    if event.type not in ("ADDED", "MODIFIED", "DELETED", "BOOKMARK", "ERROR"):
        raise unexpected("a watch event", f'its type is "{event.type}"')
    return event.type, event.object


def bookmark_in(raw: Json) -> str:
    """The resource version."""
    return _as(_Bookmark, raw, "a bookmark").metadata.resource_version


def check_done(reply: Json, kind: Kind, name: str) -> None:
    """A deletion or a binding is answered with a Status, or with the object."""
    if (reply.get("kind"), reply.get("status")) != ("Status", "Success"):
        object_in(reply, kind, name)


def api_versions_in(reply: Json) -> set[str]:
    return {x.group_version for each in _as(_Groups, reply, "a list of groups").groups or () for x in each.versions}


def plurals_in(reply: Json) -> set[str]:
    return {each.name for each in _as(_Resources, reply, "a list of resources").resources or ()}


def git_version_in(reply: Json) -> str:
    return _as(_Version, reply, "a version").git_version
