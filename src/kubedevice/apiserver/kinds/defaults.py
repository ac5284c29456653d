"""The defaults of the kinds that are modelled only in part. Go clients such as `kubectl describe` count on them.

Each function takes an object that `field_validation.conform` has passed.
"""

from kubedevice.apiserver.raw import at
from kubedevice.model.codec import from_json, to_json
from kubedevice.model.meta import Json
from kubedevice.model.policy import LimitRangeItem

DEFAULT_GRACE_SECONDS = 30

_POD_SPEC = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "securityContext": {},
    "terminationGracePeriodSeconds": DEFAULT_GRACE_SECONDS,
}
_CONTAINER = {"terminationMessagePath": "/dev/termination-log", "terminationMessagePolicy": "File"}


def node(obj: Json) -> Json:
    status = obj.get("status", {})
    allocatable = {"allocatable": status["capacity"]} if "capacity" in status else {}
    return obj | {"spec": obj.get("spec", {}), "status": allocatable | status}


def pod(obj: Json) -> Json:
    return obj | {"spec": {"enableServiceLinks": True} | _pod_spec(obj.get("spec", {}), requests_follow_limits=True)}


def deployment(obj: Json) -> Json:
    strategy = _strategy(at(obj, "spec.strategy"), maxSurge="25%", maxUnavailable="25%")
    return _workload(
        obj, {"replicas": 1, "revisionHistoryLimit": 10, "progressDeadlineSeconds": 600}, strategy=strategy
    )


def replica_set(obj: Json) -> Json:
    return _workload(obj, {"replicas": 1})


def stateful_set(obj: Json) -> Json:
    return _workload(obj, {"replicas": 1, "revisionHistoryLimit": 10, "podManagementPolicy": "OrderedReady"})


def daemon_set(obj: Json) -> Json:
    strategy = _strategy(at(obj, "spec.updateStrategy"), maxSurge=0, maxUnavailable=1)
    return _workload(obj, {"revisionHistoryLimit": 10}, updateStrategy=strategy)


def job(obj: Json) -> Json:
    defaults = {"parallelism": 1, "backoffLimit": 6, "completionMode": "NonIndexed", "suspend": False}
    once = {"completions": 1} if at(obj, "spec.parallelism") is None else {}
    return _workload(obj, defaults | once | {"manualSelector": False, "podReplacementPolicy": "TerminatingOrFailed"})


def cron_job(obj: Json) -> Json:
    limits = {"successfulJobsHistoryLimit": 3, "failedJobsHistoryLimit": 1}
    return obj | {"spec": {"concurrencyPolicy": "Allow", "suspend": False} | limits | obj.get("spec", {})}


def priority_class(obj: Json) -> Json:
    return {"preemptionPolicy": "PreemptLowerPriority", "value": 0} | obj


def limit_range(obj: Json) -> Json:
    def defaulted(item: Json) -> Json:
        typed = from_json(LimitRangeItem, item)
        found = {"default": typed.default_limits, "defaultRequest": typed.default_requests}
        return item | {name: to_json(amounts) for name, amounts in found.items() if amounts}

    return obj | {"spec": {"limits": [defaulted(each) for each in at(obj, "spec.limits") or ()]}}


def persistent_volume(obj: Json) -> Json:
    return obj | {"spec": {"persistentVolumeReclaimPolicy": "Retain", "volumeMode": "Filesystem"} | obj.get("spec", {})}


def persistent_volume_claim(obj: Json) -> Json:
    return obj | {"spec": {"volumeMode": "Filesystem"} | obj.get("spec", {})}


def storage_class(obj: Json) -> Json:
    return {"reclaimPolicy": "Delete", "volumeBindingMode": "Immediate"} | obj


def _workload(obj: Json, defaults: Json, **settled: Json) -> Json:
    template = at(obj, "spec.template") or {}
    template = template | {"spec": _pod_spec(template.get("spec", {}), requests_follow_limits=False)}
    return obj | {"spec": defaults | obj.get("spec", {}) | settled | {"template": template}}


def _strategy(given: Json | None, **rolling: object) -> Json:
    strategy: Json = {"type": "RollingUpdate"} | (given or {})
    if strategy["type"] != "RollingUpdate":
        return strategy
    return strategy | {"rollingUpdate": rolling | strategy.get("rollingUpdate", {})}


def _pod_spec(spec: Json, requests_follow_limits: bool) -> Json:
    lists = (name for name in ("containers", "initContainers") if name in spec)
    return _POD_SPEC | spec | {name: [_container(x, requests_follow_limits) for x in spec[name]] for name in lists}


def _container(container: Json, requests_follow_limits: bool) -> Json:
    name, _, digest = container.get("image", "").rpartition("/")[2].partition("@")
    is_latest = name.endswith(":latest") or (name and ":" not in name and not digest)
    resources = dict(container.get("resources", {}))
    if requests_follow_limits and resources.get("limits"):
        resources["requests"] = resources["limits"] | resources.get("requests", {})
    settled: Json = {"resources": resources}
    if "ports" in container:
        settled["ports"] = [{"protocol": "TCP"} | each for each in container["ports"]]
    return {"imagePullPolicy": "Always" if is_latest else "IfNotPresent"} | _CONTAINER | container | settled
