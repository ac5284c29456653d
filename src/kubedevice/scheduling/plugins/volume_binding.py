"""Keeps a pod where its bound volumes are, and where its other claims can be bound or provisioned."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from kubedevice.model.core import Pod, Requirement
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.phrases import some
from kubedevice.model.releases import STORAGE_SCORING
from kubedevice.model.storage import (
    SELECTED_NODE,
    PersistentVolume,
    PersistentVolumeClaim,
    StorageClass,
    annotated,
    bound,
    mismatch,
)
from kubedevice.scheduling.interface import Explanation, Scores
from kubedevice.scheduling.outcome import Outcome, Status, Verdict
from kubedevice.scheduling.provisioning import Provisioning
from kubedevice.scheduling.snapshot import NodeInfo, NodeSet, Snapshot, union
from kubedevice.scheduling.storage_score import StorageUse, storage_scores
from kubedevice.scheduling.volumes import ClaimUsers, NodeLabels, VolumeIndex, VolumePlugin, claim_names, node_affinity

_OUT_OF_REACH = Status("node(s) didn't match PersistentVolume's node affinity")
_NOTHING_TO_BIND = Status("node(s) didn't find available persistent volumes to bind")
_NO_CAPACITY = Status("node(s) did not have enough free storage")
_IMMEDIATE = "pod has unbound immediate PersistentVolumeClaims"


@dataclass
class _Binding:
    """How one claim would get its volume on each node."""

    claim: PersistentVolumeClaim
    nodes: NodeSet
    """Where it has or gets one."""
    status: Status
    """Of the other nodes."""
    matches: list[tuple[str, NodeSet]] = field(default_factory=list)
    """The existing volumes, each with the nodes for which it is the one. On the rest, one is provisioned."""
    too_full: NodeSet = 0
    perhaps: NodeSet = 0
    """The nodes that may reach a volume whose place only its provisioner will know."""
    domains: list[NodeSet] = field(default_factory=list)
    """Where that volume may end up, if it is made without regard to any pod."""


class _Guesses:
    """The pods that are on their nodes on the guess that a provisioner puts their volumes within reach."""

    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._nodes: dict[NamespacedName, NodeSet] = {}
        snapshot.watch_pods(self._changed)

    def _changed(self, pod: Pod, node: NodeInfo, sign: int) -> None:
        if sign < 0:
            self._nodes.pop(pod.key, None)
        elif pod.spec.volumes:
            index, provisioning = self._snapshot.shared(VolumeIndex), self._snapshot.shared(Provisioning)
            for name in claim_names(pod):
                claim = self._snapshot.listers.get(PersistentVolumeClaim, name, pod.namespace)
                found = index.class_of(claim) if claim else None
                is_at_once = claim and found and provisioning.is_at_once(claim, found)
                if found and is_at_once and len(provisioning.domains(found).groups) > 1:
                    self._nodes[pod.key] = node.bit

    def outside(self, domain: NodeSet) -> int:
        return sum([1 for each in self._nodes.values() if not each & domain])


class VolumeBinding(VolumePlugin):
    """Refuses a node on which one of the pod's claims would have no volume, and binds those that wait for a pod."""

    def set_up(self) -> None:
        super().set_up()
        self.skips_score = self.skips_filter or not self.snapshot.configuration.enables(STORAGE_SCORING)
        if not self.skips_filter:
            shared = self.snapshot.shared
            self._index, self._provisioning, self._users = shared(VolumeIndex), shared(Provisioning), shared(ClaimUsers)
            self._state: object = None

    def pre_filter(self) -> Outcome | None:
        # Preemption asks after each pod that it removes, which seldom changes anything here.
        users = [next(iter(self._users.of((self.pod.namespace, x)).values()), None) for x in self.claim_names]
        if (state := (self._index.version, users)) != self._state:
            self._state, self._bindings = state, list[_Binding]()
            self._obstacles = list(filter(None, [self.absent_claim(), *map(self._obstacle, self.claims())]))
            self.refused = list(self.find_refusals())
        return next((each for each in self._obstacles if each.verdict is Verdict.DOES_NOT_FIT), None)

    def _obstacle(self, claim: PersistentVolumeClaim) -> Outcome | None:
        """What keeps the pod from using the claim on any node."""
        listers, name, volume_name = self.snapshot.listers, claim.name, claim.spec.volume_name
        if unusable := self._unusable(claim):
            return Outcome(Verdict.DOES_NOT_FIT, unusable, code="unusable-volume-claim")
        if volume_name and not listers.get(PersistentVolume, volume_name):
            message = f'persistentvolumeclaim "{name}" names the persistentvolume "{volume_name}", which is not found'
            return listers.absent(PersistentVolume, volume_name, "missing-volume", message)
        storage_class = self._index.class_of(claim)
        is_provisioned = storage_class and self._provisioning.is_at_once(claim, storage_class)
        if claim.is_bound or is_provisioned or self._index.waits_for_consumer(claim):
            return None
        message = f"{_IMMEDIATE}: {self._why_unbound(claim)}"
        if not volume_name and claim.class_name != "" and not storage_class:
            return listers.absent(StorageClass, claim.class_name or "(default)", "unbound-volume-claim", message)
        if not volume_name and not claim.metadata.resource_version and self._provisioning.describes_no_cluster:
            return listers.absent(PersistentVolume, f"(for {name})", "unbound-volume-claim", message)
        return Outcome(Verdict.DOES_NOT_FIT, message, code="unbound-volume-claim")

    def _unusable(self, claim: PersistentVolumeClaim) -> str:
        if claim.status.phase == "Lost":
            volume = claim.spec.volume_name
            return f'persistentvolumeclaim "{claim.name}" bound to non-existent persistentvolume "{volume}"'
        if claim.metadata.deletion_timestamp:
            return f'persistentvolumeclaim "{claim.name}" is being deleted'
        pod, owner = self.pod, claim.controller
        is_ephemeral = any(each.ephemeral and each.claim_name(pod.name) == claim.name for each in self.spec.volumes)
        if is_ephemeral and not (owner and owner.uid == pod.metadata.uid):
            return f"PVC {claim.full_name} was not created for pod {pod.full_name} (pod is not owner)"
        return ""

    def _why_unbound(self, claim: PersistentVolumeClaim) -> str:
        if claim.spec.volume_name:
            volume = self._index.volume(claim.spec.volume_name)
            return f"the claim {claim.name} names the volume {volume.name}, which {_why_not(volume, claim)}"
        text, storage_class = f"no free volume matches the claim {claim.name}", self._index.class_of(claim)
        if claim.class_name is None:
            return f"{text}, and there is no default StorageClass"
        if not storage_class:
            return f"{text}, and " + (
                f"there is no StorageClass {claim.class_name}" if claim.class_name else "it has no class"
            )
        text += f", and its class {storage_class.name}"
        if not storage_class.provisions:
            return f"{text} has no provisioner"
        if claim.metadata.resource_version:
            return f"{text} has not provisioned one; see the claim's events"
        return f"{text} needs the provisioner {storage_class.provisioner}, which no CSIDriver or CSINode shows"

    def find_refusals(self) -> Iterator[tuple[NodeSet, Status]]:
        taken: dict[str, NodeSet] = {}
        for claim in sorted(self.claims(), key=lambda each: (not each.is_bound, each.size)):
            storage_class = self._index.class_of(claim)
            if claim.is_bound and (volume := self.snapshot.listers.get(PersistentVolume, claim.spec.volume_name)):
                self._bindings.append(_Binding(claim, self._index.reach(volume), _OUT_OF_REACH))
            elif storage_class and self._provisioning.is_at_once(claim, storage_class):
                self._bindings.append(self._at_once(claim, storage_class))
            elif storage_class and self._index.waits_for_consumer(claim):
                begun = self._selected(claim, storage_class) if claim.selected_node else None
                self._bindings.append(begun or self._on_first_use(claim, storage_class, taken))
        for each in self._bindings:
            yield each.too_full, _NO_CAPACITY
            yield self.snapshot.all_nodes & ~each.nodes, each.status

    def _at_once(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> _Binding:
        domains = self._provisioning.domains(storage_class)
        anywhere, user = union(domains.groups), next(iter(self._users.of(claim.key).values()), None)
        nodes = domains.around(user.bit) if user else anywhere
        return _Binding(claim, nodes, _OUT_OF_REACH, perhaps=anywhere, domains=domains.groups)

    def _selected(self, claim: PersistentVolumeClaim, storage_class: StorageClass) -> _Binding:
        node = self.snapshot.named([claim.selected_node])
        if claim.key in self._provisioning.requested:
            return self._provisioned(claim, storage_class, node)
        # An earlier pod of this plan chose the node, and the volume is there by the time that pod is bound.
        domains = self._provisioning.domains(storage_class)
        if domains.are_known:
            return _Binding(claim, domains.around(node), _OUT_OF_REACH)
        return _Binding(claim, node, _NOTHING_TO_BIND, perhaps=self._provisioning.allowed(storage_class))

    def _provisioned(self, claim: PersistentVolumeClaim, storage_class: StorageClass, nodes: NodeSet) -> _Binding:
        nodes &= self._provisioning.allowed(storage_class)
        roomy = nodes and nodes & self._provisioning.having_room(claim, storage_class)
        return _Binding(claim, roomy, _NOTHING_TO_BIND, too_full=nodes & ~roomy)

    def _on_first_use(
        self, claim: PersistentVolumeClaim, storage_class: StorageClass, taken: dict[str, NodeSet]
    ) -> _Binding:
        """Gives each node the smallest volume within its reach. `taken` has where a smaller claim has each already."""
        left, matches = self.snapshot.all_nodes, []
        kept = self._index.kept_for(claim)
        for name, reach in [(kept.name, self._index.reach(kept))] if kept else self._index.available(claim):
            if (nodes := left & reach) and (name not in taken or (nodes := nodes & ~taken[name])):
                matches.append((name, nodes))
                taken[name] = taken.get(name, 0) | nodes
                if not (left := left ^ nodes):
                    break
        binding = self._provisioned(claim, storage_class, left)
        binding.nodes |= self.snapshot.all_nodes & ~left
        binding.matches = matches
        return binding

    def tells_apart(self, nodes: NodeSet) -> bool:
        return any(map(self._index.waits_for_consumer, self.claims()))

    def scores(self, nodes: NodeSet) -> Scores:
        """A node on which any claim gets an existing volume is scored by those volumes alone."""
        self.pre_filter()
        uses, to_provision, without_volumes = [], Counter[str](), nodes
        for each in self._bindings:
            storage_class, sizes = self._index.class_of(each.claim), defaultdict[int, NodeSet](int)
            if storage_class and self._index.waits_for_consumer(each.claim):
                for name, reach in each.matches:
                    sizes[self._index.volume(name).size.nanos] |= reach
                without_volumes &= ~union(sizes.values())
                uses.append(StorageUse(storage_class.name, each.claim.size.nanos, sizes))
                if self._provisioning.tracks_capacity(storage_class):
                    to_provision[storage_class.name] += each.claim.size.nanos
        for name, requested in to_provision.items():
            uses.append(StorageUse(name, requested, self._provisioning.capacities(name, without_volumes)))
        return storage_scores(uses, nodes)

    def reserve(self, node: NodeInfo) -> Iterator[Object]:
        self.pre_filter()
        provisioned = []
        for each in self._bindings:
            if name := next((name for name, nodes in each.matches if nodes & node.bit), None):
                yield from bound(self._index.volume(name), each.claim)
            elif self._index.waits_for_consumer(each.claim) and not each.claim.selected_node:
                provisioned.append(each.claim)
                yield annotated(each.claim, SELECTED_NODE, node.name)
        yield from self._provisioning.drawn_on(provisioned, node)

    def not_evaluated(self, node: NodeInfo | None, fitting: Callable[[], NodeSet]) -> str:
        if node and self._obstacles:
            return self._obstacles[0].message
        unsure = [each for each in self._bindings if (len(each.domains) > 1 if node else each.perhaps & ~each.nodes)]
        if not unsure:
            return ""
        known, everywhere = self.refused, self.snapshot.all_nodes  # for a moment, every guess goes the pod's way
        self.refused = [(everywhere & ~(each.nodes | each.perhaps), each.status) for each in self._bindings]
        try:
            nodes = fitting()
        finally:
            self.refused = known
        claim = unsure[0].claim
        if not node:
            text = f"the pod fits only if the volume that {claim.class_name} provisions for the claim {claim.name}"
            return f"{text} reaches {self._names(nodes)}; ask again once the claim is bound" if nodes else ""
        if len(unsure) == 1 and all(self._has_room(nodes | node.bit, each) for each in unsure[0].domains):
            return ""
        return (
            f"the class {claim.class_name} provisions the claim {claim.name} without regard to the pod, perhaps where "
            "it does not fit; use volumeBindingMode: WaitForFirstConsumer, or ask again once the claim is bound"
        )

    def _has_room(self, fitting: NodeSet, domain: NodeSet) -> bool:
        """Whether the pod fits in the domain even if earlier pods, taken to be like it, have to go there too."""
        nodes, spec = fitting & domain, self.spec
        wanted = 1 + self.snapshot.shared(_Guesses).outside(domain)
        if nodes.bit_count() >= wanted:
            return True
        ports = (port for each in spec.containers for port in each.ports if port.host_port or spec.host_network)
        if self.candidate.claims or spec.affinity or spec.topology_spread_constraints or any(ports):
            return False
        requests = self.snapshot.requests(spec).items()
        for each in self.snapshot.nodes_in(nodes):
            wanted -= min([each.left[name] // n for name, n in requests if n and name in each.left], default=wanted)
            if wanted <= 0:
                return True
        return False

    def _names(self, nodes: NodeSet) -> str:
        return some([each.name for each in self.snapshot.nodes_in(nodes)])

    def explain(self, node: NodeInfo) -> Iterator[Explanation]:
        for each in self._bindings:
            claim = each.claim
            if each.too_full & node.bit:
                largest = self._provisioning.largest(claim, node)
                has = (
                    "no CSIStorageCapacity covers the node"
                    if largest is None
                    else f"its driver offers the node {largest}"
                )
                message = f"the claim {claim.name} needs {claim.size} of the class {claim.class_name}, and {has}"
                yield Explanation("storage-capacity", claim.name, message)
            elif not each.nodes & node.bit and claim.is_bound:
                message = self._out_of_reach(self._index.volume(claim.spec.volume_name), claim, node)
                yield Explanation("volume-node-affinity", claim.name, message)
            elif not each.nodes & node.bit:
                yield Explanation("volume-binding", claim.name, self._nothing_to_bind(each, node))

    def _out_of_reach(self, volume: PersistentVolume, claim: PersistentVolumeClaim, node: NodeInfo) -> str:
        text = f"the volume {volume.name} of the claim {claim.name}"
        affinity, labels = node_affinity(volume), self.snapshot.shared(NodeLabels)
        terms = affinity.node_selector_terms if affinity else ()
        unmet = (x for term in terms for x in term.match_expressions if not labels.meeting([x]) & node.bit)
        if first := next(unmet, None):
            return f"{text} requires {_spelled(first)}"
        return f"{text} needs the zone label of its CSI driver, which the node lacks or has for another zone"

    def _nothing_to_bind(self, binding: _Binding, node: NodeInfo) -> str:
        claim, storage_class = binding.claim, self._index.class_of(binding.claim)
        assert storage_class
        if claim.selected_node and claim.selected_node != node.name:
            return f"the volume of the claim {claim.name} is provisioned for the node {claim.selected_node}"
        if binding.domains and self._provisioning.allowed(storage_class) & node.bit:
            return (
                f"the volume that {storage_class.name} provisions for the claim {claim.name} is out of the node's reach"
            )
        text = f"no free volume for the node matches the claim {claim.name} ({claim.size})"
        if storage_class.provisions:
            terms = storage_class.allowed_topologies[:1]
            allowed = [_spelled(Requirement(x.key, "In", x.values)) for y in terms for x in y.match_label_expressions]
            text += f", and the allowedTopologies of its class {storage_class.name} need {' and '.join(allowed)}"
        else:
            text += f", and its class {storage_class.name} has no provisioner"
        if volume := self._index.largest_near(storage_class.name, node):
            text += f"; the volume {volume.name} {_why_not(volume, claim)}"
        return text

    def limits_copies(self) -> bool:
        return bool(self._obstacles) or not all(map(self._serves_any_number, self._bindings))

    def _serves_any_number(self, binding: _Binding) -> bool:
        claim, storage_class = binding.claim, self._index.class_of(binding.claim)
        if claim.is_bound or not storage_class:
            return not self.is_own(claim)
        if binding.matches or self._provisioning.tracks_capacity(storage_class):
            return False
        if binding.domains:
            return len(binding.domains) == 1
        return self.is_own(claim) or len(self.snapshot.nodes) == 1


def _spelled(requirement: Requirement) -> str:
    return " ".join([requirement.key, requirement.operator, some(requirement.values)]).strip()


def _why_not(volume: PersistentVolume, claim: PersistentVolumeClaim) -> str:
    if (ref := volume.spec.claim_ref) and (ref.namespace, ref.name) != claim.key:
        return f"belongs to the claim {ref.namespace}/{ref.name}"
    if ref and ref.uid != claim.metadata.uid:
        return "belongs to an earlier claim of that name"
    if found := mismatch(volume, claim):
        return found
    if (selector := claim.spec.selector) and not selector.matches(volume.metadata.labels):
        return f"does not match the selector {selector}"
    return "is not bound to it yet" if claim.spec.volume_name else "is needed for another claim of the pod"
