"""The kinds besides nodes, pods and volumes that admission and the scheduler consult."""

from kubedevice.model.labels import LabelSelector
from kubedevice.model.meta import Json, Object, PartialStruct


class ServiceSpec(PartialStruct, frozen=True):
    selector: dict[str, str] = {}


class Service(Object, frozen=True):
    """A Service. The scheduler spreads the pods that it selects."""

    spec: ServiceSpec = ServiceSpec()
    status: Json = {}


class DisruptionBudgetSpec(PartialStruct, frozen=True):
    selector: LabelSelector | None = None
    min_available: int | str | None = None
    max_unavailable: int | str | None = None


class DisruptionBudgetStatus(PartialStruct, frozen=True):
    observed_generation: int = 0
    disruptions_allowed: int = 0
    disrupted_pods: dict[str, str] = {}


class PodDisruptionBudget(Object, frozen=True):
    """A PodDisruptionBudget. Preemption spares the pods that it protects, where it can."""

    spec: DisruptionBudgetSpec = DisruptionBudgetSpec()
    status: DisruptionBudgetStatus = DisruptionBudgetStatus()
