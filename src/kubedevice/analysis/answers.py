"""The results of `plan` and `why`. These names are public."""

from typing import Any, Literal

from msgspec import Struct, structs

from kubedevice.model.claims import Allocation
from kubedevice.model.codec import to_json
from kubedevice.model.configuration import UNNAMED, Configuration, ReleaseSource
from kubedevice.model.meta import Json
from kubedevice.scheduling.outcome import Outcome, Verdict
from kubedevice.simulation.headroom import Headroom
from kubedevice.simulation.reason import Reason


class PodPlan(Struct, frozen=True, gc=False):
    """The answer for one pod: its node and devices, or why it has none."""

    namespace: str
    name: str
    verdict: Verdict
    message: str = ""
    """Why, unless it fits."""
    node: str = ""
    allocations: dict[str, Allocation] = {}
    """By the name in `pod.spec.resourceClaims`, with the fields of a resource.k8s.io/v1 AllocationResult."""
    reasons: tuple[Reason, ...] | None = None
    """None unless they were asked for."""
    preempts: tuple[str, ...] = ()
    """The pods that are evicted to make room for it, each as `namespace/name`."""
    preempted_by: str = ""
    """The pod for which this one is evicted. The other fields then tell of its replacement."""

    @staticmethod
    def of(key: tuple[str, str], outcome: Outcome, reasons: tuple[Reason, ...] | None = None) -> "PodPlan":
        if outcome.verdict is Verdict.UNDECIDED:
            return PodPlan(*key, outcome.verdict, outcome.message, reasons=reasons)
        victims = tuple(sorted(each.full_name for each in outcome.victims)) if outcome.victims else ()
        return PodPlan(*key, outcome.verdict, outcome.message, outcome.node, outcome.allocations, reasons, victims)

    @property
    def fits(self) -> bool:
        return self.verdict is Verdict.FITS


class WorkloadPlan(Struct, frozen=True):
    """The answer for a workload as a whole. A workload is the top owner of some pods."""

    kind: str
    namespace: str
    name: str
    verdict: Verdict
    wanted: int | None = None
    """How many pods it wants. None if that is not known."""
    placed: int = 0
    """How many of those fit. The pods that a rollout has yet to replace do not count."""
    pods: tuple[str, ...] = ()
    """Their names, without old pods that still run. `Plan.pods` leaves out those of a live cluster that simply run."""
    message: str = ""
    """Why, unless it fits. For one that fits, what its controller does to the pods that it has, if anything."""
    reasons: tuple[Reason, ...] | None = None
    """The causes that lie with the workload rather than with one of its pods. None unless they were asked for."""
    deletes: tuple[str, ...] = ()
    """The names of the pods that its controller deletes, to replace them or to scale down."""
    idle_devices: dict[str, int] = {}
    """What a job that is only partly placed holds meanwhile: how many, by DRA driver or device plugin resource."""

    @property
    def fits(self) -> bool:
        return self.verdict is Verdict.FITS


class Move(Struct, frozen=True, rename={"from_node": "from", "to_node": "to"}):
    """A running pod that is evicted, and the node that its replacement gets."""

    pod: str
    """As `namespace/name`."""
    from_node: str
    to_node: str


Action = Literal["prepare", "cordon", "check", "evict", "wait", "taint", "tolerate", "untaint", "uncordon", "create"]


class Step(Struct, frozen=True, omit_defaults=True):
    """One thing to do to make room."""

    action: Action
    command: str
    """For a POSIX shell, which must have run the steps before it."""
    message: str = ""
    """What to create."""


class Room(Struct, frozen=True, rename="camel"):
    """What goes with the moves that make room."""

    message: str
    details: tuple[str, ...] = ()
    """If there are no moves, why."""
    steps: tuple[Step, ...] = ()
    """If there are any, the plan's verdicts hold only after them."""
    proven: bool = False
    """Whether no fewer moves would do, or if there are none, that none would."""
    lower_bound: int | None = None
    """No fewer moves would do. None if no number would, or if we could not look."""
    unsteered: tuple[str, ...] = ()
    """The moved pods whose replacements may as well land on another node than their moves say."""

    def destination(self, move: Move) -> str:
        """Where the move's replacement lands, in words."""
        return move.to_node + ", or another node with room" * (move.pod in self.unsteered)


class DrainObstacle(Struct, frozen=True):
    """Why a pod of a drained node does not move, even if there is room for it."""

    pod: str
    node: str
    code: str
    message: str


class Drain(Struct, frozen=True):
    """What `kubectl drain --ignore-daemonsets` would do."""

    nodes: tuple[str, ...]
    outcome: Literal["succeeds", "refused", "undecided"]
    """Of the command. It may succeed and leave pods pending, which `Plan.fits` then shows."""
    obstacles: tuple[DrainObstacle, ...]
    pending: tuple[str, ...]
    """The pods whose replacements get no node."""


class NodesNeeded(Struct, frozen=True, rename="camel", omit_defaults=True):
    """How many copies of a node must be added."""

    node: str
    count: int | None
    """None if no number makes everything fit."""
    exact: bool
    """Whether every smaller number was tried. If not, the next smaller one was."""
    message: str = ""
    """Why no number helps."""
    count_for_others: int | None = None
    """If no number helps some pods, the fewest for all the others. The remaining fields are then about those."""
    undecided: bool = False
    """Whether those pods are undecided. The count for the others then has room for them too."""
    count_with_victims: int | None = None
    """If `count` leaves a preempted pod with no node, the fewest that do not."""
    pack_count: int | None = None
    """The fewest under the policy `pack`."""
    scheduler_config: Json | None = None
    """A KubeSchedulerConfiguration that comes close to that, if we found one that saves nodes."""
    scheduler_config_count: int | None = None


class Packing(Struct, frozen=True):
    """How much one policy places."""

    pods: int
    """How many of those that are asked about fit."""
    devices: dict[str, float]
    """How many those get, by DRA driver or device plugin resource. A share or a partition counts as a fraction."""
    nodes: int
    """How many then have a pod with devices, apart from DaemonSets'."""


class ReleaseUsed(Struct, frozen=True, rename="camel"):
    """The Kubernetes release that an answer is for."""

    version: str
    """Such as `1.34`."""
    source: ReleaseSource
    """What named it: `option`, `server`, `nodes` or `none`."""
    feature_gates: dict[str, bool]
    """Those that differ from the release's defaults. With the source `none`, every gate is on by default."""

    @staticmethod
    def of(configuration: Configuration) -> "ReleaseUsed":
        return ReleaseUsed(str(configuration.release), configuration.source, configuration.changed_gates())


class Plan(Struct, frozen=True):
    """The answer of `plan` or `why`."""

    pods: tuple[PodPlan, ...]
    """In input order."""
    headroom: tuple[Headroom, ...] | None = None
    warnings: tuple[str, ...] = ()
    workloads: tuple[WorkloadPlan, ...] = ()
    not_asked_about: frozenset[tuple[str, ...]] = frozenset()
    """What is reported and has no say in `fits`: a pod as its namespace and name, a workload with its kind first."""
    release: ReleaseUsed = ReleaseUsed.of(UNNAMED)
    policy: str = "default"
    """With `pack`, the nodes and devices are not those that kube-scheduler would choose."""
    moves: tuple[Move, ...] | None = None
    """Those of a drain, or those that make room. None unless one of the two was asked for."""
    drain: Drain | None = None
    nodes_needed: NodesNeeded | None = None
    packing: dict[str, Packing] | None = None
    """Under `pack`, what it places and what `default` does."""
    room: Room | None = None

    @property
    def fits(self) -> bool:
        """Whether every pod and workload does that is asked about, and any drain succeeds."""
        if self.drain and self.drain.outcome != "succeeds":
            return False
        answers: list[PodPlan | WorkloadPlan] = [*self.pods, *self.workloads]
        return all(each.fits or not self.is_asked_about(each) for each in answers)

    def is_asked_about(self, answer: PodPlan | WorkloadPlan) -> bool:
        """Whether the pod or workload has a say in `fits`."""
        kind = (answer.kind,) if isinstance(answer, WorkloadPlan) else ()
        return (*kind, answer.namespace, answer.name) not in self.not_asked_about

    def to_dict(self) -> dict[str, Any]:
        """What `-o json` prints."""
        document: Json = to_json(plan_document(self))
        return document


def plan_document(plan: Plan) -> Json:
    """Ready to be encoded; it still holds typed values."""
    document: Json = {"pods": [pod_document(pod) for pod in plan.pods], "warnings": plan.warnings}
    document["workloads"] = [_workload_document(each) for each in plan.workloads]
    document["release"] = plan.release
    if plan.headroom is not None:
        document["headroom"] = [_headroom_document(each) for each in plan.headroom]
    if plan.policy != "default":
        document["policy"] = plan.policy
    parts = {"moves": plan.moves, "drain": plan.drain, "nodesNeeded": plan.nodes_needed, "packing": plan.packing}
    document |= {key: value for key, value in (parts | {"room": plan.room}).items() if value is not None}
    return document


def pod_document(pod: PodPlan) -> Json:
    document: Json = {"namespace": pod.namespace, "name": pod.name, "verdict": pod.verdict}
    if pod.message:
        document["message"] = pod.message
    if pod.node:
        document |= {"node": pod.node, "allocations": {k: _allocation(v) for k, v in pod.allocations.items()}}
    if pod.preempts:
        document["preempts"] = pod.preempts
    if pod.preempted_by:
        document["preemptedBy"] = pod.preempted_by
    if pod.reasons is not None:
        document["reasons"] = [_reason_document(each) for each in pod.reasons]
    return document


def _workload_document(workload: WorkloadPlan) -> Json:
    document: Json = structs.asdict(workload)
    if workload.reasons is None:
        del document["reasons"]
    else:
        document["reasons"] = [_reason_document(each) for each in workload.reasons]
    if not workload.deletes:
        del document["deletes"]
    if idle := document.pop("idle_devices"):
        document["idleDevices"] = idle
    return document


def _headroom_document(headroom: Headroom) -> Json:
    return structs.asdict(headroom) | {"limit": _reason_document(headroom.limit) if headroom.limit else None}


def _reason_document(reason: Reason) -> Json:
    document: Json = structs.asdict(reason)
    del document["also"]  # its lines are among the details
    return document


def _allocation(allocation: Allocation) -> object:
    """Encoding leaves out what is empty, but programs may count on `devices.results`."""
    if allocation.devices.results:
        return allocation
    document = to_json(allocation)
    return document | {"devices": {"results": []} | document.get("devices", {})}
