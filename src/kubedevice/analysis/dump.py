"""The file that `kubedevice dump` prints: a List of a ClusterDump and then the cluster's objects.

It is fit to attach to a report because it is made of the typed objects, which have only the fields that we read, and
because those of them that can hold anything at all are replaced or left out here.
"""

import hashlib
import hmac
from collections.abc import Iterator, Sequence
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from kubedevice.analysis.listing import Listing, Scope
from kubedevice.analysis.stuck.redaction import with_safe_messages
from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.manifests.loader import DUMP_KIND, Manifests, service_account_names
from kubedevice.model import names
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.codec import check_json, content_key, encode, to_json
from kubedevice.model.core import Container, EnvVar, Pod, PodSpec, ServiceAccount
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.meta import Json, Object, ObjectMeta, PartialStruct
from kubedevice.model.pod_template import TEMPLATE_DIGEST, PodTemplate
from kubedevice.model.policy import Service
from kubedevice.model.problems import ErrorType, InputError, Problem, quoted
from kubedevice.model.releases import release_of
from kubedevice.model.security import APPARMOR_ANNOTATION, SECCOMP_ANNOTATIONS
from kubedevice.model.validation import rules
from kubedevice.model.workloads import JobTemplate, Workload, WorkloadSpec
from kubedevice.simulation.rollout.deployment import DELETION_COST
from kubedevice.simulation.rollout.edits import ENV_DIGEST, RESTARTED_AT, template_digest
from kubedevice.simulation.rollout.merging import APPLIED_FIELDS, last_applied_fields

API_VERSION = "kubedevice.io/v1"

# Tools copy whole manifests and command lines into annotations, so only those that we read are kept.
_ANNOTATION_PREFIXES = (
    "kubedevice.io/",
    "resource.kubernetes.io/",
    "pv.kubernetes.io/",
    "volume.kubernetes.io/",
    "volume.beta.kubernetes.io/",
    "storageclass.kubernetes.io/",
    "storageclass.beta.kubernetes.io/",
    "storage.alpha.kubernetes.io/",
    "kubernetes.io/limit-ranger",
    "scheduler.alpha.kubernetes.io/",
    "batch.kubernetes.io/job-index-failure-count",
    "huawei.com/Ascend",
    "huawei.com/npu",
    "baseDeviceInfos",
    "alpha.jobset.sigs.k8s.io/",
    "leaderworkerset.sigs.k8s.io/",
    "kueue.x-k8s.io/",
    "scheduling.k8s.io/",
    "scheduling.volcano.sh/",
    "volcano.sh/",
    "kai.scheduler/",
    "pod-group-name",
    "gpu-fraction",
    "gpu-memory",
    "ray.io/ft-enabled",
    "multinode/executor-backend",
    *(
        f"serving.kserve.io/{x}"
        for x in ("autoscalerClass", "deploymentMode", "gke-accelerator", "gpu-resource", "stop")
    ),
    DELETION_COST,
    RESTARTED_AT,
    APPARMOR_ANNOTATION,
    *SECCOMP_ANNOTATIONS,
)


class ClusterDump(PartialStruct, frozen=True):
    """The first item of a dump. A later release may add fields without a new version."""

    namespace: str
    listed: tuple[Scope, ...]
    forbidden: tuple[Scope, ...] = ()
    server_version: str = ""
    salt: str = ""
    """The key of the digests that stand for the containers' environments."""
    failed: tuple[Scope, ...] = ()


def dump_items(listing: Listing, salt: str) -> Iterator[Json]:
    """The items of the List."""
    listed, forbidden = (tuple(dict.fromkeys(each)) for each in (listing.listed, listing.forbidden))
    header = ClusterDump(listing.namespace, listed, forbidden, listing.server_version, salt, tuple(listing.failed))
    yield {"apiVersion": API_VERSION, "kind": DUMP_KIND, **to_json(header)}
    release = release_of(listing.server_version)
    for obj in with_safe_messages(listing.objects):
        # Only the alpha version has the fields of a claim that a driver's controller allocates.
        is_alpha = release and release.has_classic_dra and isinstance(obj, ResourceClaim | ResourceClaimTemplate)
        yield encode(_redacted(obj, salt), "v1alpha3" if is_alpha else None)
    for namespace, name in listing.service_accounts:
        yield encode(ServiceAccount(ObjectMeta(name, namespace=namespace)))
    yield from listing.config_policies


def _redacted(obj: Object, salt: str) -> Object:
    meta = _metadata(obj.metadata)
    if isinstance(obj, Workload) and (applied := last_applied_fields(obj)) is not None:
        meta = replace(meta, annotations=meta.annotations | {APPLIED_FIELDS: " ".join(applied)})
    obj = replace(obj, metadata=meta)
    match obj:
        case Pod():
            return replace(obj, spec=_pod_spec(obj.spec, salt))
        case Workload():
            return replace(obj, spec=_workload_spec(obj.spec, salt))
        case ResourceClaimTemplate():
            return replace(obj, spec=replace(obj.spec, metadata=_metadata(obj.spec.metadata)))
        case CustomObject():
            return replace(obj, **{name: _within(getattr(obj, name), salt) for name in obj.__struct_fields__})
        case Service():
            return replace(obj, status={})
    return obj


def _within(value: Any, salt: str) -> Any:
    """A part of a custom object, which may have metadata, templates and environments anywhere."""
    match value:
        case ObjectMeta():
            return _metadata(value)
        case PodTemplate():
            return _template(value, salt)
        case (EnvVar(), *_):
            return _environment(value, salt)
        case Struct():
            redacted = replace(value, **{x: _within(getattr(value, x), salt) for x in value.__struct_fields__})
            return value if redacted == value else redacted  # only the default itself is left out, not a copy of it
        case tuple() | list():
            return tuple(_within(each, salt) for each in value)
        case dict():
            return {key: _within(each, salt) for key, each in value.items()}
    return value


def _environment(env: Sequence[EnvVar], salt: str) -> tuple[EnvVar, ...]:
    return (EnvVar(ENV_DIGEST, hmac.new(salt.encode(), content_key(env), hashlib.sha256).hexdigest()[:32]),)


def _metadata(meta: ObjectMeta) -> ObjectMeta:
    kept = {key: value for key, value in meta.annotations.items() if key.startswith(_ANNOTATION_PREFIXES)}
    return replace(meta, annotations=kept, managed_fields=())


def _workload_spec(spec: WorkloadSpec, salt: str) -> WorkloadSpec:
    if job := spec.job_template:
        return replace(spec, job_template=JobTemplate(_metadata(job.metadata), _workload_spec(job.spec, salt)))
    claims = tuple(replace(each, metadata=_metadata(each.metadata)) for each in spec.volume_claim_templates)
    return replace(spec, template=_template(spec.template, salt), volume_claim_templates=claims)


def _template(template: PodTemplate, salt: str) -> PodTemplate:
    """It keeps what a pod keeps. A digest of the whole lets `plan` tell whether a manifest is an edit."""
    meta, spec = _metadata(template.metadata), _pod_spec(template.spec, salt)
    meta = replace(meta, annotations=meta.annotations | {TEMPLATE_DIGEST: template_digest(template, salt)})
    return PodTemplate(meta, spec)


def _pod_spec(spec: PodSpec, salt: str) -> PodSpec:
    def digested(container: Container) -> Container:
        return replace(container, env=_environment(container.env, salt)) if container.env else container

    containers, init = (tuple(map(digested, each)) for each in (spec.containers, spec.init_containers))
    return replace(spec, containers=containers, init_containers=init)


def read_header(manifests: Manifests) -> Listing:
    """What the dump among the input says of itself, without its objects. Raises InputError."""
    (raw, origin), *more = manifests.dumps

    def refusal(where: Origin, message: str) -> InputError:
        return InputError(describe([Finding(where, f"{DUMP_KIND}: {message}")])[0])

    if more:
        raise refusal(more[0][1], f"there is a dump in {origin.file.name} already; give one cluster at a time")
    if origin.path[1:] != ("items", 0):
        raise refusal(origin, "it must be the first item of a List, as `kubedevice dump` prints it")
    if raw["apiVersion"] != API_VERSION:
        raise refusal(origin, f"this release reads {API_VERSION}, not {quoted(raw['apiVersion'])}; upgrade kubedevice")
    header, found = check_json(ClusterDump, raw)
    problems: list[Problem] = [each for each in found if each.reason is not ErrorType.UNKNOWN_FIELD]
    if header is None or (problems := list(rules.name(("namespace",), header.namespace, names.dns_label))):
        raise refusal(origin.at(*problems[0].path), str(problems[0]))
    return Listing(
        header.namespace, header.server_version, [], list(header.listed), list(header.forbidden), list(header.failed)
    )


def take_objects(manifests: Manifests, listing: Listing) -> None:
    """Moves the dump's objects from the input to the listing."""
    dumped = [each for each in manifests.credentials if manifests.is_dumped(each[1])]
    listing.service_accounts = service_account_names(dumped, listing.namespace)
    manifests.credentials = [each for each in manifests.credentials if not manifests.is_dumped(each[1])]
    # Those of the other files replace the dump's, whichever comes first.
    manifests.admission.sort(key=lambda each: not manifests.is_dumped(each[1]))
    listing.objects = [each.object for each in manifests.items if manifests.is_dumped(each.origin)]
    manifests.items = [each for each in manifests.items if not manifests.is_dumped(each.origin)]
