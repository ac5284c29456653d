"""Keeps a pod from a disk or a ReadWriteOncePod claim that another pod has."""

from collections import defaultdict
from collections.abc import Iterator
from functools import partial

from kubedevice.model.core import Pod, PodSpec
from kubedevice.model.meta import NamespacedName
from kubedevice.model.phrases import some
from kubedevice.scheduling.candidate import Candidate, Change, FixKind, FixSequence
from kubedevice.scheduling.interface import Explanation
from kubedevice.scheduling.outcome import Status
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.scheduling.volumes import ClaimUsers, VolumePlugin

_DISK_IN_USE = Status("node(s) had no available disk", resolvable=True)
_CLAIM_IN_USE = Status(
    "node(s) unavailable due to PersistentVolumeClaim with ReadWriteOncePod access mode already in-use by another pod",
    resolvable=True,
)

_Users = dict[NamespacedName, NodeInfo]


def _disks(spec: PodSpec) -> Iterator[tuple[str, bool]]:
    """The disks that the pod names itself, and whether it would share each with another reader."""
    for volume in spec.volumes:
        if disk := volume.gce_persistent_disk:
            yield f"GCE disk {disk.pd_name}", disk.read_only
        if disk := volume.aws_elastic_block_store:
            yield f"EBS volume {disk.volume_id}", False
        if disk := volume.iscsi:
            yield f"iSCSI target {disk.iqn}", disk.read_only
        if disk := volume.rbd:
            for monitor in disk.monitors:
                yield f"RBD image {disk.pool or 'rbd'}/{disk.image} at {monitor}", disk.read_only


class _DiskUsers:
    def __init__(self, snapshot: Snapshot) -> None:
        self._users: dict[tuple[str, bool], _Users] = defaultdict(dict)
        snapshot.watch_pods(self._changed)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        for disk in set(_disks(pod.spec)):
            if sign > 0:
                self._users[disk][pod.key] = node
            else:
                del self._users[disk][pod.key]

    def rivals(self, disk: str, shares: bool) -> _Users:
        return self._users[disk, False] | ({} if shares else self._users[disk, True])


class VolumeRestrictions(VolumePlugin):
    """Refuses a node where one of the pod's disks is in use, and every node while one of its exclusive claims is."""

    def set_up(self) -> None:
        super().set_up()
        self._disks = list(_disks(self.spec))
        self.skips_filter &= not self._disks

    def _exclusive_claims(self) -> list[NamespacedName]:
        return [each.key for each in self.claims() if "ReadWriteOncePod" in each.spec.access_modes]

    def find_refusals(self) -> Iterator[tuple[NodeSet, Status]]:
        shared = self.snapshot.shared
        self._by_disk = {disk: shared(_DiskUsers).rivals(disk, shares) for disk, shares in self._disks}
        self._by_claim = {key: users for key in self._exclusive_claims() if (users := shared(ClaimUsers).of(key))}
        if nodes := union(node.bit for users in self._by_disk.values() for node in users.values()):
            yield nodes, _DISK_IN_USE
        if self._by_claim:
            yield self.snapshot.all_nodes, _CLAIM_IN_USE

    def nodes_to_preempt_on(self, priority: int) -> NodeSet:
        groups = (*self._by_disk.values(), *self._by_claim.values())
        return union(node.bit for users in groups for node in users.values())

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for disk, users in self._by_disk.items():
            if here := [key for key, host in users.items() if host is node]:
                yield Explanation("volume-in-use", disk, f"pod {_names(here)} has the {disk}", _deletion(here))
        for key, users in self._by_claim.items():
            message = f"the claim {key[1]} is ReadWriteOncePod, and pod {_names(list(users))} uses it"
            yield Explanation("volume-in-use", key, message, _deletion(list(users)))

    def limits_copies(self) -> bool:
        exclusive = (each for each in self.claims() if "ReadWriteOncePod" in each.spec.access_modes)
        return not all(map(self.is_own, exclusive)) or not all(shares for _, shares in self._disks)


def _names(pods: list[NamespacedName]) -> str:
    return some(["/".join(each) for each in pods])


def _deletion(pods: list[NamespacedName]) -> FixSequence:
    return [Change(f"delete pod {_names(pods)}", partial(_without, frozenset(pods)), FixKind.DELETE_POD)]


def _without(pods: frozenset[NamespacedName], candidate: Candidate) -> Candidate:
    return candidate._replace(evicted=candidate.evicted | pods)
