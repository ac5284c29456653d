"""Spots unknown fields in the kinds that are modelled only in part, where decoding lets them pass."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from msgspec import UNSET, Raw, defstruct, json

from kubedevice.model.problems import FieldPath, Problem, did_you_mean, unknown_field
from kubedevice.model.validation.written import PERSISTENT_SOURCES, VOLUME_SOURCES


class UnknownField(NamedTuple):
    """A field that its object does not have."""

    problem: Problem
    is_mistake: bool
    """It looks like a field that we read, so ignoring it would change the result. Others may simply be new."""


@dataclass(frozen=True)
class _Fields:
    """The fields of one type up to Kubernetes 1.37, as names separated by spaces."""

    read: str
    others: str = ""
    below: Mapping[str, "_Fields"] = field(default_factory=dict)
    elsewhere: Mapping[str, str] = field(default_factory=dict)
    """Fields that a slip in indentation brings here, and where they belong."""
    known: frozenset[str] = field(init=False)

    def __post_init__(self) -> None:
        object.__setattr__(self, "known", frozenset([*self.read.split(), *self.others.split(), *self.below]))


def _belong(place: str, names: str) -> dict[str, str]:
    return dict.fromkeys(names.split(), place)


_PLACEMENT = """affinity containers hostNetwork initContainers nodeName nodeSelector overhead preemptionPolicy priority
    priorityClassName resourceClaims runtimeClassName schedulerName schedulingGates serviceAccountName tolerations
    topologySpreadConstraints volumes"""
_IN_RESOURCES = "claims limits requests"
_IN_METADATA = _belong('under "metadata"', "annotations finalizers labels namespace")
_REQUIRED, _PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))

_SECURITY = "appArmorProfile runAsNonRoot runAsUser seLinuxOptions seccompProfile windowsOptions"
_CONTAINER_SECURITY = "allowPrivilegeEscalation capabilities privileged procMount"
_CONTAINER = _Fields(
    "env image imagePullPolicy name ports resources restartPolicy",
    """args command envFrom lifecycle livenessProbe readinessProbe resizePolicy
    restartPolicyRules startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy
    tty volumeDevices volumeMounts workingDir""",
    below={
        "env": _Fields("name value valueFrom"),
        "securityContext": _Fields(f"{_SECURITY} {_CONTAINER_SECURITY}", "readOnlyRootFilesystem runAsGroup"),
    },
    elsewhere=_belong('under "resources"', _IN_RESOURCES)
    | _belong('under "ports"', "containerPort hostPort")
    | _belong('under "securityContext"', f"{_SECURITY} {_CONTAINER_SECURITY}")
    | _belong("in the pod's spec", _PLACEMENT),
)
_POD_SECURITY = _Fields(
    f"{_SECURITY} sysctls",
    "fsGroup fsGroupChangePolicy runAsGroup seLinuxChangePolicy supplementalGroups supplementalGroupsPolicy",
    elsewhere=_belong('in a container\'s "securityContext"', _CONTAINER_SECURITY),
)
_NODE_AFFINITY = _Fields(
    f"{_REQUIRED} {_PREFERRED}",
    elsewhere=_belong(f'under "{_REQUIRED}"', "matchExpressions nodeSelectorTerms")
    | _belong('under "affinity"', "podAffinity podAntiAffinity")
    | _belong("in the pod's spec", _PLACEMENT),
)
_IN_CLAIM = "accessModes selector storageClassName volumeAttributesClassName volumeMode volumeName"
_VOLUME_CLAIM = _Fields(
    _IN_CLAIM,
    "dataSource dataSourceRef",
    below={"resources": _Fields("limits requests")},
    elsewhere=_belong('under "resources"', "limits requests") | _belong('under "resources.requests"', "storage"),
)
_CLAIM_TEMPLATE = _Fields(
    "metadata",
    "apiVersion kind status",
    below={"spec": _VOLUME_CLAIM},
    elsewhere=_belong('under "spec"', f"{_IN_CLAIM} resources"),
)
_DISKS = {
    "awsElasticBlockStore": _Fields("readOnly volumeID", "fsType partition"),
    "azureDisk": _Fields("diskURI readOnly", "cachingMode diskName fsType kind"),
    "azureFile": _Fields("readOnly shareName", "secretName secretNamespace"),
    "cinder": _Fields("readOnly volumeID", "fsType secretRef"),
    "gcePersistentDisk": _Fields("pdName readOnly", "fsType partition"),
    "iscsi": _Fields(
        "iqn readOnly",
        "chapAuthDiscovery chapAuthSession fsType initiatorName iscsiInterface lun portals secretRef targetPortal",
    ),
    "portworxVolume": _Fields("readOnly volumeID", "fsType"),
    "rbd": _Fields("image monitors pool readOnly", "fsType keyring secretRef user"),
    "vsphereVolume": _Fields("volumePath", "fsType storagePolicyID storagePolicyName"),
}
_CSI = _Fields(
    "driver volumeHandle",
    """controllerExpandSecretRef controllerPublishSecretRef fsType nodeExpandSecretRef nodePublishSecretRef
    nodeStageSecretRef readOnly volumeAttributes""",
)
_VOLUME = _Fields(
    f"name {VOLUME_SOURCES}",
    below={
        **_DISKS,
        "persistentVolumeClaim": _Fields("claimName readOnly"),
        "ephemeral": _Fields("", below={"volumeClaimTemplate": _CLAIM_TEMPLATE}),
    },
    elsewhere=_belong('under "persistentVolumeClaim"', "claimName")
    | _belong('under "ephemeral"', "volumeClaimTemplate")
    | _belong("in the pod's spec", _PLACEMENT),
)
_POD_SPEC = _Fields(
    f"{_PLACEMENT} activeDeadlineSeconds hostIPC hostPID resources restartPolicy",
    """automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
    evictionResponders hostAliases hostUsers hostname hostnameOverride imagePullSecrets
    readinessGates schedulingGroup serviceAccount
    setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds workloadRef""",
    below={
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "affinity": _Fields("podAffinity podAntiAffinity", below={"nodeAffinity": _NODE_AFFINITY}),
        "os": _Fields("name"),
        "securityContext": _POD_SECURITY,
        "volumes": _VOLUME,
    },
    elsewhere=_belong('under a container\'s "resources"', _IN_RESOURCES)
    | _belong("in a container", "args command env image ports volumeMounts")
    | _belong('under "affinity"', "nodeAffinity podAffinity podAntiAffinity")
    | _belong("in the workload's spec", "completions parallelism replicas selector strategy volumeClaimTemplates")
    | _IN_METADATA,
)


def _with_spec(spec: _Fields) -> _Fields:
    return _Fields("metadata spec", below={"spec": spec}, elsewhere=_belong('under "spec"', spec.read) | _IN_METADATA)


def _workload_spec(read: str, others: str, **below: _Fields) -> _Fields:
    elsewhere = (
        _belong('under "template.spec"', f"{_PLACEMENT} resources restartPolicy")
        | _belong("in a Job", "completionMode completions parallelism suspend")
        | _belong("in a Deployment, ReplicaSet or StatefulSet", "replicas")
        | _belong("in a Deployment", "paused strategy")
        | _belong("in a StatefulSet or DaemonSet", "updateStrategy")
        | _belong("in a StatefulSet", "ordinals podManagementPolicy volumeClaimTemplates")
        | _belong('under "selector"', "matchLabels")
        | _belong("in the strategy", "maxSurge maxUnavailable partition rollingUpdate")
        | _IN_METADATA
    )
    return _Fields(f"{read} selector template", others, {"template": _with_spec(_POD_SPEC), **below}, elsewhere)


def _strategy(amounts: str) -> _Fields:
    of_others = _belong("in the strategy of another kind of workload", "maxSurge partition")
    rolling = _Fields(amounts, elsewhere=of_others)
    return _Fields("type", below={"rollingUpdate": rolling}, elsewhere=_belong('under "rollingUpdate"', amounts))


def _kind(**parts: _Fields) -> _Fields:
    """Decoding reports the unknown fields at the top of such a kind."""
    return _Fields("apiVersion kind metadata spec status", below=parts)


_JOB_SPEC = _workload_spec(
    "completionMode completions manualSelector parallelism suspend",
    """activeDeadlineSeconds backoffLimit backoffLimitPerIndex managedBy
    maxFailedIndexes podFailurePolicy podReplacementPolicy scheduling successPolicy ttlSecondsAfterFinished""",
)
_NODE_STATUS = _Fields(
    "allocatable capacity",
    """addresses conditions config daemonEndpoints declaredFeatures features images nodeInfo phase runtimeHandlers
    volumesAttached volumesInUse""",
)
_NODE_SPEC = _Fields(
    "taints unschedulable",
    "configSource externalID podCIDR podCIDRs providerID",
    elsewhere=_belong('under "status"', _NODE_STATUS.read) | _IN_METADATA,
)
_KINDS = {
    "Pod": _kind(spec=_POD_SPEC),
    "Node": _kind(spec=_NODE_SPEC, status=_NODE_STATUS),
    "Deployment": _kind(
        spec=_workload_spec(
            "paused replicas",
            "minReadySeconds progressDeadlineSeconds revisionHistoryLimit",
            strategy=_strategy("maxSurge maxUnavailable"),
        )
    ),
    "ReplicaSet": _kind(spec=_workload_spec("replicas", "minReadySeconds")),
    "ReplicationController": _kind(spec=_workload_spec("replicas", "minReadySeconds")),
    "PodTemplate": _Fields(
        "apiVersion kind metadata",
        below={"template": _with_spec(_POD_SPEC)},
        elsewhere=_belong('under "template"', "spec"),
    ),
    "StatefulSet": _kind(
        spec=_workload_spec(
            "ordinals podManagementPolicy replicas serviceName",
            "minReadySeconds persistentVolumeClaimRetentionPolicy revisionHistoryLimit",
            updateStrategy=_strategy("maxUnavailable partition"),
            volumeClaimTemplates=_CLAIM_TEMPLATE,
        )
    ),
    "DaemonSet": _kind(
        spec=_workload_spec(
            "", "minReadySeconds revisionHistoryLimit", updateStrategy=_strategy("maxSurge maxUnavailable")
        )
    ),
    "Job": _kind(spec=_JOB_SPEC),
    "CronJob": _kind(
        spec=_Fields(
            "jobTemplate suspend",
            """concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds successfulJobsHistoryLimit
            timeZone""",
            below={"jobTemplate": _with_spec(_JOB_SPEC)},
            elsewhere=_belong('under "jobTemplate.spec"', "completionMode completions parallelism template")
            | _belong('under "jobTemplate.spec.template.spec"', f"{_PLACEMENT} restartPolicy"),
        )
    ),
    "PodDisruptionBudget": _kind(
        spec=_Fields(
            "maxUnavailable minAvailable selector",
            "unhealthyPodEvictionPolicy",
            elsewhere=_belong('under "selector"', "matchLabels"),
        )
    ),
    "Service": _kind(
        spec=_Fields(
            "selector",
            """allocateLoadBalancerNodePorts clusterIP clusterIPs externalIPs externalName externalTrafficPolicy
            healthCheckNodePort internalTrafficPolicy ipFamilies ipFamilyPolicy loadBalancerClass loadBalancerIP
            loadBalancerSourceRanges ports publishNotReadyAddresses sessionAffinity sessionAffinityConfig
            trafficDistribution type""",
        )
    ),
    "CSIDriver": _kind(
        spec=_Fields(
            "storageCapacity",
            """attachRequired fsGroupPolicy nodeAllocatableUpdatePeriodSeconds podInfoOnMount requiresRepublish
            seLinuxMount serviceAccountTokenInSecrets tokenRequests volumeLifecycleModes""",
        )
    ),
    "VolumeAttachment": _kind(
        spec=_Fields("attacher nodeName", below={"source": _Fields("persistentVolumeName", "inlineVolumeSpec")})
    ),
    "PersistentVolumeClaim": _kind(spec=_VOLUME_CLAIM),
    "PersistentVolume": _kind(
        spec=_Fields(
            f"""accessModes capacity claimRef nodeAffinity storageClassName volumeAttributesClassName volumeMode
            {PERSISTENT_SOURCES}""",
            "mountOptions persistentVolumeReclaimPolicy",
            below={**_DISKS, "csi": _CSI},
        )
    ),
    "StorageClass": _Fields(
        "allowedTopologies apiVersion kind metadata provisioner volumeBindingMode",
        "allowVolumeExpansion mountOptions parameters reclaimPolicy",
        elsewhere=_belong("in other kinds; a StorageClass has its fields at the top", "spec"),
    ),
    "CSINode": _kind(
        spec=_Fields(
            "", below={"drivers": _Fields("name nodeID topologyKeys", below={"allocatable": _Fields("count")})}
        )
    ),
}


def _names(fields: _Fields) -> frozenset[str]:
    return fields.known.union(*map(_names, fields.below.values()))


_ALL_NAMES = frozenset[str]().union(*map(_names, _KINDS.values()))


def unknown_pod_fields(raw: dict[str, Any]) -> list[UnknownField]:
    """Finds the unknown fields of an object. Decoding reports those of the parts that are modelled in full."""
    found: list[UnknownField] = []
    if fields := _KINDS.get(raw["kind"]):
        _collect(raw, fields, (), found)
    return found


def unknown_in_pod_spec(spec: dict[str, Any], path: FieldPath) -> list[UnknownField]:
    """As `unknown_pod_fields`, for a pod's spec that stands anywhere."""
    found: list[UnknownField] = []
    _collect(spec, _POD_SPEC, path, found)
    return found


@lru_cache(maxsize=8)
def pod_spec_decoder(also: frozenset[tuple[str, ...]]) -> Callable[[Raw], Any]:
    """A decoder that takes a pod's spec apart, and raises DecodeError at an unknown field whose path is not in `also`.

    The result has the fields under their JSON names, as text unless their own fields are checked.
    """
    return json.Decoder(_struct(_POD_SPEC, also)).decode


def _struct(fields: _Fields, also: frozenset[tuple[str, ...]]) -> Any:
    types: dict[str, Any] = dict.fromkeys(fields.known.union(path[0] for path in also if len(path) == 1), Raw)
    for name, below in fields.below.items():
        part = _struct(below, frozenset(path[1:] for path in also if path[0] == name and path[1:]))
        types[name] = part | list[part]  # type: ignore[valid-type]
    attributes = {name: name if name in fields.known else f"newer{i}" for i, name in enumerate(sorted(types))}
    return defstruct(
        "Fields",
        [(attribute, types[name], UNSET) for name, attribute in attributes.items()],
        rename={attribute: name for name, attribute in attributes.items()},
        forbid_unknown_fields=True,
        gc=False,
    )


def _collect(value: Any, fields: _Fields, path: FieldPath, found: list[UnknownField]) -> None:
    if isinstance(value, list):
        for index, item in enumerate(value):
            _collect(item, fields, (*path, index), found)
    elif isinstance(value, dict):
        if not fields.known.issuperset(value):
            found += [_unknown((*path, name), name, fields) for name in value if name not in fields.known]
        if fields.below:
            for name in value:
                if name in fields.below and value[name]:
                    _collect(value[name], fields.below[name], (*path, name), found)


def _unknown(path: FieldPath, name: str, fields: _Fields) -> UnknownField:
    place = fields.elsewhere.get(name)
    hint = f"; it belongs {place}" if place else did_you_mean(name, [*fields.read.split(), *fields.below])
    if not hint and name in _ALL_NAMES:
        hint = "; it belongs elsewhere"
    return UnknownField(unknown_field(path, hint), is_mistake=bool(hint))
