"""What `serve` costs a node. This process stands in for the kubelet and the API server. Linux only."""

import argparse
import asyncio
import json
import statistics
import time
from contextlib import asynccontextmanager
from pathlib import Path

from bench.measure import Table
from kubedevice.kube import Informer
from kubedevice.model.slices import ResourceSlice
from tests.support.daemon import daemon, dra_flags, register
from tests.support.node import new_node

MEGABYTES, HELD = 55, 500
PROBE_SECONDS = 10 / 3  # the two probes that `manifests` prints, together


def resident(served) -> float:
    status = Path(f"/proc/{served.process.pid}/status").read_text()
    return int(status.partition("VmRSS:")[2].split()[0]) / 1024


def cpu_seconds(served) -> float:
    """The process's CPU clock, which is finer than the ticks in /proc."""
    return time.clock_gettime(~served.process.pid << 3 | 2)


def p99(values: list[float]) -> float:
    return statistics.quantiles(values, n=100)[-1]


@asynccontextmanager
async def watching(node):
    """Gives a function that waits until so many devices are published."""
    changed, counts = asyncio.Event(), {}

    def notice(old, new):
        counts[(new or old).name] = len(new.spec.devices) if new else 0
        changed.set()

    async def published(count: int) -> None:
        async with asyncio.timeout(30):
            while sum(counts.values()) != count:
                changed.clear()
                await changed.wait()

    async with Informer(node.client, ResourceSlice, on_change=notice):
        yield published


@asynccontextmanager
async def scraped(node, *arguments):
    async with daemon(node, *await dra_flags(node), *arguments) as served:
        await register(node)
        await served.said("serving")
        await served.metrics()
        yield served


async def start(table: Table) -> None:
    answering, publishing = [], []
    for _ in range(8):
        async with new_node() as node, watching(node) as published:
            flags, started = await dra_flags(node), time.perf_counter()
            async with daemon(node, *flags, "--driver=fake"):
                await register(node)
                answering.append(time.perf_counter() - started)
                await published(8)
                publishing.append(time.perf_counter() - started)
    table.row("serve: start to registered", statistics.median(answering[1:]) * 1000, "ms", 400)
    table.row("serve: start to slices published", statistics.median(publishing[1:]) * 1000, "ms", 400)


async def cycle(node, kubelet, number: int, device: str) -> float:
    """Prepares and unprepares a claim never seen before. Returns the seconds that preparing took."""
    claim = node.claim("cycle", device, uid=f"cycle-{number}")
    started = time.perf_counter()
    prepared = await kubelet.prepare(claim)
    seconds = time.perf_counter() - started
    if error := prepared.error or (await kubelet.unprepare(claim)).error:
        raise SystemExit(error)
    return seconds


async def memory(table: Table, cycles: int) -> None:
    async with new_node("gpu.example.com") as node, scraped(node, "--driver=fake") as served, node.dial() as kubelet:
        table.row("serve: resident, metrics on", resident(served), "MB", MEGABYTES)
        sizes = []
        for tenth in range(10):
            for number in range(cycles // 10):
                await cycle(node, kubelet, tenth * cycles + number, f"gpu-{number % 8}")
            await served.metrics()
            sizes.append(resident(served))
        table.row(f"serve: most resident over {cycles:,} prepare cycles", max(sizes), "MB", MEGABYTES)
        table.row("serve: growth after the first tenth of them", sizes[-1] - sizes[0], "MB", 0.5)


async def latency(table: Table) -> None:
    arguments = "--driver=fake", f"--driver-option=num_devices={HELD + 1}"
    async with new_node("gpu.example.com") as node, scraped(node, *arguments) as served, node.dial() as kubelet:
        for number in range(HELD):
            if error := (await kubelet.prepare(node.claim(f"held-{number}", f"gpu-{number}"))).error:
                raise SystemExit(error)
        seconds = [await cycle(node, kubelet, number, f"gpu-{HELD}") for number in range(1000)]
        note = f"median {statistics.median(seconds) * 1000:.1f} ms"
        table.row(f"serve: prepare, p99 with {HELD} claims held", p99(seconds) * 1000, "ms", 20, note)
        table.row(f"serve: resident with those, and {HELD + 1} devices", resident(served), "MB")


async def host(table: Table, idle_seconds: float) -> None:
    async with new_node() as node, watching(node) as published:
        (dev := node.paths.kubelet_dir / "dev").mkdir()
        groups = [{"paths": [{"path": f"{dev}/port*", "type": "Mount"}]}]
        (config := dev.with_name("host.yaml")).write_text(json.dumps({"devices": [{"name": "port", "groups": groups}]}))
        async with scraped(node, f"--driver={config}") as served:
            seconds = []
            for number in range(1, 21):
                await asyncio.sleep(0.25)  # a plug of its own, not part of a burst
                started = time.perf_counter()
                (dev / f"port{number}").touch()
                await published(number)
                seconds.append(time.perf_counter() - started)
            note = f"median {statistics.median(seconds) * 1000:.0f} ms"
            table.row("serve: hot-plug to published slice, slowest of 20", max(seconds) * 1000, "ms", 200, note)

            before, started = cpu_seconds(served), time.perf_counter()
            while time.perf_counter() - started < idle_seconds:
                await asyncio.sleep(PROBE_SECONDS)
                await served.get("/readyz")
            share = (cpu_seconds(served) - before) / (time.perf_counter() - started)
            table.row("serve: idle CPU of the host driver, with probes", share * 100, "%", 0.2)
            table.row("serve: resident, host driver, metrics on", resident(served), "MB", MEGABYTES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=10_000)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--only", choices=["start", "memory", "latency", "host"], action="append")
    options, table = parser.parse_args(), Table()
    for part, *arguments in ((start,), (memory, options.cycles), (latency,), (host, options.idle_seconds)):
        if part.__name__ in (options.only or [part.__name__]):
            asyncio.run(part(table, *arguments))
    table.finish()


if __name__ == "__main__":
    main()
