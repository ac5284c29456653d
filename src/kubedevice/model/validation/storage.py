"""Validation of a pod's volumes and of the storage kinds, as far as the scheduler reads them."""

from kubedevice.model import names
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, MapKey, forbidden, invalid, required, unsupported
from kubedevice.model.quantity import Quantity
from kubedevice.model.storage import (
    CSINode,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
)
from kubedevice.model.validation import rules
from kubedevice.model.validation.rules import Problems
from kubedevice.model.volumes import PersistentVolumeClaimSpec, Volume

_ACCESS_MODES = ("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")
_VOLUME_MODES = ("Block", "Filesystem")
_BINDING_MODES = ("Immediate", "WaitForFirstConsumer")


def storage_object(obj: Object) -> Problems:
    match obj:
        case PersistentVolumeClaim():
            yield from claim_spec(("spec",), obj.spec)
        case PersistentVolume():
            yield from _modes(("spec",), obj.spec.access_modes, obj.spec.volume_mode)
            yield from _size(("spec", "capacity"), obj.spec.capacity)
            if (affinity := obj.spec.node_affinity) and affinity.required:
                yield from rules.node_selector(("spec", "nodeAffinity", "required"), affinity.required)
            elif affinity:
                yield required(("spec", "nodeAffinity", "required"))
        case StorageClass():
            if not obj.provisioner:
                yield required(("provisioner",))
            if obj.volume_binding_mode not in ("", *_BINDING_MODES):
                yield unsupported(("volumeBindingMode",), obj.volume_binding_mode, _BINDING_MODES)
        case CSIStorageCapacity():
            yield from rules.name(("storageClassName",), obj.storage_class_name, names.dns_subdomain)
            yield from rules.label_selector(("nodeTopology",), obj.node_topology)
        case CSINode():
            for index, driver in enumerate(obj.spec.drivers):
                count = driver.allocatable.count if driver.allocatable else None
                yield from rules.at_least(("spec", "drivers", index, "allocatable", "count"), count or 0, 0)


def pod_volumes(path: FieldPath, volumes: tuple[Volume, ...]) -> Problems:
    yield from rules.unique(path, [each.name for each in volumes], "name")
    for index, volume in enumerate(volumes):
        here = (*path, index)
        yield from rules.name((*here, "name"), volume.name, names.dns_label)
        if volume.persistent_volume_claim and not volume.persistent_volume_claim.claim_name:
            yield required((*here, "persistentVolumeClaim", "claimName"))
        if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
            yield from claim_spec((*here, "ephemeral", "volumeClaimTemplate", "spec"), template.spec)
        elif volume.ephemeral:
            yield required((*here, "ephemeral", "volumeClaimTemplate"))


def claim_spec(path: FieldPath, spec: PersistentVolumeClaimSpec) -> Problems:
    yield from _modes(path, spec.access_modes, spec.volume_mode)
    yield from _size((*path, "resources", "requests"), spec.resources.requests)
    yield from rules.label_selector((*path, "selector"), spec.selector)
    yield from rules.optional_name((*path, "storageClassName"), spec.storage_class_name or "", names.dns_subdomain)


def _modes(path: FieldPath, access_modes: tuple[str, ...], volume_mode: str) -> Problems:
    if not access_modes:
        yield required((*path, "accessModes"))
    yield from (unsupported((*path, "accessModes"), x, _ACCESS_MODES) for x in access_modes if x not in _ACCESS_MODES)
    if "ReadWriteOncePod" in access_modes and len(set(access_modes)) > 1:
        yield forbidden((*path, "accessModes"), "may not use ReadWriteOncePod with other access modes")
    if volume_mode not in ("", *_VOLUME_MODES):
        yield unsupported((*path, "volumeMode"), volume_mode, _VOLUME_MODES)


def _size(path: FieldPath, amounts: dict[str, Quantity]) -> Problems:
    if "storage" not in amounts:
        yield required((*path, MapKey("storage")))
    elif amounts["storage"].nanos <= 0:
        yield invalid((*path, MapKey("storage")), amounts["storage"], "must be greater than zero")
