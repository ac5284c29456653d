"""A pod's volumes, and the claims that it asks for, as far as they decide where it can run."""

from operator import attrgetter

import msgspec

from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Json, ObjectMeta, PartialStruct
from kubedevice.model.quantity import Quantity


class VolumeResources(PartialStruct, frozen=True):
    """A core/v1 VolumeResourceRequirements."""

    requests: dict[str, Quantity] = {}
    limits: dict[str, Quantity] = {}


class PersistentVolumeClaimSpec(PartialStruct, frozen=True):
    """A core/v1 PersistentVolumeClaimSpec."""

    access_modes: tuple[str, ...] = ()
    selector: LabelSelector | None = None
    resources: VolumeResources = VolumeResources()
    volume_name: str = ""
    storage_class_name: str | None = None
    """None asks for the default class, and the empty string for no class."""
    volume_mode: str = ""
    volume_attributes_class_name: str = ""
    data_source: Json | None = None
    data_source_ref: Json | None = None


class PersistentVolumeClaimTemplate(PartialStruct, frozen=True):
    """What a claim is made from, for an ephemeral volume or for a StatefulSet's pod."""

    metadata: ObjectMeta = ObjectMeta()
    spec: PersistentVolumeClaimSpec = PersistentVolumeClaimSpec()


class EphemeralSource(PartialStruct, frozen=True):
    """A core/v1 EphemeralVolumeSource."""

    volume_claim_template: PersistentVolumeClaimTemplate | None = None


class ClaimSource(PartialStruct, frozen=True):
    """A core/v1 PersistentVolumeClaimVolumeSource."""

    claim_name: str = ""
    read_only: bool = False


class Disk(PartialStruct, frozen=True):
    """The fields that identify the disk in any in-tree volume source. Each kind of source has only its own."""

    volume_id: str = msgspec.field(default="", name="volumeID")
    pd_name: str = ""
    disk_uri: str = msgspec.field(default="", name="diskURI")
    share_name: str = ""
    volume_path: str = ""
    iqn: str = ""
    monitors: tuple[str, ...] = ()
    pool: str = ""
    image: str = ""
    read_only: bool = False


class InTreeSources(PartialStruct, frozen=True):
    """The disks that both a pod and a PersistentVolume can name directly."""

    aws_elastic_block_store: Disk | None = None
    azure_disk: Disk | None = None
    azure_file: Disk | None = None
    cinder: Disk | None = None
    gce_persistent_disk: Disk | None = None
    iscsi: Disk | None = None
    portworx_volume: Disk | None = None
    rbd: Disk | None = None
    vsphere_volume: Disk | None = None


_in_tree_sources = attrgetter(*InTreeSources.__struct_fields__)


class OtherSource(PartialStruct, frozen=True):
    """A volume source of which only Pod Security admission asks, and only whether it is there."""


class HostPath(OtherSource, frozen=True):
    """A core/v1 HostPathVolumeSource. Its path shows whether a DaemonSet registers with the kubelet."""

    path: str = ""


class EmptyDir(PartialStruct, frozen=True):
    """A core/v1 EmptyDirVolumeSource. An eviction loses its data, whatever its medium."""


class Volume(InTreeSources, frozen=True):
    """A core/v1 Volume. One that bears on no scheduling, admission or drain, such as a Secret, has only its name."""

    name: str = ""
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: EphemeralSource | None = None
    host_path: HostPath | None = None
    cephfs: OtherSource | None = None
    fc: OtherSource | None = None
    flex_volume: OtherSource | None = None
    flocker: OtherSource | None = None
    git_repo: OtherSource | None = None
    glusterfs: OtherSource | None = None
    nfs: OtherSource | None = None
    photon_persistent_disk: OtherSource | None = None
    quobyte: OtherSource | None = None
    storageos: OtherSource | None = None
    scale_io: OtherSource | None = msgspec.field(default=None, name="scaleIO")

    def claim_name(self, pod_name: str) -> str:
        """The PersistentVolumeClaim behind it, or nothing."""
        if self.persistent_volume_claim:
            return self.persistent_volume_claim.claim_name
        return f"{pod_name}-{self.name}" if self.ephemeral else ""

    @property
    def bears_on_scheduling(self) -> bool:
        return bool(self.persistent_volume_claim or self.ephemeral) or any(_in_tree_sources(self))
