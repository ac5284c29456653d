"""A controller and its driver under exactly the printed roles and policies. Run it inside tools/realcluster."""

import json

import pytest

from tests.support.deployed import NAMESPACE, Account, deployed, driver_log, driver_pods, manifests, name_of
from tests.support.real import create_pod, delete_pods, get, inside, kubectl, start_pod, wait_for, wait_for_event

pytestmark = pytest.mark.real

SHELF = "shelf.example.com"
CONTROLLER = f"{name_of(SHELF)}-controller"
LEASES = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases"
SLICES = "/apis/resource.k8s.io/v1/resourceslices"
SOURCE = """
from kubedevice import Controller, Device, Driver, Edits, Pool, Status

class Shelf(Controller):
    name = "shelf.example.com"

    def __init__(self, lun: int):
        self.lun = lun

    def discover(self):
        disk = Device("disk", binding_conditions=["Attached"], binding_failure_conditions=["Failed"])
        return [Pool("shelf", [disk])]

    def bind(self, grant, node):
        if grant.config.get("jam"):
            raise OSError("it is jammed")
        return {"lun": self.lun}

    def unbind(self, grant, node):
        pass

class Disks(Driver):
    name = "shelf.example.com"

    def prepare(self, grant):
        return Edits(env={"LUN": str(grant.device.attributes["lun"])}, status=Status(data={"seen": True}))
"""


def records():
    return get(*NAMESPACE, "leases", "-l", f"kubedevice.io/attachment-of={SHELF}")["items"]


def leader():
    return get(*NAMESPACE, "lease", f"{SHELF}-controller")["spec"].get("holderIdentity")


def is_rolled_out():
    status = get(*NAMESPACE, "deployment", CONTROLLER)["status"]
    return status.get("replicas") == status.get("availableReplicas") == 2


@pytest.fixture(scope="module")
def flags(tmp_path_factory):
    (file := tmp_path_factory.mktemp("shelf") / "shelf.py").write_text(SOURCE)
    with deployed(SHELF, *(flags := ("--driver", file, "--driver-option=lun=7"))):
        wait_for("the controller's pods", is_rolled_out)
        yield flags


def test_the_server_has_no_warning_and_nothing_is_left_over(flags):
    kubectl("apply", "--validate=strict", "--warnings-as-errors", "--dry-run=server", "-f-", stdin=manifests(*flags))
    assert manifests(*flags, "--leftovers") == ""


def test_both_do_their_whole_work_across_a_change_of_leader(flags):
    create_pod("jammed", SHELF, parameters={"jam": True})
    wait_for_event("jammed", "it is jammed")
    delete_pods("jammed")
    start_pod("first", SHELF)
    assert inside("first", "echo $LUN") == "7"
    assert get("resourceclaim", "first")["status"]["devices"][0]["data"] == {"seen": True}
    assert [each["spec"]["holderIdentity"] for each in records()] == [get("pod", "first")["spec"]["nodeName"]]

    replicas = {
        each["metadata"]["uid"]: each["metadata"]["name"] for each in driver_pods(SHELF, "kubedevice-controller")
    }
    log, first = driver_log(SHELF), leader()
    kubectl(*NAMESPACE, "delete", "pod", replicas[first], "--wait=false")
    wait_for("another leader", lambda: leader() not in (None, "", first))
    [published] = get("resourceslices", f"--field-selector=spec.driver={SHELF},spec.nodeName=")["items"]
    kubectl("patch", "resourceslice", published["metadata"]["name"], "--type=merge", "-p", '{"spec": {"devices": []}}')
    wait_for("its repair", lambda: get("resourceslice", published["metadata"]["name"])["spec"].get("devices"))
    delete_pods("first")
    wait_for("the disk to be unbound", lambda: not records())
    kubectl("delete", "resourceclaim", "first", "jammed", "--ignore-not-found")
    assert "forbidden" not in (log + driver_log(SHELF)).lower()


def lease(name, driver=SHELF, node=""):
    metadata = {
        "name": name,
        "labels": {"kubedevice.io/attachment-of": driver},
        "annotations": {"kubedevice.io/node": node},
    }
    return {"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": metadata, "spec": {}}


def resource_slice(driver, **place):
    spec = {"driver": driver, "pool": {"name": "it", "generation": 1, "resourceSliceCount": 1}, **place}
    return {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": "it"}, "spec": spec}


def test_the_controller_writes_only_its_own_leases_and_slices_of_no_node(flags):
    account, dry = Account(CONTROLLER), "?dryRun=All"
    assert account.may("POST", LEASES + dry, lease("own"))
    assert not account.may("POST", LEASES + dry, lease("other", "other.example.com"))
    kubectl(*NAMESPACE, "create", "-f-", stdin=json.dumps(lease("other", "other.example.com")))
    stored = get(*NAMESPACE, "lease", "other")
    stored["metadata"]["labels"] = lease("other")["metadata"]["labels"]
    assert not account.may("PUT", f"{LEASES}/other", stored)
    assert not account.may("DELETE", f"{LEASES}/other")
    kubectl(*NAMESPACE, "delete", "lease", "other")
    assert account.may("POST", SLICES + dry, resource_slice(SHELF, allNodes=True))
    assert not account.may("POST", SLICES + dry, resource_slice(SHELF, nodeName="there"))
    assert not account.may("POST", SLICES + dry, resource_slice("other.example.com", allNodes=True))


def test_the_node_only_holds_and_reports_on_what_is_attached_to_it(flags):
    [pod] = driver_pods(SHELF)
    here = pod["spec"]["nodeName"]
    account = Account(name_of(SHELF), "--bound-object-kind=Pod", f"--bound-object-name={pod['metadata']['name']}")
    assert not account.may("POST", f"{SLICES}?dryRun=All", resource_slice(SHELF, allNodes=True))

    def may_write(name, holder=here, **metadata):
        stored = get(*NAMESPACE, "lease", name)
        stored["metadata"] |= metadata
        return account.may("PUT", f"{LEASES}/{name}?dryRun=All", stored | {"spec": {"holderIdentity": holder}})

    made = [lease("here", node=here), lease("there", node="there"), lease("other", "other.example.com", here)]
    kubectl(*NAMESPACE, "create", "-f-", stdin=json.dumps({"apiVersion": "v1", "kind": "List", "items": made}))
    assert [may_write(each) for each in ("here", "there", "other")] == [True, False, False]
    assert account.may("GET", LEASES)  # to release what a lost checkpoint held
    assert may_write("here", holder="")
    assert not may_write("here", holder="there")
    assert not may_write("here", annotations={"kubedevice.io/node": here, "kubedevice.io/attachment": "{}"})
    kubectl(*NAMESPACE, "delete", "lease", "here", "there", "other")

    device = {"driver": SHELF, "pool": "elsewhere", "device": "disk"}
    spec = {"devices": {"requests": [{"name": "main", "exactly": {"deviceClassName": SHELF}}]}}
    for node in (here, "there"):
        claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "metadata": {"name": node}, "spec": spec}
        kubectl("create", "-f-", stdin=json.dumps(claim))
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        allocation = {
            "devices": {"results": [device | {"request": "main"}]},
            "nodeSelector": {"nodeSelectorTerms": [term]},
        }
        status = json.dumps({"status": {"allocation": allocation}})
        kubectl("patch", "resourceclaim", node, "--subresource=status", "--type=merge", "-p", status)
        path = f"/apis/resource.k8s.io/v1/namespaces/default/resourceclaims/{node}/status"
        assert account.may("PATCH", path, {"status": {"devices": [device]}}) == (node == here)
        kubectl("delete", "resourceclaim", node)
