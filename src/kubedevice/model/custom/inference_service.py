"""KServe's InferenceService: a Deployment, or a Knative Service, for each of its components."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Container, PodSpec
from kubedevice.model.counts import Count, count_at
from kubedevice.model.custom import kserve_multi_node as multi_node
from kubedevice.model.custom import kserve_webhook as webhook
from kubedevice.model.custom.additions import refusal_of, with_containers
from kubedevice.model.custom.inference_service_spec import (
    CONTAINER,
    MODE,
    Component,
    InferenceServiceSpec,
    Model,
    Workers,
    as_read,
)
from kubedevice.model.custom.serving_runtime import (
    ClusterServingRuntime,
    Runtime,
    RuntimePod,
    RuntimeSpec,
    RuntimeWorkers,
    ServingRuntime,
    merged,
    selected,
)
from kubedevice.model.custom_kinds import CustomWorkload, IsSameTemplate
from kubedevice.model.meta import LAST_APPLIED, Json, ObjectMeta, PartialStruct
from kubedevice.model.pod_sets import Expansion, Lookup, PodSet, Replica
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import Problem, forbidden, invalid, required
from kubedevice.model.validation import rules

_WORKER, _TRANSFORMER = "worker-container", "transformer-container"
_AUTOSCALER = "serving.kserve.io/autoscalerClass"
_MODES = {"RawDeployment": "Standard", "Serverless": "Knative"} | {x: x for x in ("Standard", "Knative", "ModelMesh")}
_ASSUMED_RUNTIME = RuntimeSpec(
    containers=(Container(CONTAINER, "runtime"),),
    worker_spec=RuntimeWorkers(containers=(Container(_WORKER, "runtime"),)),
)


class _Refused(Exception):
    """Why the controller makes no pods."""


class InferenceServiceStatus(PartialStruct, frozen=True):
    deployment_mode: str = ""


class InferenceService(CustomWorkload, frozen=True, kw_only=True):
    """A serving.kserve.io InferenceService."""

    spec: InferenceServiceSpec
    status: InferenceServiceStatus = InferenceServiceStatus()

    @classmethod
    def in_newest_shape(cls, raw: Json) -> Json:
        return as_read(raw)

    @property
    def pod_labels(self) -> dict[str, str]:
        return {"serving.kserve.io/inferenceservice": self.name}

    @property
    def is_suspended(self) -> bool:
        return self.metadata.annotations.get("serving.kserve.io/stop", "").lower() == "true"

    @property
    def mode(self) -> str:
        """Empty if it is left to KServe's configuration, which we do not read."""
        return _MODES.get(self.status.deployment_mode or self.metadata.annotations.get(MODE, ""), "")

    def is_edit_of(self, stored: CustomWorkload, pods_differ: bool, is_same: IsSameTemplate) -> bool:
        """Its pods may differ by the defaults of the webhook alone. For Knative, new bounds make a new revision."""
        assert isinstance(stored, InferenceService)

        def typed(component: Component) -> object:
            model, workers = component.model or Model(), component.worker_spec or Workers()
            own = component.containers if component.model else component.own_containers()
            needs = [each.resources for each in (model, *own, *component.init_containers, *workers.containers)]
            bounds = stored.mode == "Standard" or (component.min_replicas, component.max_replicas)
            rest = replace(component, containers=(), init_containers=(), model=None, art=None, worker_spec=None)
            rest = replace(rest, min_replicas=0, max_replicas=0, metadata=ObjectMeta())
            return needs, bounds, rest, model.model_format, model.protocol_version

        new, old = (list(map(typed, each.spec.components().values())) for each in (self, stored))
        return new != old or not is_same(self.spec.fingerprint, stored.spec.fingerprint)

    def problems(self) -> Iterator[Problem]:
        if names.dns_label(self.name) or not self.name[0].isalpha():
            yield invalid(("metadata", "name"), self.name, "must be a DNS label that starts with a letter")
        for name, each in self.spec.components().items():
            yield from rules.at_least(("spec", name, "minReplicas"), each.min_replicas, 0)
            if each.max_replicas and each.max_replicas < each.min_replicas:
                yield invalid(("spec", name, "maxReplicas"), each.max_replicas, "must be at least `minReplicas`")
            if not (each.model or each.containers) and name != "explainer":
                yield required(("spec", name), "it needs a `model` or `containers`")
            if each.model and any(container.name == CONTAINER for container in each.containers):
                yield forbidden(("spec", name, "containers"), f"give `model` or a container {CONTAINER}, not both")
        if workers := self.spec.predictor.worker_spec:
            yield from self._worker_problems(workers)

    def _worker_problems(self, workers: Workers) -> Iterator[Problem]:
        path, predictor = ("spec", "predictor", "workerSpec"), self.spec.predictor
        yield from rules.at_most((*path, "containers"), workers.containers, 1)
        sizes = {"pipelineParallelSize": workers.pipeline_parallel_size}
        for name, size in (sizes | {"tensorParallelSize": workers.tensor_parallel_size}).items():
            yield from rules.at_least((*path, name), 1 if size is None else size, 1)
        for each in filter(None, (predictor.model, *workers.containers)):
            for name in multi_node.unknown_resources(each, self.metadata.annotations):
                yield forbidden(path, f"it rules out {name}, unless the annotation {multi_node.GPU_TYPES} lists that")
        if predictor.model and self.metadata.annotations.get(_AUTOSCALER) != "none":
            yield forbidden(path, f"it needs the annotation {_AUTOSCALER}: none")
        if predictor.model and not "".join(predictor.model_sources[:1]).startswith(("pvc://", "oci://")):
            yield forbidden(path, "it needs a `storageUri` that starts with pvc:// or oci://")

    def expand(self, lookup: Lookup) -> Expansion:
        if self.mode == "ModelMesh":
            return Expansion(doubt="it is served by ModelMesh, whose shared pods we do not model")
        model, lacks, pod_sets = self.spec.predictor.model, None, list[PodSet]()
        try:
            found = self._runtime(model, lookup) if model else None
            runtime = found.spec if found else RuntimeSpec()
            if model and not found:
                runtime, lacks = _ASSUMED_RUNTIME, self._lacking(model, lookup)
            for name, component in self.spec.components().items():
                pod_sets += self._pod_sets(name, component, runtime, lookup)
        except _Refused as refusal:
            return Expansion(refusal=f"KServe creates no pods: {refusal}")
        refusals = (refusal_of(each.name, each.template.spec) for each in pod_sets)
        doubt, creates = next(self._doubts(pod_sets, runtime, lookup), ""), {"services": len(pod_sets)}
        return Expansion(pod_sets, lacks, next(filter(None, refusals), ""), doubt, creates=creates, runtime=found)

    def counts(self, pod_set: PodSet) -> Iterator[Count]:
        """The number of workers follows from how the model is split, and stays."""
        if component := self.spec.components().get(pod_set.name):
            yield count_at(("spec", pod_set.name, "minReplicas"), component.min_replicas)

    def _doubts(self, pod_sets: list[PodSet], runtime: RuntimeSpec, lookup: Lookup) -> Iterator[str]:
        if (own := self.spec.predictor.worker_spec) and (own.size or (runtime.worker_spec or own).size):
            yield "it has the `workerSpec.size` of an earlier KServe; we read only the parallel sizes"
        if (explainer := self.spec.explainer) and not (explainer.art or explainer.containers):
            yield "its explainer has neither `art` nor `containers`, and we know no other kind"
        if self.spec.canary:
            yield "it has canaries, whose pods we do not model"
        if self.mode == "Knative" and any(map(self._needs_standard, (each.template.spec for each in pod_sets))):
            yield f"Knative may refuse its claims or its workers; give it the annotation {MODE}: Standard"
        if self.spec.predictor.model and (hidden := lookup.why_unlisted(ServingRuntime, self.namespace)):
            yield f"we cannot see the ServingRuntimes of its namespace: {hidden}"

    def _needs_standard(self, spec: PodSpec) -> bool:
        return bool(spec.resource_claims or self.spec.predictor.worker_spec)

    def _runtime(self, model: Model, lookup: Lookup) -> Runtime | None:
        """One of the namespace comes before any of the cluster."""
        if not (name := model.runtime):
            wanted = model.model_format, model.protocol_version, bool(self.spec.predictor.worker_spec)
            own = selected(lookup.list(ServingRuntime, self.namespace), *wanted)
            return own or selected(lookup.list(ClusterServingRuntime), *wanted)
        found: Runtime | None = lookup.get(ServingRuntime, name, self.namespace) or lookup.get(
            ClusterServingRuntime, name
        )
        if not found:
            return None
        if found.spec.disabled:
            raise _Refused(f'the runtime "{name}" is disabled')
        if not found.spec.speaks(model.protocol_version):
            raise _Refused(f'the runtime "{name}" does not support the protocol {model.protocol_version}')
        if not found.spec.supports(model.model_format, is_named=True):
            raise _Refused(f'the runtime "{name}" does not support the format {model.model_format.name}')
        return found

    def _lacking(self, model: Model, lookup: Lookup) -> tuple[type[Runtime], str]:
        """The runtime to ask for. One that would be selected goes by the name of the format."""
        name = model.runtime or model.model_format.name
        if lookup.why_unlisted(ServingRuntime, self.namespace):
            return ServingRuntime, name
        if not model.runtime and lookup.list(ClusterServingRuntime):
            protocol = model.protocol_version or "v1"
            raise _Refused(f'no runtime has `autoSelect` for the format "{name}" with the protocol {protocol}')
        return ClusterServingRuntime, name

    def _pod_sets(self, name: str, component: Component, runtime: RuntimeSpec, lookup: Lookup) -> Iterator[PodSet]:
        base = runtime if component.model else RuntimePod()
        containers = _served(component, component.model, runtime) if component.model else component.own_containers()
        spec, count = base.pod_spec(component, containers), component.min_replicas
        stem = "-".join(filter(None, (self.name, component.name, name)))
        # Even a service that scales to zero starts with one pod.
        count = count if self.metadata.resource_version else max(1, count)
        if not component.worker_spec:
            yield self._pod_set(name, stem, count, spec, base, component, lookup)
            return
        spec, worker, workers = self._with_workers(spec, component.worker_spec, runtime)
        yield self._pod_set(name, stem, count, spec, base, component, lookup)
        base = runtime.worker_spec or base
        yield self._pod_set("worker", f"{stem}-worker", workers, worker, base, component, lookup)

    def _with_workers(self, head: PodSpec, own: Workers, runtime: RuntimeSpec) -> tuple[PodSpec, PodSpec, int]:
        """The head's and a worker's spec with their GPUs, and the number of workers."""
        base = runtime.worker_spec
        if not base or not (container := base.container(_WORKER)):
            raise _Refused(f"its runtime has no `workerSpec` with a container {_WORKER}")
        container = merged(container, replace(own.containers[0], name="")) if own.containers else container
        pipeline = own.pipeline_parallel_size or base.pipeline_parallel_size
        tensor = own.tensor_parallel_size or base.tensor_parallel_size
        backend = runtime.metadata.annotations.get("multinode/executor-backend", "")
        if not 1 <= min(pipeline, tensor) <= pipeline * tensor < 2**31:
            raise _Refused("its parallel sizes are out of range")
        if not (layout := multi_node.layout(head.containers[0], container, pipeline, tensor, backend)):
            raise _Refused(f"its head and workers request fewer than the {pipeline * tensor} GPUs that it needs")
        annotations = self._annotations(runtime, self.spec.predictor)
        first = multi_node.with_gpus(head.containers[0], layout.head_gpus, annotations)
        worker = base.pod_spec(own, [multi_node.with_gpus(container, layout.worker_gpus, annotations)])
        return replace(head, containers=(first, *head.containers[1:])), worker, layout.workers

    def _annotations(self, base: RuntimePod, component: Component) -> Mapping[str, str]:
        all_ = base.metadata.annotations | self.metadata.annotations | component.metadata.annotations
        return {key: value for key, value in all_.items() if key != LAST_APPLIED}

    def _pod_set(
        self, name: str, stem: str, count: int, spec: PodSpec, base: RuntimePod, component: Component, lookup: Lookup
    ) -> PodSet:
        selector = {"component": "predictor" if name == "worker" else name}
        labels = base.metadata.labels | self.metadata.labels | component.metadata.labels | self.pod_labels | selector
        annotations = self._annotations(base, component)
        if self.mode == "Standard" or self._needs_standard(spec):
            labels["app"] = f"isvc.{stem}"
        else:
            labels |= {"app": f"{stem}-00001", "serving.knative.dev/service": stem}
            spec = with_containers(spec, webhook.QUEUE_PROXY)
        if component.has_agent and not any(each.name == webhook.AGENT.name for each in spec.containers):
            spec = with_containers(spec, webhook.AGENT)
        wanted, downloaders = component.storage_container_name, lookup.list(webhook.ClusterStorageContainer)
        spec = webhook.with_models(spec, component.model_sources, [x for x in downloaders if wanted in ("", x.name)])
        spec = webhook.with_accelerator(spec, annotations)
        template = PodTemplate(ObjectMeta(labels=labels, annotations=dict(annotations)), spec)
        selector = {"app": labels["app"]} if component.worker_spec else selector
        return PodSet(name, template, max(0, count), lambda index: Replica(f"{stem}-{index}"), selector)


def _served(predictor: Component, model: Model, runtime: RuntimeSpec) -> list[Container]:
    """The runtime's containers with the model laid over the first, and then the predictor's own."""
    if not (first := runtime.container(CONTAINER)):
        raise _Refused(f"its runtime has no container {CONTAINER}")
    others = [each for each in runtime.containers if each.name != CONTAINER]
    for own in predictor.containers:
        if own.name == _TRANSFORMER and (base := runtime.container(_TRANSFORMER)) in others:
            others[others.index(base)] = merged(base, own)
        else:
            others.append(own)
    return [merged(first, model), *others]
