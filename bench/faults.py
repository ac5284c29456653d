"""`faults watch` with 5,000 nodes cached: from a report to its rule, its memory, and its writes when all is calm."""

import asyncio
import os
import signal
import statistics
import subprocess
import tempfile
import time
from pathlib import Path

from bench.measure import ENVIRONMENT, KUBEDEVICE, Table, megabytes
from kubedevice.apiserver import ApiServer
from kubedevice.faults.cards import DRIVER
from kubedevice.kube import Client, Informer
from kubedevice.kube.config_maps import create_or_update
from kubedevice.model.codec import decode
from kubedevice.model.core import ConfigMap, Event
from kubedevice.model.slices import DeviceTaintRule
from kubedevice.testing import clusterd_reports, device_report

NODES, FAULTS, REPEATS = 5000, 50, 500
SHARD = 1000
"""Nodes in one of ClusterD's aggregates."""


class Fleet:
    def __init__(self, client: Client, clusterd: bool) -> None:
        self.client, self._clusterd = client, clusterd
        self._time = int(time.time())
        self._faults: dict[int, dict[int, str]] = {}
        self._reports = [self._report(node) for node in range(NODES)]

    def _report(self, node: int) -> dict:
        return device_report(f"node-{node}", self._faults.get(node), update_time=self._time)

    def config_maps(self) -> list[dict]:
        shards = (self._aggregates(shard) for shard in range(NODES // SHARD))
        return [each for shard in shards for each in shard[:2]] if self._clusterd else self._reports

    def _aggregates(self, shard: int) -> list[dict]:
        return clusterd_reports(self._reports[shard * SHARD : (shard + 1) * SHARD], shard)

    def next_report(self, node: int, breaks: bool) -> ConfigMap:
        self._time += 1
        if breaks:
            self._faults[node] = {3: "SeparateNPU"}
        self._reports[node] = self._report(node)
        return decode(ConfigMap, self._aggregates(node // SHARD)[0] if self._clusterd else self._reports[node])


def fill(server: ApiServer, fleet: Fleet) -> None:
    server.restore({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "mindx-dl"}})
    devices = [{"name": f"npu-{card}", "attributes": {"physicId": {"int": card}}} for card in range(8)]
    for name in (f"node-{node}" for node in range(NODES)):
        server.restore({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}})
        pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
        spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
        server.restore(
            {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceSlice", "metadata": {"name": name}, "spec": spec}
        )
    for each in fleet.config_maps():
        server.restore(each)


async def seconds_to_rule(fleet: Fleet, rules: Informer[DeviceTaintRule], node: int) -> float:
    report, before = fleet.next_report(node, breaks=True), len(rules.objects)
    started = time.perf_counter()
    await create_or_update(fleet.client, report)
    await asyncio.wait_for(rules.until(lambda: len(rules.objects) > before), 120)
    return time.perf_counter() - started


async def measure(table: Table, kubeconfig: Path, clusterd: bool) -> None:
    writes, mode = [], "ClusterD" if clusterd else "per node"
    async with ApiServer() as server, server.connect() as client:
        fill(server, fleet := Fleet(client, clusterd))
        server.write_kubeconfig(kubeconfig)
        command = [KUBEDEVICE, "faults", "watch", "--evict", "--kubeconfig", kubeconfig, "--log-level=error"]
        process = subprocess.Popen([*command, *["--clusterd"] * clusterd], env=ENVIRONMENT)
        try:
            async with (
                Informer(client, DeviceTaintRule, on_change=lambda old, new: writes.append(new)) as rules,
                Informer(client, Event, on_change=lambda old, new: writes.append(new)) as events,
            ):
                first = await seconds_to_rule(fleet, rules, 0)
                await asyncio.sleep(2)  # its first look at every node
                times = [await seconds_to_rule(fleet, rules, 97 * each) for each in range(1, FAULTS + 1)]
                await events.until(lambda: len(events.objects) > FAULTS)
                writes.clear()
                for each in range(FAULTS if clusterd else REPEATS):
                    await create_or_update(client, fleet.next_report(97 * each % NODES, breaks=False))
                await asyncio.sleep(2)
        finally:
            process.send_signal(signal.SIGTERM)
            usage = (await asyncio.to_thread(os.wait4, process.pid, 0))[2]
    note = f"median {statistics.median(times) * 1000:.0f} ms; {first:.1f} s from its start to the first"
    table.row(f"faults watch, {mode}: report to rule, slowest", max(times) * 1000, "ms", 200, note)
    table.row(f"faults watch, {mode}: peak memory", megabytes(usage), "MB", 300)
    table.row(f"faults watch, {mode}: writes for repeated reports", len(writes), "", 0)


def main() -> None:
    table = Table()
    with tempfile.TemporaryDirectory() as directory:
        for clusterd in (False, True):
            asyncio.run(measure(table, Path(directory, "kubeconfig"), clusterd))
    table.finish()


if __name__ == "__main__":
    main()
