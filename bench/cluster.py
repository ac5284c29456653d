"""`kubedevice cluster`: how soon it is ready, and how fast it binds a fleet, with `--real` beside Kubernetes."""

import asyncio
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from bench.fleet import workload
from bench.measure import ENVIRONMENT, KUBEDEVICE, ROOT, Cost, Table, megabytes
from kubedevice.kube import Informer, connect
from kubedevice.model.core import Pod
from kubedevice.model.kinds import SERVED


def start() -> Cost:
    """The time until it prints its kubeconfig, and its peak memory."""
    started = time.perf_counter()
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL}
    with subprocess.Popen([KUBEDEVICE, "cluster"], env=ENVIRONMENT, **streams) as process:
        if b"KUBECONFIG" not in process.stdout.readline():
            sys.exit("kubedevice cluster did not start")
        seconds = time.perf_counter() - started
        process.send_signal(signal.SIGTERM)
        return Cost(seconds, megabytes(os.wait4(process.pid, 0)[2]))


async def bind_all(path: Path) -> float:
    """As tools/time-scheduler's `wall_s`: from the first pod's creation, one by one, until the last is bound."""
    items = json.loads(path.read_text())["items"]
    pods = [item for item in items if item["kind"] == "Pod"]
    async with connect() as client, Informer(client, Pod, field_selector="spec.nodeName!=") as bound:
        for item in items:
            if item["kind"] != "Pod":
                await client.create_whole(SERVED[item["apiVersion"], item["kind"]].type, item)
        await asyncio.sleep(1)
        started = time.perf_counter()
        for pod in pods:
            await client.create_whole(Pod, pod)
        await asyncio.wait_for(bound.until(lambda: len(bound.objects) == len(pods)), 500)
        return time.perf_counter() - started


def wall_seconds(path: Path, *cluster: object) -> float:
    command = [*cluster, "--", sys.executable, "-m", "bench.cluster", "--bind", path]
    return float(subprocess.run(command, stdout=subprocess.PIPE, cwd=ROOT, check=True).stdout.splitlines()[-1])


def main() -> None:
    table = Table()
    if "--real" not in sys.argv:
        ready = Cost(*map(statistics.median, zip(*[start() for _ in range(8)][1:], strict=True)))
        table.row("cluster, until ready", ready.seconds * 1000, "ms", 1000)
        table.row("cluster, when ready", ready.megabytes, "MB", 120)
    with tempfile.TemporaryDirectory() as directory:
        path = workload(Path(directory), "fleet 500")
        ours = wall_seconds(path, KUBEDEVICE, "cluster", "--nodes", "0")
        table.row("cluster, fleet 500 applied and bound", ours, "s")
        if "--real" in sys.argv:
            theirs = wall_seconds(path, ROOT / "tools/realcluster", "--no-node")
            note = f"{ours:.1f} s against {theirs:.0f} s: 1/{theirs / ours:.1f}"
            table.row("cluster against Kubernetes, fleet 500", 100 * ours / theirs, "%", 20, note)
    table.finish()


if __name__ == "__main__":
    if sys.argv[1:2] == ["--bind"]:
        print(asyncio.run(bind_all(Path(sys.argv[2]))))
    else:
        main()
