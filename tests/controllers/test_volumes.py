"""The controllers of persistent and of ephemeral volumes, with the scheduler's part in binding."""

from kubedevice.model.storage import PersistentVolume, PersistentVolumeClaim
from tests.controllers.plane import control_plane, in_loop
from tests.support.manifests import manifest, node, pod

DEFAULT = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
WANTED = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
NODES = [node(name, {"disk": name}) for name in ("node-1", "node-2")]


def storage_class(mode):
    return manifest(
        "StorageClass", "local", DEFAULT, provisioner="kubernetes.io/no-provisioner", volumeBindingMode=mode
    )


async def add_volume(plane, name, on):
    term = {"matchExpressions": [{"key": "disk", "operator": "In", "values": [on]}]}
    spec = {"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": "local"}
    spec |= {"local": {"path": "/mnt"}, "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}}}
    await plane.client.create_whole(PersistentVolume, manifest("PersistentVolume", name, spec=spec))


def scratching(name):
    return pod(name, volumes=[{"name": "v", "ephemeral": {"volumeClaimTemplate": {"spec": WANTED}}}])


@in_loop
async def test_a_pod_waits_for_its_claim_to_be_bound_and_goes_where_the_volume_is():
    user = pod("p", volumes=[{"name": "v", "persistentVolumeClaim": {"claimName": "data"}}])
    async with control_plane(*NODES, storage_class("Immediate"), user) as plane:
        assert 'persistentvolumeclaim "data" not found' in (await plane.refused("p")).message
        await plane.apply(manifest("PersistentVolumeClaim", "data", spec=WANTED))
        await plane.event("p", "FailedScheduling", "unbound immediate PersistentVolumeClaims")
        await add_volume(plane, "disk", "node-2")
        assert (await plane.bound("p")).spec.node_name == "node-2"
        stored = await plane.client.get_whole(PersistentVolume, "disk")
        assert (stored["spec"]["claimRef"]["name"], stored["spec"]["local"]) == ("data", {"path": "/mnt"})


@in_loop
async def test_a_volume_that_is_bound_on_first_use_stays_taken_when_the_snapshot_is_rebuilt():
    async with control_plane(*NODES, storage_class("WaitForFirstConsumer")) as plane:
        await add_volume(plane, "disk", "node-2")
        await plane.once(PersistentVolume, "disk", lambda found: found.status.phase == "Available")
        await plane.apply(scratching("p"))
        assert (await plane.bound("p")).spec.node_name == "node-2"
        claim = await plane.client.get(PersistentVolumeClaim, "p-v")
        assert (claim.spec.volume_name, claim.status.phase, claim.controller.name) == ("disk", "Bound", "p")
        await plane.apply(node("node-3"), scratching("q"))
        await plane.event("q", "FailedScheduling", "3 node(s) didn't find available persistent volumes to bind")
        await plane.remove("p")
        await plane.once(PersistentVolume, "disk", lambda found: found.status.phase == "Released")
        assert [each.name for each in await plane.client.list(PersistentVolumeClaim)] == ["q-v"]


@in_loop
async def test_pods_that_come_together_get_a_volume_each():
    async with control_plane(*NODES, storage_class("WaitForFirstConsumer"), *map(scratching, "pqrs")) as plane:
        for name in "abcd":
            await add_volume(plane, name, "node-1")
        for name in "pqrs":
            await plane.bound(name)
        assert sorted(each.spec.volume_name for each in await plane.client.list(PersistentVolumeClaim)) == [*"abcd"]
