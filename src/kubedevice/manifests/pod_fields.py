"""Spots unknown fields in pods, workloads and nodes. These are modelled only in part, so decoding lets them pass."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from kubedevice.model.problems import FieldPath, Problem, did_you_mean, unknown_field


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


_PLACEMENT = "affinity containers initContainers nodeName nodeSelector resourceClaims schedulingGates tolerations"
_IN_RESOURCES = "claims limits requests"

_CONTAINER = _Fields(
    "env image name ports resources restartPolicy",
    """args command envFrom imagePullPolicy lifecycle livenessProbe readinessProbe resizePolicy
    restartPolicyRules securityContext startupProbe stdin stdinOnce terminationMessagePath terminationMessagePolicy
    tty volumeDevices volumeMounts workingDir""",
    below={"env": _Fields("name value valueFrom")},
    elsewhere=_belong('under "resources"', _IN_RESOURCES) | _belong("in the pod's spec", _PLACEMENT),
)
_NODE_AFFINITY = _Fields(
    "requiredDuringSchedulingIgnoredDuringExecution preferredDuringSchedulingIgnoredDuringExecution",
    elsewhere=_belong('under "requiredDuringSchedulingIgnoredDuringExecution"', "nodeSelectorTerms"),
)
_POD_SPEC = _Fields(
    f"""{_PLACEMENT} overhead resources hostNetwork preemptionPolicy priority priorityClassName runtimeClassName
    schedulerName topologySpreadConstraints volumes""",
    """activeDeadlineSeconds automountServiceAccountToken dnsConfig dnsPolicy enableServiceLinks ephemeralContainers
    evictionResponders hostAliases hostIPC hostPID hostUsers hostname hostnameOverride imagePullSecrets os
    readinessGates restartPolicy schedulingGroup securityContext serviceAccount serviceAccountName
    setHostnameAsFQDN shareProcessNamespace subdomain terminationGracePeriodSeconds workloadRef""",
    below={
        "containers": _CONTAINER,
        "initContainers": _CONTAINER,
        "affinity": _Fields("podAffinity podAntiAffinity", below={"nodeAffinity": _NODE_AFFINITY}),
    },
    elsewhere=_belong('under a container\'s "resources"', _IN_RESOURCES) | _belong('under "affinity"', "nodeAffinity"),
)


def _with_spec(spec: _Fields) -> _Fields:
    return _Fields("metadata spec", below={"spec": spec})


def _workload_spec(read: str, others: str) -> _Fields:
    elsewhere = _belong('under "template.spec"', _PLACEMENT)
    return _Fields(f"{read} template", f"{others} selector", {"template": _with_spec(_POD_SPEC)}, elsewhere)


_JOB_SPEC = _workload_spec(
    "completions parallelism suspend",
    """activeDeadlineSeconds backoffLimit backoffLimitPerIndex completionMode managedBy manualSelector
    maxFailedIndexes podFailurePolicy podReplacementPolicy scheduling successPolicy ttlSecondsAfterFinished""",
)
_NODE_STATUS = _Fields(
    "allocatable capacity",
    """addresses conditions config daemonEndpoints declaredFeatures features images nodeInfo phase runtimeHandlers
    volumesAttached volumesInUse""",
)
_KINDS = {
    "Pod": {"spec": _POD_SPEC},
    "Node": {
        "spec": _Fields(
            "taints unschedulable",
            "configSource externalID podCIDR podCIDRs providerID",
            elsewhere=_belong('under "status"', _NODE_STATUS.read),
        ),
        "status": _NODE_STATUS,
    },
    "Deployment": {
        "spec": _workload_spec(
            "replicas", "minReadySeconds paused progressDeadlineSeconds revisionHistoryLimit strategy"
        )
    },
    "ReplicaSet": {"spec": _workload_spec("replicas", "minReadySeconds")},
    "StatefulSet": {
        "spec": _workload_spec(
            "replicas",
            """minReadySeconds ordinals persistentVolumeClaimRetentionPolicy podManagementPolicy revisionHistoryLimit
            serviceName updateStrategy volumeClaimTemplates""",
        )
    },
    "DaemonSet": {"spec": _workload_spec("", "minReadySeconds revisionHistoryLimit updateStrategy")},
    "Job": {"spec": _JOB_SPEC},
    "CronJob": {
        "spec": _Fields(
            "jobTemplate suspend",
            """concurrencyPolicy failedJobsHistoryLimit schedule startingDeadlineSeconds successfulJobsHistoryLimit
            timeZone""",
            below={"jobTemplate": _with_spec(_JOB_SPEC)},
            elsewhere=_belong('under "jobTemplate.spec"', "completions parallelism template"),
        )
    },
}


def unknown_pod_fields(raw: dict[str, Any]) -> list[UnknownField]:
    """Finds the unknown fields that decoding the object does not report."""
    parts = _KINDS.get(raw["kind"], {})
    return [each for name, fields in parts.items() for each in _unknown(raw.get(name), fields, (name,))]


def _unknown(value: Any, fields: _Fields, path: FieldPath) -> Iterator[UnknownField]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unknown(item, fields, (*path, index))
    elif isinstance(value, dict):
        for name, item in value.items():
            if name in fields.below:
                yield from _unknown(item, fields.below[name], (*path, name))
            elif name not in fields.known:
                place = fields.elsewhere.get(name)
                hint = f"; it belongs {place}" if place else did_you_mean(name, fields.read.split())
                yield UnknownField(unknown_field((*path, name), hint), is_mistake=bool(hint))
