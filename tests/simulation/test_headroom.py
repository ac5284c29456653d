import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import manifest, node, running
from tests.support.records import owned_by

GPU = "example.com/gpu"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve-5d8f", "uid": "1", "controller": True}


@pytest.mark.parametrize("group", ["containers", "initContainers"])
def test_a_clusters_device_plugin_workloads_are_counted(group):
    asking = {group: [{"name": "asking", "image": "busybox", "resources": {"limits": {GPU: 1}}}]}
    replicas = [running(f"serve-5d8f-{each}", meta={"ownerReferences": [OWNER]}, **asking) for each in "ab"]
    cluster = dump(node(room={GPU: "5"}), *replicas, running("web", limits={"cpu": "1"}))
    [room] = kubedevice.plan([cluster], headroom=True).headroom
    assert (room.more, room.exact, room.limit.code) == (3, True, "device-plugin")


@pytest.mark.parametrize(
    ("namespace", "expected"),
    [
        (None, [("Deployment", "serve", 2), ("Job", "train-a", 5), ("Job", "train-b", 5)]),
        ("default", [("Deployment", "serve", 2)]),
    ],
)
def test_a_clusters_workloads_are_named_and_grow_by_their_newest_pod(namespace, expected):
    def replica(revision, gpus):
        meta = owned_by("ReplicaSet", f"serve-{revision}") | {"labels": {"pod-template-hash": revision}}
        return running(f"serve-{revision}-x", meta=meta, limits={GPU: gpus})

    jobs = [
        running(f"{name}-x", meta=owned_by("Job", name) | {"namespace": "lab"}, limits={GPU: 1})
        for name in ("train-a", "train-b")
    ]
    cluster = dump(node(room={GPU: "10"}), manifest("Namespace", "lab"), replica("old", 1), replica("new", 2), *jobs)
    found = kubedevice.plan(cluster, headroom=True, namespace=namespace).headroom
    assert [(each.kind, each.name, each.more) for each in found] == expected
