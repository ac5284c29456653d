"""Builds volumes, their claims and the storage kinds, and three nodes in two zones to use them on."""

from tests.support.manifests import node, pod, running

ZONE, HOST, DISKS = "topology.kubernetes.io/zone", "kubernetes.io/hostname", "disk.example.com"
LOCAL = "kubernetes.io/no-provisioner"
ZONES = {"a": "z1", "b": "z1", "c": "z2"}


def _object(kind, name, meta=None, **fields):
    version = "v1" if kind.startswith("Persistent") else "storage.k8s.io/v1"
    scope = {"namespace": "default"} if kind in ("PersistentVolumeClaim", "CSIStorageCapacity") else {}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name} | scope | (meta or {})} | fields


def nodes(room=None, **labels):
    """Each keyword replaces the zone label of one node with other labels."""
    return [node(name, {HOST: name} | labels.get(name, {ZONE: zone}), room) for name, zone in ZONES.items()]


def storage_class(name="fast", provisioner=DISKS, waits=True, zones=(), default=False, meta=None):
    annotations = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}} if default else {}
    return _object(
        "StorageClass",
        name,
        annotations | (meta or {}),
        provisioner=provisioner,
        volumeBindingMode="WaitForFirstConsumer" if waits else "Immediate",
        allowedTopologies=[{"matchLabelExpressions": [{"key": ZONE, "values": list(zones)}]}] if zones else [],
    )


def affinity(key, *values, operator="In", field="matchExpressions"):
    requirement = {"key": key, "operator": operator, "values": list(values)}
    return {"required": {"nodeSelectorTerms": [{field: [requirement]}]}}


def volume(name, on="", size="10Gi", of="fast", modes=("ReadWriteOnce",), source=None, meta=None, **spec):
    spec |= {"capacity": {"storage": size}, "accessModes": list(modes), "storageClassName": of}
    spec |= source or {"csi": {"driver": DISKS, "volumeHandle": name}}
    return _object("PersistentVolume", name, meta, spec=spec | ({"nodeAffinity": affinity(HOST, *on)} if on else {}))


def claim_spec(size="10Gi", of="fast", modes=("ReadWriteOnce",), **spec):
    named = {} if of is None else {"storageClassName": of}
    return {"accessModes": list(modes), "resources": {"requests": {"storage": size}}} | named | spec


def claim(name="data", meta=None, **spec):
    return _object("PersistentVolumeClaim", name, meta, spec=claim_spec(**spec))


def pair(name="data", modes=("ReadWriteOnce",), **options):
    """A volume, and a claim that names it."""
    return [volume(f"pv-{name}", modes=modes, **options), claim(name, modes=modes, volumeName=f"pv-{name}")]


def csi_node(name, limit=None, driver=DISKS, keys=(), meta=None):
    entry = {"name": driver, "nodeID": name, "topologyKeys": list(keys)}
    entry |= {} if limit is None else {"allocatable": {"count": limit}}
    return _object("CSINode", name, meta, spec={"drivers": [entry]})


def csi_driver(tracks_capacity=True):
    return _object("CSIDriver", DISKS, spec={"storageCapacity": tracks_capacity})


def capacity(on, size, of="fast", **fields):
    fields |= {"nodeTopology": {"matchLabels": {HOST: on}}} if on else {}
    return _object("CSIStorageCapacity", f"room-{on or 'nowhere'}", storageClassName=of, capacity=size, **fields)


def attachment(volume_name, on):
    spec = {"attacher": DISKS, "nodeName": on, "source": {"persistentVolumeName": volume_name}}
    return _object("VolumeAttachment", f"{volume_name}-{on}", spec=spec)


def ephemeral(**spec):
    return {"ephemeral": {"volumeClaimTemplate": {"spec": claim_spec(**spec)}}}


def mounts(*sources):
    """A pod's `volumes`, from the names of claims and from other sources."""
    return [
        {"name": f"v{index}"} | ({"persistentVolumeClaim": {"claimName": each}} if isinstance(each, str) else each)
        for index, each in enumerate(sources)
    ]


def user(*sources, name="new", **spec):
    return pod(name, volumes=mounts(*sources), **spec)


def holder(on, *sources, name="", **spec):
    return running(name or f"on-{on}", on, volumes=mounts(*sources), **spec)
