"""Keeps to the number of volumes that each CSI driver can attach to a node."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator

from kubedevice.model.core import Pod
from kubedevice.model.meta import Object
from kubedevice.model.phrases import counted, some
from kubedevice.model.releases import VOLUME_LIMIT_SCALING
from kubedevice.model.storage import (
    CSIDriver,
    CSINode,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    VolumeAttachment,
    VolumeAttachmentSpec,
)
from kubedevice.scheduling.csi_migration import as_csi, driver_of
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, is_assumed, union
from kubedevice.scheduling.volumes import ClaimUsers, VolumePlugin

_TOO_MANY = Status("node(s) exceed max volume count", resolvable=True)

_Attachable = tuple[str, str]
"""A driver and a volume handle."""


def _attachable(pod: Pod, listers: Listers) -> dict[_Attachable, str]:
    """The pod's volumes that count against a limit, each with its name in the pod. An inline CSI volume does not."""
    found = {}
    for volume in pod.spec.volumes:
        name = volume.claim_name(pod.name)
        claim = listers.get(PersistentVolumeClaim, name, pod.namespace) if name else None
        if attachable := _of_claim(claim, listers) if claim else as_csi(volume):
            found[attachable] = name or volume.name
    return found


def _of_claim(claim: PersistentVolumeClaim, listers: Listers) -> _Attachable | None:
    if volume := listers.get(PersistentVolume, claim.spec.volume_name):
        return (csi.driver, csi.volume_handle) if (csi := volume.spec.csi) else as_csi(volume.spec)
    storage_class = listers.get(StorageClass, claim.class_name or "")
    return (driver_of(storage_class.provisioner), f"claim {claim.full_name}") if storage_class else None


class _Attachments:
    """What is attached to the nodes that have a limit. `refresh` counts again on those that have changed."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot, listers = snapshot, snapshot.listers
        self.limits: dict[str, dict[str, int]] = defaultdict(dict)
        """By node and driver."""
        for node in listers.list(CSINode):
            for driver in node.spec.drivers:
                if driver.allocatable and driver.allocatable.count is not None:
                    self.limits[node.name][driver.name] = driver.allocatable.count
        self.drivers = {driver for each in self.limits.values() for driver in each}
        self._recorded: dict[str, list[VolumeAttachmentSpec]] = defaultdict(list)
        for each in listers.list(VolumeAttachment):
            self._recorded[each.spec.node_name].append(each.spec)
        self.hosts: dict[_Attachable, NodeSet] = defaultdict(int)
        """The nodes on which a pod uses each volume."""
        self.free: dict[str, dict[str, int]] = defaultdict(dict)
        """By node and driver."""
        self.by_free: dict[str, dict[int, NodeSet]] = defaultdict(lambda: defaultdict(int))
        """By driver, the nodes that can take so many more."""
        self._used: dict[str, set[_Attachable]] = defaultdict(set)
        self._limited = self._stale = snapshot.named(self.limits)
        if self._limited:
            self._users = snapshot.shared(ClaimUsers)
            snapshot.watch_pods(self._pod_changed)
            snapshot.watch_objects(self._object_changed)

    def _pod_changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        if pod.spec.volumes:
            self._stale |= node.bit

    def _object_changed(self, before: Object | None, after: Object | None) -> None:
        if isinstance(claim := before or after, PersistentVolumeClaim):
            self._stale |= union(node.bit for node in self._users.of(claim.key).values())
        elif isinstance(before or after, PersistentVolume) and not (before and after):
            self._stale = self._limited

    def _attached(self, node: NodeInfo) -> Iterator[_Attachable]:
        for each in self._recorded[node.name]:
            volume = self._snapshot.listers.get(PersistentVolume, each.source.persistent_volume_name)
            if volume and volume.spec.csi:
                yield each.attacher, volume.spec.csi.volume_handle

    def refresh(self) -> None:
        for node in self._snapshot.nodes_in(self._stale & self._limited):
            used = {each for pod in node.pods.values() for each in _attachable(pod, self._snapshot.listers)}
            for each in used ^ self._used[node.name]:
                self.hosts[each] ^= node.bit
            self._used[node.name], free = used, self.free[node.name]
            counts = Counter(driver for driver, _ in used | set(self._attached(node)))
            for driver, limit in self.limits[node.name].items():
                if driver in free:
                    self.by_free[driver][free[driver]] ^= node.bit
                free[driver] = limit - counts[driver]
                self.by_free[driver][free[driver]] ^= node.bit
        self._stale = 0


class _MissingDrivers:
    """The CSI drivers that keep pods off the nodes which lack them."""

    def __init__(self, snapshot: Snapshot) -> None:
        listers = snapshot.listers
        drivers = listers.list(CSIDriver) if snapshot.configuration.enables(VOLUME_LIMIT_SCALING) else []
        self.nodes: dict[str, NodeSet] = {}
        """By driver, the nodes that lack it. Without the CSINodes, none is known to."""
        for name in (each.name for each in drivers if each.spec.prevent_pod_scheduling_if_missing):
            having = {x.name for x in listers.list(CSINode) if any(each.name == name for each in x.spec.drivers)}
            lacking = (x.bit for x in snapshot.nodes.values() if x.name not in having and not is_assumed(x.node))
            self.nodes[name] = union(lacking) if listers.has_all(CSINode) else 0


class NodeVolumeLimits(VolumePlugin):
    """Refuses a node to which the pod's volumes cannot be attached as well, by the drivers in its CSINode."""

    def set_up(self) -> None:
        super().set_up()
        if self.claim_names or any(map(as_csi, self.spec.volumes)):
            self._attachments = self.snapshot.shared(_Attachments)
            self._missing = self.snapshot.shared(_MissingDrivers).nodes
            self.skips_filter = not (self._attachments.drivers or self._missing)

    def find_refusals(self) -> Iterator[tuple[NodeSet, Status]]:
        attachments, nodes = self._attachments, 0
        attachments.refresh()
        self._wanted = _attachable(self.pod, self.snapshot.listers)
        for driver in self._required_drivers():
            yield self._missing[driver], Status(f"{driver} CSI driver is not installed on the node")
        for driver, number in Counter(driver for driver, _ in self._wanted).items():
            nodes |= union(having for free, having in attachments.by_free[driver].items() if free < number)
        self._sharing = union(attachments.hosts.get(each, 0) for each in self._wanted)
        spared = union(each.bit for each in self.snapshot.nodes_in(nodes & self._sharing) if not self._excess(each))
        yield nodes & ~spared, _TOO_MANY

    def _required_drivers(self) -> list[str]:
        return sorted(self._missing.keys() & {driver for driver, _ in self._wanted})

    def not_evaluated(self, node: NodeInfo | None, fitting: Callable[[], NodeSet]) -> str:
        listers = self.snapshot.listers
        if node and not self.skips_filter and self._required_drivers() and not listers.has_all(CSINode):
            return absent.message if (absent := listers.absent(CSINode, node.name, "volume-driver", "")) else ""
        return ""

    def _excess(self, node: NodeInfo) -> dict[str, list[str]]:
        """By driver that lacks room for them, the volumes that the pod would add to the node."""
        added, free = defaultdict(list), self._attachments.free[node.name]
        for attachable, name in self._wanted.items():
            if not self._attachments.hosts.get(attachable, 0) & node.bit:
                added[attachable[0]].append(name)
        return {driver: names for driver, names in added.items() if len(names) > free.get(driver, len(names))}

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        return self.refused[-1][0] | self._sharing

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for driver in self._required_drivers():
            if self._missing[driver] & node.bit:
                message = f"the node's CSINode lacks the driver {driver}, which sets preventPodSchedulingIfMissing"
                yield Explanation("volume-driver", driver, message)
        for driver, names in self._excess(node).items():
            limit, free = self._attachments.limits[node.name][driver], self._attachments.free[node.name][driver]
            message = (
                f"the driver {driver} attaches at most {counted(limit, 'volume')} to the node, "
                f"which has {limit - free}, and the pod adds {some(names)}"
            )
            yield Explanation("volume-limit", driver, message, missing=len(names) - free)

    def limits_copies(self) -> bool:
        own = (_of_claim(each, self.snapshot.listers) for each in self.claims() if self.is_own(each))
        return any(each and each[0] in self._attachments.drivers for each in own)
