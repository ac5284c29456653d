"""The documents in which the server describes itself: its version, what it serves, and OpenAPI."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import msgspec

from kubedevice.apiserver import openapi
from kubedevice.apiserver.endpoints.requests import Routes, verbs_of
from kubedevice.apiserver.kinds.resources import Resource
from kubedevice.model.kinds import Kind
from kubedevice.model.meta import Json
from kubedevice.model.release_fields import absent_paths, unknown_paths
from kubedevice.model.releases import Release

_BODIES = {
    "binding": {"kind": "Binding"},
    "scale": {"group": "autoscaling", "version": "v1", "kind": "Scale"},
}


class Document(NamedTuple):
    """The body of a reply, with its media type."""

    content: bytes
    media_type: str = "application/json"


class Discovery:
    """Serves the documents, each made when it is asked for: most servers are never asked for most."""

    def __init__(self, routes: Routes) -> None:
        self._routes = routes
        self._makers: dict[str, Callable[[], Json | Document]] = {
            "/version": self._version,
            "/api": lambda: {"kind": "APIVersions", "versions": ["v1"], "serverAddressByClientCIDRs": []},
            "/apis": self._groups,
            "/openapi/v2": lambda: Document(openapi.v2_protobuf(), openapi.V2_MEDIA_TYPE),
            "/openapi/v3": lambda: openapi.v3_index(self._described()),
            **dict.fromkeys(("/healthz", "/livez", "/readyz"), lambda: Document(b"ok", "text/plain")),
        }
        for (group, version), resources in routes.served.items():
            root = f"/apis/{group}/{version}" if group else f"/api/{version}"
            self._makers[root] = partial(_resource_list, root.split("/", 2)[2], resources.values(), routes.release)
            self._makers[f"/openapi/v3{root}"] = partial(self._openapi, group, version)
            if group:
                self._makers[f"/apis/{group}"] = partial(self._group, group, kind="APIGroup", apiVersion="v1")

    def find(self, path: str) -> Document | None:
        if path not in self._makers:
            return None
        made = self._makers[path]()
        return made if isinstance(made, Document) else Document(msgspec.json.encode(made))

    def _version(self) -> Json:
        release = self._routes.release
        return {
            "major": "1",
            "minor": str(release.minor),
            "gitVersion": f"v{release}.0+kubedevice",
            "platform": "kubedevice",
        }

    def _groups(self) -> Json:
        names = dict.fromkeys(group for group, _ in self._routes.served if group)
        return {"kind": "APIGroupList", "apiVersion": "v1", "groups": [self._group(name) for name in names]}

    def _group(self, name: str, **head: str) -> Json:
        versions = [{"groupVersion": f"{name}/{x}", "version": x} for group, x in self._routes.served if group == name]
        return head | {"name": name, "versions": versions, "preferredVersion": versions[0]}

    def _openapi(self, group: str, version: str) -> Json:
        return openapi.v3_document(group, version, self._described())

    def _described(self) -> list[openapi.Described]:
        configuration = self._routes.configuration
        return [
            openapi.Described(
                group,
                version,
                kind.name,
                kind.plural,
                kind.namespaced,
                resource.subresources_in(configuration.release),
                [*unknown_paths(kind.name, configuration), *absent_paths(kind.name, configuration)],
            )
            for (group, version), resources in self._routes.served.items()
            for resource, kind in resources.values()
        ]


def _resource_list(group_version: str, resources: Iterable[tuple[Resource, Kind]], release: Release) -> Json:
    entries = sorted((x for each in resources for x in _entries(*each, release)), key=lambda entry: entry["name"])
    return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": entries}


def _entries(resource: Resource, kind: Kind, release: Release) -> Iterator[Json]:
    common = {"singularName": "", "namespaced": kind.namespaced, "kind": kind.name}
    aliases = {"shortNames": resource.short_names, "categories": resource.categories}
    names = {"name": kind.plural, "singularName": kind.name.lower()} | {key: x for key, x in aliases.items() if x}
    yield common | names | {"verbs": verbs_of(resource)}
    for each in resource.subresources_in(release):
        yield common | _BODIES.get(each, {}) | {"name": f"{kind.plural}/{each}", "verbs": verbs_of(resource, each)}
