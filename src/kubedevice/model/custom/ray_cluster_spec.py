"""The spec that a RayCluster, a RayJob and a RayService share: a head and groups of workers."""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec import field
from msgspec.structs import replace

from kubedevice.model import names
from kubedevice.model.core import Container, PodSpec, Resources
from kubedevice.model.counts import Count, capped
from kubedevice.model.custom.additions import resources, with_containers, with_init_container, with_port
from kubedevice.model.custom.fingerprint import fingerprint
from kubedevice.model.custom_kinds import CustomStruct
from kubedevice.model.meta import OwnerReference, PartialStruct
from kubedevice.model.pod_sets import PodSet, Replica
from kubedevice.model.pod_template import PodTemplate
from kubedevice.model.problems import FieldPath
from kubedevice.model.security import SecurityContext

CLUSTER, GROUP, NODE_TYPE = "ray.io/cluster", "ray.io/group", "ray.io/node-type"
REPLICA_INDEX, HOST_INDEX = "ray.io/worker-group-replica-index", "ray.io/replica-host-index"
_AUTOSCALER_V2 = "RAY_ENABLE_AUTOSCALER_V2"
_SCALING = ("replicas", "minReplicas", "maxReplicas", "scaleStrategy", "numOfHosts", "suspend")


class Group(CustomStruct, frozen=True):
    """What the head's group and the workers' have in common."""

    template: PodTemplate
    labels: dict[str, str] = {}
    resources: dict[str, int | str] = {}
    start_param_names: tuple[str, ...] = ()
    """The keys of `rayStartParams`, whose values can hold a password."""
    unread = "rayStartParams"


class HeadGroup(Group, frozen=True):
    unread = "enableIngress headService ingressOptions serviceType"


class WorkerGroup(Group, frozen=True, kw_only=True):
    group_name: str
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int = 2**31 - 1
    num_of_hosts: int = 1
    suspend: bool = False
    idle_timeout_seconds: int | None = None
    priority: int = 0
    unread = "scaleStrategy"

    @property
    def pod_count(self) -> int:
        replicas = max(self.min_replicas, min(self.replicas, self.max_replicas), 0)
        return 0 if self.suspend else replicas * max(0, self.num_of_hosts)

    def count(self, path: FieldPath) -> Count:
        """`numOfHosts` is the shape of a slice of accelerators, and stays."""
        fields = {(*path, "replicas"): self.replicas, (*path, "minReplicas"): self.min_replicas}
        return Count(self.pod_count // max(1, self.num_of_hosts), lambda number: capped(number, fields))


class AutoscalerOptions(CustomStruct, frozen=True):
    version: str = ""
    image: str = ""
    resources: Resources | None = None
    security_context: SecurityContext = SecurityContext()
    unread = "args command env envFrom idleTimeoutSeconds imagePullPolicy upscalingMode volumeMounts"


class FaultTolerance(CustomStruct, frozen=True):
    backend: str = ""
    unread = "externalStorageNamespace redisAddress redisPassword redisUsername storage"


class AuthOptions(CustomStruct, frozen=True):
    mode: str = ""
    enable_k8s_token_auth: bool = field(default=False, name="enableK8sTokenAuth")
    unread = "secretName"


class Present(PartialStruct, frozen=True):
    """Options of which we ask only whether they are there."""


class UpgradeStrategy(CustomStruct, frozen=True):
    unread = "type"


class RayClusterSpec(CustomStruct, frozen=True):
    head_group_spec: HeadGroup
    worker_group_specs: tuple[WorkerGroup, ...] = ()
    suspend: bool = False
    managed_by: str = ""
    ray_version: str = ""
    enable_in_tree_autoscaling: bool = False
    autoscaler_options: AutoscalerOptions = AutoscalerOptions()
    gcs_fault_tolerance_options: FaultTolerance | None = None
    auth_options: AuthOptions = AuthOptions()
    upgrade_strategy: UpgradeStrategy | None = None
    history_server_options: Present | None = None
    network_policy: Present | None = None
    tls_options: Present | None = None
    fingerprint: PodTemplate = PodTemplate()
    """Of all but the templates and the numbers of workers."""
    unread = "headServiceAnnotations"

    @property
    def head_image(self) -> str:
        return next((each.image for each in self.head_group_spec.template.spec.containers), "")

    def pod_sets(self, cluster: str, serves: bool = False) -> Iterator[PodSet]:
        """`cluster` is the name of the RayCluster, and `serves` says that a RayService made it."""
        owner = OwnerReference("ray.io/v1", "RayCluster", cluster, controller=True)
        group = self.head_group_spec
        labels = _labels(cluster, "head", "headgroup", group) | ({"ray.io/serve": "false"} if serves else {})
        head, selector = Replica(f"{cluster[:50]}-head", labels, owner=owner), {NODE_TYPE: "head"}
        yield PodSet("head", replace(group.template, spec=self._head()), 1, lambda _: head, selector, (NODE_TYPE,))
        for workers in self.worker_group_specs:
            yield _workers(workers, owner, {"ray.io/serve": "true"} if serves else {})

    def _head(self) -> PodSpec:
        spec, options = _with_metrics_port(self.head_group_spec.template.spec), self.autoscaler_options
        if not self.enable_in_tree_autoscaling:
            return spec
        autoscaler = Container(
            "autoscaler",
            options.image or self.head_image,
            resources=options.resources or resources("500m", "512Mi"),
            security_context=options.security_context,
        )
        return with_containers(spec, autoscaler)

    @property
    def doubt(self) -> str:
        gated = {
            "historyServerOptions": self.history_server_options,
            "networkPolicy": self.network_policy,
            "tlsOptions": self.tls_options,
            "backend: rocksdb": (self.gcs_fault_tolerance_options or FaultTolerance()).backend == "rocksdb",
        }
        used = [name for name, value in gated.items() if value]
        return f"`{used[0]}` needs an alpha feature gate of KubeRay, which we do not model" if used else ""

    def refusals(self, annotations: Mapping[str, str]) -> Iterator[str]:
        """What KubeRay finds wrong once the API server has stored the object."""
        head = self.head_group_spec
        for name, group in [("headgroup", head), *((each.group_name, each) for each in self.worker_group_specs)]:
            yield from (f'the group "{name}" {each}' for each in self._group_refusals(group))
        env, tolerance = self._head_env(), self.gcs_fault_tolerance_options
        if tolerance and annotations.get("ray.io/ft-enabled"):
            yield "it has both the annotation ray.io/ft-enabled and `gcsFaultToleranceOptions`"
        if tolerance and (
            {"REDIS_PASSWORD", "RAY_REDIS_ADDRESS"} & env.keys() or "redis-password" in head.start_param_names
        ):
            yield "the address and password of Redis belong in `gcsFaultToleranceOptions`, not on the head"
        if not tolerance and "RAY_REDIS_ADDRESS" in env and annotations.get("ray.io/ft-enabled", "").lower() != "true":
            yield "the head has RAY_REDIS_ADDRESS without `gcsFaultToleranceOptions`"
        if "REDIS_USERNAME" in env or "redis-username" in head.start_param_names:
            yield "the user name for Redis belongs in `gcsFaultToleranceOptions`, not on the head"
        if not self.enable_in_tree_autoscaling and env.get(_AUTOSCALER_V2) in ("1", "true"):
            yield f"the head has {_AUTOSCALER_V2} without `enableInTreeAutoscaling`"
        if self.enable_in_tree_autoscaling and self.autoscaler_options.version and _AUTOSCALER_V2 in env:
            yield f"it has both `autoscalerOptions.version` and {_AUTOSCALER_V2}"
        auth = self.auth_options
        if auth.enable_k8s_token_auth and (auth.mode != "token" or not self._is_at_least(2, 55)):
            yield "`enableK8sTokenAuth` needs the mode `token` and a `rayVersion` of 2.55 or later"
        if auth.mode == "token" and not self._is_at_least(2, 52):
            yield "token authentication needs a `rayVersion` of 2.52 or later"

    def _group_refusals(self, group: Group) -> Iterator[str]:
        scales, params = self.enable_in_tree_autoscaling, set(group.start_param_names)
        is_v2 = self.autoscaler_options.version == "v2"
        if not group.template.spec.containers:
            yield "has no container"
        if group.resources and params & {"num-cpus", "num-gpus", "memory", "resources"}:
            yield "has resources both in `resources` and in `rayStartParams`"
        if "labels" in params:
            yield "has its labels in `rayStartParams`, and not in `labels`"
        if any(names.label_key(key) or names.label_value(value) for key, value in group.labels.items()):
            yield "has a label that is not valid"
        if scales and is_v2 and group.template.spec.restart_policy not in ("", "Never"):
            yield "needs the `restartPolicy` Never with version 2 of the autoscaler"
        if not isinstance(group, WorkerGroup):
            return
        if not 0 <= group.min_replicas <= group.max_replicas:
            yield "needs `minReplicas` between 0 and `maxReplicas`"
        if scales and group.suspend:
            yield "cannot be suspended while the autoscaler is on"
        # A dump hides the environment.
        is_v2 |= self._head_env().get(_AUTOSCALER_V2) in ("1", "true") or bool(self.fingerprint.metadata.annotations)
        if (group.idle_timeout_seconds is not None or group.priority) and not is_v2:
            yield "needs version 2 of the autoscaler for `idleTimeoutSeconds` or `priority`"
        if group.priority and not self._is_at_least(2, 56):
            yield "needs a `rayVersion` of 2.56 or later for `priority`"

    def _head_env(self) -> dict[str, str]:
        return {x.name: x.value for each in self.head_group_spec.template.spec.containers[:1] for x in each.env}

    def _is_at_least(self, *ray_version: int) -> bool:
        found = re.match(r"v?(\d{1,9})\.(\d{1,9})", self.ray_version)
        return bool(found and tuple(map(int, found.groups())) >= ray_version)


def as_read(spec: Any) -> Any:
    """The unchecked JSON of a cluster's spec, with the fields that stand for those that can hold secrets."""
    if not isinstance(spec, dict) or "fingerprint" in spec:
        return spec

    def named(group: Any) -> Any:
        params = group.get("rayStartParams") if isinstance(group, dict) else None
        return group | {"startParamNames": [str(x) for x in params if params[x]]} if isinstance(params, dict) else group

    read = spec | {"fingerprint": fingerprint(spec, without=("template", *_SCALING))}
    if "headGroupSpec" in spec:
        read["headGroupSpec"] = named(spec["headGroupSpec"])
    if isinstance(workers := spec.get("workerGroupSpecs"), list):
        read["workerGroupSpecs"] = list(map(named, workers))
    return read


def _labels(cluster: str, node_type: str, name: str, group: Group) -> dict[str, str]:
    defaults = {
        "ray.io/is-ray-node": "yes",
        "ray.io/identifier": f"{cluster}-{node_type}",
        "app.kubernetes.io/name": "kuberay",
        "app.kubernetes.io/created-by": "kuberay-operator",
    }
    fixed = {CLUSTER: cluster, NODE_TYPE: node_type, GROUP: name}
    return defaults | group.template.metadata.labels | group.labels | fixed


def _workers(group: WorkerGroup, owner: OwnerReference, more_labels: dict[str, str]) -> PodSet:
    spec, name = _with_metrics_port(group.template.spec), group.group_name
    for ray in spec.containers[:1]:
        needs, context = resources("200m", "256Mi"), ray.security_context
        spec = with_init_container(
            spec, Container("wait-gcs-ready", ray.image, resources=needs, security_context=context)
        )
    shared, stem = _labels(owner.name, "worker", name, group) | more_labels, f"{owner.name}-{name}"[:50].lower()

    def replica(number: int) -> Replica:
        index, host = divmod(number, group.num_of_hosts)
        labels = shared | {REPLICA_INDEX: str(index)}
        if group.num_of_hosts > 1:
            labels |= {HOST_INDEX: str(host), "ray.io/worker-group-replica-name": f"{name}-{index}"}
        return Replica(f"{stem}-worker-{number}", labels, owner=owner)

    template, selector = replace(group.template, spec=spec), {NODE_TYPE: "worker", GROUP: name}
    return PodSet(name, template, group.pod_count, replica, selector, (REPLICA_INDEX, HOST_INDEX))


def _with_metrics_port(spec: PodSpec) -> PodSpec:
    if not spec.containers or any(each.name == "metrics" for each in spec.containers[0].ports):
        return spec
    return replace(spec, containers=(with_port(spec.containers[0], "metrics", 8080), *spec.containers[1:]))
