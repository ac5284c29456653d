"""The CSI drivers that serve in-tree volumes, and the names and node labels that those volumes have there."""

from typing import NamedTuple

from msgspec.structs import replace

from kubedevice.model.core import NodeSelector, NodeSelectorTerm, Requirement
from kubedevice.model.storage import CSINode, PersistentVolume
from kubedevice.model.volumes import InTreeSources

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
FROM_BETA = {"failure-domain.beta.kubernetes.io/zone": ZONE, "failure-domain.beta.kubernetes.io/region": REGION}
_MIGRATED_PLUGINS = "storage.alpha.kubernetes.io/migrated-plugins"


class _Migration(NamedTuple):
    field: str
    plugin: str
    driver: str
    zone_label: str = ""


_MIGRATIONS = (
    _Migration("aws_elastic_block_store", "kubernetes.io/aws-ebs", "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"),
    _Migration("gce_persistent_disk", "kubernetes.io/gce-pd", "pd.csi.storage.gke.io", "topology.gke.io/zone"),
    _Migration("azure_disk", "kubernetes.io/azure-disk", "disk.csi.azure.com"),
    _Migration("cinder", "kubernetes.io/cinder", "cinder.csi.openstack.org", "topology.cinder.csi.openstack.org/zone"),
    _Migration("portworx_volume", "kubernetes.io/portworx-volume", "pxd.portworx.com"),
)
_DRIVERS = {each.plugin: each.driver for each in _MIGRATIONS}


def driver_of(provisioner: str) -> str:
    """The CSI driver behind a StorageClass's provisioner."""
    return _DRIVERS.get(provisioner, provisioner)


def as_csi(source: InTreeSources) -> tuple[str, str] | None:
    """The driver and volume handle of an in-tree disk that counts against an attach limit."""
    for each in _MIGRATIONS:
        if disk := getattr(source, each.field):
            return each.driver, disk.disk_uri or disk.pd_name or disk.volume_id.rpartition("/")[2]
    return None


def has_migrated(node: CSINode, plugin: str) -> bool:
    return plugin in node.metadata.annotations.get(_MIGRATED_PLUGINS, "").split(",")


def translated_affinity(volume: PersistentVolume, own: NodeSelector | None) -> tuple[str, NodeSelector] | None:
    """An in-tree volume's plugin, and its node affinity for nodes that have migrated it: by the driver's zone label."""
    migration = next((each for each in _MIGRATIONS if each.zone_label and getattr(volume.spec, each.field)), None)
    if not migration:
        return None
    terms, labels = own.node_selector_terms if own else (NodeSelectorTerm(),), volume.metadata.labels
    zone_keys = [ZONE, *(beta for beta, key in FROM_BETA.items() if key == ZONE)]
    renamed = FROM_BETA | dict.fromkeys(zone_keys, migration.zone_label)
    added: tuple[Requirement, ...] = ()
    if not any(each.key in zone_keys for term in terms for each in term.match_expressions):
        if not (zones := next(filter(None, map(labels.get, zone_keys)), "")):
            return None
        added = (Requirement(migration.zone_label, "In", tuple(zones.split("__"))),)
    translated = (
        NodeSelectorTerm((*(replace(x, key=renamed.get(x.key, x.key)) for x in term.match_expressions), *added))
        for term in terms
    )
    return migration.plugin, NodeSelector(tuple(translated))
