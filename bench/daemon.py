"""What `serve` costs a node. This process stands in for the kubelet and the API server. Linux only."""

import argparse
import asyncio
import json
import statistics
import sys
import time
from contextlib import asynccontextmanager
from pathlib import Path
from typing import NamedTuple

from bench.measure import Table
from kubedevice.kube import Informer
from kubedevice.model.slices import ResourceSlice
from tests.support.daemon import daemon, dra_flags, register
from tests.support.kubelets import DevicePluginKubelet
from tests.support.node import Node, new_node
from tests.support.nvidia_machine import Machine, build_library
from tests.support.waiting import eventually

MEGABYTES, START_RATIO, IDLE_PERCENT = 75, 2, 0.5
HELD = 500
KINDS = ("fake", "host", "nvidia")
PROBE_SECONDS = 10 / 3  # the two probes that `manifests` prints, together
PORTS = "devic.es/port"
CALM_SECONDS = 100  # after a pod has come, until the kubelet is asked about it least often
LIBRARIES = "import aiohttp.web, asyncio, click, google.protobuf.descriptor_pb2, grpc, msgspec, os; os._exit(0)"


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
async def scraped(node, *arguments, **variables):
    async with daemon(node, *await dra_flags(node), *arguments, **variables) as served:
        await register(node)
        await served.said("serving")
        await served.metrics()
        yield served


class Subject(NamedTuple):
    node: Node
    plugin_kubelet: DevicePluginKubelet
    arguments: list[str]
    """Of `serve`, like the variables."""
    variables: dict[str, str]


@asynccontextmanager
async def subject(kind: str):
    names = {"fake": "gpu.example.com", "host": "devic.es", "nvidia": "gpu.nvidia.com"}
    async with new_node(names[kind]) as node, DevicePluginKubelet(node.paths, resource=PORTS).running() as kubelet:
        root = node.paths.kubelet_dir
        if kind == "fake":
            yield Subject(node, kubelet, ["--driver=fake"], {})
        elif kind == "host":
            (root / "dev").mkdir()
            (root / "dev/port").touch()
            groups = [{"paths": [{"path": f"{root}/dev/port*", "type": "Mount"}]}]
            (root / "host.yaml").write_text(json.dumps({"devices": [{"name": "port", "groups": groups}]}))
            yield Subject(node, kubelet, [f"--driver={root}/host.yaml", "--api=both"], {})
        else:
            machine = Machine(root / "machine", build_library(root, poll_ms=5000))  # its polling is not our cost
            # As on a node, NVIDIA's spec is sought where the claims' files are too.
            machine.environment["KUBEDEVICE_CDI_DIRS"] += f":{node.paths.cdi_dir}"
            arguments = ["--driver=nvidia", f"--driver-option=host_root={machine.root}"]
            yield Subject(node, kubelet, arguments, machine.environment)


async def libraries_alone() -> float:
    """Seconds for a process that only imports them. It shows how fast the machine is just now."""
    started = time.perf_counter()
    if await (await asyncio.create_subprocess_exec(sys.executable, "-c", LIBRARIES)).wait():
        raise SystemExit("the libraries cannot be imported")
    return time.perf_counter() - started


async def start(table: Table, kind: str) -> None:
    publishing, working, ratios = [], [], []
    for _ in range(6):
        async with subject(kind) as (node, _, arguments, variables), Informer(node.client, ResourceSlice) as slices:
            flags, started = await dra_flags(node), time.perf_counter()
            async with daemon(node, *flags, *arguments, **variables) as served:
                await register(node)
                await asyncio.wait_for(slices.until(lambda: slices.objects), 30)
                publishing.append(time.perf_counter() - started)
                working.append(cpu_seconds(served))
        ratios.append(publishing[-1] / await libraries_alone())
    cpu, ratio = statistics.median(working[1:]), statistics.median(ratios[1:])
    note = f"{statistics.median(publishing[1:]) * 1000:.0f} ms to slices published; CPU {cpu * 1000:.0f} ms"
    table.row(f"serve {kind}: start, against importing its libraries", ratio, "x", START_RATIO, note)


async def cycle(node, kubelet, number: int, device: str) -> float:
    """Prepares and unprepares a claim never seen before. Returns the seconds that preparing took."""
    claim = node.claim("cycle", device, uid=f"cycle-{number}")
    started = time.perf_counter()
    prepared = await kubelet.prepare(claim)
    seconds = time.perf_counter() - started
    if error := prepared.error or (await kubelet.unprepare(claim)).error:
        raise SystemExit(error)
    return seconds


async def memory(table: Table, kind: str, cycles: int) -> None:
    async with (
        subject(kind) as (node, _, arguments, variables),
        scraped(node, *arguments, **variables) as served,
        node.dial() as kubelet,
    ):
        table.row(f"serve {kind}: resident, metrics on", resident(served), "MB", MEGABYTES)
        sizes, devices = [], await node.published()
        for tenth in range(10):
            for number in range(cycles // 10):
                await cycle(node, kubelet, tenth * cycles + number, devices[number % len(devices)])
            await served.metrics()
            sizes.append(resident(served))
        table.row(f"serve {kind}: most resident over {cycles:,} prepare cycles", max(sizes), "MB", MEGABYTES)
        series = " ".join(f"{each:.1f}" for each in sizes)
        table.row(f"serve {kind}: growth after the first tenth of them", sizes[-1] - sizes[0], "MB", 0.5, series)


async def latency(table: Table, kind: str) -> None:
    async with subject(kind) as (node, _, arguments, variables):
        if kind == "fake":
            arguments.append(f"--driver-option=num_devices={HELD + 1}")
        for number in range(HELD if kind == "host" else 0):
            (node.paths.kubelet_dir / f"dev/port{number}").touch()
        async with scraped(node, *arguments, **variables) as served, node.dial() as kubelet:
            spare, *others = await node.published()
            for number in range(HELD):
                # No node has that many GPUs, but any number of claims may have admin access.
                device = {"device": others[number % len(others)], "adminAccess": number >= len(others)}
                if error := (await kubelet.prepare(node.claim(f"held-{number}", device))).error:
                    raise SystemExit(error)
            before = cpu_seconds(served)
            seconds = [await cycle(node, kubelet, number, spare) for number in range(1000)]
            note = (
                f"median {statistics.median(seconds) * 1000:.1f} ms; CPU {cpu_seconds(served) - before:.1f} ms a cycle"
            )
            table.row(f"serve {kind}: prepare, p99 with {HELD} claims held", p99(seconds) * 1000, "ms", 20, note)
            await served.metrics()
            table.row(f"serve {kind}: resident with those", resident(served), "MB", MEGABYTES)


async def plug(table: Table, kind: str) -> None:
    async with subject(kind) as (node, _, arguments, _), watching(node) as published, scraped(node, *arguments):
        seconds = []
        for number in range(2, 22):
            await asyncio.sleep(0.25)  # a plug of its own, not part of a burst
            started = time.perf_counter()
            (node.paths.kubelet_dir / f"dev/port{number}").touch()
            await published(number)
            seconds.append(time.perf_counter() - started)
        note = f"median {statistics.median(seconds) * 1000:.0f} ms"
        table.row(f"serve {kind}: hot-plug to published slice, slowest of 20", max(seconds) * 1000, "ms", 200, note)


async def idle(table: Table, kind: str, seconds: float, with_pod: bool = False) -> None:
    async with subject(kind) as (node, kubelet, arguments, variables), scraped(node, *arguments, **variables) as served:
        if with_pod:
            await kubelet.allocate(*await eventually(lambda: kubelet.offered(PORTS)), pod="holder")
        await asyncio.sleep(CALM_SECONDS if with_pod else PROBE_SECONDS)
        before, started = cpu_seconds(served), time.perf_counter()
        while time.perf_counter() - started < seconds:
            await asyncio.sleep(PROBE_SECONDS)
            await served.get("/readyz")
        share = (cpu_seconds(served) - before) / (time.perf_counter() - started)
        table.row(
            f"serve {kind}: idle CPU, with probes{' and a device plugin pod' * with_pod}",
            share * 100,
            "%",
            IDLE_PERCENT,
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cycles", type=int, default=10_000)
    parser.add_argument("--idle-seconds", type=float, default=60)
    parser.add_argument("--only", choices=["start", "memory", "latency", "plug", "idle"], action="append")
    parser.add_argument("--driver", choices=KINDS, action="append", help="host is served with --api both")
    options, table = parser.parse_args(), Table()
    kinds = options.driver or KINDS

    def runs(part, *arguments, among=KINDS):
        is_wanted = part.__name__ in (options.only or [part.__name__])
        return [part(table, kind, *arguments) for kind in kinds if is_wanted and kind in among]

    async def measure() -> None:
        for each in (*runs(start), *runs(memory, options.cycles), *runs(latency), *runs(plug, among=["host"])):
            await each
        await asyncio.gather(*runs(idle, options.idle_seconds), *runs(idle, options.idle_seconds, True, among=["host"]))

    asyncio.run(measure())
    table.finish()


if __name__ == "__main__":
    main()
