"""Types each kind of fix in on a real cluster, whose scheduler must then bind the pod. Run it in tools/realcluster."""

from itertools import count

import pytest

import kubedevice
from tests.simulation.why.typed_in import FOR_SLOW_PODS, TYPED_IN
from tests.support.manifests import manifest, pod
from tests.support.raw_api import raw_api, root_of
from tests.support.waiting import eventually_sync

pytestmark = pytest.mark.real

CLUSTER_WIDE = (
    "Namespace",
    "Node",
    "DeviceClass",
    "ResourceSlice",
    "PersistentVolume",
    "PriorityClass",
    "RuntimeClass",
)
IMMUTABLE = ("Pod", "ResourceClaim")
MERGE = "application/merge-patch+json"
NUMBERS = count()


def until(condition):
    return eventually_sync(condition, timeout=30)


class Cluster:
    """The API server, with a namespace for one case."""

    def __init__(self, call):
        self._call, self.namespace, self._created = call, f"case-{next(NUMBERS)}", []
        self.create(manifest("Namespace", self.namespace))
        self._created.clear()  # deleting a namespace would keep the controllers busy
        self.try_create({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "default"}})

    def _collection(self, obj):
        kind = obj["kind"]
        scope = "" if kind in CLUSTER_WIDE else f"/namespaces/{self.namespace}"
        return f"{root_of(obj['apiVersion'])}{scope}/{kind.lower()}{'es' if kind.endswith('s') else 's'}"

    def _address(self, obj):
        return f"{self._collection(obj)}/{obj['metadata']['name']}"

    def get(self, obj):
        status, reply = self._call("GET", self._address(obj))
        return reply if status == 200 else None

    def items(self, like):
        return [like | each for each in self._call("GET", self._collection(like))[1]["items"]]

    def try_create(self, obj, query=""):
        metadata = {key: value for key, value in obj["metadata"].items() if key in ("name", "labels")}
        status, reply = self._call("POST", self._collection(obj) + query, obj | {"metadata": metadata})
        assert status in (201, 403, 409), reply
        return status == 201

    def create(self, obj):
        """Admission may refuse it until it has heard of the objects before it."""
        until(lambda: self.try_create(obj))
        self._created.append(obj)
        if obj["kind"] == "ResourceClaim" and obj["status"]:
            assert self._call("PATCH", self._address(obj) + "/status", {"status": obj["status"]}, MERGE)[0] == 200
        if "deletionTimestamp" in obj["metadata"]:
            self._call("DELETE", self._address(obj))  # with no kubelet, it stays on its node

    def settle(self, obj):
        """Waits for the controller or scheduler that acts on it."""
        match obj["kind"]:
            case "Pod":
                until(lambda: self.node_of(obj))
            case "Deployment":
                until(lambda: any(each["spec"].get("nodeName") for each in self.items(pod(""))))
            case "ResourceQuota":
                until(lambda: "used" in self.get(obj)["status"])

    def node_of(self, obj):
        return self.get(obj)["spec"].get("nodeName")

    def remove(self, obj):
        self._call("DELETE", self._address(obj) + "?gracePeriodSeconds=0")
        self._call("PATCH", self._address(obj), {"metadata": {"finalizers": None}}, MERGE)

    def edit(self, objects):
        """A pod or a claim cannot be edited, so it is deleted and created again."""
        for each in reversed(objects):
            if each["kind"] in IMMUTABLE:
                self.remove(each)
        for each in objects:
            if self.get(each):
                assert self._call("PATCH", self._address(each), {"spec": each["spec"]}, MERGE)[0] == 200
            else:
                self.create(each)

    def clear(self):
        for each in reversed(self._created):
            self.remove(each)
        for like in (pod(""), manifest("ResourceClaim", "")):
            for each in self.items(like):
                self.remove(each)


@pytest.fixture(scope="module")
def call():
    with raw_api() as call:
        yield call


@pytest.fixture
def cluster(call):
    yield (cluster := Cluster(call))
    cluster.clear()


def is_refused(obj):
    return any(
        each["type"] == "PodScheduled" and each["status"] == "False" for each in obj["status"].get("conditions", [])
    )


@pytest.mark.parametrize("name", TYPED_IN)
def test_the_pod_is_bound_where_the_fix_says(cluster, name):
    case = TYPED_IN[name]
    *others, stuck = case.objects
    for each in others:
        cluster.create(each)
        cluster.settle(each)

    written = [stuck]
    if case.is_refused_by_admission:
        until(lambda: not cluster.try_create(stuck, "?dryRun=All"))
    elif case.kind not in FOR_SLOW_PODS:  # test_why.py sees the scheduler time out, which takes ten seconds
        cluster.create(written.pop())
        until(lambda: is_refused(cluster.get(stuck)))
    pods = kubedevice.plan(*written, live=True, namespace=cluster.namespace, explain=True).pods
    [reasons] = [each.reasons for each in pods if each.name == "p"]
    says = case.says.replace("default/", f"{cluster.namespace}/")
    offered = [(fix, reason) for reason in reasons for fix in reason.fixes if says in fix]
    assert offered, reasons

    for each in case.deleted:
        cluster.remove(pod(each))
    edits_pod = any(each["kind"] == "Pod" for each in case.edited)
    needs_pod = not cluster.get(stuck) or any(each["kind"] == "ResourceClaim" for each in case.edited)
    cluster.edit([*case.edited, stuck] if needs_pod and not edits_pod else case.edited)
    node = until(lambda: cluster.node_of(stuck))
    fix, reason = offered[0]
    assert node in reason.nodes if case.kind in FOR_SLOW_PODS else f"(fits on {node})" in fix
