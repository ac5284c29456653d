import asyncio
import subprocess
import sys
import time
from contextlib import asynccontextmanager
from dataclasses import replace

import pytest
from aiohttp import web

from kubedevice.faults.cards import DRIVER
from kubedevice.faults.rules import OWNER, Policy
from kubedevice.kube import connect
from kubedevice.kube.config_maps import create_or_update
from kubedevice.model.codec import decode
from kubedevice.model.configuration import DEFAULT
from kubedevice.model.core import ConfigMap, Event, Namespace, Node, Pod
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.remedy import ReportFeed
from kubedevice.remedy.controller import Controller
from kubedevice.remedy.informers import TIMINGS, Timings
from kubedevice.system.tasks import Background
from kubedevice.testing import clusterd_reports, device_report, node_report, tor_topology
from tests.support import manifests
from tests.support.api import running_api
from tests.support.proxy import proxying
from tests.support.waiting import eventually


class Fleet:
    def __init__(self, server, client):
        self.server, self._controllers_client = server, client
        self.client, self.ahead, self._time = client, 0, int(time.time())

    def report(self, node, faults=None, **more):
        self._time += 1
        return device_report(node, faults, update_time=self._time, **more)

    async def write(self, *reports):
        for each in reports:
            await create_or_update(self.client, decode(ConfigMap, each))

    async def rules(self):
        specs = [each.spec for each in await self.client.list(DeviceTaintRule)]
        return sorted(f"{s.device_selector.pool} {s.taint.key.split('/')[-1]}:{s.taint.effect}" for s in specs)

    async def lacks(self, rule):
        return rule not in await self.rules()

    @asynccontextmanager
    async def proxied(self, directory):
        """From now on controllers reach the server through the proxy."""
        self.server.write_kubeconfig(directory / "kubeconfig")
        with proxying(directory, directory / "kubeconfig") as proxy:
            async with connect(proxy.kubeconfig) as self._controllers_client:
                yield proxy

    async def expect(self, *rules):
        async def holds():
            return await self.rules() == sorted(rules)

        await eventually(holds)

    async def settle(self, controller):
        """A report on another node has been dealt with, so those before it have been too."""
        await self.write(self.report("marker", recovering=[0]))
        await eventually(lambda: "marker" in controller.faults)
        await self.write(self.report("marker"))
        await eventually(lambda: "marker" not in controller.faults)

    @asynccontextmanager
    async def controlled(self, clusterd=False, dry_run=False, timings=TIMINGS, **policy):
        controller = Controller(
            self._controllers_client, Policy(**policy), clusterd, dry_run, lambda: time.time() + self.ahead, timings
        )
        async with Background() as background:
            background.start(controller.run())
            await eventually(lambda: controller.is_ready)
            yield controller


def on_a_fleet(test, **options):
    async def main():
        async with running_api(**options) as (server, client):
            await client.create(Namespace(ObjectMeta("mindx-dl")))
            for name in "abc":
                await client.create(Node(ObjectMeta(name)))
            await test(Fleet(server, client))

    asyncio.run(main())


@pytest.mark.parametrize("clusterd", [False, True])
def test_a_rule_comes_with_a_fault_and_goes_after_the_hold_down(clusterd):
    async def test(fleet):
        async def write(report):
            await fleet.write(*(clusterd_reports([report]) if clusterd else [report]))

        async with fleet.controlled(clusterd, evict=True) as controller:
            await write(fleet.report("a", {3: "SeparateNPU"}, recovering=[1]))
            await fleet.expect("a fault:NoExecute", "a resetting:NoSchedule")
            await write(fleet.report("a"))
            await fleet.expect("a fault:NoExecute")
            fleet.ahead = 61
            await write(fleet.report("a"))
            await fleet.expect()
            assert (controller.writer.writes["create"], controller.writer.writes["update"]) == (2, 0)

    on_a_fleet(test)


def test_neither_a_restart_nor_a_repeated_report_writes_anything():
    async def test(fleet):
        rules = "a fault:NoExecute", "b resetting:NoSchedule", "c node:NoSchedule"
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}), fleet.report("b", recovering=[1]))
        await fleet.write(node_report("c", "PreSeparateFault"))
        async with fleet.controlled(evict=True):
            await fleet.expect(*rules)
        before = await fleet.client.list(DeviceTaintRule)
        async with fleet.controlled(evict=True) as controller:
            await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
            await fleet.settle(controller)
            await fleet.expect(*rules)
            assert controller.budget.in_use(time.time()) == 1
        assert await fleet.client.list(DeviceTaintRule) == before

    on_a_fleet(test)


@pytest.mark.parametrize("what", ["malformed", "older", "deleted"])
def test_a_successor_lifts_nothing_without_a_good_report(what):
    async def test(fleet):
        healthy, broken = fleet.report("a"), fleet.report("a", {3: "SeparateNPU"})
        await fleet.write(broken)
        async with fleet.controlled(evict=True, hold_down=0):
            await fleet.expect("a fault:NoExecute")
        if what == "deleted":
            await fleet.client.delete(ConfigMap, broken["metadata"]["name"], "kube-system")
        else:
            await fleet.write(healthy if what == "older" else healthy | {"data": {"DeviceInfoCfg": "{"}})
        async with fleet.controlled(evict=True, hold_down=0) as controller:
            await fleet.settle(controller)
            assert "a fault:NoExecute" in await fleet.rules()
            await fleet.write(fleet.report("a"))
            await fleet.expect()

    on_a_fleet(test)


def test_a_successor_evicts_nobody_for_a_report_that_is_gone():
    async def test(fleet):
        await fleet.write(report := fleet.report("a", {3: "SeparateNPU"}))
        async with fleet.controlled(evict=True, most_evictions=0):
            await fleet.expect("a fault:NoSchedule")
        await fleet.client.delete(ConfigMap, report["metadata"]["name"], "kube-system")
        async with fleet.controlled(evict=True) as controller:
            await fleet.settle(controller)
            assert controller.evicting == 0
            await fleet.expect("a fault:NoSchedule")
            await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
            await fleet.expect("a fault:NoExecute")

    on_a_fleet(test)


def test_a_lost_report_closes_the_node_until_the_node_is_gone_too():
    async def test(fleet):
        await fleet.write(report := fleet.report("a"))
        async with fleet.controlled(evict=True):
            await fleet.client.delete(ConfigMap, report["metadata"]["name"], "kube-system")
            await fleet.expect("a stale:NoSchedule")
            await fleet.client.delete(Node, "a")
            await fleet.expect()

    on_a_fleet(test)


WITH_A_SETTABLE_CLOCK = """
import os, runpy, sys, time
real, link = time.time, sys.argv.pop(1)
time.time = lambda: real() + int(os.readlink(link))
runpy.run_module("kubedevice", run_name="__main__")
"""


@pytest.mark.parametrize(("shift", "hold_down", "remaining"), [(-3600, 2, []), (3600, 600, ["a fault:NoSchedule"])])
def test_setting_the_clock_moves_no_hold_down_and_makes_nothing_stale(tmp_path, shift, hold_down, remaining):
    def set_clock(by):
        (tmp_path / "next").symlink_to(str(by))
        (tmp_path / "next").replace(tmp_path / "shift")

    async def test(fleet):
        fleet.server.write_kubeconfig(tmp_path / "kubeconfig")
        flags = [f"--kubeconfig={tmp_path / 'kubeconfig'}", "--no-leader-election", f"--hold-down={hold_down}"]
        set_clock(0)
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}, recovering=[1]))
        command = [sys.executable, "-c", WITH_A_SETTABLE_CLOCK, tmp_path / "shift", "faults", "watch", *flags]
        with subprocess.Popen(command) as process:
            try:
                await fleet.expect("a fault:NoSchedule", "a resetting:NoSchedule")
                await fleet.write(fleet.report("a"))
                await eventually(lambda: fleet.lacks("a resetting:NoSchedule"))
                set_clock(shift)
                await fleet.write(node_report("a"))
                await fleet.expect("a node:NoSchedule", *remaining)
                await fleet.client.delete(ConfigMap, "mindx-dl-nodeinfo-a", "mindx-dl")
                await fleet.expect(*remaining)
            finally:
                process.kill()

    on_a_fleet(test)


def test_a_successor_whose_clock_is_behind_waits_no_longer_for_the_cap_or_for_staleness():
    async def test(fleet):
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
        async with fleet.controlled(evict=True):
            await fleet.expect("a fault:NoExecute")
        fleet.ahead = -86400
        async with fleet.controlled(evict=True) as controller:
            assert controller.evicting == 1
            fleet.ahead += 901
            assert controller.evicting == 0
            await fleet.write(node_report("a", "NotHandleFault"))
            await fleet.expect("a fault:NoExecute", "a stale:NoSchedule")

    on_a_fleet(test)


def test_an_unknown_name_closes_the_node_and_keeps_its_rules_also_for_a_successor(caplog):
    async def test(fleet):
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}, family="Ascend310P-VPro"))
        async with fleet.controlled(evict=True, hold_down=0):
            await fleet.expect("a fault:NoExecute")
            await fleet.write(fleet.report("a", {3: "SeparateNPU"}, family="mine-2", cards=0))
            await fleet.expect("a fault:NoExecute", "a unknown-card:NoSchedule")
        async with fleet.controlled(evict=True, hold_down=0) as controller:
            await fleet.settle(controller)
            await fleet.expect("a fault:NoExecute", "a unknown-card:NoSchedule")
            await fleet.write(fleet.report("a"))
            await fleet.expect()

    on_a_fleet(test)
    assert "cannot tell which card of a is meant by 'mine-2-3'" in caplog.text


def test_an_aggregate_that_vanishes_tells_of_no_recovery():
    async def test(fleet):
        async def settle(controller):
            for marker, stands in (({"recovering": [0]}, True), ({}, False)):
                await fleet.write(clusterd_reports([fleet.report("b", **marker)], 9)[0])
                await eventually(lambda stands=stands: ("b" in controller.faults) == stands)

        await fleet.write(*clusterd_reports([fleet.report("a", switch="Separate"), node_report("a")]))
        async with fleet.controlled(clusterd=True) as controller:
            for name in ("cluster-info-node-cm", "cluster-info-switch-0"):
                await fleet.client.delete(ConfigMap, name, "mindx-dl")
            await settle(controller)
            await fleet.expect("a node:NoSchedule", "a switch:NoSchedule")
        async with fleet.controlled(clusterd=True) as controller:
            await settle(controller)
            await fleet.expect("a node:NoSchedule", "a switch:NoSchedule")
            await fleet.write(*clusterd_reports([])[1:])
            await fleet.expect()

    on_a_fleet(test)


EVERY_VERSION = replace(
    DEFAULT, resources=(*DEFAULT.resources, ("v1beta2", "devicetaintrules"), ("v1", "devicetaintrules"))
)


def test_no_taint_is_lifted_through_an_upgrade_of_the_control_plane(tmp_path, caplog):
    async def test(fleet):
        published = manifests.resource_slice([manifests.device("x", {"physicId": 3})], on="a", driver=DRIVER)
        await fleet.client.create_whole(ResourceSlice, published)
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
        async with fleet.proxied(tmp_path) as proxy:
            proxy.serve("v1beta2")
            async with fleet.controlled(hold_down=0) as controller:
                await fleet.expect("a fault:NoSchedule")
                [before] = await fleet.client.list(DeviceTaintRule)
                proxy.serve()
                await fleet.write(fleet.report("b", recovering=[0]))
                await eventually(lambda: "b will be tried again" in caplog.text)
                proxy.serve("v1")
                await fleet.expect("a fault:NoSchedule", "b resetting:NoSchedule")
                assert await fleet.client.get(DeviceTaintRule, before.name) == before
                assert not controller.writer.writes["delete"]
                await fleet.write(fleet.report("a"), fleet.report("b"))
                await fleet.expect()

    on_a_fleet(test, configuration=EVERY_VERSION)


def test_rules_that_come_to_be_served_are_written_and_those_that_stood_stay(tmp_path):
    async def test(fleet):
        await fleet.write(report := fleet.report("a", {3: "SeparateNPU"}))
        async with fleet.controlled():
            await fleet.expect("a fault:NoSchedule")
        await fleet.write(report | {"data": {}}, fleet.report("b", recovering=[0]))
        async with fleet.proxied(tmp_path) as proxy:
            proxy.serve("v1")
            async with fleet.controlled(timings=Timings(discovery=0.05), hold_down=0) as controller:
                assert controller.informers.release is None
                proxy.serve("v1", "v1alpha3")
                await eventually(lambda: controller.informers.rules.get("a"))
                await fleet.settle(controller)
                await fleet.expect("a fault:NoSchedule", "b resetting:NoSchedule")

    on_a_fleet(test)


def test_a_hold_down_lifts_nothing_while_the_reports_cannot_be_read(tmp_path, caplog):
    async def test(fleet):
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
        async with fleet.proxied(tmp_path) as proxy, fleet.controlled() as controller:
            await fleet.expect("a fault:NoSchedule")
            await fleet.write(fleet.report("a"))
            await eventually(lambda: controller.faults["a"][3, "fault"].well_since)
            proxy.answer = lambda request: web.Response(status=403) if "configmaps" in request.path else None
            proxy.serve("v1", "v1alpha3")
            await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
            fleet.ahead = 61
            await fleet.client.create_whole(ResourceSlice, manifests.resource_slice([], on="a", driver=DRIVER))
            await eventually(lambda: "cannot confirm the reports of a" in caplog.text)
            proxy.answer = lambda request: None
            await eventually(lambda: controller.faults["a"][3, "fault"].well_since is None)
            assert not controller.writer.writes["delete"]

    on_a_fleet(test)


def test_a_capped_fault_evicts_nobody_while_its_report_cannot_be_confirmed(tmp_path, caplog):
    async def test(fleet):
        await fleet.write(*(fleet.report(node, {0: "SeparateNPU"}) for node in "ab"))
        async with (
            fleet.proxied(tmp_path) as proxy,
            fleet.controlled(timings=Timings(confirm_again=0.1), evict=True, most_evictions=1, hold_down=0),
        ):
            await fleet.expect("a fault:NoExecute", "b fault:NoSchedule")
            proxy.answer = lambda request: web.Response(status=403) if "deviceinfo-b" in request.raw_path else None
            await fleet.write(fleet.report("a"))
            await eventually(lambda: caplog.text.count("cannot confirm the reports of b") > 1)
            await fleet.expect("b fault:NoSchedule")
            proxy.answer = lambda request: None
            await fleet.expect("b fault:NoExecute")

    on_a_fleet(test)


def test_node_info_that_only_loses_its_label_is_no_recovery(caplog):
    async def test(fleet):
        await fleet.write(node_report("a"))
        async with fleet.controlled(timings=Timings(catch_up=0.2, confirm_again=0.1)):
            await fleet.expect("a node:NoSchedule")
            await fleet.client.patch(ConfigMap, "mindx-dl-nodeinfo-a", {"metadata": {"labels": None}}, "mindx-dl")
            await eventually(lambda: "cannot confirm the reports of a" in caplog.text)
            assert await fleet.rules() == ["a node:NoSchedule"]
            await fleet.client.delete(ConfigMap, "mindx-dl-nodeinfo-a", "mindx-dl")
            await fleet.expect()

    on_a_fleet(test)


def test_rules_stand_while_slices_go_and_return_one_by_one():
    def half(name, of=2):
        return manifests.resource_slice([manifests.device(name, {"physicId": 3})], "a", name, driver=DRIVER, of=of)

    async def test(fleet):
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}))
        for name in "xy":
            await fleet.client.create_whole(ResourceSlice, half(name))
        async with fleet.controlled() as controller:
            await fleet.expect(*["a fault:NoSchedule"] * 2)
            before = await fleet.client.list(DeviceTaintRule)
            for name, left in (("x", 1), ("y", 0)):
                await fleet.client.delete(ResourceSlice, name)
                await eventually(lambda left=left: len(controller.informers.published("a")) == left)
                await fleet.settle(controller)
            await fleet.expect(*["a fault:NoSchedule"] * 2)
            assert await fleet.client.list(DeviceTaintRule) == before
            await fleet.client.create_whole(ResourceSlice, half("x", of=1))
            await fleet.expect("a fault:NoSchedule")

    on_a_fleet(test)


def test_a_capped_fault_evicts_when_there_is_room():
    async def test(fleet):
        async with fleet.controlled(evict=True, most_evictions=1, hold_down=0):
            await fleet.write(fleet.report("a", {0: "SeparateNPU"}))
            await fleet.expect("a fault:NoExecute")
            await fleet.write(fleet.report("b", {0: "SeparateNPU"}))
            await fleet.expect("a fault:NoExecute", "b fault:NoSchedule")
            await fleet.write(fleet.report("a"))
            await fleet.expect("b fault:NoExecute")

    on_a_fleet(test)


def test_at_the_start_the_oldest_fault_gets_the_room():
    async def test(fleet):
        await fleet.write(*(fleet.report(node, {0: "SeparateNPU"}) for node in "cab"))
        async with fleet.controlled(evict=True, most_evictions=1):
            await fleet.expect("a fault:NoSchedule", "b fault:NoSchedule", "c fault:NoExecute")

    on_a_fleet(test)


def test_a_closed_node_needs_room_again_before_it_evicts():
    async def test(fleet):
        async with fleet.controlled(evict=True, taint_nodes=True, most_evictions=8) as controller:
            await fleet.write(node_report("a", "PreSeparateFault"))
            await fleet.expect("a node:NoSchedule")
            fleet.ahead = 601
            await fleet.write(node_report("b"))
            await fleet.expect("a node:NoSchedule", "b node:NoExecute")
            await fleet.write(node_report("a"))
            await eventually(lambda: controller.capped == {"a"})
            await fleet.settle(controller)
            assert [each.effect for each in (await fleet.client.get(Node, "a")).spec.taints] == ["NoSchedule"]
            await fleet.client.delete(ConfigMap, "mindx-dl-nodeinfo-b", "mindx-dl")
            await fleet.expect("a node:NoExecute")

    on_a_fleet(test)


def test_a_report_that_was_stale_before_the_start_evicts_nobody_but_node_info_does():
    async def test(fleet):
        await fleet.write(fleet.report("a", {0: "SeparateNPU"}))
        fleet.ahead = 1000
        async with fleet.controlled(evict=True):
            await fleet.expect("a fault:NoSchedule", "a stale:NoSchedule")
            await fleet.write(node_report("a"))
            await fleet.expect("a fault:NoSchedule", "a stale:NoSchedule", "a node:NoExecute")
            await fleet.write(fleet.report("a", {0: "SeparateNPU"}))
            await fleet.expect("a fault:NoExecute", "a node:NoExecute")

    on_a_fleet(test)


def test_a_report_that_is_lost_during_the_hold_down_stops_it():
    async def test(fleet):
        await fleet.write(report := fleet.report("a", {0: "SeparateNPU"}))
        async with fleet.controlled() as controller:
            await fleet.write(fleet.report("a"))
            await eventually(lambda: controller.faults["a"][0, "fault"].well_since)
            await fleet.client.delete(ConfigMap, report["metadata"]["name"], "kube-system")
            await fleet.expect("a fault:NoSchedule", "a stale:NoSchedule")
            fleet.ahead = 61
            await fleet.write(fleet.report("a"))
            await fleet.expect("a fault:NoSchedule")
            assert controller.faults["a"][0, "fault"].well_since > time.time() + 30

    on_a_fleet(test)


def test_a_switchs_rule_stands_while_its_record_moves_between_shards():
    async def test(fleet):
        def switches(shard, *reports):
            return clusterd_reports(reports, shard)[1]

        async def rewrite(*shards):
            await fleet.write(*shards)
            for marker, stands in (({"recovering": [0]}, True), ({}, False)):
                await fleet.write(clusterd_reports([fleet.report("b", **marker)], 9)[0])
                await eventually(lambda stands=stands: ("b" in controller.faults) == stands)

        await fleet.write(*clusterd_reports([broken := fleet.report("a", switch="Separate")]))
        async with fleet.controlled(clusterd=True) as controller:
            await rewrite(switches(0))
            assert "a" in controller.faults
            await rewrite(switches(1, broken))
            await rewrite(switches(1))
            await fleet.expect("a switch:NoSchedule")
            fleet.ahead = 31
            await fleet.write(clusterd_reports([fleet.report("a")])[0])
            await fleet.expect()

    on_a_fleet(test)


def test_a_successor_keeps_a_switchs_rule_when_the_key_is_left_out():
    async def test(fleet):
        await fleet.write(fleet.report("a", switch="Separate"))
        async with fleet.controlled():
            await fleet.expect("a switch:NoSchedule")
        del (later := fleet.report("a"))["data"]["SwitchInfoCfg"]
        await fleet.write(later)
        async with fleet.controlled() as controller:
            await fleet.settle(controller)
            await fleet.expect("a switch:NoSchedule")

    on_a_fleet(test)


def test_a_node_that_still_publishes_devices_has_not_left():
    async def test(fleet):
        published = manifests.resource_slice([manifests.device("npu-0")], on="x", pool="x", driver="npu.huawei.com")
        await fleet.client.create_whole(ResourceSlice, published)
        await fleet.write(report := fleet.report("x", {0: "SeparateNPU"}))
        async with fleet.controlled():
            await fleet.client.delete(ConfigMap, report["metadata"]["name"], "kube-system")
            await fleet.expect("x fault:NoSchedule", "x stale:NoSchedule")

    on_a_fleet(test)


def test_only_its_own_rules_are_touched_and_they_are_put_back():
    async def test(fleet):
        spec = {"deviceSelector": {"pool": "a"}, "taint": {"key": "kubedevice/theirs", "effect": "NoSchedule"}}
        theirs = manifests.manifest("DeviceTaintRule", "theirs", {"labels": dict([OWNER])}, spec=spec)
        await fleet.client.create_whole(DeviceTaintRule, theirs)
        await fleet.write(fleet.report("a", {0: "SeparateNPU"}))
        async with fleet.controlled():
            await fleet.expect("a fault:NoSchedule", "a theirs:NoSchedule")
            [ours] = [each for each in await fleet.client.list(DeviceTaintRule) if each.name != "theirs"]
            await fleet.client.delete(DeviceTaintRule, ours.name)
            await fleet.expect("a fault:NoSchedule", "a theirs:NoSchedule")

    on_a_fleet(test)


def test_a_dry_run_only_logs(caplog):
    async def test(fleet):
        await fleet.write(fleet.report("a", {0: "SeparateNPU"}), node_report("b"))
        async with fleet.controlled(dry_run=True, evict=True, taint_nodes=True):
            await eventually(lambda: "would write the rule" in caplog.text and "would set our taints" in caplog.text)
        assert not await fleet.rules()
        assert not await fleet.client.list(Event)
        assert not (await fleet.client.get(Node, "b")).spec.taints

    caplog.set_level("INFO")
    on_a_fleet(test)


def test_without_rules_pods_get_events_and_nodes_get_taints_under_the_cap(caplog):
    async def test(fleet):
        async def tainted():
            return {n.name: [(t.key, t.effect) for t in n.spec.taints] for n in await fleet.client.list(Node)}

        async def taints_are(**expected):
            async def holds():
                return await tainted() == {name: expected.get(name, []) for name in "abc"}

            await eventually(holds)

        async def warned():
            return [e.involved_object.name for e in await fleet.client.list(Event) if e.involved_object.kind == "Pod"]

        for card in (0, 1):
            meta = {"namespace": "default", "annotations": {"huawei.com/AscendReal": f"Ascend910-{card}"}}
            pod = manifests.pod(f"on-{card}", meta=meta, limits={"huawei.com/Ascend910": "1"}, nodeName="a")
            await fleet.client.create_whole(Pod, pod)
        async with fleet.controlled(evict=True, taint_nodes=True, most_evictions=8) as controller:
            await fleet.write(fleet.report("a", {1: "PreSeparateNPU"}), node_report("b"))
            assert await eventually(warned) == ["on-1"]
            await taints_are(b=[("kubedevice/node", "NoExecute")])
            await fleet.write(node_report("c"))
            await eventually(lambda: controller.capped == {"c"})
            await taints_are(b=[("kubedevice/node", "NoExecute")])
            await fleet.client.delete(ConfigMap, "mindx-dl-nodeinfo-b", "mindx-dl")
            await taints_are(c=[("kubedevice/node", "NoExecute")])

    on_a_fleet(test, configuration=replace(DEFAULT, resources=()))
    assert "serves no DeviceTaintRules" in caplog.text


def test_the_feed_answers_by_node_and_reads_the_topology_once_a_minute():
    async def test(fleet):
        await fleet.write(fleet.report("a", {3: "SeparateNPU"}), tor_topology([["10.0.0.1"]]))
        async with ReportFeed(fleet.client, clock=lambda: fleet.ahead) as feed:
            found = feed.look_up(["a", "unknown"])
            assert ([each.id for each in found["a"].device.unhealthy], found["unknown"].device) == ([3], None)
            assert (await feed.topology()).places["10.0.0.1"].tor_id == 0
            await fleet.write(moved := tor_topology([[], ["10.0.0.1"]]))
            assert (await feed.topology()).places["10.0.0.1"].tor_id == 0
            fleet.ahead = 61
            assert (await feed.topology()).places["10.0.0.1"].tor_id == 1
            await fleet.write(moved | {"data": {"tor_info": "{"}})
            fleet.ahead = 122
            assert (await feed.topology()).places["10.0.0.1"].tor_id == 1

    on_a_fleet(test)
