"""`adjust_container`, with the test in the kubelet's and the runtime's place."""

import asyncio
import random

import pytest
from msgspec.structs import replace

from kubedevice import Adjustment, Device, Driver
from kubedevice.deploy.pods import labels_for
from kubedevice.model.core import Event as ClusterEvent
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.dra.nri.adjustments import checked, cpu_list, parse_cpu_list
from kubedevice.wire.nri import Container, Cpuset, Event, Reply
from kubedevice.wire.ttrpc import Refusal
from tests.support.node import on_a_node
from tests.support.nri import Runtime, can_start
from tests.support.waiting import eventually


def cpus_of(grants):
    return {int(each.device.name[-1]) for each in grants}


class Cpus(Driver):
    name = "test.example.com"

    def discover(self):
        return [Device(f"cpu-{i}") for i in range(1, 4)]

    def adjust_container(self, grants, container):
        if grants:
            return Adjustment(cpus=cpus_of(grants), memory_nodes=[1])
        return Adjustment(cpus={0, 1, 2, 3} - cpus_of(grant for each in container.others for grant in each.grants))


@on_a_node
async def test_others_leave_a_containers_cpus_and_get_them_back_also_across_restarts(node):
    runtime = Runtime(node)
    async with runtime.listening(), node.running(Cpus()) as kubelet:
        await runtime.create(pod := await runtime.run(), "early")
        assert runtime.cpus() == {"early": "0-3"}
        pinned = await runtime.create(pod, "pinned", await kubelet.prepare(node.claim("c", "cpu-1")))
        await runtime.create(pod, "second", await kubelet.prepare(node.claim("d", "cpu-2", "cpu-3")))
        assert (pinned.cpuset, can_start(pinned)) == (Cpuset("1", "1"), True)
        assert runtime.cpus() == {"early": "0", "pinned": "1", "second": "2-3"}
    await runtime.create(pod, "missed")
    await runtime.end("second")
    async with node.running(Cpus()), runtime.listening():
        await eventually(lambda: runtime.plugins)
        assert runtime.cpus() == {"early": "0,2-3", "pinned": "1", "missed": "0,2-3"}
        await runtime.end("pinned")
        assert runtime.cpus() == {"early": "0-3", "missed": "0-3"}


@on_a_node
async def test_an_answer_may_update_others_but_their_own_comes_first(node):
    class Evicting(Cpus):
        def adjust_container(self, grants, container):
            others = {each.id: Adjustment(cpus=[0]) for each in container.others}
            return Adjustment(cpus=cpus_of(grants), others=others) if grants else None

    async with Runtime(node).listening() as runtime, node.running(Evicting()) as kubelet:
        await runtime.create(pod := await runtime.run(), "early")
        assert runtime.cpus() == {"early": ""}
        for number in (1, 2):
            await runtime.create(pod, f"c{number}", await kubelet.prepare(node.claim(f"c{number}", f"cpu-{number}")))
        assert runtime.cpus() == {"early": "0", "c1": "1", "c2": "2"}


@on_a_node
async def test_the_kubelets_own_update_does_not_unpin(node):
    async with Runtime(node).listening() as runtime, node.running(Cpus()) as kubelet:
        pod = await runtime.run()
        pinned = await runtime.create(pod, "pinned", await kubelet.prepare(node.claim("c", "cpu-1")))
        replies = await runtime.send(Event.UpdateContainer, pod, replace(pinned, cpuset=Cpuset("0-3", "1")))
        assert replies == [Reply(updates={"pinned": Cpuset("1")})]


@pytest.mark.parametrize("trouble", ["raises", "hangs"])
@on_a_node
async def test_a_container_is_refused_if_another_cannot_be_kept_off_its_cpus(node, trouble):
    class Faulty(Cpus):
        async def adjust_container(self, grants, container):
            if container.name == "early" and container.others:
                await asyncio.Future() if trouble == "hangs" else {}["cpus"]

    message = (
        "too slow for the runtime's plugin_request_timeout of 1 s" if trouble == "hangs" else "early of default/pod"
    )
    async with Runtime(node, seconds=1).listening() as runtime, node.running(Faulty()) as kubelet:
        await runtime.create(pod := await runtime.run(), "early")
        with pytest.raises(Refusal, match=message):
            await runtime.create(pod, "pinned", await kubelet.prepare(node.claim("c", "cpu-1")))


@on_a_node
async def test_a_broken_driver_stops_only_containers_that_might_get_anothers_cpus(node):
    class Faulty(Cpus):
        is_broken = True

        def adjust_container(self, grants, container):
            return {}["cpus"] if self.is_broken else super().adjust_container(grants, container)

    async def told():
        return [each.message for each in await node.client.list(ClusterEvent) if each.reason == "NotAdjusted"]

    async with Runtime(node).listening() as runtime, node.running(driver := Faulty()) as kubelet:
        await runtime.create(pod := await runtime.run(), "harmless")
        assert "raised KeyError" in (await eventually(told))[0]
        prepared = await kubelet.prepare(node.claim("c", "cpu-1"))
        with pytest.raises(Refusal, match="KeyError"):
            await runtime.create(pod, "pinned", prepared)
        driver.is_broken = False
        await runtime.create(pod, "pinned", prepared)
        driver.is_broken = True
        with pytest.raises(Refusal, match="KeyError"):
            await runtime.create(pod, "intruder")
        await runtime.create(replace(pod, labels=labels_for(driver.name)), "fixed-driver")
        driver.is_broken = False
        await runtime.create(pod, "last")
        assert runtime.cpus() == dict.fromkeys(("harmless", "fixed-driver", "last"), "0,2-3") | {"pinned": "1"}


@on_a_node
async def test_a_container_that_was_being_created_as_the_driver_connected_is_kept_off_too(node):
    async with Runtime(node).listening() as runtime, node.running(Cpus()) as kubelet:
        pod = await runtime.run()
        unlisted = runtime.containers["unlisted"] = Container(id="unlisted", sandbox_id=pod.id, name="unlisted")
        await runtime.send(Event.StartContainer, pod, unlisted)
        await runtime.create(pod, "pinned", await kubelet.prepare(node.claim("c", "cpu-1")))
        assert runtime.cpus() == {"unlisted": "0,2-3", "pinned": "1"}


@on_a_node
async def test_a_container_has_its_cpus_again_once_its_claims_record_can_be_read(node):
    runtime = Runtime(node)
    async with node.running(Cpus()) as kubelet:
        async with runtime.listening():
            prepared = await kubelet.prepare(node.claim("c", "cpu-1"))
            await runtime.create(pod := await runtime.run(), "pinned", prepared)
        [file] = node.paths.driver_dir(Cpus.name).glob("claims/*.json")
        content = file.read_bytes()
        file.write_text('{"format": 99}')
        async with runtime.listening():
            await eventually(lambda: runtime.plugins)
            file.write_bytes(content)
            await runtime.create(pod, "other")
    assert runtime.cpus() == {"pinned": "1", "other": "0,2-3"}


@on_a_node
async def test_in_a_rolling_update_only_one_instance_answers(node):
    async with Runtime(node).listening() as runtime, node.running(Cpus(), settings=Settings(instance="old")) as kubelet:
        pod = await runtime.run()
        await runtime.create(pod, "pinned", await kubelet.prepare(node.claim("c", "cpu-1")))
        late = replace(runtime.containers["pinned"], id="late", mounts=(), cpuset=Cpuset())
        async with node.plugin(Cpus(), settings=Settings(instance="new")):
            await eventually(lambda: len(runtime.plugins) == 2)
            assert await runtime.send(Event.CreateContainer, pod, late) == [Reply(), Reply(cpuset=Cpuset("0,2-3"))]
        await eventually(lambda: len(runtime.plugins) == 1)
        runtime.containers["late"] = late
        await runtime.end("pinned")
        assert runtime.cpus() == {"late": "0-3"}


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        ({1}, "in place of an Adjustment"),
        (Adjustment(cpus="0-3"), "as cpus, which must be numbers"),
        (Adjustment(cpus=3), "as cpus, which must be numbers"),
        (Adjustment(cpus=set()), "no cpus at all"),
        (Adjustment(memory_nodes=[-1]), "-1 among memory_nodes"),
        (Adjustment(cpus=[True]), "True among cpus"),
        (Adjustment(cpus=range(10**12)), "as cpus"),
        (Adjustment(others={"x": Adjustment()}), "'x' in others"),
        (Adjustment(others=["known"]), "as others"),
        (Adjustment(others={"known": Adjustment(cpus=[])}), "no cpus at all"),
    ],
)
def test_a_bad_answer_names_its_fault(answer, message):
    with pytest.raises(ValueError, match=message):
        checked(answer, {"known"})


def test_cpu_lists_are_the_kernels():
    assert (cpu_list({8, 0, 1, 2, 3, 10, 11}), parse_cpu_list("")) == ("0-3,8,10-11", set())
    chance = random.Random(1)
    for numbers in ({chance.randrange(20) for _ in range(12)} for _ in range(50)):
        assert parse_cpu_list(cpu_list(numbers)) == numbers
