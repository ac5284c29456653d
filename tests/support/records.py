"""What a cluster records of pods and workloads: events, and the states of containers."""

from tests.support.manifests import manifest


def at(minute):
    return f"2026-01-01T00:{minute:02}:00Z"


def event(reason, minute=1, message="", kind="Pod", name="p", uid=None):
    about = {"kind": kind, "namespace": "default", "name": name, "uid": f"uid-{name}" if uid is None else uid}
    fields = {"involvedObject": about, "reason": reason, "message": message, "lastTimestamp": at(minute)}
    return manifest("Event", f"{name}.{reason.lower()}.{minute}", **fields) | {"apiVersion": "v1"}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


def terminated(reason, message="", code=1):
    return {"terminated": {"reason": reason, "message": message, "exitCode": code}}


def containers(state, last=None, restarts=0, field="containerStatuses"):
    """The part of a pod's status that tells of its one container."""
    return {field: [{"name": "main", "state": state, "lastState": last or {}, "restartCount": restarts}]}


def owned_by(kind, name):
    owner = {"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": f"uid-{name}", "controller": True}
    return {"ownerReferences": [owner]}
