import pytest

import kubedevice
from tests.support.manifests import claim, device_class, gpus, holding, node, pod, resource_slice, running, wish

BASE = [node(), device_class(), resource_slice(gpus(1))]
STARTING = [*BASE, holding("c", "gpu-0", reserved_for=["p"]), running("p", phase="Pending", claims=["c"])]
REFUSED = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "unbound volume"}
PENDING = {"phase": "Pending", "conditions": [REFUSED]}


def event(reason, minute, uid="uid-p"):
    return {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"p.{minute}"},
        "involvedObject": {"kind": "Pod", "namespace": "default", "name": "p", "uid": uid},
        "reason": reason,
        "message": "the firmware is sulking",
        "lastTimestamp": f"2026-01-01T00:{minute:02}:00Z",
    }


def waiting_for_binding():
    return [
        *BASE,
        holding("c", "gpu-0", bindingConditions=["Attached"], bindingFailureConditions=["Lost"]),
        pod("p", ["c"]),
    ]


FAILED = "FailedPrepareDynamicResources"
CASES = {
    "a failed prepare": ([*STARTING, event(FAILED, 1)], "error", "prepare-failed", "the firmware is sulking"),
    "a prepare that has since succeeded": ([*STARTING, event(FAILED, 1), event("Pulling", 2)], "fits", None, ""),
    "a namesake's failure": ([*STARTING, event(FAILED, 1, uid="other")], "fits", None, ""),
    "a node name and no allocation": (
        [*BASE, claim("c", wish()), running("p", phase="Pending", claims=["c"])],
        "error",
        "bypasses-scheduler",
        "nothing will allocate c",
    ),
    "a refusal for which we find no cause": (
        [*BASE, pod("p", status=PENDING)],
        "undecided",
        "scheduler-said",
        "unbound volume",
    ),
    "a refusal from before the files added devices": (
        [*BASE, pod("p", status=PENDING) | {"metadata": {"name": "p", "resourceVersion": "1"}}],
        "fits",
        "scheduler-said",
        "unbound volume",
    ),
    "a refusal for a volume claim that the input lacks": (
        [*BASE, pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "x"}}], status=PENDING)],
        "does-not-fit",
        "scheduler-said",
        "unbound volume",
    ),
    "another scheduler": (
        [*BASE, pod("p", schedulerName="yunikorn", status={"phase": "Pending"})],
        "undecided",
        "other-scheduler",
        "yunikorn",
    ),
    "binding conditions": (waiting_for_binding(), "fits", "binding-conditions", "reports Attached for gpu-0"),
}


@pytest.mark.parametrize("name", CASES)
def test_what_the_cluster_recorded(name):
    objects, verdict, code, says = CASES[name]
    [found] = kubedevice.plan(objects, explain=True).pods
    assert found.verdict == verdict
    reasons = [each for each in found.reasons if each.code != "not-evaluated"]
    assert len(found.reasons) - len(reasons) == (verdict == "undecided")
    assert [(each.code, says in each.message) for each in reasons] == ([(code, True)] if code else [])
