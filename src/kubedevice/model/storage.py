"""Persistent volumes, their claims, and the kinds of storage.k8s.io, as far as the scheduler reads them."""

import msgspec
from msgspec.structs import replace

from kubedevice.model.core import NodeSelector, ObjectReference
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Object, PartialStruct, StrictStruct
from kubedevice.model.quantity import Quantity
from kubedevice.model.volumes import InTreeSources, PersistentVolumeClaimSpec

SELECTED_NODE = "volume.kubernetes.io/selected-node"
"""The annotation with which the scheduler tells a claim's provisioner where the volume is needed."""
BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"
_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


class CSISource(PartialStruct, frozen=True):
    """A core/v1 CSIPersistentVolumeSource."""

    driver: str = ""
    volume_handle: str = ""


class VolumeNodeAffinity(StrictStruct, frozen=True):
    """The nodes from which a volume can be reached."""

    required: NodeSelector | None = None


class PersistentVolumeSpec(InTreeSources, frozen=True):
    """A core/v1 PersistentVolumeSpec."""

    capacity: dict[str, Quantity] = {}
    access_modes: tuple[str, ...] = ()
    claim_ref: ObjectReference | None = None
    storage_class_name: str = ""
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    node_affinity: VolumeNodeAffinity | None = None
    csi: CSISource | None = None


class PhaseStatus(PartialStruct, frozen=True):
    """The status of a PersistentVolume or of its claim."""

    phase: str = ""


class PersistentVolume(Object, frozen=True):
    """A core/v1 PersistentVolume."""

    spec: PersistentVolumeSpec = PersistentVolumeSpec()
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str:
        return self.metadata.annotations.get(_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> Quantity:
        return self.spec.capacity.get("storage", Quantity(0))


class PersistentVolumeClaim(Object, frozen=True):
    """A core/v1 PersistentVolumeClaim."""

    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()
    status: PhaseStatus = PhaseStatus()

    @property
    def class_name(self) -> str | None:
        """None asks for the default class, and the empty string for no class."""
        return self.metadata.annotations.get(_CLASS_ANNOTATION, self.spec.storage_class_name)

    @property
    def size(self) -> Quantity:
        return self.spec.resources.requests.get("storage", Quantity(0))

    @property
    def is_bound(self) -> bool:
        return bool(self.spec.volume_name) and BIND_COMPLETED in self.metadata.annotations

    @property
    def selected_node(self) -> str:
        return self.metadata.annotations.get(SELECTED_NODE, "")


class TopologyRequirement(StrictStruct, frozen=True):
    """A core/v1 TopologySelectorLabelRequirement."""

    key: str = ""
    values: tuple[str, ...] = ()


class TopologyTerm(StrictStruct, frozen=True):
    """A core/v1 TopologySelectorTerm."""

    match_label_expressions: tuple[TopologyRequirement, ...] = ()


class StorageClass(Object, frozen=True, forbid_unknown_fields=False):
    """A storage.k8s.io/v1 StorageClass."""

    provisioner: str = ""
    volume_binding_mode: str = ""
    allowed_topologies: tuple[TopologyTerm, ...] = ()

    @property
    def is_default(self) -> bool:
        return any(self.metadata.annotations.get(each) == "true" for each in _DEFAULT_CLASS)

    @property
    def waits_for_consumer(self) -> bool:
        return self.volume_binding_mode == "WaitForFirstConsumer"

    @property
    def provisions(self) -> bool:
        return self.provisioner not in ("", "kubernetes.io/no-provisioner")


class VolumeNodeResources(PartialStruct, frozen=True):
    """How many volumes a driver can attach to a node."""

    count: int | None = None


class CSINodeDriver(PartialStruct, frozen=True):
    """A CSI driver that runs on a node."""

    name: str = ""
    node_id: str = msgspec.field(default="", name="nodeID")
    topology_keys: tuple[str, ...] = ()
    allocatable: VolumeNodeResources | None = None


class CSINodeSpec(PartialStruct, frozen=True):
    """A storage.k8s.io/v1 CSINodeSpec."""

    drivers: tuple[CSINodeDriver, ...] = ()


class CSINode(Object, frozen=True):
    """A storage.k8s.io/v1 CSINode, which has its node's name."""

    spec: CSINodeSpec = CSINodeSpec()


class CSIDriverSpec(PartialStruct, frozen=True):
    """A storage.k8s.io/v1 CSIDriverSpec."""

    storage_capacity: bool = False
    prevent_pod_scheduling_if_missing: bool = False


class CSIDriver(Object, frozen=True):
    """A storage.k8s.io/v1 CSIDriver."""

    spec: CSIDriverSpec = CSIDriverSpec()


class CSIStorageCapacity(Object, frozen=True):
    """A storage.k8s.io/v1 CSIStorageCapacity: how large a volume of one class can be provisioned for some nodes."""

    node_topology: LabelSelector | None = None
    storage_class_name: str = ""
    capacity: Quantity | None = None
    maximum_volume_size: Quantity | None = None


class AttachmentSource(PartialStruct, frozen=True):
    """A storage.k8s.io/v1 VolumeAttachmentSource."""

    persistent_volume_name: str = ""


class VolumeAttachmentSpec(PartialStruct, frozen=True):
    """A storage.k8s.io/v1 VolumeAttachmentSpec."""

    attacher: str = ""
    node_name: str = ""
    source: AttachmentSource = AttachmentSource()


class VolumeAttachmentStatus(PartialStruct, frozen=True):
    """A storage.k8s.io/v1 VolumeAttachmentStatus."""

    attached: bool = False


class VolumeAttachment(Object, frozen=True):
    """A storage.k8s.io/v1 VolumeAttachment. It counts against its node's limit even when no pod uses the volume."""

    spec: VolumeAttachmentSpec = VolumeAttachmentSpec()
    status: VolumeAttachmentStatus = VolumeAttachmentStatus()


def mismatch(volume: PersistentVolume, claim: PersistentVolumeClaim) -> str:
    """Why the volume cannot serve the claim, as a phrase about the volume, or nothing. It ignores the selector."""
    has, wanted = volume.spec, claim.spec
    if volume.class_name != (claim.class_name or ""):
        return f'has the class "{volume.class_name}", not "{claim.class_name or ""}"'
    if volume.size < claim.size:
        return f"has only {volume.size}"
    if lacking := [each for each in wanted.access_modes if each not in has.access_modes]:
        return f"lacks the access mode {lacking[0]}"
    if (mode := has.volume_mode or "Filesystem") != (wanted.volume_mode or "Filesystem"):
        return f"has the volumeMode {mode}"
    if has.volume_attributes_class_name != wanted.volume_attributes_class_name:
        return "has another volumeAttributesClassName"
    return "is being deleted" if volume.metadata.deletion_timestamp else ""


def is_kept_for(volume: PersistentVolume, claim: PersistentVolumeClaim) -> bool:
    """Whether the volume's `claimRef` is that claim. A manifest has no uid, and stands for the claim that is bound."""
    ref, uid = volume.spec.claim_ref, claim.metadata.uid
    if not ref or (ref.namespace, ref.name) != claim.key:
        return False
    return ref.uid in ("", uid) or (not uid and volume.status.phase == "Bound")


def bound(volume: PersistentVolume, claim: PersistentVolumeClaim) -> tuple[PersistentVolume, PersistentVolumeClaim]:
    """The two once they are bound to each other."""
    ref = ObjectReference("v1", "PersistentVolumeClaim", claim.namespace, claim.name, claim.metadata.uid)
    claim, status = annotated(claim, BIND_COMPLETED, "yes"), PhaseStatus("Bound")
    return (
        replace(volume, spec=replace(volume.spec, claim_ref=ref), status=status),
        replace(claim, spec=replace(claim.spec, volume_name=volume.name), status=status),
    )


def annotated(claim: PersistentVolumeClaim, key: str, value: str) -> PersistentVolumeClaim:
    return replace(claim, metadata=replace(claim.metadata, annotations=claim.metadata.annotations | {key: value}))
