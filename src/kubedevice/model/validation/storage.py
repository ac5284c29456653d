"""Validation of a pod's volumes and of the storage kinds, as far as the scheduler reads them."""

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.codec import content_key, to_json
from kubedevice.model.meta import Object
from kubedevice.model.problems import FieldPath, MapKey, forbidden, invalid, required, unsupported
from kubedevice.model.quantity import Quantity
from kubedevice.model.storage import (
    CSINode,
    CSINodeDriver,
    CSIStorageCapacity,
    PersistentVolume,
    PersistentVolumeClaim,
    PersistentVolumeSpec,
    StorageClass,
    TopologyTerm,
    VolumeAttachment,
)
from kubedevice.model.validation import resources, rules
from kubedevice.model.validation.rules import Problems
from kubedevice.model.volumes import InTreeSources, PersistentVolumeClaimSpec, Volume

_ACCESS_MODES = ("ReadOnlyMany", "ReadWriteMany", "ReadWriteOnce", "ReadWriteOncePod")
_VOLUME_MODES = ("Block", "Filesystem")
_BINDING_MODES = ("Immediate", "WaitForFirstConsumer")
_DISK_IDENTIFIERS = {
    "aws_elastic_block_store": ("awsElasticBlockStore", ["volumeID"]),
    "azure_disk": ("azureDisk", ["diskURI"]),
    "azure_file": ("azureFile", ["shareName"]),
    "cinder": ("cinder", ["volumeID"]),
    "gce_persistent_disk": ("gcePersistentDisk", ["pdName"]),
    "iscsi": ("iscsi", ["iqn"]),
    "portworx_volume": ("portworxVolume", ["volumeID"]),
    "rbd": ("rbd", ["monitors", "image"]),
    "vsphere_volume": ("vsphereVolume", ["volumePath"]),
}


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


def new_storage_object(obj: Object) -> Problems:
    match obj:
        case PersistentVolumeClaim():
            yield from new_claim_spec(("spec",), obj.spec)
        case PersistentVolume():
            yield from _new_persistent_volume(obj.spec)
        case StorageClass():
            yield from rules.optional_name(("provisioner",), obj.provisioner.lower(), names.label_key)
            for index, term in enumerate(obj.allowed_topologies):
                yield from _topology(("allowedTopologies", index, "matchLabelExpressions"), term)
            terms = ({x.key: sorted(x.values) for x in term.match_label_expressions} for term in obj.allowed_topologies)
            keys = (content_key(each).decode() for each in terms)
            yield from rules.unique(("allowedTopologies",), keys, "matchLabelExpressions")
        case CSINode():
            yield from rules.unique(("spec", "drivers"), [each.name for each in obj.spec.drivers], "name")
            for index, driver in enumerate(obj.spec.drivers):
                yield from _csi_node_driver(("spec", "drivers", index), driver)
        case VolumeAttachment():
            yield from rules.name(("spec", "attacher"), obj.spec.attacher, names.driver_name)
            yield from rules.name(("spec", "nodeName"), obj.spec.node_name, names.dns_subdomain)
        case CSIStorageCapacity():
            if obj.capacity is not None:
                yield from resources.amount(("capacity",), "storage", obj.capacity)


def _new_persistent_volume(spec: PersistentVolumeSpec) -> Problems:
    if spec.capacity.keys() - {"storage"}:
        yield unsupported(("spec", "capacity"), sorted(spec.capacity), ["storage"])
    yield from rules.optional_name(("spec", "storageClassName"), spec.storage_class_name, names.dns_subdomain)
    attributes = spec.volume_attributes_class_name
    yield from rules.optional_name(("spec", "volumeAttributesClassName"), attributes, names.dns_subdomain)
    if attributes and not spec.csi:
        yield required(("spec", "csi"), "only a CSI volume can have a volumeAttributesClassName")
    if spec.csi:
        yield from rules.name(("spec", "csi", "driver"), spec.csi.driver, names.driver_name)
        if not spec.csi.volume_handle:
            yield required(("spec", "csi", "volumeHandle"))
    yield from _disks(("spec",), spec)


def _topology(path: FieldPath, term: TopologyTerm) -> Problems:
    if not term.match_label_expressions:
        yield required(path)
    yield from rules.unique(path, [each.key for each in term.match_label_expressions], "key")
    for index, each in enumerate(term.match_label_expressions):
        yield from rules.name((*path, index, "key"), each.key, names.label_key)
        if not each.values:
            yield required((*path, index, "values"))
        yield from rules.unique((*path, index, "values"), each.values)


def _csi_node_driver(path: FieldPath, driver: CSINodeDriver) -> Problems:
    yield from rules.name((*path, "name"), driver.name, names.driver_name)
    if not driver.node_id:
        yield required((*path, "nodeID"))
    yield from rules.unique((*path, "topologyKeys"), driver.topology_keys)
    for index, key in enumerate(driver.topology_keys):
        yield from rules.name((*path, "topologyKeys", index), key, names.label_key)


def new_pod_volumes(path: FieldPath, volumes: tuple[Volume, ...]) -> Problems:
    for index, volume in enumerate(volumes):
        if volume.bears_on_scheduling:
            yield from _disks((*path, index), volume)
        if volume.ephemeral and (template := volume.ephemeral.volume_claim_template):
            here, meta = (*path, index, "ephemeral", "volumeClaimTemplate"), template.metadata
            yield from rules.labels_and_annotations((*here, "metadata"), meta)
            for field in to_json(replace(meta, labels={}, annotations={})):
                yield forbidden((*here, "metadata", field), "only labels and annotations can be set here")
            yield from new_claim_spec((*here, "spec"), template.spec)


def _disks(path: FieldPath, sources: InTreeSources) -> Problems:
    for attribute, (source, identifiers) in _DISK_IDENTIFIERS.items():
        if disk := getattr(sources, attribute):
            given = to_json(disk)
            yield from (required((*path, source, each)) for each in identifiers if each not in given)


def new_claim_spec(path: FieldPath, spec: PersistentVolumeClaimSpec) -> Problems:
    attributes = spec.volume_attributes_class_name
    yield from rules.optional_name((*path, "volumeAttributesClassName"), attributes, names.dns_subdomain)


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
