import random

import pytest

import kubedevice
from tests.support.dumps import dump
from tests.support.manifests import (
    device_class,
    gpus,
    manifest,
    node,
    pod,
    pod_spec,
    resource_slice,
    running,
    template,
    wish,
)
from tests.support.records import owned_by

GPU = "example.com/gpu"
HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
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


def random_rules(dice):
    """What may keep the copies of a pod apart, or only seems to."""
    own = {"labelSelector": {"matchLabels": {"app": dice.choice(["web", "web", "web", "other"])}}}
    term = own | {"topologyKey": dice.choice([HOSTNAME, ZONE])}
    spread = term | {"maxSkew": dice.randint(1, 3), "whenUnsatisfiable": "DoNotSchedule"}
    spread |= dice.choice([{}, {}, {"minDomains": 4}, {"nodeAffinityPolicy": "Ignore"}, {"nodeTaintsPolicy": "Honor"}])
    by_host = own | {"topologyKey": HOSTNAME, "maxSkew": 2, "whenUnsatisfiable": "DoNotSchedule"}
    preferred = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 1, "podAffinityTerm": term}]}
    apart = [preferred, {"requiredDuringSchedulingIgnoredDuringExecution": [term]}]
    rules = [
        {"topologySpreadConstraints": dice.choice([[spread], [spread], [spread | {"topologyKey": ZONE}, by_host]])},
        {"affinity": {"podAntiAffinity": dice.choice(apart)}},
        {"nodeSelector": {ZONE: "z0"}},
        {"templates": ["gpus"]},
    ]
    return {key: value for each in rules if dice.random() < 0.45 for key, value in each.items()}


def random_cluster(dice):
    objects = [device_class(), template("gpus", wish(dice.randint(1, 2)))]
    for number in range(dice.choice([3, 6, 40])):
        labels = {HOSTNAME: (name := f"n{number}")} | ({ZONE: f"z{number % 3}"} if dice.random() < 0.9 else {})
        taints = [{"key": "reserved", "effect": "NoSchedule"}] * (dice.random() < 0.15)
        room = {"cpu": str(dice.randint(1, 6)), "memory": f"{dice.randint(2, 6)}Gi", "pods": str(dice.randint(2, 5))}
        objects += node(name, labels, room, taints=taints), resource_slice(gpus(dice.choice([2, 4])), on=name)
        if dice.random() < 0.3:
            objects.append(running(f"old-{name}", name, meta={"labels": {"app": dice.choice(["web", "other"])}}))
    return objects


@pytest.mark.parametrize("seed", range(30))
def test_the_count_is_how_many_replicas_a_plan_places(seed):
    dice = random.Random(seed)
    cluster, labels = random_cluster(dice), {"app": "web"}
    spec = pod_spec(limits={"cpu": dice.choice(["1", "2"]), "memory": "1500Mi"}, **random_rules(dice))
    spec["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}] * (dice.random() < 0.15)

    def planned(replicas, **options):
        pods = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": spec}}
        return kubedevice.plan(cluster, manifest("Deployment", "web", spec=pods | {"replicas": replicas}), **options)

    room = next(each for each in planned(0, headroom=True).headroom if each.name == "web")
    assert room.exact
    assert room.limit
    assert planned(room.more + 2).workloads[0].placed == room.more


def test_the_zone_that_fills_first_limits_a_spread():
    sizes = {"a": "2", "b": "8"}
    nodes = [node(zone, {ZONE: zone}, {"cpu": cpu}) for zone, cpu in sizes.items()]
    spread = {"topologyKey": ZONE, "maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}
    spread["labelSelector"] = {"matchLabels": (labels := {"app": "web"})}
    web = pod("web", meta={"labels": labels}, limits={"cpu": "1"}, topologySpreadConstraints=[spread])
    [room] = kubedevice.plan(nodes, web, headroom=True).headroom
    assert (room.more, room.limit.code) == (4, "topology-spread")
    assert room.limit.message.endswith("allows a skew of 1, and a stops at 2 matching pods")
