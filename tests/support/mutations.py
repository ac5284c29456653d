"""Seeded mutations of the fields that placement reads, and a way to hold our verdicts against a real server's."""

import copy
import json
import random
import re
from pathlib import Path

from kubedevice.analysis.lint import lint
from kubedevice.manifests.files import decode_file
from kubedevice.model.codec import content_key
from kubedevice.model.configuration import configuration_of
from kubedevice.model.releases import DEFAULT_RELEASE

REQUIRED, PREFERRED = (f"{how}DuringSchedulingIgnoredDuringExecution" for how in ("required", "preferred"))
LABELS = {"app": "web", "tier": "front"}
EXPRESSION = {"key": "tier", "operator": "In", "values": ["front"]}
SELECTOR = {"matchLabels": {"app": "web"}, "matchExpressions": [EXPRESSION]}
NODE_TERM = {"matchExpressions": [EXPRESSION], "matchFields": [EXPRESSION | {"key": "metadata.name"}]}
POD_TERM = {
    "labelSelector": SELECTOR,
    "topologyKey": "zone",
    "namespaces": ["a"],
    "namespaceSelector": {"matchLabels": {"team": "a"}},
    "matchLabelKeys": ["version"],
    "mismatchLabelKeys": ["tenant"],
}
TOLERATION = {"key": "gpu", "operator": "Equal", "value": "a", "effect": "NoExecute", "tolerationSeconds": 5}
CLAIM = {
    "accessModes": ["ReadWriteOnce"],
    "resources": {"requests": {"storage": "1Gi"}},
    "storageClassName": "fast",
    "volumeMode": "Filesystem",
    "volumeAttributesClassName": "gold",
    "selector": SELECTOR,
}


def container(name="main", **fields):
    return {"name": name, "image": "app", **fields}


def amounts(**more):
    return {"limits": {"cpu": "2", "memory": "1Gi"} | more, "requests": {"cpu": "1", "memory": "1Gi"} | more}


PORTS = [{"name": "web", "containerPort": 80, "hostPort": 80, "protocol": "TCP"}, {"containerPort": 81}]
SPREAD = {
    "maxSkew": 1,
    "topologyKey": "zone",
    "whenUnsatisfiable": "DoNotSchedule",
    "labelSelector": SELECTOR,
    "minDomains": 2,
    "nodeAffinityPolicy": "Honor",
    "nodeTaintsPolicy": "Ignore",
    "matchLabelKeys": ["version"],
}
POD_PARTS = [
    {"containers": [container(resources=amounts(**{"a.com/gpu": "1", "hugepages-2Mi": "4Mi"}))]},
    {"initContainers": [container("early", restartPolicy="Always", resources=amounts(), ports=PORTS)]},
    {"containers": [container(resources=amounts())], "resources": amounts(), "os": {"name": "linux"}},
    {"containers": [container(resources={"limits": {"cpu": "1"}})], "resources": {"limits": {"cpu": "1"}}},
    {
        "containers": [container(resources=amounts(**{"hugepages-2Mi": "4Mi"}))],
        "resources": amounts(**{"hugepages-2Mi": "4Mi"}),
    },
    {
        "containers": [container(resources={"claims": [{"name": "a", "request": "b"}, {"name": "b"}]})],
        "resourceClaims": [{"name": "a", "resourceClaimName": "a"}, {"name": "b", "resourceClaimTemplateName": "b"}],
    },
    {"containers": [container(ports=PORTS, imagePullPolicy="Never")], "hostNetwork": True},
    {"nodeSelector": LABELS, "tolerations": [TOLERATION], "schedulingGates": [{"name": "a.com/b"}], "nodeName": ""},
    {
        "affinity": {
            "nodeAffinity": {
                REQUIRED: {"nodeSelectorTerms": [NODE_TERM]},
                PREFERRED: [{"weight": 1, "preference": NODE_TERM}],
            }
        }
    },
    {"affinity": {"podAffinity": {REQUIRED: [POD_TERM]}}},
    {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": POD_TERM}]}}},
    {"topologySpreadConstraints": [SPREAD]},
    {
        "volumes": [
            {"name": "a", "persistentVolumeClaim": {"claimName": "a"}},
            {"name": "b", "ephemeral": {"volumeClaimTemplate": {"metadata": {"labels": LABELS}, "spec": CLAIM}}},
            {"name": "c", "gcePersistentDisk": {"pdName": "a"}},
        ]
    },
]
# In a pod, admission plugins judge these before validation does.
TEMPLATE_PART = {
    "overhead": {"cpu": "1"},
    "priority": 1,
    "priorityClassName": "high",
    "preemptionPolicy": "Never",
    "runtimeClassName": "kata",
    "schedulerName": "mine",
    "serviceAccountName": "robot",
}
AMOUNTS = {"cpu": "2", "a.com/gpu": "2"}
ROLLING = {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}
JOB = {"parallelism": 2, "completions": 2, "completionMode": "Indexed", "suspend": False}
WORKLOADS = [
    ("apps/v1", "Deployment", {"selector": SELECTOR, "replicas": 1, "strategy": ROLLING, "paused": False}),
    ("apps/v1", "ReplicaSet", {"selector": SELECTOR, "replicas": 1}),
    ("apps/v1", "DaemonSet", {"selector": SELECTOR, "updateStrategy": ROLLING}),
    (
        "apps/v1",
        "StatefulSet",
        {
            "selector": SELECTOR,
            "replicas": 1,
            "serviceName": "web",
            "podManagementPolicy": "Parallel",
            "ordinals": {"start": 1},
            "updateStrategy": {"type": "RollingUpdate", "rollingUpdate": {"partition": 1}},
            "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": CLAIM}],
        },
    ),
    ("batch/v1", "Job", JOB),
    ("batch/v1", "Job", {"manualSelector": True, "selector": SELECTOR}),
    ("batch/v1", "CronJob", JOB),
    ("v1", "ReplicationController", {"selector": LABELS, "replicas": 1}),
    ("v1", "PodTemplate", {}),
]
LIMITS = {
    "type": "Container",
    "min": {"cpu": "1"},
    "max": {"cpu": "4"},
    "default": AMOUNTS,
    "defaultRequest": AMOUNTS,
    "maxLimitRequestRatio": {"cpu": "2"},
}
SCOPE = {"scopeName": "PriorityClass", "operator": "In", "values": ["high"]}
VOLUME = {
    "accessModes": ["ReadWriteOnce"],
    "capacity": {"storage": "1Gi"},
    "storageClassName": "fast",
    "volumeMode": "Block",
    "csi": {"driver": "a.com", "volumeHandle": "a"},
    "nodeAffinity": {"required": {"nodeSelectorTerms": [NODE_TERM]}},
}
OTHERS = [
    (
        "v1",
        "Node",
        {
            "spec": {"unschedulable": True, "taints": [{"key": "a", "value": "b", "effect": "NoSchedule"}]},
            "status": {"capacity": AMOUNTS | {"pods": "9"}, "allocatable": AMOUNTS},
        },
    ),
    ("policy/v1", "PodDisruptionBudget", {"spec": {"selector": SELECTOR, "minAvailable": 1}}),
    ("scheduling.k8s.io/v1", "PriorityClass", {"value": 1, "preemptionPolicy": "Never"}),
    (
        "node.k8s.io/v1",
        "RuntimeClass",
        {
            "handler": "kata",
            "overhead": {"podFixed": AMOUNTS},
            "scheduling": {"nodeSelector": LABELS, "tolerations": [TOLERATION]},
        },
    ),
    ("v1", "LimitRange", {"spec": {"limits": [LIMITS]}}),
    (
        "v1",
        "ResourceQuota",
        {
            "spec": {
                "hard": {"pods": "2", "requests.cpu": "1", "requests.a.com/gpu": "1"},
                "scopes": ["Terminating"],
                "scopeSelector": {"matchExpressions": [SCOPE]},
            }
        },
    ),
    (
        "storage.k8s.io/v1",
        "CSIStorageCapacity",
        {"storageClassName": "fast", "nodeTopology": SELECTOR, "capacity": "1Gi"},
    ),
    ("storage.k8s.io/v1", "CSIDriver", {"spec": {"storageCapacity": True}}),
    ("v1", "PersistentVolumeClaim", {"spec": CLAIM}),
    ("v1", "PersistentVolume", {"spec": VOLUME}),
    (
        "storage.k8s.io/v1",
        "StorageClass",
        {
            "provisioner": "a.com/disk",
            "volumeBindingMode": "Immediate",
            "allowedTopologies": [{"matchLabelExpressions": [{"key": "zone", "values": ["a"]}]}],
        },
    ),
    (
        "storage.k8s.io/v1",
        "CSINode",
        {
            "spec": {
                "drivers": [{"name": "a.com", "nodeID": "a", "topologyKeys": ["zone"], "allocatable": {"count": 1}}]
            }
        },
    ),
]
WORDS = """a b A a.b a_b a/b a/b/c -a a- 1 0% 50% 101% app tier zone main web metadata.name job-name
    In NotIn Exists DoesNotExist Gt Equal NoSchedule PreferNoSchedule Always Never OnFailure UDP ScheduleAnyway
    Recreate OnDelete NonIndexed ReadWriteOncePod BestEffort NotTerminating Pod PersistentVolumeClaim windows"""
TEXTS = [*WORDS.split(), "", "", "", " a", "a b", "a" * 16, "a" * 53, "a" * 63, "a" * 64, "a" * 254]
NUMBERS = [-1, 0, 0, 1, 2, 80, 81, 100, 101, 65536, 100_001, 2**31 - 1, 2**31, "1", "0%", "100%", "101%", 1.5]
QUANTITIES = ["-1", "0", "500m", "1", "3", "5", "2Mi", "3Mi", "8Mi", "2Gi", "1GB"]
RESOURCES = """cpu memory ephemeral-storage storage pods gpu a.com/gpu a.com/b/c kubernetes.io/a requests.a.com/gpu
    hugepages-2Mi hugepages-1Gi hugepages-a limits.cpu"""
RESOURCE_MAPS = (
    "limits requests overhead podFixed capacity allocatable hard min max default defaultRequest maxLimitRequestRatio"
)
LABEL_MAPS = ("labels", "annotations", "matchLabels", "nodeSelector")
# Each may be set on any mapping, where most are misplaced.
STRAYS = {
    "activeDeadlineSeconds": 5,
    "emptyDir": {},
    "maxUnavailable": 1,
    "nodeSelector": {"a": "b"},
    "replicas": 1,
    "restartPolicy": "OnFailure",
    "selector": {"matchLabels": {"app": "web"}},
    "tolerations": [],
    "volumeMounts": [{"name": "absent", "mountPath": "/a"}],
}


def _object(api_version, kind, fields):
    metadata = {"name": "sample", "labels": LABELS, "annotations": {"a": "b"}, "finalizers": ["a.com/b"]}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def _workload(api_version, kind, spec, pod_spec):
    policy = "Never" if api_version == "batch/v1" else "Always"
    template = {"metadata": {"labels": LABELS}, "spec": {"restartPolicy": policy} | pod_spec}
    if kind == "PodTemplate":
        return _object(api_version, kind, {"template": template})
    spec = spec | {"template": template}
    if kind == "CronJob":
        spec = {"schedule": "@daily", "jobTemplate": {"spec": spec}}
    return _object(api_version, kind, {"spec": spec})


def _sample(chance):
    """A valid object."""
    plain, choice = {"containers": [container()]}, chance.random()
    if choice < 0.3:
        return _object("v1", "Pod", {"spec": plain | chance.choice(POD_PARTS)})
    if choice < 0.55:
        api_version, kind, spec = chance.choice(WORKLOADS)
        # The server would count these among the pod's volumes, and so shift their indexes.
        spec = {name: value for name, value in spec.items() if name != "volumeClaimTemplates"}
        return _workload(api_version, kind, spec, plain | chance.choice([*POD_PARTS, TEMPLATE_PART, TEMPLATE_PART]))
    if choice < 0.75:
        return _workload(*chance.choice(WORKLOADS), plain)
    return _object(*chance.choice(OTHERS))


def _places(value, path=()):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        if key not in ("apiVersion", "kind", "schedule"):
            yield value, key, (*path, key)
            if isinstance(item, dict | list):
                yield from _places(item, (*path, key))


def _mutate(raw, chance):
    """Changes one field, and says how."""
    holder, key, path = chance.choice(list(_places(raw)))
    value, how, parent = holder[key], chance.random(), path[-2] if path[1:] else ""
    is_amount = parent in RESOURCE_MAPS.split() and key != "count"
    if how < 0.15:
        del holder[key]
        return f"{path} removed"
    if how < 0.3 and isinstance(holder, list):
        holder.append(copy.deepcopy(value))
        return f"{path} repeated"
    if how < (0.5 if is_amount else 0.35 if parent in LABEL_MAPS else 0.18) and isinstance(holder, dict):
        is_label = parent in LABEL_MAPS
        name = chance.choice(RESOURCES.split() if is_amount else TEXTS if is_label else [key[:-1], key + "s"])
        holder[name] = holder.pop(key)
        return f"{path} renamed to {name!r}"
    if isinstance(value, dict) and how < 0.6 and key != "metadata":
        name = chance.choice(list(STRAYS))
        value[name] = copy.deepcopy(STRAYS[name])
        return f"{path} given {name}"
    if how > 0.97:
        holder[key] = chance.choice([None, True, 1, "a", [], {}])
    elif isinstance(value, dict | list):
        holder[key] = type(value)()
    elif isinstance(value, bool):
        holder[key] = not value
    else:
        holder[key] = chance.choice(QUANTITIES if is_amount else TEXTS if isinstance(value, str) else NUMBERS)
    return f"{path} set to {holder[key]!r}"


def mutated(seed):
    """An object with one or two changes, and what they are."""
    chance = random.Random(seed)
    raw = json.loads(json.dumps(_sample(chance)))  # unlike a deep copy, it shares no part
    changes = [_mutate(raw, chance) for _ in range(chance.choice([1, 1, 2]))]
    if raw["kind"] == "LimitRange" and isinstance(raw.setdefault("metadata", {}) or {}, dict):
        raw["metadata"] = (raw["metadata"] or {}) | {"name": "sample"}  # the server makes one up, but kubectl needs it
    return raw, changes


RECORDED = Path(__file__).parents[1] / "model" / "validation" / "recorded.jsonl"
"""On each line, the fields that Kubernetes 1.34.3 found fault with, and the mutated object."""
UNREADABLE = "(a field is unknown or of the wrong type)"
# Where the server names a field that the object does not have, we name the one that was written.
_RENAMED = {
    r"^metadata\.taints": "spec.taints",
    r"template\.(labels|annotations)": r"template.metadata.\1",
    r"\.namespace$": ".namespaces",
    r"\[\d+\]\.\{topologyKey.*": "",
    r"tolerations\.tolerations": "tolerations",
    r"(scopeSelector\.matchExpressions)\.\w+": r"\1",
    r"^overhead\.limits": "overhead.podFixed",
    r"resources\[storage\]": "resources.requests",
    r"resources\.containers(\[\d+\]).*": r"containers\1.resources.limits",
    r"(tolerations\[\d+\])\.operator": r"\1",
    r"\.persistentDisk": ".gcePersistentDisk",
    r"overhead\.limits": "overhead",
    r"^(status\.\w+)\..*": r"\1",
    r"(\[\d+\]|podAffinityTerm)\[\d+\]$": r"\1",
}
# The server also names fields that it has derived from the one at fault: each of these from the one beside it.
_DERIVED = {
    r"resources\.requests": r"resources\.limits",
    r"^spec\.resources\.limits\[hugepages": r"\.resources\.limits\[hugepages",
    r"^spec\.template\.metadata\.labels$|^spec\.volumes\[\d+\]\.name$": r"^metadata\.name$",
    r"\.hostPort$": r"\.containerPort$",
    r"\.(default|defaultRequest|maxLimitRequestRatio)\[": r"\.(default|max|min)\[",
    r"^metadata\.labels$": r"^spec\.template\.metadata\.labels",
    r"^spec\.selector$|^spec\.template\.metadata\.labels$": r"^spec\.selector",
    r"^spec\.template\.spec\.volumes\[": r"^spec\.volumeClaimTemplates\[",
}


def recorded():
    return [json.loads(line) for line in RECORDED.read_text().splitlines()]


def refused_fields(reply):
    """The fields that a server's reply finds fault with."""
    if reply["kind"] != "Status":
        return []
    if reply.get("reason") != "Invalid":
        return [UNREADABLE]
    fields = {cause.get("field", "") for cause in reply["details"]["causes"]}
    for pattern, replacement in _RENAMED.items():
        fields = {re.sub(pattern, replacement, each) for each in fields}
    return sorted(fields)


def our_fields(raw):
    """The same for `lint`."""
    report = lint([decode_file("in.json", content_key(raw))], "default", configuration_of(DEFAULT_RELEASE, assumed=()))
    messages = (each.message for each in report.findings if each.code == "invalid")
    return sorted({re.match(r'\w+(?: ".*?"| [^:]*)?: (.*?): ', each)[1] for each in messages})


def _are_near(ours, theirs):
    """We go further where that gives a better line: to a map's key, a list's item, or the field at fault in one."""
    if any(re.search(derived, theirs) and re.search(source, ours) for derived, source in _DERIVED.items()):
        return True
    return ours.startswith(theirs) and re.fullmatch(r"(\[[^]]*\])?(\.\w+)?(\[[^]]*\])?", ours[len(theirs) :])


def agree(ours, theirs):
    """Whether both accept, or both refuse and each field that the server names is one that we name."""
    if not ours or not theirs or theirs == [UNREADABLE]:
        return bool(ours) == bool(theirs)
    return all(any(_are_near(each, field) for each in ours) for field in theirs)
