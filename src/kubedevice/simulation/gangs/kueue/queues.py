"""Finds a job's ClusterQueue with its flavors and topologies, and what keeps it from admitting anything."""

from typing import NamedTuple, TypeVar

from kubedevice.model.core import Namespace
from kubedevice.model.custom.kueue import ClusterQueue, Configuration, LocalQueue, ResourceFlavor, Topology
from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Object
from kubedevice.scheduling.gang import Decision
from kubedevice.scheduling.listers import Listers
from kubedevice.scheduling.outcome import Verdict
from kubedevice.scheduling.snapshot import is_assumed

T = TypeVar("T", bound=Object)

REFUSED = "queue-refuses"
"""The code of a job that its queue would not admit however much quota and room there were."""
_NAME_LABEL = "kubernetes.io/metadata.name"


class Settled(Exception):
    """The answer for a job is known without going further."""

    def __init__(self, decision: Decision) -> None:
        self.decision = decision


def refusal(message: str, code: str = REFUSED) -> Decision:
    return Decision(Verdict.DOES_NOT_FIT, message, code)


class Queue(NamedTuple):
    """A ClusterQueue and the objects that it names."""

    cluster_queue: ClusterQueue
    flavors: dict[str, ResourceFlavor]
    levels: dict[str, tuple[str, ...]]
    """Of the flavors that have a topology."""

    def __str__(self) -> str:
        return f'the ClusterQueue "{self.cluster_queue.name}"'

    @property
    def has_choices(self) -> bool:
        return any(len(each.flavors) > 1 for each in self.cluster_queue.spec.resource_groups)

    @property
    def implies_topology(self) -> bool:
        """Whether a pod set that asks for no topology is assigned nodes all the same."""
        return len(self.levels) == len(self.flavors)


def configuration_of(listers: Listers) -> Configuration | None:
    return next(reversed(listers.list(Configuration)), None)


def needed(listers: Listers, kind: type[T], name: str, namespace: str = "") -> T:
    """Raises Settled if it is absent. Where it is assumed, so is the job's admission."""
    if found := listers.get(kind, name, namespace):
        return found
    message = f'there is no {kind.__name__} "{name}"' + (f" in the namespace {namespace}" if namespace else "")
    outcome = listers.absent(kind, name, "missing-queue", message, namespace)
    raise Settled(Decision.of(outcome) if outcome else Decision(Verdict.FITS))


def find_queue(listers: Listers, namespace: str, name: str) -> Queue:
    """That of the LocalQueue. Raises Settled."""
    local = needed(listers, LocalQueue, name, namespace)
    cluster = needed(listers, ClusterQueue, local.spec.cluster_queue)
    for each in local, cluster:
        if each.spec.stop_policy not in ("", "None"):
            raise Settled(
                refusal(f'the {type(each).__name__} "{each.name}" has the stopPolicy {each.spec.stop_policy}')
            )
    selector = cluster.spec.namespace_selector
    if not selector:
        raise Settled(refusal(f'the ClusterQueue "{cluster.name}" has no namespaceSelector, so it admits nothing'))
    if not selects_namespace(listers, selector, namespace):
        raise Settled(refusal(f'the namespaceSelector of the ClusterQueue "{cluster.name}" leaves out {namespace}'))
    names = (flavor.name for group in cluster.spec.resource_groups for flavor in group.flavors)
    flavors = {each: needed(listers, ResourceFlavor, each) for each in names}
    topologies = {key: each.spec.topology_name for key, each in flavors.items() if each.spec.topology_name}
    return Queue(cluster, flavors, {key: needed(listers, Topology, each).levels for key, each in topologies.items()})


def selects_namespace(listers: Listers, selector: LabelSelector, name: str) -> bool:
    """Raises Settled if that depends on labels that the input does not give."""
    namespace = listers.get(Namespace, name)
    if namespace and not is_assumed(namespace):
        return selector.matches(namespace.metadata.labels | {_NAME_LABEL: name})
    by_name = all(each.matches({_NAME_LABEL: name}) for each in selector.terms() if each.key == _NAME_LABEL)
    if by_name and any(each.key != _NAME_LABEL for each in selector.terms()):
        raise Settled(Decision.undecided(f'Kueue reads the labels of the Namespace "{name}"; add it, or use --live'))
    return by_name
