"""How much of the GPUs `plan --policy pack` allocates when pods ask for more than there is, and how long it takes.

It is held against best fit and the default policy on whole GPUs and on MIG, and against FGD on a production trace.
"""

import json
import random
import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from bench.fleet import PLAN, workload
from bench.measure import ENVIRONMENT, KUBEDEVICE, ROOT, Table, median

TRACE = ROOT.parent / "shared/samples/trace/measure.py"
API, DRIVER = "resource.k8s.io/v1", "gpu.example.com"
ASKED = 1.3
"""Pods come until they ask for so many times the GPUs, as in the trace's experiment."""
# An A100's profiles: the memory slices that each spans, of 8, and where it may start.
PROFILES = {"1g": (1, range(7)), "2g": (2, (0, 2, 4)), "3g": (4, (0, 4)), "4g": (4, (0,)), "7g": (8, (0,))}
SLICES = 8


class Workload(NamedTuple):
    nodes: list[tuple[int, int]]
    """The GPUs and CPUs of each."""
    weights: dict[int | str, int]
    """How common each number of whole GPUs is, or each MIG profile."""
    cpus: tuple[int, ...]
    """What a pod may ask for each whole GPU."""


class Pod(NamedTuple):
    wants: int | str
    milli_cpus: int

    @property
    def slices(self) -> int:
        return PROFILES[self.wants][0] if isinstance(self.wants, str) else SLICES * self.wants


WORKLOADS = {
    "whole GPUs, CPU to spare": Workload([(8, 192)] * 100, {1: 8, 2: 4, 4: 2, 8: 1}, (4, 8, 12)),
    "whole GPUs, CPU short": Workload([(8, 96)] * 100, {0: 2, 1: 8, 2: 4, 4: 2, 8: 1}, (4, 8, 12, 20)),
    "whole GPUs, odd sizes": Workload([(8, 96)] * 70 + [(4, 64)] * 40, {2: 4, 3: 4, 4: 2, 6: 1, 8: 1}, (4, 8, 12)),
    "MIG, CPU to spare": Workload([(4, 192)] * 50, {"1g": 6, "2g": 4, "3g": 3, "4g": 2, "7g": 1}, (8, 16)),
    "MIG, CPU short": Workload([(4, 64)] * 50, {"1g": 6, "2g": 4, "3g": 3, "4g": 2, "7g": 1}, (8, 16, 24)),
}


def pods_of(load: Workload, seed: int) -> list[Pod]:
    dice, pods, asked = random.Random(seed), [], 0
    while asked < ASKED * SLICES * sum(gpus for gpus, _ in load.nodes):
        pod = Pod(dice.choices(list(load.weights), list(load.weights.values()))[0], 0)
        pod = pod._replace(milli_cpus=1000 * dice.choice(load.cpus) * (pod.slices or SLICES) // SLICES)
        if pod.milli_cpus <= 1000 * max(cpus for _, cpus in load.nodes):
            pods.append(pod)
            asked += pod.slices
    return pods


def best_fit(load: Workload, pods: list[Pod], counts_cpu: bool) -> int:
    """The slices allocated if each pod goes to the node with the least left, and there to the fullest card."""
    cpus = [1000 * each for _, each in load.nodes]
    free = [[set(range(SLICES)) for _ in range(gpus)] for gpus, _ in load.nodes]
    most_cpus, most_slices, allocated = max(cpus), SLICES * max(map(len, free)), 0

    def placement(cards: list[set[int]], pod: Pod) -> list[tuple[set[int], set[int]]] | None:
        span, starts = PROFILES[pod.wants if isinstance(pod.wants, str) else "7g"]
        count, spans = 1 if isinstance(pod.wants, str) else pod.wants, [set(range(x, x + span)) for x in starts]
        found = [(card, each) for card in sorted(cards, key=len) for each in spans if each <= card]
        return found[:count] if len(found) >= count else None

    def left(node: int) -> float:
        return sum(map(len, free[node])) / most_slices + counts_cpu * cpus[node] / most_cpus

    for pod in pods:
        for node in sorted(range(len(free)), key=left):
            if cpus[node] >= pod.milli_cpus and (taken := placement(free[node], pod)) is not None:
                cpus[node] -= pod.milli_cpus
                allocated += pod.slices
                for card, slices in taken:
                    card -= slices
                break
    return allocated


def manifest(kind: str, name: str, **rest: object) -> dict:
    return {"apiVersion": "v1" if kind in ("Node", "Pod") else API, "kind": kind, "metadata": {"name": name}, **rest}


def partitions(card: int) -> dict:
    def counters(start: int, span: int) -> dict:
        return {f"slice-{each}": {"value": "1"} for each in range(start, start + span)}

    devices = [
        {
            "name": f"gpu-{card}-{profile}-{start}",
            "attributes": {"profile": {"string": profile}},
            "consumesCounters": [{"counterSet": f"card-{card}", "counters": counters(start, span)}],
        }
        for profile, (span, starts) in PROFILES.items()
        for start in starts
    ]
    return {"sharedCounters": [{"name": f"card-{card}", "counters": counters(0, SLICES)}], "devices": devices}


def manifests(load: Workload, pods: list[Pod]) -> Iterator[dict]:
    """A pod's name ends in the slices that it asks for, as those of the trace end in milli-GPUs."""
    is_mig = isinstance(pods[0].wants, str)
    yield manifest("DeviceClass", "gpu", spec={})
    for number, (gpus, cpus) in enumerate(load.nodes):
        yield manifest("Node", name := f"node-{number:03}", status={"allocatable": {"cpu": str(cpus), "pods": "110"}})
        whole = {"devices": [{"name": f"gpu-{card}"} for card in range(gpus)]}
        for index, spec in enumerate(specs := [*map(partitions, range(gpus))] if is_mig else [whole]):
            pool = {"name": name, "generation": 1, "resourceSliceCount": len(specs)}
            where = {"driver": DRIVER, "nodeName": name, "pool": pool}
            yield manifest("ResourceSlice", f"{name}-{index}", spec=where | spec)
    for wants in filter(None, load.weights):
        selector = {"cel": {"expression": f'device.attributes["{DRIVER}"].profile == "{wants}"'}}
        exactly = {"deviceClassName": "gpu"} | ({"selectors": [selector]} if is_mig else {"count": wants})
        spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
        yield manifest("ResourceClaimTemplate", f"gpu-{wants}", spec={"spec": spec})
    for number, pod in enumerate(pods):
        container = {"name": "main", "image": "busybox", "resources": {"requests": {"cpu": f"{pod.milli_cpus}m"}}}
        claims = [{"name": "gpu", "resourceClaimTemplateName": f"gpu-{pod.wants}"}] if pod.wants else []
        yield manifest("Pod", f"p{number}-{pod.slices}", spec={"containers": [container], "resourceClaims": claims})


def allocated_by(policy: str, text: str) -> int:
    """The sum of the numbers in which the names of the pods that fit end."""
    command = [KUBEDEVICE, "plan", "--policy", policy, "-o", "json", "-f", "-"]
    answer = subprocess.run(command, input=text, text=True, capture_output=True, env=ENVIRONMENT, check=False)
    pods = json.loads(answer.stdout or sys.exit(answer.stderr))["pods"]
    return sum(int(each["name"].rpartition("-")[2]) for each in pods if each["verdict"] == "fits")


def beside_best_fit(table: Table) -> None:
    for name, load in WORKLOADS.items():
        rows, total = [], SLICES * sum(gpus for gpus, _ in load.nodes)
        for seed in range(5):
            pods = pods_of(load, seed)
            text = json.dumps({"apiVersion": "v1", "kind": "List", "items": list(manifests(load, pods))})
            fitted = (best_fit(load, pods, counts_cpu) for counts_cpu in (False, True))
            rows.append((allocated_by("pack", text), allocated_by("default", text), *fitted))
        pack, default, *fitted = (100 * fmean(each) / total for each in zip(*rows, strict=True))
        note = f"pack {pack:.2f}%, best fit {max(fitted):.2f}%, default {default:.2f}%"
        table.row(f"idle against best fit, {name}", max(fitted) - pack, "pt", 0, note)


def beside_fgd(table: Table) -> None:
    def measure(policy: str, seed: int) -> subprocess.CompletedProcess[str]:
        return subprocess.run([sys.executable, TRACE, policy, str(seed)], capture_output=True, text=True, check=True)

    if not TRACE.exists():
        print(f"skipped the trace, which is not part of the project: there is no {TRACE}")
        return
    rows = []
    for seed in range(42, 52):
        given = measure("input", seed)
        pack = 100 * allocated_by("pack", given.stdout) / int(given.stderr.split()[0])
        rows.append((pack, fgd := float(re.findall(r"([\d.]+)%", measure("fgd", seed).stdout)[0])))
        table.row(f"idle against FGD, trace with seed {seed}", fgd - pack, "pt", note=f"pack {pack:.2f}%, FGD {fgd}%")
    pack, fgd = map(fmean, zip(*rows, strict=True))
    table.row("idle against FGD, mean", fgd - pack, "pt", -0.1, f"pack {pack:.2f}%, FGD {fgd:.2f}%")


def speed(table: Table) -> None:
    """`pack` also plans by the default policy, to say what it is worth. So the ratio is never much below 2."""
    with tempfile.TemporaryDirectory() as directory:
        for name, status in (("fleet 1000", 0), ("mig 200", 0), ("mixed 1000", 0), ("realistic 300", 1)):
            command = *PLAN, workload(Path(directory), name), "--policy"
            default, pack = (median(*command, each, runs=1, status=status).cpu_seconds for each in ("default", "pack"))
            table.row(f"plan --policy pack against plan, {name}", pack / default, "x", 5, f"{pack:.1f} s of CPU")


def main() -> None:
    table = Table()
    parts = {"best-fit": beside_best_fit, "speed": speed, "trace": beside_fgd}
    for name in sys.argv[1:] or parts:
        parts[name](table)
    table.finish()


if __name__ == "__main__":
    main()
