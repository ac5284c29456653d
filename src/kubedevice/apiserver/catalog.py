"""What is served at which URL, and the discovery documents that say so."""

from collections.abc import Collection
from http import HTTPStatus
from typing import NamedTuple

from kubedevice.apiserver.refusals import Refusal
from kubedevice.apiserver.resources import NAMESPACES, RESOURCES, Resource
from kubedevice.model.configuration import Configuration
from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.meta import Json

_RELEASE = {"major": "1", "minor": "34", "gitVersion": "v1.34.0+kubedevice", "platform": "kubedevice"}
_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_SUBRESOURCE_VERBS = {"status": ["get", "patch", "update"], "binding": ["create"]}


class Address(NamedTuple):
    """A URL's path, taken apart. Without a name it is a collection."""

    resource: Resource
    version: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    def verb(self, method: str) -> str:
        """Kubernetes' word for an HTTP method at this address. Refuses one that does not apply here."""
        if self.subresource:
            verbs = {"GET": "get", "PUT": "update", "PATCH": "patch", "POST": "create"}
            verbs = {key: verb for key, verb in verbs.items() if verb in _SUBRESOURCE_VERBS[self.subresource]}
        elif self.name:
            verbs = {"GET": "get", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
        elif self.resource.kind.namespaced and not self.namespace:
            verbs = {"GET": "list"}
        else:
            verbs = {"GET": "list", "POST": "create", "DELETE": "deletecollection"}
        if verbs.get(method) not in _verbs_of(self.resource):
            raise Refusal(HTTPStatus.METHOD_NOT_ALLOWED, "MethodNotAllowed", f"{method} is not allowed at this URL")
        return verbs[method]


class Catalog:
    def __init__(self, configuration: Configuration) -> None:
        self._resources: dict[tuple[str, ...], dict[str, Resource]] = {("api", "v1"): _resources_in("", "v1")}
        for version, plural in configuration.resources:
            if resource := _resources_in(RESOURCE_GROUP, version).get(plural):
                self._resources.setdefault(("apis", RESOURCE_GROUP, version), {})[plural] = resource
        self.documents = _group_documents([root[2] for root in self._resources if root[0] == "apis"]) | {
            "/" + "/".join(root): _resource_list("/".join(root[1:]), resources.values())
            for root, resources in self._resources.items()
        }

    def locate(self, path: str) -> Address:
        steps = path.strip("/").split("/")
        depth = 2 if steps[0] == "api" else 3
        resources, rest = self._resources.get(tuple(steps[:depth]), {}), steps[depth:]
        namespace = ""
        if len(rest) > 2 and rest[0] == "namespaces" and rest[2] in resources:
            namespace, rest = rest[1], rest[2:]
        plural, name, subresource, *excess = rest + [""] * (3 - len(rest))
        resource = resources.get(plural)
        if resource and all(steps) and not excess and subresource in ("", *resource.subresources):
            in_scope = bool(namespace or not name) if resource.kind.namespaced else not namespace
            if in_scope:
                return Address(resource, steps[depth - 1], namespace, name, subresource)
        raise Refusal(HTTPStatus.NOT_FOUND, "NotFound", "the server could not find the requested resource")


def _resources_in(group: str, version: str) -> dict[str, Resource]:
    return {
        each.kind.plural: each for each in RESOURCES if each.kind.group == group and version in each.kind.all_versions
    }


def _verbs_of(resource: Resource) -> list[str]:
    return [verb for verb in _VERBS if not (resource is NAMESPACES and verb == "deletecollection")]


def _group_documents(versions: list[str]) -> dict[str, Json]:
    entries = [{"groupVersion": f"{RESOURCE_GROUP}/{each}", "version": each} for each in versions]
    groups = [{"name": RESOURCE_GROUP, "versions": entries, "preferredVersion": entries[0]}] if entries else []
    return {
        "/version": _RELEASE,
        "/api": {"kind": "APIVersions", "versions": ["v1"]},
        "/apis": {"kind": "APIGroupList", "apiVersion": "v1", "groups": groups},
        **{f"/apis/{RESOURCE_GROUP}": {"kind": "APIGroup", "apiVersion": "v1", **group} for group in groups},
    }


def _resource_list(group_version: str, resources: Collection[Resource]) -> Json:
    entries: list[Json] = []
    for resource in resources:
        kind = resource.kind
        common = {"singularName": "", "namespaced": kind.namespaced, "kind": kind.name}
        names = {"name": kind.plural, "singularName": kind.name.lower(), "shortNames": resource.short_names}
        entries.append(common | names | {"verbs": _verbs_of(resource)})
        for each in resource.subresources:
            body_kind = "Binding" if each == "binding" else kind.name
            entries.append(
                common | {"name": f"{kind.plural}/{each}", "kind": body_kind, "verbs": _SUBRESOURCE_VERBS[each]}
            )
    return {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": group_version, "resources": entries}
