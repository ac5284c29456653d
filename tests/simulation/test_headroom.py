import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import node, running

GPU = "example.com/gpu"
OWNER = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "serve-5d8f", "uid": "1", "controller": True}


@pytest.mark.parametrize("group", ["containers", "initContainers"])
def test_a_clusters_device_plugin_workloads_are_counted(group):
    asking = {group: [{"name": "asking", "image": "busybox", "resources": {"limits": {GPU: 1}}}]}
    replicas = [running(f"serve-5d8f-{each}", meta={"ownerReferences": [OWNER]}, **asking) for each in "ab"]
    cluster = dump(node(room={GPU: "5"}), *replicas, running("web", limits={"cpu": "1"}))
    [room] = kubedevice.plan([cluster], headroom=True).headroom
    assert (room.more, room.exact, room.limit.code) == (3, True, "device-plugin")
