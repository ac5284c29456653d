import asyncio

from kubedevice.analysis.dump import dump_items
from kubedevice.analysis.live import read_cluster
from kubedevice.model import codec
from kubedevice.model.slices import ResourceSlice
from kubedevice.model.unknown_fields import unknown_fields
from tests.model.objects import as_list, read, resource_slice
from tests.support.api import running_api

DEVICES = [{"name": f"gpu-{n}", "lease": n, "capacity": {f"c{n}": {"value": "1", "burst": "2"}}} for n in range(2)]
NEWER = resource_slice(devices=DEVICES, **{"two words": 1}) | {"metadata": {"name": "s", "resourceVersion": "7"}}
PATHS = ["spec.devices[].capacity[].burst", "spec.devices[].lease", "spec.two_words"]


def recorded(raw):
    return [unknown_fields(each.object) for each in read(raw).items if isinstance(each.object, ResourceSlice)]


def test_a_stored_object_remembers_them():
    assert recorded(NEWER) == recorded(as_list(NEWER)) == [PATHS]


def test_metadata_does_not_count():
    assert recorded(resource_slice() | {"metadata": NEWER["metadata"] | {"shard": 1}}) == [[]]


def test_what_a_driver_reads_and_may_send_back_has_no_record():
    assert codec.decode(ResourceSlice, NEWER).metadata.annotations == {}


def test_a_live_cluster_and_its_dump_remember_them(tmp_path):
    async def scenario():
        async with running_api() as (server, _):
            server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node-1"}})
            server.restore(NEWER)
            server.write_kubeconfig(path := tmp_path / "kubeconfig")
            return await asyncio.to_thread(read_cluster, path, None, "default")

    listing = asyncio.run(scenario())
    assert [unknown_fields(each) for each in listing.objects if isinstance(each, ResourceSlice)] == [PATHS]
    assert recorded(as_list(*dump_items(listing, "salt"))) == [PATHS]
