"""What is served at which URL."""

from http import HTTPStatus
from typing import NamedTuple

from kubedevice.apiserver.errors import StatusError
from kubedevice.apiserver.kinds.resources import NAMESPACES, RESOURCES, Resource
from kubedevice.model.configuration import Configuration
from kubedevice.model.kinds import RESOURCE_GROUP, Kind
from kubedevice.model.meta import NamespacedName
from kubedevice.model.problems import InputError

_VERBS = ["create", "delete", "deletecollection", "get", "list", "patch", "update", "watch"]
_ON_OBJECTS = {"GET": "get", "PUT": "update", "PATCH": "patch", "DELETE": "delete"}
_ON_COLLECTIONS = {"GET": "list", "POST": "create", "DELETE": "deletecollection"}


def verbs_of(resource: Resource, subresource: str = "") -> list[str]:
    if subresource:
        return ["create"] if subresource == "binding" else ["get", "patch", "update"]
    return [verb for verb in _VERBS if verb != "deletecollection"] if resource is NAMESPACES else _VERBS


class Address(NamedTuple):
    """A URL's path, taken apart. Without a name it is a collection."""

    resource: Resource
    kind: Kind
    """The resource's own, or its alias."""
    version: str
    namespace: str = ""
    name: str = ""
    subresource: str = ""

    @property
    def key(self) -> NamespacedName:
        return self.namespace, self.name

    def verb(self, method: str) -> str:
        """Kubernetes' word for an HTTP method at this address. Refuses one that does not apply here."""
        if self.name:
            verb = "create" if self.subresource and method == "POST" else _ON_OBJECTS.get(method)
        else:
            spans_namespaces = self.resource.kind.namespaced and not self.namespace
            verb = None if spans_namespaces and method != "GET" else _ON_COLLECTIONS.get(method)
        if not verb or verb not in verbs_of(self.resource, self.subresource):
            raise StatusError(HTTPStatus.METHOD_NOT_ALLOWED, "MethodNotAllowed", f"{method} is not allowed at this URL")
        return verb


class Catalog:
    def __init__(self, configuration: Configuration) -> None:
        """Raises InputError rather than serve a part of what the configuration names."""
        self.release = configuration.release
        self.served: dict[tuple[str, str], dict[str, tuple[Resource, Kind]]] = {}
        """By group and version, the preferred version first, and then by plural."""
        rows = {(x.kind.group, version, x.kind.plural): x for x in RESOURCES for version in x.kind.all_versions}
        always = (key for key in rows if key[0] != RESOURCE_GROUP)
        for group, version, plural in (*always, *((RESOURCE_GROUP, *each) for each in configuration.resources)):
            if (group, version, plural) not in rows:
                raise InputError(f"cannot serve the group {group}: there is no store for {version}/{plural}")
            resource = rows[group, version, plural]
            self.served.setdefault((group, version), {}).update({x.plural: (resource, x) for x in resource.kinds})

    def locate(self, path: str) -> Address:
        steps = path.strip("/").split("/")
        root, group, version, *rest = [*(["apis", "", *steps[1:]] if steps[0] == "api" else steps), "", ""]
        resources, rest = self.served.get((group, version), {}), [each for each in rest if each]
        namespace = ""
        if len(rest) > 2 and rest[0] == "namespaces" and rest[2] in resources:
            namespace, rest = rest[1], rest[2:]
        plural, name, subresource, *excess = rest + [""] * (3 - len(rest))
        if plural in resources and root == "apis" and all(steps) and not excess:
            resource, kind = resources[plural]
            in_scope = bool(namespace or not name) if kind.namespaced else not namespace
            if in_scope and subresource in ("", *resource.subresources):
                return Address(resource, kind, version, namespace, name, subresource)
        raise StatusError(HTTPStatus.NOT_FOUND, "NotFound", "the server could not find the requested resource", {})
