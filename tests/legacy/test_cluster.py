"""The embedded cluster as Kubernetes 1.30."""

import asyncio
from contextlib import asynccontextmanager
from functools import wraps

import pytest
from msgspec.structs import replace

from kubedevice import Device, Driver, Edits
from kubedevice.cluster.contents import own_node
from kubedevice.cluster.embedded import Options, embedded_cluster
from kubedevice.kube import ApiError, NotFound
from kubedevice.model.codec import decode, encode
from kubedevice.model.configuration import configure
from kubedevice.model.core import Pod
from kubedevice.model.kinds import find_kind
from kubedevice.model.legacy import v1alpha2
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.releases import RELEASES
from kubedevice.sdk.daemon.plugin import Plugin
from kubedevice.wire.legacy import NamedClient, named_service
from kubedevice.wire.rpc import Service, serving
from kubedevice.wire.values import ClaimRef
from tests.support import structured
from tests.support.structured import CASES, alpha, claim, devices_in, pod, requests, resource_class, resource_slice
from tests.support.waiting import eventually

DRIVER = "dice.example.com"


def in_loop(test):
    return wraps(test)(lambda **arguments: asyncio.run(test(**arguments)))


@asynccontextmanager
async def cluster_of_1_30(*objects):
    async with embedded_cluster(objects, Options(configuration=configure(RELEASES[30])), pytest.fail) as cluster:
        yield cluster


async def create(client, *objects):
    return [await client.create(decode(find_kind(each["apiVersion"], each["kind"]).type, each)) for each in objects]


async def judged(cluster, name):
    def verdict():
        found = cluster.informers.pods.objects.get(("default", name))
        return found if found and (found.spec.node_name or found.status.conditions) else None

    return await eventually(verdict)


@in_loop
async def test_r3_r4_r9_the_scheduler_allocates_by_the_stored_parameters_with_no_controller_of_a_driver():
    objects, pods = structured.everything()
    async with cluster_of_1_30(*objects) as cluster:
        await create(cluster.client, *pods)
        for name in CASES:
            await judged(cluster, name)
        claims = {each.name: encode(each) for each in await cluster.client.list(v1alpha2.ResourceClaim)}
    assert {name: devices_in(each) for name, each in claims.items()} == {n: c.devices for n, c in CASES.items()}
    assert claims["plain"]["metadata"]["finalizers"] == ["dra.k8s.io/delete-protection"]
    assert "annotations" not in claims["plain"]["metadata"]
    handle = structured.handles_in(claims["vendor"])["vendor.example.com"]
    assert (handle["vendorClassParameters"], handle["vendorClaimParameters"]) == (
        {"of": "vendor.example.com"},
        {"of": "claim"},
    )
    assert [each.get("vendorRequestParameters") for each in handle["results"]] == [None, {"of": "request"}]


@in_loop
async def test_r3_a_class_without_structured_parameters_is_not_the_schedulers_to_allocate():
    classic = resource_class("c", DRIVER, structuredParameters=False)
    async with cluster_of_1_30(structured.node("far"), classic, resource_slice("s", DRIVER, "far")) as cluster:
        await create(cluster.client, claim("c", "c"), pod("p", resourceClaimName="c"))
        assert not (await judged(cluster, "p")).spec.node_name
        assert not (await cluster.client.get(v1alpha2.ResourceClaim, "c")).status.allocation


@in_loop
async def test_a_pod_follows_parameters_that_come_late_and_an_unshareable_claim_that_comes_free():
    world = structured.node("far"), resource_class("c", DRIVER), resource_slice("s", DRIVER, "far")
    async with cluster_of_1_30(*world, claim("c", "c", "late")) as cluster:
        client, pods = cluster.client, cluster.informers.pods.objects
        await create(client, pod("first", resourceClaimName="c"))
        assert "could not find ResourceClaimParameters" in (await judged(cluster, "first")).status.conditions[0].message
        await create(client, alpha("ResourceClaimParameters", "late", driverRequests=[requests(DRIVER, "true")]))
        await eventually(lambda: pods["default", "first"].spec.node_name)
        await create(client, pod("second", resourceClaimName="c"))
        assert "resourceclaim in use" in (await judged(cluster, "second")).status.conditions[0].message
        await client.delete(Pod, "first", grace_seconds=0)
        await eventually(lambda: pods["default", "second"].spec.node_name)


class Dice(Driver):
    name = DRIVER

    def __init__(self):
        self.count, self.configs = 2, []

    async def discover(self):
        return [Device(f"die-{i}", attributes={"faceCount": 6 + i}) for i in range(self.count)]

    async def prepare(self, grant):
        self.configs.append(grant.configs)
        return Edits(env={"DIE": grant.device.name})


@in_loop
async def test_r1_the_kubelet_publishes_a_drivers_resources_and_prepares_with_it():
    async with cluster_of_1_30(own_node("node-1", RELEASES[30]), resource_class("dice", DRIVER)) as cluster:
        client, driver = cluster.client, Dice()
        kubelet = await cluster.nodes.driver_kubelet("node-1")

        async def published(count):
            found = await client.list(v1alpha2.NodeResourceSlice)
            return found if [len(each.named_resources.instances) for each in found] == [count] else None

        async with cluster.server.connect() as own, Plugin(driver, own, node_name="node-1", paths=kubelet.paths):
            [first] = await eventually(lambda: published(2))
            assert (first.node_name, first.driver_name, first.metadata.owner_references[0].kind) == (
                "node-1",
                DRIVER,
                "Node",
            )
            driver.count = 3
            driver.rescan()
            assert (await eventually(lambda: published(3)))[0].name == first.name
            await client.delete(v1alpha2.ResourceSlice, first.name)
            await eventually(lambda: published(3))

            wish = requests(DRIVER, 'attributes.int["face-count"] == 8', vendorParameters={"loaded": True})
            template = alpha("ResourceClaimTemplate", "t", spec={"spec": claim("", "dice", "wish")["spec"]})
            await create(client, alpha("ResourceClaimParameters", "wish", driverRequests=[wish]), template)
            [player] = await create(client, pod("player", resourceClaimTemplateName="t"))
            start = await kubelet.started(player.metadata.uid)
            assert (start.error, driver.configs) == ("", [({"loaded": True},)])
            assert "die-2" in str(start.containers)
            await client.delete(Pod, "player")
            assert not await kubelet.stopped(player.metadata.uid)
            await eventually(lambda: not cluster.informers.claims.objects)


@pytest.mark.parametrize(("attribute", "field"), [("node_name", "nodeName"), ("driver_name", "driverName")])
@in_loop
async def test_r2_a_slice_keeps_its_node_and_driver(attribute, field):
    async with cluster_of_1_30() as cluster:
        [stored] = await create(cluster.client, resource_slice("s", DRIVER, "far"))
        with pytest.raises(ApiError, match=f'{field}: Invalid value: "other": field is immutable'):
            await cluster.client.update(replace(stored, **{attribute: "other"}))
        await cluster.client.update(replace(stored, named_resources=v1alpha2.NamedResources()))


@in_loop
async def test_r5_class_parameters_are_a_resource_like_any_other():
    kind, root = v1alpha2.ResourceClassParameters, "/apis/resource.k8s.io/v1alpha2"
    path = f"{root}/namespaces/default/resourceclassparameters"
    async with cluster_of_1_30() as cluster:
        client, call = cluster.client, cluster.client._transport.call
        [listed] = [each for each in (await call("GET", root))["resources"] if each["kind"] == kind.__name__]
        assert listed["name"] == listed["singularName"] == "resourceclassparameters"
        labelled = alpha(kind.__name__, "a") | {"metadata": {"name": "a", "labels": {"mine": "yes"}}}
        first, _ = await create(client, labelled, alpha(kind.__name__, "b"))
        for write, metadata in ((client.create, ObjectMeta("new")), (client.update, first.metadata)):
            with pytest.raises(ApiError, match=r"filters\[0\]: Required value"):
                await write(replace(first, metadata=metadata, filters=(v1alpha2.Filter("d"),)))
        assert [each.name for each in await client.list(kind, label_selector="mine")] == ["a"]
        assert [each.name for each in await client.list(kind, field_selector="metadata.name=b")] == ["b"]
        assert (await call("GET", path))["kind"] == "ResourceClassParametersList"
        assert decode(kind, await call("DELETE", f"{path}/a")).metadata.uid == first.metadata.uid
        with pytest.raises(NotFound):
            await client.get(kind, "a")


@in_loop
async def test_every_type_of_attribute_and_the_handles_cross_the_wire(tmp_path):
    model = decode(v1alpha2.ResourceSlice, resource_slice("s", DRIVER, "far")).named_resources
    data = v1alpha2.StructuredData({"a": 1}, None, "far", (v1alpha2.Result(None, v1alpha2.InstanceReference("x")),))
    seen = []

    async def listings():
        yield [model]

    service = named_service(None, listings)
    [prepare] = [each for each in service.handlers if each.name == "NodePrepareResources"]

    async def record(request):
        seen.extend(request.claims)
        return prepare.response(claims={"u": {"cdi_devices": ["a/b=c"]}})

    handles = {"u": [v1alpha2.ResourceHandle(DRIVER, structured_data=data), v1alpha2.ResourceHandle(DRIVER, "opaque")]}
    recording, socket = Service(service.name, {**service.handlers, prepare: record}), tmp_path / "s"
    async with serving([socket], [recording]), NamedClient(socket, ["1.0.0"], handles) as client:
        assert [each async for each in client.listings()] == [[model]]
        answer = await client.prepare([ClaimRef(namespace="n", name="c", uid="u")])
    [sent] = seen[0].structured_resource_handle
    assert (sent.vendor_class_parameters.json, sent.results[0].model.named_resources.text) == (b'{"a":1}', "x")
    assert (seen[1].resource_handle, answer["u"].devices[0].cdi_ids) == ("opaque", ("a/b=c",))
