"""The kinds that only some clusters have: jobs such as a JobSet, and the runtimes, queues and groups that they name.

Each has a row here and a type in the package `custom`, which is imported only when an object of the kind is met.
"""

from collections.abc import Callable, Iterator
from importlib import import_module
from typing import TYPE_CHECKING, ClassVar, NamedTuple, cast

from kubedevice.model.counts import Count
from kubedevice.model.meta import Json, Object, PartialStruct
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import Problem

if TYPE_CHECKING:
    from kubedevice.model.pod_sets import Expansion, Lookup, PodSet

IsSameTemplate = Callable[[PodTemplate, PodTemplate], bool]


class CustomStruct(PartialStruct, frozen=True):
    """The base of a part of a custom kind's spec. A field that is neither declared nor `unread` is unknown."""

    unread: ClassVar[str] = ""
    """The names that its schema has beyond those of its bases, and that change neither pods nor their places."""


class CustomObject(Object, frozen=True, forbid_unknown_fields=False):
    """The base of the kinds in `CUSTOM_KINDS`. A dump prints every field, so declare only those that are read."""

    unread: ClassVar[str | None] = "apiVersion kind status"
    """As for a `CustomStruct`. None if we do not know them all."""

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        """The object as its newest version would have it. `raw` is unchecked, and has its `apiVersion`."""
        return raw

    def problems(self) -> Iterator[Problem]:
        """Why its schema or its webhook would refuse to create it. Its pod templates are checked elsewhere."""
        return iter(())

    def made_objects(self) -> Iterator[Object]:
        """What its controller creates for pods to name, such as a claim template."""
        return iter(())


class CustomWorkload(CustomObject, frozen=True):
    """The base of the custom kinds that make pods."""

    immutable: ClassVar[str] = ""
    """The field with its pod templates, if its webhook lets nobody change that."""

    def expand(self, lookup: "Lookup") -> "Expansion":
        """The pods that its controller creates, as if it were not suspended."""
        raise NotImplementedError

    def counts(self, pod_set: "PodSet") -> Iterator[Count]:
        """The ways to give one of its pod sets fewer pods, the least drastic first."""
        raise NotImplementedError

    @property
    def pod_labels(self) -> dict[str, str]:
        """Labels that all its pods have, and no other pod of the namespace."""
        raise NotImplementedError

    def is_edit_of(self, stored: "CustomWorkload", pods_differ: bool, is_same: IsSameTemplate) -> bool:
        """Whether its controller does more than add or remove pods when this is applied to the stored one."""
        return pods_differ

    @property
    def is_suspended(self) -> bool:
        return False

    @property
    def ended_as(self) -> str:
        """Its status's word for how it has ended, such as `Failed`. Empty until then."""
        return ""

    @property
    def has_failed(self) -> bool:
        return self.ended_as not in ("", "Complete", "Completing", "Completed", "Succeeded")


class CustomKind(NamedTuple):
    """Where the API serves a custom kind, and the module of `custom` with the class of its name."""

    module: str
    name: str
    group: str
    versions: tuple[str, ...]
    """Newest first. An object in any other is of a kind that we do not know."""
    plural: str
    namespaced: bool = True

    @property
    def resource(self) -> str:
        return f"{self.plural}.{self.group}"

    def load(self) -> type[CustomObject]:
        return cast(type[CustomObject], getattr(import_module(f"kubedevice.model.custom.{self.module}"), self.name))


_KSERVE = "serving.kserve.io", ("v1alpha1",)
_KUEUE = "kueue.x-k8s.io", ("v1beta2", "v1beta1", "v1alpha1")

CUSTOM_KINDS = (
    # Workloads, and their runtimes
    CustomKind("jobset", "JobSet", "jobset.x-k8s.io", ("v1alpha2",), "jobsets"),
    CustomKind("leader_worker_set", "LeaderWorkerSet", "leaderworkerset.x-k8s.io", ("v1",), "leaderworkersets"),
    CustomKind("kubeflow", "PyTorchJob", "kubeflow.org", ("v1",), "pytorchjobs"),
    CustomKind("kubeflow", "TFJob", "kubeflow.org", ("v1",), "tfjobs"),
    CustomKind("kubeflow", "JAXJob", "kubeflow.org", ("v1",), "jaxjobs"),
    CustomKind("kubeflow", "MPIJob", "kubeflow.org", ("v2beta1", "v1"), "mpijobs"),
    CustomKind("trainer", "TrainJob", "trainer.kubeflow.org", ("v1alpha1",), "trainjobs"),
    CustomKind("trainer", "TrainingRuntime", "trainer.kubeflow.org", ("v1alpha1",), "trainingruntimes"),
    CustomKind(
        "trainer", "ClusterTrainingRuntime", "trainer.kubeflow.org", ("v1alpha1",), "clustertrainingruntimes", False
    ),
    CustomKind("ray", "RayCluster", "ray.io", ("v1", "v1alpha1"), "rayclusters"),
    CustomKind("ray", "RayJob", "ray.io", ("v1", "v1alpha1"), "rayjobs"),
    CustomKind("ray", "RayService", "ray.io", ("v1", "v1alpha1"), "rayservices"),
    CustomKind("volcano_job", "Job", "batch.volcano.sh", ("v1alpha1",), "jobs"),
    CustomKind("inference_service", "InferenceService", "serving.kserve.io", ("v1beta1",), "inferenceservices"),
    CustomKind("serving_runtime", "ServingRuntime", *_KSERVE, "servingruntimes"),
    CustomKind("serving_runtime", "ClusterServingRuntime", *_KSERVE, "clusterservingruntimes", False),
    CustomKind("kserve_webhook", "ClusterStorageContainer", *_KSERVE, "clusterstoragecontainers", False),
    CustomKind("compute_domain", "ComputeDomain", "resource.nvidia.com", ("v1beta1",), "computedomains"),
    # Groups of pods
    CustomKind(
        "pod_groups", "Workload", "scheduling.k8s.io", ("v1alpha1", "v1alpha2", "v1alpha3", "v1beta1"), "workloads"
    ),
    CustomKind("pod_groups", "PodGroup", "scheduling.k8s.io", ("v1beta1", "v1alpha3", "v1alpha2"), "podgroups"),
    CustomKind("pod_groups", "CompositePodGroup", "scheduling.k8s.io", ("v1alpha3",), "compositepodgroups"),
    CustomKind("coscheduling", "PodGroup", "scheduling.x-k8s.io", ("v1alpha1",), "podgroups"),
    CustomKind("volcano", "PodGroup", "scheduling.volcano.sh", ("v1beta1",), "podgroups"),
    CustomKind("kai", "PodGroup", "scheduling.run.ai", ("v2alpha2",), "podgroups"),
    # Queues and topologies
    CustomKind("volcano", "Queue", "scheduling.volcano.sh", ("v1beta1",), "queues", False),
    CustomKind("volcano", "HyperNode", "topology.volcano.sh", ("v1alpha1",), "hypernodes", False),
    CustomKind("kai", "Queue", "scheduling.run.ai", ("v2",), "queues", False),
    CustomKind("kai", "Topology", "kai.scheduler", ("v1alpha1",), "topologies", False),
    CustomKind("kueue", "LocalQueue", *_KUEUE, "localqueues"),
    CustomKind("kueue", "ClusterQueue", *_KUEUE, "clusterqueues", False),
    CustomKind("kueue", "Cohort", *_KUEUE, "cohorts", False),
    CustomKind("kueue", "ResourceFlavor", *_KUEUE, "resourceflavors", False),
    CustomKind("kueue", "Topology", *_KUEUE, "topologies", False),
    CustomKind("kueue", "WorkloadPriorityClass", *_KUEUE, "workloadpriorityclasses", False),
    CustomKind("kueue", "Workload", *_KUEUE, "workloads"),
    CustomKind("kueue", "Configuration", "config.kueue.x-k8s.io", ("v1beta2", "v1beta1"), "configurations", False),
)
