"""`sandbox_started` and `sandbox_stopping`, with the test in the kubelet's and the runtime's place."""

import asyncio
from pathlib import Path

import pytest

from kubedevice import Condition, Device, Driver, Edits, Status
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Event
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.daemon.missing_devices import missing_devices
from kubedevice.sdk.dra.nri import sandboxes
from kubedevice.sdk.dra.nri.records import decode
from kubedevice.sdk.dra.server import HealthStreams
from kubedevice.wire.ttrpc import Refusal
from tests.support.node import on_a_node
from tests.support.nri import Runtime, can_start
from tests.support.waiting import eventually

TWO_PODS = {"reservedFor": [{"resource": "pods", "name": each, "uid": f"{each}-uid"} for each in ("pod", "twin")]}


class Links(Driver):
    name = "test.example.com"

    def __init__(self):
        self.calls, self.failing, self.gate = [], set(), asyncio.Event()
        self.gate.set()

    async def discover(self):
        return [Device("a"), Device("b")]

    def note(self, call):
        self.calls.append(call)
        if call in self.failing:
            raise RuntimeError("no carrier")

    async def prepare(self, grant):
        return Edits(status=Status(data={"from": "prepare"}))

    async def sandbox_started(self, grant, pod):
        self.note(f"start {grant.device.name} {pod.name}")
        self.pod = pod
        await self.gate.wait()
        return Status(interface=pod.name, conditions=[Condition("Ready")])

    async def sandbox_stopping(self, grant, pod):
        self.note(f"stop {grant.device.name} {pod.name}")
        self.pod = pod

    async def unprepare(self, grant):
        self.note(f"unprepare {grant.device.name}")


async def shown(node):
    """The interface, the data and the conditions of the first device."""
    entry = (await node.client.get(ResourceClaim, "c", "default")).status.devices[0]
    interface = entry.network_data and entry.network_data.interface_name
    return interface, entry.data, [each.status for each in entry.conditions]


async def shows(node, interface):
    async def is_shown():
        return (await shown(node))[0] == interface

    await eventually(is_shown)


async def warnings(node):
    of_pods = (each for each in await node.client.list(Event) if each.involved_object.kind == "Pod")
    return [(each.involved_object.uid, each.reason, each.count) for each in of_pods]


def records(node):
    return list(node.paths.driver_dir(Links.name).glob("sandboxes/**/*.json"))


@on_a_node
async def test_a_claim_goes_into_its_pod_only_and_shows_its_status_meanwhile(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        prepared = await kubelet.prepare(claim := node.claim("c", "a", "b"))
        assert await shown(node) == (None, {"from": "prepare"}, [])
        await runtime.create(await runtime.run("stranger"), "other")
        pod = await runtime.run()
        assert (driver.pod.uid, driver.pod.network_namespace) == ("pod-uid", pod.network_namespace)
        await shows(node, "pod")
        assert can_start(await runtime.create(pod, "main", prepared))
        await kubelet.prepare(claim)
        assert await shown(node) == ("pod", None, ["True"])

        await runtime.stop(pod)
        assert driver.pod.network_namespace == pod.network_namespace
        await shows(node, None)
        assert await shown(node) == (None, {"from": "prepare"}, ["Unknown"])
        await kubelet.unprepare(claim)
    assert driver.calls == ["start a pod", "start b pod", "stop b pod", "stop a pod", "unprepare b", "unprepare a"]
    assert records(node) == []


@on_a_node
async def test_a_second_pod_of_the_claim_is_set_up_though_the_kubelet_prepares_once(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        await runtime.run()
        await node.client.patch(ResourceClaim, "c", {"status": TWO_PODS}, "default", status=True)
        twin = await runtime.run("twin")
        await shows(node, "twin")
        await runtime.stop(twin)
        await shows(node, "pod")
    assert driver.calls == ["start a pod", "start a twin", "stop a twin"]


@on_a_node
async def test_a_pod_that_only_has_the_name_of_the_claims_pod_gets_nothing(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        await kubelet.prepare(
            node.claim("c", "a", status={"reservedFor": [{"resource": "pods", "name": "pod", "uid": "x"}]})
        )
        await runtime.run()
    assert driver.calls == []


@on_a_node
async def test_a_link_that_discover_no_longer_sees_is_missing_only_if_it_is_not_in_a_pod(node):
    async with Runtime(node).listening() as runtime, node.plugin(driver := Links()) as plugin, node.dial() as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        await runtime.run()
        await kubelet.prepare(node.claim("d", "b"))
        driver.discover = list
        await plugin.context.inventory.scan()
        assert [name for _, name in missing_devices(plugin.context)] == ["b"]
        health = {each.device: each.state for each in HealthStreams(plugin.context)._report()}
        assert health == {"a": "unknown", "b": "unhealthy"}


@on_a_node
async def test_a_record_that_cannot_be_read_holds_up_only_its_own_pod(node):
    async with Runtime(node).listening() as runtime, node.running(Links()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        await runtime.run()
        records(node)[0].write_text('{"format": 99}')
        assert can_start(await runtime.create(await runtime.run("stranger"), "other"))
        with pytest.raises(Refusal, match="format 99"):
            await runtime.run(sandbox_id="next")


@on_a_node
async def test_a_slow_api_server_fails_no_sandbox_and_a_pod_that_it_made_late_is_told(node, monkeypatch):
    async def slowly(*arguments, get=node.client.get):
        await asyncio.sleep(0.1)
        return await get(*arguments)

    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        await node.client.patch(ResourceClaim, "c", {"status": TWO_PODS}, "default", status=True)
        monkeypatch.setattr(sandboxes, "ASKING_SECONDS", 0.01)
        monkeypatch.setattr(node.client, "get", slowly)
        await runtime.run()
        assert driver.calls == ["start a pod"]
        await runtime.run("twin")
        await shows(node, "twin")
    assert await warnings(node) == [("twin-uid", "LateSandboxSetup", 1)]


@pytest.mark.parametrize("order", [1, -1])
@on_a_node
async def test_in_a_rolling_update_both_instances_see_a_link_come_back(node, order):
    on_host = {"a"}

    class Moving(Links):
        async def discover(self):
            return [Device(each) for each in on_host]

        async def sandbox_started(self, grant, pod):
            on_host.clear()

        async def sandbox_stopping(self, grant, pod):
            on_host.add("a")

    async with Runtime(node).listening() as runtime, node.plugin(Moving(), settings=Settings(instance="old")) as old:
        async with node.dial() as kubelet:
            await kubelet.prepare(node.claim("c", "a"))
        pod = await runtime.run()
        await old.context.inventory.scan()
        async with node.plugin(Moving(), settings=Settings(instance="new")) as new:
            await eventually(lambda: len(runtime.plugins) == 2)
            runtime.plugins = runtime.plugins[::order]
            await runtime.stop(pod)
            await new.context.state.release("c-uid")
            await eventually(lambda: old.context.inventory.devices and new.context.inventory.devices)


@on_a_node
async def test_admin_access_moves_nothing(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        prepared = await kubelet.prepare(node.claim("c", {"device": "a", "adminAccess": True}))
        assert can_start(await runtime.create(await runtime.run(), "main", prepared))
    assert driver.calls == []


@on_a_node
async def test_a_failed_start_is_undone_and_fails_the_sandbox(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        node.timings.sandbox_check = 60
        driver.failing = {"start b pod"}
        await kubelet.prepare(node.claim("c", "a", "b"))
        with pytest.raises(Refusal, match=r"sandbox_started\(\) raised RuntimeError: no carrier"):
            await runtime.run()
        assert driver.calls[:4] == ["start a pod", "start b pod", "stop b pod", "stop a pod"]
        await runtime.stop(runtime.sandboxes["pod"])
        await shows(node, None)
        assert records(node) == []


@on_a_node
async def test_a_slow_start_is_answered_in_time_and_holds_the_containers_back(node):
    async with Runtime(node, seconds=1).listening() as runtime, node.running(driver := Links()) as kubelet:
        driver.gate.clear()
        prepared = await kubelet.prepare(node.claim("c", "a"))
        pod = await runtime.run()
        with pytest.raises(Refusal, match="still at work"):
            await runtime.create(pod, "without-the-claim")
        driver.gate.set()
        assert can_start(await runtime.create(pod, "main", prepared))
    assert (driver.calls, await warnings(node)) == (["start a pod"], [])


@on_a_node
async def test_a_failed_stop_holds_the_device_until_it_succeeds(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        await kubelet.prepare(claim := node.claim("c", "a"))
        driver.failing = {"stop a pod"}
        await runtime.stop(await runtime.run())
        assert "no carrier" in (await kubelet.unprepare(claim)).error
        assert "unprepare a" not in driver.calls
        driver.failing = set()
        await eventually(lambda: not records(node))
        assert (await kubelet.unprepare(claim)).error == ""


@pytest.mark.parametrize("host_network", [False, True])
@on_a_node
async def test_a_restart_catches_up_on_what_was_missed_and_repeats_nothing(node, host_network):
    driver = Links()
    async with Runtime(node).listening() as runtime:
        async with node.running(driver) as kubelet:
            prepared = await kubelet.prepare(node.claim("c", "a", status=TWO_PODS))
        await eventually(lambda: not runtime.plugins)
        pod = await runtime.run(host_network=host_network)
        assert not can_start(await runtime.create(pod, "main", prepared))

        async with node.running(driver):
            await shows(node, "pod")
        async with node.running(driver):
            assert can_start(await runtime.create(pod, "main", prepared))
        assert (driver.calls, await warnings(node)) == (["start a pod"], [("pod-uid", "LateSandboxSetup", 1)])

        runtime.drop_sandbox(pod)
        runtime.containers.clear()
        async with node.running(driver):
            await shows(node, None)
        assert (driver.calls[1:], driver.pod.network_namespace) == (["stop a pod"], "")


@on_a_node
async def test_a_pod_that_runs_without_its_devices_is_told_once_why(node):
    driver = Links()
    driver.failing = {"start a pod"}
    async with Runtime(node).listening() as runtime:
        async with node.running(driver) as kubelet:
            await kubelet.prepare(node.claim("c", "a"))
        runtime.add_sandbox(), runtime.add_sandbox("stranger")
        async with node.running(driver):
            await eventually(lambda: driver.calls.count("start a pod") > 2)
    assert sorted(await warnings(node)) == [("pod-uid", "FailedSandboxSetup", 1), ("pod-uid", "LateSandboxSetup", 1)]


@on_a_node
async def test_a_driver_that_is_told_to_end_still_sets_up_the_pod_that_it_has_just_prepared(node):
    async def start_pod():
        await eventually(lambda: not any(node.paths.registry.iterdir()))
        await runtime.run()

    async with Runtime(node).listening() as runtime:
        node.timings.sandbox_grace = 20
        async with node.running(driver := Links()) as kubelet:
            await kubelet.prepare(node.claim("c", "a"))
            starting = asyncio.create_task(start_pod())
        await starting
    assert (driver.calls, (await shown(node))[0]) == (["start a pod"], "pod")


@on_a_node
async def test_a_start_that_was_cut_short_is_undone_before_the_next(node):
    driver = Links()
    driver.gate.clear()
    async with Runtime(node).listening() as runtime:
        runtime.add_sandbox()
        async with node.running(Links()) as kubelet:
            await kubelet.prepare(node.claim("c", "a"))
        async with node.running(driver):
            await eventually(lambda: driver.calls)
        driver.gate.set()
        async with node.running(driver):
            await shows(node, "pod")
    assert driver.calls == ["start a pod", "stop a pod", "start a pod"]


@pytest.mark.parametrize("is_replaced", [False, True])
@on_a_node
async def test_a_sandbox_that_ends_unannounced_is_stopped(node, is_replaced):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        await kubelet.prepare(node.claim("c", "a"))
        pod = await runtime.run()
        if is_replaced:
            await runtime.run(sandbox_id="next")
        else:
            runtime.drop_sandbox(pod)
        await eventually(lambda: driver.calls == ["start a pod", "stop a pod", *["start a pod"] * is_replaced])


@pytest.mark.parametrize("damaged", ["sandboxes/*/*.json", "claims/*.json"])
@on_a_node
async def test_a_damaged_record_does_not_leave_the_device_in_the_pod(node, damaged):
    async with Runtime(node).listening() as runtime:
        async with node.running(Links()) as kubelet:
            await kubelet.prepare(claim := node.claim("c", "a"))
            pod = await runtime.run()
        [file] = node.paths.driver_dir(Links.name).glob(damaged)
        file.write_text("{")
        runtime.drop_sandbox(pod)
        async with node.running(driver := Links()) as kubelet:
            assert (await kubelet.unprepare(claim)).error == ""
    assert ([each.split()[0] for each in driver.calls], records(node)) == (["stop", "unprepare"], [])


@on_a_node
async def test_after_a_reboot_the_old_sandbox_is_stopped_and_the_new_one_started(node):
    async with Runtime(node).listening() as runtime:
        async with node.running(driver := Links(), boot_id="one") as kubelet:
            await kubelet.prepare(claim := node.claim("c", "a"))
            pod = await runtime.run()
        runtime.drop_sandbox(pod)
        async with node.running(driver, boot_id="two") as kubelet:
            prepared = await kubelet.prepare(claim)
            assert can_start(await runtime.create(await runtime.run(sandbox_id="next"), "main", prepared))
    assert driver.calls == ["start a pod", "stop a pod", "start a pod"]


@on_a_node
async def test_a_container_of_a_claim_that_is_no_longer_prepared_is_refused(node):
    async with Runtime(node).listening() as runtime, node.running(Links()) as kubelet:
        prepared = await kubelet.prepare(claim := node.claim("c", "a"))
        edits = node.container(prepared)
        await kubelet.unprepare(claim)
        node.container = lambda _: edits
        with pytest.raises(Refusal, match="the grant c-uid-a is not prepared"):
            await runtime.create(await runtime.run(), "main", prepared)


@on_a_node
async def test_a_namespace_that_the_driver_cannot_see_fails_the_sandbox(node):
    async with Runtime(node).listening() as runtime, node.running(driver := Links()) as kubelet:
        prepared = await kubelet.prepare(node.claim("c", "a"))
        Path((pod := runtime.add_sandbox()).network_namespace).unlink()
        with pytest.raises(Refusal, match="mountPropagation: HostToContainer"):
            await runtime.create(pod, "main", prepared)
    assert driver.calls == []


@on_a_node
async def test_a_prepare_fails_until_the_runtime_has_nri_on(node):
    runtime, node.timings.nri_wait = Runtime(node), 0.05
    async with node.running(Links()) as kubelet:
        error = (await kubelet.prepare(claim := node.claim("c", "a"))).error
        assert str(node.paths.nri_socket) in error
        assert 'disable = false under [plugins."io.containerd.nri.v1.nri"]' in error
        node.timings.nri_wait = 20
        async with runtime.listening():
            assert (await kubelet.prepare(claim)).error == ""


@on_a_node
async def test_the_device_plugin_api_never_gives_out_such_a_device(node):
    with pytest.raises(DriverError, match=r"has sandbox_started\(\), which needs DRA"):
        async with node.plugin(Links(), settings=Settings(api="device-plugin")):
            pass
    async with node.plugin(Links(), settings=Settings(api="both")) as plugin:
        assert list(plugin.context.registered) == ["dra"]


def test_a_stored_record_opens_and_a_later_format_is_refused():
    content = Path(__file__).with_name("sandbox-format-1.json").read_bytes()
    record = decode(content)
    [progress] = record.grants.values()
    assert (record.uid, record.network_namespace, record.labels) == ("pod-uid", "/var/run/netns/cni-1", {"app": "web"})
    assert (progress.started, progress.status.network_data.ips) == (True, ("198.18.0.2/30",))
    assert progress.status_before.data == {"mtu": 1500}
    with pytest.raises(DriverError, match="format 2"):
        decode(content.replace(b'"format":1', b'"format":2'))
