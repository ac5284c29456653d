"""A controller against a real API server, scheduler and kubelet, with and without the gate for binding conditions."""

import json
import signal
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from tests.support.real import (
    EXAMPLES,
    api_version,
    delete_pods,
    get,
    inside,
    kubectl,
    published,
    serving,
    slices,
    start_pod,
    wait_for,
    wait_for_event,
    wait_until_running,
)

pytestmark = pytest.mark.real

ARRAY, SOURCE = "array.example.com", Path(__file__).with_name("disk_array.py")


class Replica:
    def __init__(self, log, *arguments):
        self.log = log
        with log.open("w") as stream:
            command = [Path(sys.executable).with_name("kubedevice"), "serve", "--controller", *arguments]
            self.process = subprocess.Popen(command, stderr=stream)

    def says(self, text):
        assert self.process.poll() is None, self.log.read_text()
        return text in self.log.read_text()

    def stop(self, how=signal.SIGTERM):
        self.process.send_signal(how)
        return self.process.wait(timeout=30)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        print(self.log.read_text())


class Array(ExitStack):
    def __init__(self, root):
        super().__init__()
        self.root, self.arguments = root, ("--driver", SOURCE, f"--driver-option=root={root}")
        (root / "log").touch()

    def controller(self, name="only"):
        """One with the name of a killed leader is like its restarted container, and takes over at once."""
        arguments = *self.arguments, f"--instance={name}", f"--driver-option=replica={name}"
        replica = self.enter_context(Replica(self.root / f"{name}.log", *arguments))
        wait_for("the controller", lambda: replica.says("serving the controller"))
        return replica

    def calls(self):
        return (self.root / "log").read_text().splitlines()

    def reach(self, step):
        wait_for(step, lambda: any(each.endswith(f" {step}") for each in self.calls()))

    def is_attached(self):
        return (self.root / "attached").exists()

    def is_clean(self):
        return not self.is_attached() and not get("leases", "-l", "kubedevice.io/attachment-of")["items"]


@pytest.fixture(scope="module")
def served(tmp_path_factory):
    with Array(root := tmp_path_factory.mktemp("array")) as array, serving(root, ARRAY, *array.arguments):
        yield array.root


@pytest.fixture
def array(served):
    for each in [served / "log", served / "unpreparing", *served.glob("stop *")]:
        each.unlink(missing_ok=True)
    with Array(served) as array:
        yield array
        wait_for("no attachment to be left", array.is_clean)


def create_pod(name, kind="disk"):
    selector = {"cel": {"expression": f'device.driver == "{ARRAY}" && device.attributes["{ARRAY}"].kind == "{kind}"'}}
    mode = "ExactCount" if kind == "disk" else "All"  # which fails on a pool that seems incomplete
    wish = {"deviceClassName": ARRAY, "selectors": [selector], "allocationMode": mode}
    devices = {"requests": [{"name": "main", **({"exactly": wish} if api_version().endswith("/v1") else wish)}]}
    claim = {"apiVersion": api_version(), "kind": "ResourceClaim", "spec": {"devices": devices}}
    spec = {
        "containers": [{"name": "main", "image": "localhost/busybox:test", "resources": {"claims": [{"name": name}]}}],
        "resourceClaims": [{"name": name, "resourceClaimName": name}],
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "tolerations": [{"operator": "Exists"}] * (kind != "disk"),
    }
    items = [each | {"metadata": {"name": name}} for each in (claim, {"apiVersion": "v1", "kind": "Pod", "spec": spec})]
    kubectl("create", "-f", "-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": items}))


def runs_on_the_disk(pod):
    wait_until_running(pod)
    return inside(pod, "echo $DISK") == "disks node-1 7"


def delete_at_once(name):
    kubectl("delete", "pod", name, "--force")
    kubectl("delete", "resourceclaim", name)


def test_a_pod_gets_a_disk_of_the_example_and_gives_it_back(tmp_path):
    arguments = "--driver", EXAMPLES / "fabric.py", f"--driver-option=fabric={(fabric := tmp_path / 'fabric')}"
    with serving(tmp_path, "fabric.example.com", *arguments), Replica(tmp_path / "log", *arguments) as controller:
        wait_for("the disks", lambda: published("fabric.example.com"))
        start_pod("database", "fabric.example.com")
        assert inside("database", "echo $DISK_0_SERIAL $DISK_0_LUN") == "SN0000 0"
        assert {each.name: each.read_text() for each in fabric.iterdir()} == {"disk-0": "node-1"}
        delete_pods("database")
        wait_for("the disk to be detached", lambda: controller.says("unbound") and not list(fabric.iterdir()))
        assert controller.stop() == 0


@pytest.mark.parametrize("step", ["before", "attached"])
def test_a_kill_before_bind_has_returned_only_delays_the_pod(array, step):
    (stop := array.root / f"stop {step}").touch()
    controller = array.controller()
    if step == "before":
        controller.stop(signal.SIGKILL)
    create_pod(step)
    wait_for("the allocation", lambda: get("resourceclaim", step)["status"].get("allocation"))
    if step != "before":
        array.reach(step)
        controller.stop(signal.SIGKILL)
    assert get("pod", step)["status"]["phase"] == "Pending"
    stop.unlink()
    array.controller()
    assert runs_on_the_disk(step)
    delete_pods(step)


@pytest.mark.parametrize("step", ["in-bind", "attached"])
def test_a_kill_in_bind_leaks_nothing_when_the_claim_goes_meanwhile(array, step):
    (stop := array.root / f"stop {step}").touch()
    controller = array.controller()
    create_pod(name := f"gone-{step}")
    array.reach(step)
    controller.stop(signal.SIGKILL)
    delete_at_once(name)
    stop.unlink()
    array.controller()
    array.reach("detached")


def test_a_kill_after_bind_leaves_the_pod_its_disk_which_is_unbound_before_the_next_gets_it(array):
    controller = array.controller()
    create_pod("first")
    assert runs_on_the_disk("first")
    controller.stop(signal.SIGKILL)
    delete_pods("first")
    create_pod("next")
    wait_for("the allocation", lambda: get("resourceclaim", "next")["status"].get("allocation"))
    assert array.is_attached()
    array.controller()
    assert runs_on_the_disk("next")
    assert array.calls()[2:] == ["only in-unbind", "only detached", "only in-bind", "only attached"]
    delete_pods("next")


@pytest.mark.parametrize("step", ["in-unbind", "detached"])
def test_a_kill_in_unbind_leaks_nothing(array, step):
    (stop := array.root / f"stop {step}").touch()
    controller = array.controller()
    create_pod(step)
    wait_for("bind", lambda: controller.says("bound disks/disk"))
    delete_at_once(step)
    array.reach(step)
    controller.stop(signal.SIGKILL)
    assert not array.is_clean()
    stop.unlink()
    array.controller()


def test_a_failed_bind_is_undone_and_told_to_the_pod_and_tried_again(array):
    (array.root / "fail attached").touch()
    array.controller()
    create_pod("unlucky")
    wait_for_event("unlucky", "bind() raised OSError: the array is busy")
    wait_for("the second try", lambda: array.calls().count("only attached") == 2)
    assert [each.split()[1] for each in array.calls()[1:5]] == ["attached", "in-unbind", "detached", "in-bind"]
    delete_at_once("unlucky")


def test_a_pod_that_was_deleted_by_force_keeps_its_disk_until_the_node_is_done(array):
    (stop := array.root / "stop unprepare").touch()
    controller = array.controller()
    create_pod("forced")
    assert runs_on_the_disk("forced")
    delete_at_once("forced")
    wait_for("the controller to see it", lambda: controller.says("stays bound until the node has unprepared it"))
    wait_for("unprepare", (array.root / "unpreparing").exists)
    assert array.is_attached()
    stop.unlink()


def test_each_device_is_reached_by_its_own_nodes_and_a_kubelet_wipes_none(array):
    labels = {"far-1": {"kubernetes.io/hostname": "short"}, "other": {"kubernetes.io/hostname": "short", "rack": "b"}}
    room = {"allocatable": {"pods": "10"}, "capacity": {"pods": "10"}}
    for name, own in labels.items():
        node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": own}, "status": room}
        kubectl("create", "-f", "-", stdin=json.dumps(node))
    array.controller()
    for kind, node in {"named": "far-1", "labelled": "other", "here": "node-1"}.items():
        create_pod(kind, kind)
        assert wait_for(f"{kind} to be placed", lambda: get("pod", kind)["spec"].get("nodeName")) == node  # noqa: B023
    wait_until_running("here")
    assert inside("here", "echo $DISK").startswith("racks/a ")
    delete_pods("here")

    def uids(of_the_node):
        return {it["metadata"]["uid"] for it in slices(ARRAY) if ("nodeName" in it["spec"]) == of_the_node}

    pools, own = uids(of_the_node=False), uids(of_the_node=True)
    subprocess.run(["restart-kubelet"], check=True)
    wait_for("the node's slice to be wiped and come back", lambda: uids(of_the_node=True) - own)
    assert uids(of_the_node=False) == pools
    kubectl("delete", "pod", "named", "labelled", "--force")
    kubectl("delete", "node", *labels)


def test_two_replicas_never_act_at_once_even_if_the_leader_is_paused_in_bind(array):
    def publisher():
        return published(ARRAY)["disk"]["attributes"]["by"]["string"]

    (stop := array.root / "stop in-bind").touch()
    first, second = array.controller("only"), array.controller("second")
    watch = ["kubectl", "get", "resourceslices", "-w", "-o", "jsonpath={.spec.devices[*].attributes.by.string} "]
    with subprocess.Popen(watch, stdout=subprocess.PIPE, text=True) as watching:
        try:
            create_pod("patient")
            array.reach("in-bind")
            assert publisher() == "only"
            first.process.send_signal(signal.SIGSTOP)
            wait_for("the second to take over", lambda: "second in-bind" in array.calls())
            first.process.send_signal(signal.SIGCONT)
            assert first.process.wait(timeout=30) == signal.SIGALRM
            stop.unlink()
            wait_for("bind", lambda: second.says("bound disks/disk"))
        finally:
            watching.terminate()
        assert watching.stdout.read().split() == ["only", "second"]
    assert array.calls() == ["only in-bind", "second in-bind", "second attached"]
    delete_at_once("patient")
    wait_for("no attachment to be left", array.is_clean)
    assert second.stop() == 0
