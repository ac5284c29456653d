"""What the server does and checks for single kinds, beyond the model's validation, and the `scale` subresource."""

from collections.abc import Callable, Iterator

from kubedevice.apiserver.errors import bad_request
from kubedevice.apiserver.kinds import defaults
from kubedevice.apiserver.kinds.columns import selector_text
from kubedevice.apiserver.raw import at, with_metadata, without
from kubedevice.model.meta import Json
from kubedevice.model.problems import Problem, forbidden, invalid

Problems = Iterator[Problem]

_CHANGEABLE_IN_POD = ("activeDeadlineSeconds", "schedulingGates", "terminationGracePeriodSeconds", "tolerations")
_CHANGEABLE_WHILE_GATED = ("affinity", "nodeSelector")


def label_namespace(new: Json, _: Json | None) -> Json:
    """Gives a namespace its label and finalizer. They are no defaults, since a generated name is not known by then."""
    name = new["metadata"].get("name")
    labels = new["metadata"].get("labels", {}) | ({"kubernetes.io/metadata.name": name} if name else {})
    return with_metadata(new, labels=labels) | {"spec": {"finalizers": ["kubernetes"]}}


def drop_status_of_released_devices(new: Json, old: Json | None) -> Json:
    """The controller that deallocates need not know what the drivers reported."""
    status = new["status"]
    if not old or not status.get("devices"):
        return new
    released = _allocated_devices(old) - _allocated_devices(new)
    kept = [each for each in status["devices"] if _device_id(each) not in released]
    return new | {"status": without(status, "devices") | ({"devices": kept} if kept else {})}


def _allocated_devices(claim: Json) -> set[tuple[str, ...]]:
    return set(map(_device_id, at(claim, "status.allocation.devices.results") or ()))


def _device_id(entry: Json) -> tuple[str, ...]:
    return tuple(entry.get(part, "") for part in ("driver", "pool", "device", "shareID"))


def without_status_at_first(new: Json, old: Json | None) -> Json:
    """The object has no status until one is written to its subresource."""
    return new if old and new.get("status") else without(new, "status")


def renew_taint_time(rule: Json, old: Json, now: str) -> Json:
    """A new effect starts the tolerations' clock anew, unless the client has set a time of its own."""
    taint, before = (at(each, "spec.taint") or {} for each in (rule, old))
    if taint.get("effect") == before.get("effect") or taint.get("timeAdded") != before.get("timeAdded"):
        return rule
    return rule | {"spec": rule["spec"] | {"taint": taint | {"timeAdded": now}}}


def pod_grace_seconds(pod: Json, requested: int | None) -> int:
    """Only a pod that may be running has a kubelet to wait for."""
    if not at(pod, "spec.nodeName") or at(pod, "status.phase") in ("Succeeded", "Failed"):
        return 0
    seconds = at(pod, "spec.terminationGracePeriodSeconds") if requested is None else requested
    if not isinstance(seconds, int):
        return defaults.DEFAULT_GRACE_SECONDS
    return 1 if seconds < 0 else min(seconds, 2**31)


def settle_pod(new: Json, old: Json | None) -> Json:
    """A new pod gets its QoS class. An update that leaves out what the pod's PriorityClass gave it keeps that."""
    if old:
        kept = {name: old["spec"][name] for name in ("priority", "preemptionPolicy") if name in old.get("spec", ())}
        return new | {"spec": new["spec"] | kept} if kept and not kept.keys() & new["spec"].keys() else new
    spec = new["spec"]
    containers = (*spec.get("containers", ()), *spec.get("initContainers", ()))
    amounts = [
        (at(each, f"resources.requests.{name}"), at(each, f"resources.limits.{name}"))
        for each in containers
        for name in ("cpu", "memory")
    ]
    if all(each in (None, "0") for pair in amounts for each in pair):
        quality = "BestEffort"
    else:
        quality = "Guaranteed" if all(limit and request == limit for request, limit in amounts) else "Burstable"
    return mark_if_gated(new | {"status": new["status"] | {"qosClass": quality}})


def mark_if_gated(pod: Json) -> Json:
    """Gives a pod with scheduling gates the condition that says so."""
    if not at(pod, "spec.schedulingGates"):
        return pod
    condition = {
        "type": "PodScheduled",
        "status": "False",
        "lastTransitionTime": pod["metadata"]["creationTimestamp"],
        "reason": "SchedulingGated",
        "message": "Scheduling is blocked due to non-empty scheduling gates",
    }
    return pod | {"status": pod["status"] | {"conditions": [condition]}}


def check_pod(new: Json, old: Json | None) -> Problems:
    if old and new.get("spec") != old.get("spec"):
        gated = _CHANGEABLE_WHILE_GATED if at(old, "spec.schedulingGates") else ()
        if _fixed_in_pod(new, gated) != _fixed_in_pod(old, gated):
            yield forbidden(("spec",), f"an update may change only images, {', '.join(_CHANGEABLE_IN_POD)}")


def _fixed_in_pod(pod: Json, also_changeable: tuple[str, ...]) -> Json:
    spec = without(pod["spec"], *_CHANGEABLE_IN_POD, *also_changeable)
    lists = (name for name in ("containers", "initContainers") if name in spec)
    return spec | {name: [without(each, "image") for each in spec[name]] for name in lists}


def label_new_job(new: Json, old: Json | None) -> Json:
    """A job finds its pods by its uid, unless it has a selector of its own."""
    spec, metadata = new.get("spec", {}), new["metadata"]
    if old or spec.get("manualSelector"):
        return new
    own = {"job-name": metadata["name"], "controller-uid": metadata["uid"]}
    template = {"metadata": {}} | spec["template"]
    labels = template["metadata"].get("labels", {}) | own | {f"batch.kubernetes.io/{k}": v for k, v in own.items()}
    selector = {"matchLabels": {"batch.kubernetes.io/controller-uid": metadata["uid"]}}
    spec = spec | {"selector": selector, "template": with_metadata(template, labels=labels)}
    return with_metadata(new | {"spec": spec}, labels=metadata.get("labels") or labels)


def check_job(new: Json, old: Json | None) -> Problems:
    if old and not at(old, "spec.suspend"):
        yield from _immutable(new, old, "template")
    yield from check_selector(new, old)


def check_selector(new: Json, old: Json | None) -> Problems:
    """Checks that a workload's selector stays as it is."""
    if old and at(old, "spec.selector"):
        yield from _immutable(new, old, "selector")


def _immutable(new: Json, old: Json, name: str) -> Problems:
    if at(new, f"spec.{name}") != at(old, f"spec.{name}"):
        yield invalid(("spec", name), at(new, f"spec.{name}"), "field is immutable")


def unchanging(*names: str) -> Callable[[Json, Json | None], Problems]:
    """Makes a check that refuses changes to those top-level fields."""

    def check(new: Json, old: Json | None) -> Problems:
        changed = (name for name in names if old and new.get(name) != old.get(name))
        return (forbidden((name,), "may not be changed in an update") for name in changed)

    return check


def check_frozen_data(new: Json, old: Json | None) -> Problems:
    """Refuses changes to the data of an immutable ConfigMap or Secret."""
    if old and old.get("immutable"):
        changed = (name for name in ("immutable", "data", "binaryData") if new.get(name) != old.get(name))
        yield from (forbidden((name,), "field is immutable when `immutable` is set") for name in changed)


_IDENTITY = ("name", "namespace", "uid", "resourceVersion", "creationTimestamp")


def scale_of(workload: Json) -> Json:
    """Shows a workload's replica count as a Scale."""
    replicas = at(workload, "spec.replicas")
    return {
        "kind": "Scale",
        "apiVersion": "autoscaling/v1",
        "metadata": {name: workload["metadata"][name] for name in _IDENTITY if name in workload["metadata"]},
        "spec": {"replicas": replicas} if replicas else {},
        "status": {"replicas": at(workload, "status.replicas") or 0, "selector": selector_text(workload)},
    }


def rescaled(workload: Json, scale: Json) -> Json:
    """Gives a workload a Scale's count. Its name, uid and version carry over, to be checked as in any update."""
    if scale.get("kind", "Scale") != "Scale":
        raise bad_request("the body must be a Scale")
    stated = {name: value for name in _IDENTITY if (value := at(scale, f"metadata.{name}"))}
    spec = workload.get("spec", {}) | {"replicas": at(scale, "spec.replicas") or 0}
    return with_metadata(workload, **stated) | {"spec": spec}
