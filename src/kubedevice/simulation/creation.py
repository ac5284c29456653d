"""Creates a scenario's pods as its API server would: each through admission, and with its claims against quota."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress

from msgspec.structs import replace

from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Namespace, Pod, PodSpec
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.meta import NamespacedName, Object, ObjectMeta
from kubedevice.model.policy import LimitRange
from kubedevice.model.releases import Release
from kubedevice.model.storage import PersistentVolumeClaim
from kubedevice.model.validation.objects import pod_creation_problems
from kubedevice.model.workloads import CronJob, Job, StatefulSet, Workload
from kubedevice.scheduling.snapshot import Snapshot, is_assumed
from kubedevice.simulation.admission import Admitted, admit_pod, dynamic, validate_pod
from kubedevice.simulation.admission.claim_policies import ClaimPolicies
from kubedevice.simulation.admission.limit_ranger import validate_volume_claim
from kubedevice.simulation.admission.quota_usage import usage_of
from kubedevice.simulation.admission.refusal import Refused
from kubedevice.simulation.admission.resource_quota import Quotas
from kubedevice.simulation.scenario import Scenario, of_kind
from kubedevice.simulation.workloads import Expander, controller_of, id_of, is_copy
from kubedevice.system.caches import by_identity


class Creation:
    """Admits pods, and counts what has been created. A pod uses its quota whether or not it finds a node."""

    def __init__(self, scenario: Scenario, snapshot: Snapshot, release: Release) -> None:
        self._scenario, self._snapshot, self._listers = scenario, snapshot, snapshot.listers
        stored = {key: pod for pod in scenario.pods if (key := pod.key) in scenario.stored}
        self._stored = {key: pod.spec for key, pod in stored.items()}
        self._admitted: Callable[..., dict[tuple[str, bool], Admitted | Refused]] = by_identity(lambda spec: {})
        """By written spec, so that replicas share the admitted one too."""
        self._last = Pod(), (Pod(), "")
        """The pod whose turn it is, and the answer of `admitted`."""
        self._validated: tuple[Admitted | None, str] = None, ""
        """The spec that `validate_pod` last passed, with any doubt."""
        self._has_dynamic_admission = bool(self._listers.list(dynamic.Controller))
        self._claim_policies = ClaimPolicies(self._listers, scenario.replaced)
        given: list[Object] = [*scenario.claims.values(), *scenario.templates.values()]
        given += (
            each for each in scenario.others if isinstance(each, Workload | CustomWorkload | PersistentVolumeClaim)
        )
        self._existing = {(type(each), each.key) for each in given if _exists(each)}
        self._existing |= _running_workloads(scenario)
        self._existing |= {(type(x.workload), x.workload.key) for x in scenario.jobs.values() if x.is_stored}
        # By now a volume claim has its default class.
        given = [self._listers.get(type(each), each.name, each.namespace) or each for each in given]
        exists = [(type(each), each.key) in self._existing for each in given]
        self._specs = {pod.key: pod.spec for pod in scenario.displaced.values()} | self._stored
        """Of the pods that may own a claim."""
        usage = partial(usage_of, extended_resources=snapshot.classes, pods=self._specs)
        pods = (*stored.values(), *scenario.ended, *scenario.displaced.values())
        self.quotas = Quotas(
            self._listers,
            [*scenario.replaced, *pods, *compress(given, exists)],
            usage if release.counts_claims_as_extended_resources else usage_of,
        )
        self._governed = self.quotas.namespaces | {each.namespace for each in self._listers.list(LimitRange)}
        deleted = set(self._parts_of(scenario.displaced))
        for kind, key in deleted:
            self.quotas.remove(kind, key)
        self._create(each for each in given if each.namespace in self._governed and not self._is_created(each))
        self._existing -= deleted  # a displaced pod's replacement is charged for them anew

    def has_passed(self, pod: Pod) -> bool:
        """Whether it is stored as it is. One that a fix has edited is created anew, unless in its gates alone."""
        spec = self._stored.get(pod.key)
        if spec is None or is_copy(pod):
            return False
        return spec is pod.spec or replace(spec, scheduling_gates=pod.spec.scheduling_gates) == pod.spec

    def admitted(self, pod: Pod) -> tuple[Pod, str]:
        """The pod as it would be stored, and any doubt about that. Raises Refused, though not for quota."""
        if pod is not self._last[0]:
            self._last = pod, (pod, "") if self.has_passed(pod) else self._as_new(pod)
        return self._last[1]

    def _as_new(self, pod: Pod) -> tuple[Pod, str]:
        metadata, known = pod.metadata, self._admitted(pod.spec)
        key = metadata.namespace, is_copy(pod) or pod.key in self._stored
        if (found := known.get(key)) is None:
            found = known[key] = _invalid(pod) or self._admit(pod.spec, *key)
        if isinstance(found, Refused):
            raise found.with_traceback(None)
        if found.annotations:
            metadata = replace(metadata, annotations=metadata.annotations | found.annotations)
        pod = Pod(metadata, found.spec, pod.status)
        # The metadata bears on the rest only through webhooks, admission policies and annotations.
        if self._has_dynamic_admission or metadata.annotations:
            return pod, validate_pod(pod, self._listers) or found.doubt
        if found is not self._validated[0]:
            self._validated = found, validate_pod(pod, self._listers) or found.doubt
        return pod, self._validated[1]

    def _admit(self, spec: PodSpec, namespace: str, is_copy: bool) -> Admitted | Refused:
        if namespace in self._scenario.terminating:
            message = f"unable to create new content in namespace {namespace} because it is being terminated"
            return Refused("namespace-terminating", message)
        if Namespace in self._scenario.listed and is_assumed(self._listers.get(Namespace, namespace) or Namespace()):
            return Refused("missing-namespace", f'namespaces "{namespace}" not found')
        try:
            return admit_pod(spec, namespace, self._listers, is_copy)
        except Refused as refusal:
            return refusal

    def check(self, pod: Pod, claims: Collection[ResourceClaim], deleted: Collection[NamespacedName] = ()) -> str:
        """Any doubt that an admitted pod and all that it needs can be created, once those pods are deleted.

        Raises Refused if they cannot.
        """
        doubt = (
            self._claim_policies.validate(self._new_device_objects(pod, claims))
            if claims and self._has_dynamic_admission
            else ""
        )
        if pod.metadata.namespace in self._governed:
            self._check(self.to_create(pod, claims), deleted)
        return doubt

    def _new_device_objects(self, pod: Pod, claims: Collection[ResourceClaim]) -> Iterator[Object]:
        """The templates, claims and DeviceClasses that must yet be created for the pod."""
        names = (each.resource_claim_template_name for each in pod.spec.resource_claims if pod.claim_name(each) is None)
        templates = filter(None, (self._scenario.templates.get((pod.namespace, name)) for name in names))
        waiting = [each for each in claims if not each.status.allocation]
        requests = (request for claim in waiting for request in claim.spec.devices.requests)
        named = dict.fromkeys(spec.device_class_name for each in requests for _, spec in each.alternatives())
        classes = filter(None, map(self._snapshot.inventory.classes.get, named))
        return (each for each in (*templates, *waiting, *classes) if not each.metadata.resource_version)

    def record(self, pod: Pod, claims: Iterable[ResourceClaim]) -> None:
        """Counts an admitted pod, and those of its claims for which there is room."""
        if pod.metadata.namespace in self.quotas.namespaces:
            with suppress(Refused):
                if not self.has_passed(pod):
                    self._check(
                        [each for each in self.to_create(pod, ()) if isinstance(each, Pod | Workload | CustomWorkload)]
                    )
                    self.quotas.add(pod)
                self._create(self.to_create(pod, claims))

    def delete(self, pod: Pod) -> None:
        """Gives back the quota of a pod and of the claims that were made for it."""
        for kind, key in list(self._parts_of([pod.key])):
            self.quotas.remove(kind, key)
        self._stored.pop(pod.key, None)  # a successor may have its name

    def to_create(self, pod: Pod, claims: Iterable[ResourceClaim]) -> list[Object]:
        """The pod, its workload and its claims in the order of their creation, less those that exist as they are."""
        self._specs[pod.key] = pod.spec
        templates, workload = self._scenario.templates, self._scenario.made_by.get(pod.key)
        needed = (
            workload,
            _next_job(workload) if isinstance(workload, CronJob) else None,
            _made_owner(pod) if isinstance(workload, CustomWorkload) and self._is_new(workload) else None,
            None if self.has_passed(pod) else pod,
            *(templates.get((pod.namespace, each.resource_claim_template_name)) for each in pod.spec.resource_claims),
            *{claim.key: claim for claim in claims}.values(),
            *self._volume_claims(pod),
        )
        return [each for each in needed if each and not self._is_created(each)]

    def _is_new(self, workload: Object) -> bool:
        return (type(workload), workload.key) not in self._existing

    def _is_created(self, obj: Object) -> bool:
        counted = self.quotas.counted(type(obj), obj.key)
        if isinstance(obj, Pod | ResourceClaim) and isinstance(counted, Pod | ResourceClaim):
            return counted.spec == obj.spec  # a fix may have edited it
        return counted is not None or (type(obj), obj.key) in self._existing

    def _check(self, objects: list[Object], deleted: Iterable[NamespacedName] = ()) -> None:
        for obj in objects:
            if isinstance(obj, PersistentVolumeClaim):
                for each in self._listers.list(LimitRange, obj.namespace):
                    validate_volume_claim(obj, each)
        with self.quotas.without([*((type(each), each.key) for each in objects), *self._parts_of(deleted)]):
            self.quotas.check(objects)

    def _create(self, objects: Iterable[Object]) -> None:
        """One that is refused is left uncounted, and is refused again when a pod needs it."""
        for obj in objects:
            with suppress(Refused):
                self._check([obj])
                self.quotas.add(obj)

    def _parts_of(self, pods: Iterable[NamespacedName]) -> Iterator[tuple[type[Object], NamespacedName]]:
        for key in pods:
            if isinstance(pod := self.quotas.counted(Pod, key), Pod):
                yield Pod, key
                yield from ((type(each), each.key) for each in self.quotas.owned_by(pod))

    def _volume_claims(self, pod: Pod) -> Iterator[PersistentVolumeClaim]:
        names = (each.claim_name(pod.name) for each in pod.spec.volumes)
        return filter(None, (self._listers.get(PersistentVolumeClaim, name, pod.namespace) for name in names))


def _invalid(pod: Pod) -> Refused | None:
    """This is no error in the input, since the API server stores a template whose pods it then refuses."""
    return next((Refused("invalid-pod", str(each)) for each in pod_creation_problems(pod)), None)


def _running_workloads(scenario: Scenario) -> set[tuple[type[Object], NamespacedName]]:
    """Those that own something stored. They exist, even if the input has only the manifest that is applied again."""
    workloads = of_kind(Workload, scenario.others)
    written = [each for each in workloads if not each.metadata.resource_version]
    if not written:
        return set()
    expander = Expander(written, [], [])
    pods = [*(x for x in (*scenario.pods, *scenario.ended) if x.key in scenario.stored), *scenario.displaced.values()]
    owners = {expander.workload_of(pod) for pod in pods if pod.controller}
    owners |= {controller_of(each) for each in workloads if each.metadata.resource_version}
    return {(type(each), each.key) for each in written if id_of(each) in owners}


def _exists(obj: Object) -> bool:
    """Whether the input describes it as being in the cluster already."""
    if isinstance(obj, ResourceClaim) and obj.status.allocation:
        return True
    return bool(obj.metadata.resource_version or (isinstance(obj, PersistentVolumeClaim) and obj.status.phase))


def _made_owner(pod: Pod) -> Workload | None:
    """The Job or StatefulSet through which a custom workload makes the pod."""
    owner = pod.controller
    kind = (
        {("batch/v1", "Job"): Job, ("apps/v1", "StatefulSet"): StatefulSet}.get((owner.api_version, owner.kind))
        if owner
        else None
    )
    return kind(ObjectMeta(owner.name, namespace=pod.namespace)) if owner and kind else None


def _next_job(cron_job: CronJob) -> Job:
    """Each run needs a Job of its own, even if the CronJob is stored."""
    return Job(ObjectMeta(f"{cron_job.name}-next", namespace=cron_job.namespace))
