"""Translates input in the kinds of Kubernetes 1.30 and 1.31 to the modern ones."""

from collections.abc import Iterator

from msgspec.structs import replace

from kubedevice.manifests.loader import Manifest
from kubedevice.model.claims import ClaimSpec, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.legacy.named_resources import modern_slices
from kubedevice.model.legacy.translation import (
    ParameterIndex,
    modern_claim,
    modern_classes,
    modern_template,
    notes_in,
    with_notes,
)
from kubedevice.model.meta import LegacyObject, Object, ObjectMeta


def translated(manifests: list[Manifest]) -> list[Manifest]:
    """The same input in the modern kinds. Claims that a driver would allocate say that we cannot."""
    objects = [each.object for each in manifests]
    catalog = ParameterIndex(objects)
    slices = {each.name: each for each in modern_slices(o for o in objects if isinstance(o, v1alpha2.ResourceSlice))}

    def modern(obj: Object) -> Iterator[Object]:
        match obj:
            case v1alpha2.ResourceClass():
                yield from modern_classes(obj, catalog)
            case v1alpha2.ResourceClaim():
                yield modern_claim(obj, catalog)
            case v1alpha2.ResourceClaimTemplate():
                yield modern_template(obj, catalog)
            case v1alpha2.ResourceSlice() if obj.name in slices:
                yield slices[obj.name]
            case _ if not isinstance(obj, LegacyObject):
                yield obj

    items = [each._replace(object=_without_controller(obj)) for each in manifests for obj in modern(each.object)]
    # Of the classes made for other drivers than their own, only those in use are worth a mention.
    specs = (spec for each in items if (spec := _claim_spec(each.object)))
    wanted = {
        request_spec.device_class_name
        for s in specs
        for r in s.devices.requests
        for _, request_spec in r.alternatives()
    }
    made = {each.name for one in catalog.classes.values() for each in list(modern_classes(one, catalog))[1:]}
    return [each for each in items if each.object.namespace or each.object.name not in made - wanted]


def _claim_spec(obj: Object) -> ClaimSpec | None:
    if isinstance(obj, ResourceClaimTemplate):
        return obj.spec.spec
    return obj.spec if isinstance(obj, ResourceClaim) else None


def _without_controller(obj: Object) -> Object:
    if isinstance(obj, ResourceClaim) and obj.spec.controller:
        return replace(obj, metadata=_noted(obj.metadata, obj.spec), spec=replace(obj.spec, controller=""))
    if isinstance(obj, ResourceClaimTemplate) and (spec := obj.spec.spec).controller:
        inner = replace(obj.spec, metadata=_noted(obj.spec.metadata, spec), spec=replace(spec, controller=""))
        return replace(obj, spec=inner)
    return obj


def _noted(meta: ObjectMeta, spec: ClaimSpec) -> ObjectMeta:
    text = (
        f"it is left to the control-plane controller of {spec.controller} (classic DRA), "
        "so only that can tell whether and where it fits"
    )
    return with_notes(meta, replace(notes_in(meta), obstacle=text))
