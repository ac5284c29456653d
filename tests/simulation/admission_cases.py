"""What the API server makes of the last object of each case. tests/real/test_admission.py holds a real one to it."""

from typing import NamedTuple

from tests.support.manifests import claim, pod, wish
from tests.support.policies import (
    GPU,
    asking,
    container,
    limit_range,
    priority_class,
    quota,
    runtime_class,
    scope,
)
from tests.support.storage import claim as volume_claim


class Case(NamedTuple):
    objects: list
    refusal: str = ""
    """In the server's words. Empty if it is admitted."""
    fix: str = ""
    """Part of one that `why` offers."""


def exceeded(name, requested, used, limited):
    return f"exceeded quota: team, requested: {name}={requested}, used: {name}={used}, limited: {name}={limited}"


def cpu(amount):
    return {"cpu": amount}


HIGH = priority_class("high", 1000)
DEVICES = "gpu.deviceclass.resource.k8s.io/devices"
NO_PODS = exceeded("pods", 1, 0, 0)
SIDECAR = container("side", limits=cpu(1), restartPolicy="Always")
NEAR = {"topologyKey": "zone", "labelSelector": {}, "namespaceSelector": {}}
ACROSS = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [NEAR]}}

CASES = {
    "nothing but the default tolerations": Case([asking(cpu(1))]),
    "a toleration of its own": Case(
        [asking(tolerations=[{"key": "node.kubernetes.io/not-ready", "operator": "Exists"}])]
    ),
    "defaults": Case(
        [
            limit_range(default=cpu(2) | {"memory": "1Gi"}, defaultRequest=cpu(1)),
            asking({"memory": "512Mi"}, initContainers=[container("init", limits=cpu(3))]),
        ]
    ),
    "a maximum is a default": Case([limit_range(max={GPU: 2}), asking()]),
    "a minimum is a default request": Case([limit_range(min=cpu("250m")), asking()]),
    "a request above the default limit": Case(
        [limit_range(default=cpu(1)), asking(cpu(2))],
        'spec.containers[0].resources.requests: Invalid value: "2": must be less than or equal to cpu limit of 1',
        "set the cpu request and limit to 2",
    ),
    "a default request for a device, with no limit": Case(
        [limit_range(min={GPU: 1}), asking()],
        "spec.containers[0].resources.limits: Required value: Limit must be set for non overcommitable resources",
        f"set the {GPU} request and limit to 1",
    ),
    "defaults above the pod's own request": Case(
        [limit_range(defaultRequest=cpu(2)), asking(resources={"requests": cpu(1)})],
        'spec.resources.requests[cpu]: Invalid value: "1": '
        "must be greater than or equal to aggregate container requests of 2",
    ),
    "defaults within the pod's own limit": Case([limit_range(default=cpu(1)), asking(resources={"limits": cpu(2)})]),
    "a default above the pod's own limit": Case(
        [limit_range(default=cpu(3), defaultRequest=cpu(1)), asking(resources={"limits": cpu(2)})],
        'Invalid value: "3": must be less than or equal to pod limits of 2',
    ),
    "above the maximum": Case(
        [limit_range(max={GPU: 2}), asking(limits={GPU: 3})],
        f"maximum {GPU} usage per Container is 2, but limit is 3",
        f"set the {GPU} request and limit to 2",
    ),
    "below the minimum": Case(
        [limit_range(min={"memory": "1Gi"}), asking({"memory": "512Mi"})],
        "minimum memory usage per Container is 1Gi, but request is 512Mi",
        "set the memory request to 1Gi",
    ),
    "two bounds at once": Case(
        [limit_range(min=cpu(1), max={"memory": "1Gi"}), asking(cpu("500m"), {"memory": "2Gi"})],
        "[minimum cpu usage per Container is 1, but request is 500m, "
        "maximum memory usage per Container is 1Gi, but limit is 2Gi]",
        "set the cpu request to 1, and in container main, set the memory request and limit to 1Gi",
    ),
    "a ratio": Case(
        [limit_range(maxLimitRequestRatio=cpu(2)), asking(cpu("300m"), cpu(1))],
        "cpu max limit to request ratio per Container is 2, but provided ratio is 3.333333",
        "set the cpu limit to 600m",
    ),
    "a ratio that is just kept": Case([limit_range(maxLimitRequestRatio=cpu(2)), asking(cpu("500m"), cpu(1))]),
    "a ratio without a limit": Case(
        [limit_range(maxLimitRequestRatio=cpu(2)), asking(cpu(1))],
        "cpu max limit to request ratio per Container is 2, but no limit is specified or limit is 0",
        "set the cpu limit to 1",
    ),
    "a pod's maximum is no default": Case(
        [limit_range("Pod", max=cpu(2)), asking()],
        "maximum cpu usage per Pod is 2.  No limit is specified",
        "set the cpu limit to 2",
    ),
    "a pod's maximum counts sidecars": Case(
        [limit_range("Pod", max=cpu(2)), asking(limits=cpu(2), initContainers=[SIDECAR])],
        "maximum cpu usage per Pod is 2, but limit is 3",
        "set the cpu request and limit to 1",
    ),
    "a pod's maximum leaves out overhead": Case(
        [limit_range("Pod", max=cpu(2)), runtime_class(overhead=cpu(1)), asking(limits=cpu(2), runtimeClassName="kata")]
    ),
    "a limit of zero is stated": Case([limit_range("Pod", max={GPU: 2}), asking(limits={GPU: 0})]),
    "too large a volume": Case(
        [limit_range("PersistentVolumeClaim", max={"storage": "1Gi"}), volume_claim(size="2Gi")],
        "maximum storage usage per PersistentVolumeClaim is 1Gi, but request is 2Gi",
    ),
    "a priority class": Case([priority_class("meek", 5, preemptionPolicy="Never"), asking(priorityClassName="meek")]),
    "the global default": Case([priority_class("usual", 7, globalDefault=True), HIGH, asking()]),
    "a system class": Case([asking(priorityClassName="system-node-critical")]),
    "a priority that agrees": Case([HIGH, asking(priorityClassName="high", priority=1000)]),
    "a mistyped priority class": Case(
        [HIGH, asking(priorityClassName="hihg")],
        "no PriorityClass with name hihg was found",
        "use the PriorityClass high",
    ),
    "a priority without a class": Case(
        [asking(priority=5)],
        "the integer value of priority (5) must not be provided in pod spec; "
        "priority admission controller computed 0 from the given PriorityClass name",
        "leave the pod's priority",
    ),
    "a preemption policy that disagrees": Case(
        [HIGH, asking(priorityClassName="high", preemptionPolicy="Never")],
        "the string value of PreemptionPolicy (Never) must not be provided in pod spec; "
        "priority admission controller computed PreemptLowerPriority from the given PriorityClass name",
        "leave the pod's priority and preemptionPolicy",
    ),
    "a runtime class": Case(
        [
            runtime_class(overhead=cpu("250m"), nodeSelector={"vm": "yes"}, tolerations=[{"key": "vm", "value": "a"}]),
            asking(runtimeClassName="kata"),
        ]
    ),
    "a missing runtime class": Case(
        [runtime_class(), asking(runtimeClassName="gvisor")],
        'pod rejected: RuntimeClass "gvisor" not found',
        "do without the RuntimeClass gvisor",
    ),
    "selectors in conflict": Case(
        [runtime_class(nodeSelector={"vm": "yes"}), asking(runtimeClassName="kata", nodeSelector={"vm": "no"})],
        "conflict: runtimeClass.scheduling.nodeSelector[vm] = yes; pod.spec.nodeSelector[vm] = no",
        "drop vm from the pod's nodeSelector",
    ),
    "another overhead": Case(
        [runtime_class(overhead=cpu(1)), asking(runtimeClassName="kata", overhead=cpu(2))],
        "pod rejected: Pod's Overhead doesn't match RuntimeClass's defined Overhead",
        "drop the pod's overhead",
    ),
    "overhead without a class": Case(
        [asking(overhead=cpu(1))],
        "pod rejected: Pod Overhead set without corresponding RuntimeClass defined Overhead",
        "drop the pod's overhead",
    ),
    "a quota that is just met": Case([quota(cpu(3)), asking(cpu(1), name="old"), asking(cpu(2))]),
    "a pod that waits uses quota": Case(
        [
            quota({f"requests.{GPU}": 4}),
            asking(limits={GPU: 3}, name="old", nodeSelector={"no": "node"}),
            asking(limits={GPU: 2}),
        ],
        exceeded(f"requests.{GPU}", 2, 3, 4),
        "delete pod default/old",
    ),
    "several resources at once": Case(
        [quota({"requests.memory": "1Gi", "limits.cpu": 1, "pods": 5}), asking({"memory": "1536Mi"}, cpu("1500m"))],
        "exceeded quota: team, requested: limits.cpu=1500m,requests.memory=1536Mi, "
        "used: limits.cpu=0,requests.memory=0, limited: limits.cpu=1,requests.memory=1Gi",
        "raise requests.memory to 1536Mi and limits.cpu to 1500m",
    ),
    "a quota on limits": Case(
        [quota({"limits.cpu": 2}), asking(cpu(1), cpu(3))], exceeded("limits.cpu", 3, 0, 2), "set the cpu limit to 2"
    ),
    "a device without the prefix is not counted": Case([quota({GPU: 0}), asking(limits={GPU: 1})]),
    "overhead uses quota": Case(
        [quota(cpu(2)), runtime_class(overhead=cpu(1)), asking(cpu(2), runtimeClassName="kata")],
        exceeded("cpu", 3, 0, 2),
        "ask for 1 of cpu, not 2",
    ),
    "overhead makes no limit": Case(
        [
            quota({"limits.ephemeral-storage": 0}),
            runtime_class(overhead={"ephemeral-storage": "1Gi"}),
            asking(runtimeClassName="kata"),
        ]
    ),
    "a default uses quota": Case(
        [quota({f"requests.{GPU}": 1}), limit_range(max={GPU: 2}), asking()],
        exceeded(f"requests.{GPU}", 2, 0, 1),
        f"set the {GPU} request and limit to 0",
    ),
    "amounts must be stated": Case(
        [quota({"limits.cpu": 8, "memory": "8Gi"}), pod("new", containers=[container("b", cpu(1)), container("a")])],
        "failed quota: team: must specify limits.cpu for: a,b; memory for: a,b",
        "in container b, set the cpu limit to 1",
    ),
    "a default states them": Case([quota(cpu(8)), limit_range(default=cpu(1)), asking()]),
    "the pod's own amounts state them": Case([quota(cpu(8)), asking(resources={"requests": cpu(1)})]),
    "a count of pods": Case([quota({"count/pods": 0}), asking()], exceeded("count/pods", 1, 0, 0), "count/pods to 1"),
    "in the scope BestEffort": Case([quota({"pods": 0}, scopes=["BestEffort"]), asking(limits={GPU: 1})], NO_PODS),
    "out of the scope BestEffort": Case([quota({"pods": 0}, scopes=["BestEffort"]), asking(cpu(1))]),
    "in the scope Terminating": Case(
        [quota({"pods": 0}, scopes=["Terminating"]), asking(activeDeadlineSeconds=5)], NO_PODS
    ),
    "in only one of two scopes": Case([quota({"pods": 0}, scopes=["NotTerminating", "NotBestEffort"]), asking()]),
    "affinity across namespaces": Case(
        [quota({"pods": 0}, scopeSelector=scope("CrossNamespacePodAffinity", "Exists")), asking(affinity=ACROSS)],
        NO_PODS,
    ),
    "the default class is in its scope": Case(
        [
            priority_class("usual", 7, globalDefault=True),
            quota({"pods": 0}, scopeSelector=scope("PriorityClass", "In", "usual")),
            asking(),
        ],
        NO_PODS,
    ),
    "no class is not in a list": Case(
        [quota({"pods": 0}, scopeSelector=scope("PriorityClass", "NotIn", "high")), asking()], NO_PODS
    ),
    "no class does not exist": Case([quota({"pods": 0}, scopeSelector=scope("PriorityClass", "Exists")), asking()]),
    "a class's devices": Case(
        [quota({DEVICES: 3}), claim("old", wish(2)), claim("c", wish(2))],
        exceeded(DEVICES, 2, 2, 3),
        "in request r0, ask for 1 device, not 2",
    ),
    "all devices count as the most": Case([quota({DEVICES: 8}), claim("c", wish("all"))], exceeded(DEVICES, 32, 0, 8)),
    "alternatives count as the largest": Case(
        [quota({DEVICES: 3}), claim("c", [wish(1), wish(3), wish(2)], wish(1))], exceeded(DEVICES, 4, 0, 3)
    ),
    "a count of claims": Case(
        [quota({"count/resourceclaims.resource.k8s.io": 0}), claim("c", wish())],
        exceeded("count/resourceclaims.resource.k8s.io", 1, 0, 0),
    ),
    "a scoped quota counts no claim": Case([quota({DEVICES: 0}, scopes=["NotTerminating"]), claim("c", wish())]),
    "storage": Case(
        [quota({"requests.storage": "15Gi"}), volume_claim("old"), volume_claim()],
        exceeded("requests.storage", "10Gi", "10Gi", "15Gi"),
    ),
    "the claims of a storage class": Case(
        [quota({"fast.storageclass.storage.k8s.io/persistentvolumeclaims": 0}), volume_claim()],
        exceeded("fast.storageclass.storage.k8s.io/persistentvolumeclaims", 1, 0, 0),
    ),
}
