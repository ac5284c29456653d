"""What kube-scheduler 1.34 does with the last pod of each case. tests/real/test_volumes.py holds it to that."""

from typing import NamedTuple

from tests.support.storage import (
    HOST,
    LOCAL,
    ZONE,
    affinity,
    attachment,
    capacity,
    claim,
    csi_driver,
    csi_node,
    ephemeral,
    holder,
    nodes,
    pair,
    storage_class,
    user,
    volume,
)


class Case(NamedTuple):
    objects: list[dict]
    nodes: str
    """Those on which the pod fits, a letter each."""
    says: str = ""
    """Part of the message, if it fits nowhere."""
    victims: tuple[str, ...] = ()
    bound: dict[str, str] = {}
    """The volumes that claims get."""


def case(fits, *objects, among=None, **expected):
    return Case([*(among or nodes()), *objects], fits, **expected)


def limits(number, **options):
    return [csi_node(name, number, **options) for name in "abc"]


def labelled(**labels):
    return {"labels": labels}


def ebs(name, **fields):
    return {"awsElasticBlockStore": {"volumeID": name} | fields}


def gce(**fields):
    return {"gcePersistentDisk": {"pdName": "disk"} | fields}


def iscsi(**fields):
    return {"iscsi": {"targetPortal": "127.0.0.1:3260", "iqn": "iqn.2026-01.com.example:disk", "lun": 0} | fields}


def rbd(*monitors, **fields):
    return {"rbd": {"monitors": list(monitors), "image": "disk"} | fields}


NEW, STATIC, DYNAMIC = user("data"), storage_class(provisioner=LOCAL), storage_class()
AT_ONCE = storage_class(provisioner=LOCAL, waits=False)
URGENT = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "metadata": {"name": "urgent"}, "value": 10}
FIRST = {"priorityClassName": "urgent", "priority": 10}
ONE_POD, MANY = ("ReadWriteOncePod",), ("ReadWriteOnce", "ReadWriteMany")
BETA_ZONE, REGION = "failure-domain.beta.kubernetes.io/zone", "topology.kubernetes.io/region"
EBS, EBS_ZONE = "ebs.csi.aws.com", "topology.ebs.csi.aws.com/zone"
MIGRATED = {"annotations": {"storage.alpha.kubernetes.io/migrated-plugins": "kubernetes.io/aws-ebs"}}
ON_B = {"annotations": {"volume.kubernetes.io/selected-node": "b"}}
FOR_DATA, FOR_OTHER = ({"namespace": "default", "name": each} for each in ("data", "other"))
UNBOUND, NO_VOLUME = "pod has unbound immediate PersistentVolumeClaims", "didn't find available persistent volumes"
NO_ROOM, TOO_MANY = "did not have enough free storage", "exceed max volume count"
IN_USE, OUT_OF_REACH = "ReadWriteOncePod access mode already in-use", "didn't match PersistentVolume's node affinity"

CASES = {
    "volumes that are not storage": case("abc", user({"emptyDir": {}}, {"configMap": {"name": "absent"}})),
    # Claims that are bound before any pod uses them
    "a volume that any node reaches": case("abc", *pair(), NEW),
    "a volume on one node": case("b", *pair(on="b"), NEW),
    "a volume in one zone": case("ab", *pair(nodeAffinity=affinity(ZONE, "z1")), NEW),
    "a volume outside one zone": case("c", *pair(nodeAffinity=affinity(ZONE, "z1", operator="NotIn")), NEW),
    "matchFields always holds": case(
        "abc", *pair(nodeAffinity=affinity("metadata.name", "b", field="matchFields")), NEW
    ),
    "two volumes apart": case("", *pair(on="a"), *pair("logs", on="b"), user("data", "logs"), says=OUT_OF_REACH),
    "a claim that does not exist": case("", claim("other"), NEW, says='persistentvolumeclaim "data" not found'),
    "the named volume is too small": case("", volume("v", size="1Gi"), claim(volumeName="v"), NEW, says=UNBOUND),
    "the named volume has another class": case("", volume("v", of="slow"), claim(volumeName="v"), NEW, says=UNBOUND),
    "the named volume is kept for another": case(
        "", volume("v", claimRef=FOR_OTHER), claim(volumeName="v"), NEW, says=UNBOUND
    ),
    "the default class is not the named volume's": case(
        "", storage_class(default=True), volume("v", of=""), claim(of=None, volumeName="v"), NEW, says=UNBOUND
    ),
    "at once, the smallest": case(
        "b", AT_ONCE, volume("x", "a", "20Gi"), volume("y", "b", "15Gi"), volume("z", "c", "5Gi"), claim(), NEW
    ),
    "at once, the fewest access modes before the smallest": case(
        "a", AT_ONCE, volume("x", "a", "20Gi"), volume("y", "b", modes=MANY), claim(), NEW
    ),
    "at once, with no class": case("c", volume("x", "c", of=""), claim(of=None), NEW),
    "at once, with a class that does not exist": case("c", volume("x", "c"), claim(), NEW),
    "at once, with nothing to bind": case("", AT_ONCE, claim(), NEW, says=UNBOUND),
    "at once, with no provisioner in the cluster": case("", storage_class(waits=False), claim(), NEW, says=UNBOUND),
    "a kept volume comes before a smaller": case(
        "c", STATIC, volume("x", "a"), volume("y", "c", "20Gi", claimRef=FOR_DATA), claim(), NEW
    ),
    "a kept volume may have another class": case(
        "c", STATIC, volume("y", "c", of="slow", claimRef=FOR_DATA), claim(), NEW
    ),
    "a kept volume that is too small": case(
        "a", STATIC, volume("x", "a"), volume("y", "c", "1Gi", claimRef=FOR_DATA), claim(), NEW
    ),
    "a volume kept for an earlier claim of that name": case(
        "", STATIC, volume("y", claimRef=FOR_DATA | {"uid": "earlier"}), claim(), NEW, says=NO_VOLUME
    ),
    # Binding on first use
    "by size": case("ac", STATIC, volume("x", "a"), volume("y", "b", "9Gi"), volume("z", "c", "1Ti"), claim(), NEW),
    "the smallest on the node": case(
        "a", STATIC, volume("x", "a", "30Gi"), volume("y", "a", "20Gi"), claim(), NEW, bound={"data": "y"}
    ),
    "by class": case("b", STATIC, volume("x", "a", of="slow"), volume("y", "b"), claim(), NEW),
    "by access modes": case(
        "b", STATIC, volume("x", "a"), volume("y", "b", modes=MANY), claim(modes=["ReadWriteMany"]), NEW
    ),
    "by volume mode": case("a", STATIC, volume("x", "a"), volume("y", "b", volumeMode="Block"), claim(), NEW),
    "by volume attributes class": case(
        "a", STATIC, volume("x", "a"), volume("y", "b", volumeAttributesClassName="gold"), claim(), NEW
    ),
    "by selector": case(
        "b",
        STATIC,
        volume("x", "a"),
        volume("y", "b", meta=labelled(tier="gold")),
        claim(selector={"matchLabels": {"tier": "gold"}}),
        NEW,
    ),
    "not one that is kept for another": case(
        "b", STATIC, volume("x", "a", claimRef=FOR_OTHER), volume("y", "b"), claim(), NEW
    ),
    "two claims need two volumes": case(
        "b",
        STATIC,
        volume("x", "a", "1Ti"),
        volume("y", "b", "30Gi"),
        volume("z", "b", "20Gi"),
        claim(size="20Gi"),
        claim("logs"),
        user("data", "logs"),
        bound={"logs": "z", "data": "y"},
    ),
    "zone labels do not count before binding": case(
        "c", STATIC, volume("x", "c", meta={"labels": {ZONE: "z1"}}), claim(), NEW
    ),
    "the default class": case(
        "b", storage_class(provisioner=LOCAL, default=True), volume("x", "b"), claim(of=None), NEW
    ),
    "the empty class is not the default": case("", storage_class(default=True), claim(of=""), NEW, says=UNBOUND),
    "the class in the beta annotation": case(
        "c",
        storage_class(zones=["z2"]),
        claim(of=None, meta={"annotations": {"volume.beta.kubernetes.io/storage-class": "fast"}}),
        NEW,
    ),
    # Provisioning on first use
    "anywhere": case("abc", DYNAMIC, claim(), NEW),
    "in the allowed topologies": case("ab", storage_class(zones=["z1"]), claim(), NEW),
    "in no allowed topology": case("", storage_class(zones=["z9"]), claim(), NEW, says=NO_VOLUME),
    "or an existing volume elsewhere": case("ac", storage_class(zones=["z2"]), volume("x", "a"), claim(), NEW),
    "a selected node": case("b", DYNAMIC, volume("x", "a"), claim(meta=ON_B), NEW),
    "a selected node that is not allowed": case("", storage_class(zones=["z2"]), claim(meta=ON_B), NEW, says=NO_VOLUME),
    "by capacity": case("b", DYNAMIC, csi_driver(), capacity("a", "9Gi"), capacity("b", "10Gi"), claim(), NEW),
    "the maximum size comes before the capacity": case(
        "b",
        DYNAMIC,
        csi_driver(),
        capacity("a", "1Ti", maximumVolumeSize="1Gi"),
        capacity("b", "1Gi", maximumVolumeSize="1Ti"),
        claim(),
        NEW,
    ),
    "capacity of another class or for no node": case(
        "", DYNAMIC, csi_driver(), capacity("a", "1Ti", of="slow"), capacity("", "1Ti"), claim(), NEW, says=NO_ROOM
    ),
    "capacity that the driver does not track": case(
        "abc", DYNAMIC, csi_driver(False), capacity("a", "1"), claim(), NEW
    ),
    "each claim is held against the capacity alone": case(
        "a", DYNAMIC, csi_driver(), capacity("a", "15Gi"), claim(), claim("logs"), user("data", "logs")
    ),
    # Ephemeral volumes
    "ephemeral, provisioned": case("c", storage_class(zones=["z2"]), user(ephemeral())),
    "ephemeral, of the default class": case("c", storage_class(zones=["z2"], default=True), user(ephemeral(of=None))),
    "ephemeral, bound on first use": case("b", STATIC, volume("x", "b"), user(ephemeral()), bound={"new-v0": "x"}),
    "ephemeral, bound at once": case("b", AT_ONCE, volume("x", "b"), user(ephemeral())),
    "ephemeral, whose zone label does not count": case(
        "abc", AT_ONCE, volume("x", meta={"labels": {ZONE: "z2"}}), user(ephemeral())
    ),
    "ephemeral, whose name is taken": case("", DYNAMIC, claim("new-v0"), user(ephemeral()), says="pod is not owner"),
    # Zone labels
    "a zone label": case("c", *pair(meta={"labels": {ZONE: "z2"}}), NEW),
    "a list of zones": case("ab", *pair(meta={"labels": {ZONE: "z1__z3"}}), NEW),
    "a list of zones with a gap": case("abc", *pair(meta={"labels": {ZONE: "z1____z3"}}), NEW),
    "a beta label matches the newer one": case("c", *pair(meta={"labels": {BETA_ZONE: "z2"}}), NEW),
    "a newer label does not match the beta one": case(
        "b", *pair(meta={"labels": {ZONE: "z1"}}), NEW, among=nodes(a={BETA_ZONE: "z1"})
    ),
    "a node without zone labels is in every zone": case(
        "ac", *pair(meta={"labels": {ZONE: "z2"}}), NEW, among=nodes(a={})
    ),
    "a region that no node has": case("", *pair(meta={"labels": {REGION: "r"}}), NEW, says="no available volume zone"),
    "a migrated volume needs its driver's zone label": case(
        "bc",
        *(csi_node(name, driver=EBS, meta=MIGRATED) for name in "ab"),
        *pair(source=ebs("vol-1"), nodeAffinity=affinity(ZONE, "z1", "z2")),
        NEW,
        among=nodes(b={ZONE: "z1", EBS_ZONE: "z1"}),
    ),
    # Exclusive use
    "ReadWriteOnce may be shared": case("abc", *pair(), holder("a", "data"), NEW),
    "ReadWriteOncePod, free": case("abc", *pair(modes=ONE_POD), NEW),
    "ReadWriteOncePod, in use": case("", *pair(modes=ONE_POD), holder("b", "data"), NEW, says=IN_USE),
    "ReadWriteOncePod, preempted": case(
        "b", URGENT, *pair(modes=ONE_POD), holder("a"), holder("b", "data"), user("data", **FIRST), victims=("on-b",)
    ),
    "ReadWriteOncePod, used on a node that the pod does not select": case(
        "",
        URGENT,
        *pair(modes=ONE_POD),
        holder("b", "data"),
        user("data", nodeSelector={HOST: "a"}, **FIRST),
        says=IN_USE,
    ),
    "an EBS volume has one reader": case("bc", holder("a", ebs("v", readOnly=True)), user(ebs("v", readOnly=True))),
    "a GCE disk has many readers": case(
        "ac", holder("a", gce(readOnly=True)), holder("b", gce()), user(gce(readOnly=True))
    ),
    "an iSCSI target has one writer": case("bc", holder("a", iscsi(readOnly=True)), user(iscsi())),
    "an RBD image at a common monitor": case(
        "bc", holder("a", rbd("m1", "m2")), holder("b", rbd("m3")), holder("c", rbd("m2", pool="p")), user(rbd("m2"))
    ),
    "a disk's user is preempted": case(
        "a", URGENT, holder("a", gce()), user(gce(), nodeSelector={HOST: "a"}, **FIRST), victims=("on-a",)
    ),
    # Attach limits
    "a full node": case("bc", *limits(1), *pair(), *pair("old"), holder("a", "old"), NEW),
    "a volume that is attached already": case("abc", *limits(1), *pair(), holder("a", "data"), NEW),
    "a volume of two pods counts once": case(
        "abc", *limits(2), *pair(), *pair("old"), holder("a", "old"), holder("a", "old", name="twin"), NEW
    ),
    "no limit, or another driver's": case(
        "bc", csi_node("a", 0), csi_node("b"), csi_node("c", 0, driver=EBS), *pair(), NEW
    ),
    "more volumes than any node takes": case(
        "", *limits(1), DYNAMIC, *pair(), user("data", ephemeral()), says=TOO_MANY
    ),
    "an attachment without a pod": case("bc", *limits(1), *pair(), volume("old"), attachment("old", "a"), NEW),
    "an attachment of a pod's volume counts once": case(
        "abc", *limits(2), *pair(), *pair("old"), attachment("pv-old", "a"), holder("a", "old"), NEW
    ),
    "an attachment of the pod's own volume counts twice": case(
        "bc", *limits(1), *pair(), attachment("pv-data", "a"), NEW
    ),
    "an inline CSI volume does not count": case("abc", *limits(0), user({"csi": {"driver": "disk.example.com"}})),
    "an inline in-tree volume counts": case(
        "bc", *limits(1, driver=EBS), holder("a", ebs("vol-1")), user(ebs("vol-2"))
    ),
    "an in-tree persistent volume counts": case(
        "bc", *limits(1, driver=EBS), *pair(source=ebs("vol-1")), holder("a", ebs("vol-2")), NEW
    ),
    "an in-tree provisioner counts": case(
        "bc", csi_node("a", 0, driver=EBS), storage_class(provisioner="kubernetes.io/aws-ebs"), claim(), NEW
    ),
    "a vSphere volume does not count": case(
        "abc", *limits(0, driver="csi.vsphere.vmware.com"), user({"vsphereVolume": {"volumePath": "[a] b.vmdk"}})
    ),
    "an attached volume's user is preempted": case(
        "a",
        URGENT,
        *limits(1),
        *pair(on="a"),
        *pair("old"),
        holder("a", "old"),
        holder("a", name="bystander"),
        user("data", **FIRST),
        victims=("on-a",),
    ),
}
