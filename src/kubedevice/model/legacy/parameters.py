"""Finding the parameters that a class or claim of 1.30 refers to, as its scheduler does."""

from collections import defaultdict
from collections.abc import Iterable
from typing import TypeVar

from kubedevice.model.kinds import RESOURCE_GROUP
from kubedevice.model.legacy.v1alpha2 import (
    ClaimParametersReference,
    ClaimSpec,
    ClassParametersReference,
    DriverRequests,
    InstanceSelector,
    Request,
    ResourceClaimParameters,
    ResourceClass,
    ResourceClassParameters,
)
from kubedevice.model.meta import Object

P = TypeVar("P", ResourceClaimParameters, ResourceClassParameters)
_Lookup = tuple[type, str, str, str, str]
"""What is looked for, its namespace, and the group, kind and name by which it is referred to."""


class Unresolved(LookupError):
    """A reference leads to no parameters."""


class ParameterIndex:
    def __init__(self, objects: Iterable[Object] = ()) -> None:
        self.classes: dict[str, ResourceClass] = {}
        self.requested_drivers: set[str] = set()
        self._parameters: dict[_Lookup, list[Object]] = defaultdict(list)
        for obj in objects:
            if isinstance(obj, ResourceClass):
                self.classes[obj.name] = obj
            elif isinstance(obj, ResourceClaimParameters | ResourceClassParameters):
                self._add(obj)

    def _add(self, obj: ResourceClaimParameters | ResourceClassParameters) -> None:
        self._parameters[type(obj), obj.namespace, RESOURCE_GROUP, type(obj).__name__, obj.name].append(obj)
        source = obj.generated_from
        if source and not _is_built_in(source, type(obj)) and _namespace(source, obj.namespace) == obj.namespace:
            self._parameters[type(obj), obj.namespace, source.api_group, source.kind, source.name].append(obj)
        if isinstance(obj, ResourceClaimParameters):
            self.requested_drivers.update(each.driver_name for each in obj.driver_requests)

    def of_class(self, resource_class: ResourceClass) -> ResourceClassParameters:
        """Raises Unresolved."""
        if reference := resource_class.parameters_ref:
            return self._find(ResourceClassParameters, reference, reference.namespace)
        return ResourceClassParameters()

    def of_claim(self, spec: ClaimSpec, namespace: str, driver: str) -> ResourceClaimParameters:
        """`driver` is that of the claim's class. Raises Unresolved."""
        if spec.parameters_ref:
            return self._find(ResourceClaimParameters, spec.parameters_ref, namespace)
        any_one = DriverRequests(driver, requests=(Request(named_resources=InstanceSelector("true")),))
        return ResourceClaimParameters(shareable=True, driver_requests=(any_one,))

    def _find(self, kind: type[P], reference: ClaimParametersReference, namespace: str) -> P:
        candidates = self._parameters.get((kind, namespace, reference.api_group, reference.kind, reference.name), ())
        found = [each for each in candidates if isinstance(each, kind)]
        if found:  # of several, Kubernetes takes whichever it meets first
            return min(found, key=lambda each: each.name)
        name = f'{reference.kind} "{namespace}/{reference.name}"'
        if _is_built_in(reference, kind):
            raise Unresolved(f"could not find {name}")
        raise Unresolved(f"no {kind.__name__} is generated from {name}; the driver's controller makes them")


def _is_built_in(reference: ClaimParametersReference, kind: type) -> bool:
    return (reference.api_group, reference.kind) == (RESOURCE_GROUP, kind.__name__)


def _namespace(reference: ClaimParametersReference, default: str) -> str:
    return reference.namespace if isinstance(reference, ClassParametersReference) else default
