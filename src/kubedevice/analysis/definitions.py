"""Finds what a name in a manifest refers to, in a repository that may define it in many overlays and examples.

The nearest definitions count: those in the same file, or else below the closest directory that has any.
"""

import os
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import islice
from pathlib import Path

from kubedevice.manifests.files import InputFile
from kubedevice.manifests.loader import Manifest, Manifests
from kubedevice.model.claims import DeviceClaim, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath
from kubedevice.model.slices import DeviceClass

_EVERYWHERE = ""
# A suggestion compares the name with each of them, and every file may need one.
_MOST_NEARBY_NAMES = 30


@dataclass
class Definition:
    """What the objects of one name in one file or directory allow between them."""

    requests: dict[str, None] = field(default_factory=dict)
    """The names of a claim's requests. It is empty if they are not known."""
    needs_scheduler: bool = False
    labels: dict[str, str] | None = None
    """Those of a namespace."""

    def add(self, obj: Object) -> None:
        if found := devices_of(obj):
            self.requests |= dict.fromkeys(each.name for each in found[1].requests)
            self.needs_scheduler |= not (isinstance(obj, ResourceClaim) and obj.status.allocation)
        elif isinstance(obj, Namespace):
            self.labels = self.labels or {}
            self.labels |= obj.metadata.labels


def devices_of(obj: Object) -> tuple[FieldPath, DeviceClaim] | None:
    """What a claim or a claim template asks for, and where."""
    if isinstance(obj, ResourceClaim):
        return ("spec", "devices"), obj.spec.devices
    return (("spec", "spec", "devices"), obj.spec.spec.devices) if isinstance(obj, ResourceClaimTemplate) else None


_REFERRED_TO = {each.__name__ for each in (ResourceClaim, ResourceClaimTemplate, Namespace, DeviceClass)}


class Definitions:
    """The claims, claim templates, classes and namespaces of the input."""

    def __init__(self, manifests: Manifests, everything: Iterable[Manifest]) -> None:
        self._by_scope: dict[tuple[str, str, str], dict[str, Definition]] = defaultdict(dict)
        self._namespaces: dict[tuple[str, str, str], str] = {}
        for kind, namespace, name in manifests.unreadable:
            self._define(kind, namespace, name, [_EVERYWHERE])
        for written, origin, _ in everything:
            for obj in written.made_objects() if isinstance(written, CustomObject) else (written,):
                if (kind := type(obj).__name__) in _REFERRED_TO:
                    for definition in self._define(kind, obj.namespace, obj.name, _scopes(origin.file)):
                        definition.add(obj)

    def _define(self, kind: str, namespace: str, name: str, scopes: list[str]) -> list[Definition]:
        self._namespaces |= {(scope, kind, name): namespace for scope in scopes}
        return [self._by_scope[scope, kind, namespace].setdefault(name, Definition()) for scope in scopes]

    def _around(self, kind: str, namespace: str, file: InputFile) -> Iterator[dict[str, Definition]]:
        return filter(None, (self._by_scope.get((scope, kind, namespace)) for scope in _scopes(file)))

    def find(self, kind: str, namespace: str, name: str, file: InputFile) -> Definition | None:
        return next((each[name] for each in self._around(kind, namespace, file) if name in each), None)

    def names_near(self, kind: str, namespace: str, file: InputFile) -> Iterator[str]:
        """A few names, the nearest first."""
        return islice((name for each in self._around(kind, namespace, file) for name in each), _MOST_NEARBY_NAMES)

    def names(self, kind: str) -> Collection[str]:
        """All names of a kind that has no namespace."""
        return self._by_scope[_EVERYWHERE, kind, ""]

    def namespace_of(self, kind: str, name: str, file: InputFile) -> str | None:
        """That of the nearest object of that name."""
        return next(filter(None, (self._namespaces.get((scope, kind, name)) for scope in _scopes(file))), None)

    def has_classes_beside(self, file: InputFile) -> bool:
        """Whether the file's directory brings classes. Files that were named are all beside each other."""
        scope = _scopes(file)[1] if file.found_in else _EVERYWHERE
        return bool(self._by_scope.get((scope, DeviceClass.__name__, "")))


@lru_cache(maxsize=16)
def _scopes_of_path(path: str) -> list[str]:
    return [path, *map(str, Path(path).parents), _EVERYWHERE]


def _scopes(file: InputFile) -> list[str]:
    """The file, and each directory above it."""
    return _scopes_of_path(os.path.abspath(file.name))
