"""The messages are those of Kubernetes 1.34.3, which tests/real/test_stuck.py provokes."""

import pytest

import kubedevice
from tests.support.dumps import dump, redumped
from tests.support.manifests import (
    claim,
    device_class,
    gpus,
    holding,
    node,
    pod,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.records import at, containers, event, owned_by, terminated, waiting

SLICE = resource_slice(gpus(1))
BASE = [node(), device_class(), SLICE]
HELD = holding("c", "gpu-0", reserved_for=["p"])
PREPARE = "FailedPrepareDynamicResources"
CDI = "CDI device injection failed: unresolvable CDI devices k8s.gpu.example.com/claim=1"
HOOK = "error during container init: error running createContainer hook #0: exit status 1"
RUNS = {"running": {}}
DELETED = {"deletionTimestamp": at(5)}
UNAVAILABLE = "Pod was rejected: Allocate failed due to requested number of devices unavailable for a.com/gpu"


def bound(phase="Pending", status=None, *more, meta=None, base=BASE):
    return [*base, HELD, running("p", phase=phase, claims=["c"], status=status, meta=meta), *more]


def sandbox(status):
    return {"conditions": [{"type": "PodReadyToStartContainers", "status": status}]}


def rejected(name="p", reason="UnexpectedAdmissionError", message=UNAVAILABLE, **options):
    return running(name, phase="Failed", status={"reason": reason, "message": message}, **options)


def unallocated(*more, phase="Pending"):
    status = {"conditions": [{"type": "PodScheduled", "status": "True"}]}
    stuck = running("p", phase=phase, claims=["c"], status=status, meta={"creationTimestamp": at(0)})
    return [*BASE, claim("c", wish(), meta={"resourceVersion": "1"}), stuck, *more]


def node_with(**status):
    made = node()
    return made | {"status": made["status"] | status}


def on_kubelet(version):
    return [node_with(nodeInfo={"kubeletVersion": version}), device_class(), SLICE]


SILENT = [node_with(conditions=[{"type": "Ready", "status": "Unknown"}]), SLICE]
STUCK = {
    "rejected for devices": ([*BASE, rejected()], "admission-failed", "fewer free devices"),
    "out of a resource": ([*BASE, rejected(reason="OutOfcpu", message="")], "admission-failed", "reports OutOfcpu"),
    "not aligned": ([*BASE, rejected(reason="TopologyAffinityError", message="")], "admission-failed", "NUMA"),
    "rejected, by an event": (bound("Pending", None, event("NodeAffinity")), "admission-failed", "node's labels"),
    "CDI": (bound("Pending", containers(waiting("CreateContainerError", CDI))), "container-failed", "no CDI spec"),
    "CDI, by an event": (
        bound("Pending", None, event("Pulled"), event("Failed", 1, f"Error: {CDI}")),
        "container-failed",
        "no CDI spec",
    ),
    "a hook behind a back-off": (
        bound("Running", containers(waiting("CrashLoopBackOff"), terminated("StartError", HOOK))),
        "container-failed",
        "hook of the container runtime fails",
    ),
    "a hook in a pod that never restarts": (
        bound("Failed", containers(terminated("StartError", HOOK))),
        "container-failed",
        HOOK,
    ),
    "an init container": (
        bound("Pending", containers(waiting("CreateContainerConfigError"), field="initContainerStatuses")),
        "container-failed",
        "init container main cannot be configured",
    ),
    "an image": (bound("Pending", containers(waiting("ImagePullBackOff"))), "image-pull", "not about devices"),
    "a crash loop between two back-offs": (
        bound("Running", containers(terminated("OOMKilled", code=137), restarts=2)),
        "crash-loop",
        "exit code 137 (OOMKilled)",
    ),
    "a volume": (bound("Pending", None, event("FailedMount", 1, "no /dev/dri")), "mount-failed", "no /dev/dri"),
    "a runtime handler": (
        bound("Pending", None, event(PREPARE), event("FailedCreatePodSandBox", 2, 'no runtime for "nvidia"')),
        "sandbox-failed",
        "RuntimeClass",
    ),
    "a driver that is missing after a reboot": (
        bound("Running", sandbox("False"), event("Started"), event(PREPARE, 2, "DRA driver a is not registered")),
        "prepare-failed",
        "not registered with the kubelet",
    ),
    "a scheduler with DRA off": (unallocated(event("Scheduled"), event(PREPARE)), "scheduler-without-dra", "DRA off"),
    "a young pod that no scheduler saw": (unallocated(event(PREPARE)), "bypasses-scheduler", "use a nodeSelector"),
    "a pod whose events may have expired": (unallocated(event(PREPARE, 59)), "bypasses-scheduler", "either"),
    "a kubelet with DRA off": (unallocated(phase="Running"), "kubelet-without-dra", "runs without its devices"),
    "a version that is not served": (
        bound(
            "Pending",
            None,
            event(PREPARE, 1, "the server could not find the requested resource"),
            base=on_kubelet("v1.33.4"),
        ),
        "kubelet-too-old",
        "(v1.33.4)",
    ),
    "a kubelet that knows no version": (bound("Running", base=on_kubelet("v1.31.4")), "kubelet-too-old", "(1.31)"),
    "a driver that is gone": (bound("Running", meta=DELETED, base=BASE[:2]), "stuck-terminating", "is gone"),
    "a driver that does not unprepare": (
        bound("Running", containers(terminated("Error")), meta=DELETED),
        "stuck-terminating",
        "still holds gpu-0",
    ),
    "a node that fell silent before the start": (bound(base=SILENT), "node-down", "stopped reporting"),
    "a silent node": (
        bound("Running", meta=DELETED, base=SILENT),
        "stuck-terminating",
        "stopped reporting",
    ),
}
WEB = owned_by("ReplicaSet", "web")
FINE = {
    "a pod that has since started": bound("Running", containers(RUNS), event("FailedMount"), event("Failed", 2)),
    "a volume that has since been mounted": bound("Pending", sandbox("True"), event("FailedMount")),
    "a container that has restarted": bound("Running", containers(RUNS, terminated("StartError", HOOK), restarts=3)),
    "a namesake's event": bound("Pending", None, event("OutOfcpu", uid="other")),
    "an event from before the pod": bound("Pending", None, event(PREPARE, uid=""), meta={"creationTimestamp": at(2)}),
    "a pod in its grace period": bound("Running", containers(RUNS), meta=DELETED),
    "a job's pod that ran and failed": bound("Failed", containers(terminated("Error"))),
    "a rejected pod that was replaced": [
        *BASE,
        rejected(meta=WEB | {"creationTimestamp": at(1)}),
        running("next", meta=WEB | {"creationTimestamp": at(1)}),
    ],
    "an older kubelet whose gates are unknown": bound("Running", base=on_kubelet("v1.33.4")),
}


def forms(objects):
    """As plain files, and as `dump` prints them."""
    return objects, redumped(*objects, serverVersion="v1.34.3")


@pytest.mark.parametrize("name", STUCK)
def test_a_stuck_pod_is_named(name):
    objects, code, says = STUCK[name]
    for source in forms(objects):
        why, plan = kubedevice.plan(source, explain=True), kubedevice.plan(source)
        [found] = why.pods
        assert (found.verdict, [each.code for each in found.reasons]) == ("error", [code])
        assert says in found.message
        assert (why.fits, plan.fits, plan.pods[0].message) == (False, False, found.message)


@pytest.mark.parametrize("name", FINE)
def test_an_outdated_record_raises_no_alarm(name):
    for source in forms(FINE[name]):
        found = kubedevice.plan(source, explain=True)
        assert (found.fits, [each.reasons for each in found.pods if each.reasons]) == (True, [])


@pytest.mark.parametrize("name", ["CDI", "rejected for devices", "a driver that is gone"])
def test_a_stuck_pod_does_not_fail_the_question_about_a_new_one(name):
    for source in forms(STUCK[name][0]):
        assert kubedevice.plan(source, pod("new")).fits


def test_a_removed_node_takes_its_failures_with_it():
    assert kubedevice.plan(dump(node("b"), *STUCK["rejected for devices"][0]), without=["node-1"]).pods == ()


def test_a_workloads_rejected_pods_do_not_pile_up():
    pods = [rejected(f"web-{i}", meta=WEB | {"creationTimestamp": at(i)}) for i in range(1, 21)]
    older = running("web-0", meta=WEB | {"creationTimestamp": at(0)})
    [found] = kubedevice.plan(dump(*BASE, older, *pods), explain=True).pods
    assert (found.name, found.message.endswith("19 earlier pods of its workload failed to start too")) == (
        "web-20",
        True,
    )


def test_a_daemon_on_another_node_replaces_nothing():
    meta = owned_by("DaemonSet", "agent")
    cluster = dump(*BASE, node("b"), rejected(meta=meta), running("there", on="b", meta=meta))
    assert [each.name for each in kubedevice.plan(cluster).pods] == ["p"]


def test_a_manifest_of_a_running_pods_claim_does_not_take_its_allocation():
    assert kubedevice.plan(dump(*bound("Pending")), claim("c", wish())).pods[0].verdict != "error"


@pytest.mark.parametrize("name", ["a driver that is gone", "a driver that does not unprepare"])
def test_a_stuck_holder_and_the_pod_that_waits_name_each_other(name):
    cluster = dump(*STUCK[name][0], claim("next", wish()), pod("waiter", ["next"]))
    holder, waiter = kubedevice.plan(cluster, explain=True).pods
    assert holder.message.endswith("waiting for a device of that class: default/waiter")
    assert (waiter.reasons[0].code, "default/p" in waiter.reasons[0].message) == ("holder-terminating", True)


def test_hidden_slices_do_not_mean_that_the_driver_is_gone():
    assert kubedevice.plan(dump(*FINE["a pod in its grace period"], hidden=["ResourceSlice"])).pods == ()


@pytest.mark.parametrize(("version", "code"), [("v1.31.4", "kubelet-too-old"), ("v1.33.4", "kubelet-without-dra")])
def test_an_old_kubelet_is_named_to_a_pod_that_waits(version, code):
    machine, *devices = on_kubelet(version)
    asked = [claim("c", wish()), pod("p", ["c"])]
    for objects, expected in ((devices, [code]), (devices[:1], ["no-devices", code])):
        [found] = kubedevice.plan(dump(machine, *objects, serverVersion="v1.34.3"), asked, explain=True).pods
        assert [each.code for each in found.reasons] == expected
    [found] = kubedevice.plan(dump(machine, *devices, *asked, serverVersion=version), explain=True).pods
    assert found.reasons == ()


def test_a_claim_that_a_webhook_denies():
    stored = pod("p", templates=["t"], meta={"uid": "uid-p"}, status={"phase": "Pending"})
    denial = event("FailedResourceClaimCreation", 1, 'admission webhook "gpu.example.com" denied the request')
    for source in forms([*BASE, template("t", wish()), stored, denial]):
        [found] = kubedevice.plan(source, explain=True).pods
        assert (found.verdict, [each.code for each in found.reasons]) == ("does-not-fit", ["claim-not-created"])
        assert "an admission webhook denies it" in found.message
