from kubedevice.drivers.standin import StandIn
from kubedevice.model.slices import SliceDevice
from tests.support.node import on_a_node


@on_a_node
async def test_every_device_gets_a_variable_of_its_own_and_nothing_is_published(node):
    node.driver_name = name = "0" + "X" * 62
    places = [("rack/a", "gpu-0"), ("rack/b", "gpu-0"), ("rack/a", "unlisted")]
    claim = node.claim("c", *({"pool": pool, "device": device} for pool, device in places))
    async with node.running(StandIn(name, {key: SliceDevice(key[1]) for key in places[:2]}), publish=False) as kubelet:
        container = node.container(await kubelet.prepare(claim))
    assert list(container.env.values()) == [f"{name}/{pool}/{device}" for pool, device in places]
    assert [each.rpartition("_")[0] for each in container.env] == ["STANDIN_GPU_0", "STANDIN_GPU_0", "STANDIN_UNLISTED"]
    assert (container.device_nodes, container.mounts, await node.slices()) == ((), (), [])
