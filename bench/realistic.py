"""What the commands cost on a realistic dump, as multiples of what `json.load` takes to read it."""

import json
import statistics
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.fleet import workload
from bench.measure import KUBEDEVICE, Cost, Table, once

RUNS = 3
JSON_LOAD = "import gc, json, sys; gc.disable(); json.load(open(sys.argv[1]))"
# command -> (exit status, the most CPU as a multiple of json.load's)
COMMANDS = {"plan": (1, 1.5), "why": (1, 3), "usage -o html": (0, 3), "plan --headroom": (1, None)}

Command = tuple[tuple[object, ...], int]
"""The words, and the exit status that must result."""


def loading(path: Path) -> Command:
    return (sys.executable, "-c", JSON_LOAD, path), 0


def asking(command: str, status: int, *paths: Path) -> Command:
    return (KUBEDEVICE, *command.split(), *(word for path in paths for word in ("-f", path))), status


def in_turns(*commands: Command) -> list[Cost]:
    """The median of each. They take turns, so that a change in the machine's speed falls on all."""
    rounds = [[once(*words, status=status) for words, status in commands] for _ in range(RUNS)]
    return [Cost(*map(statistics.median, zip(*costs, strict=True))) for costs in zip(*rounds, strict=True)]


def cpu(table: Table, what: str, cost: Cost, base: Cost, bar: float | None) -> None:
    note = f"{cost.cpu_seconds:.1f} s of CPU against {base.cpu_seconds:.1f} s"
    table.row(what, cost.cpu_seconds / base.cpu_seconds, "x", bar, note)


def memory(table: Table, what: str, cost: Cost, base: Cost, bar: float | None) -> None:
    note = f"{cost.megabytes:.0f} MB against {base.megabytes:.0f} MB"
    table.row(what, 100 * cost.megabytes / base.megabytes, "%", bar, note)


def eight_gpu_pod(path: Path) -> Path:
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu.nvidia.com", "count": 8}}
    claim = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim", "spec": {"devices": {"requests": [request]}}}
    resources = {"requests": {"cpu": "64", "memory": "512Gi"}, "claims": [{"name": "gpu"}]}
    spec = {
        "containers": [{"name": "main", "image": "trainer", "resources": resources}],
        "resourceClaims": [{"name": "gpu", "resourceClaimName": "training"}],
    }
    objects = (claim, {"apiVersion": "v1", "kind": "Pod", "spec": spec})
    path.write_text("\n".join(json.dumps(each | {"metadata": {"name": "training"}}) for each in objects))
    return path


def commands(table: Table, small: Path, large: Path) -> None:
    asked = [asking(command, status, path) for command, (status, _) in COMMANDS.items() for path in (small, large)]
    base, *costs = in_turns(loading(large), *asked)
    for (command, (_, bar)), on_small, on_large in zip(COMMANDS.items(), costs[::2], costs[1::2], strict=True):
        cpu(table, f"{command}, realistic 1000 against json.load", on_large, base, bar)
        memory(table, "  its memory", on_large, base, 40 if command == "plan" else None)
        cpu(table, "  against realistic 100", on_large, on_small, 12)


def main() -> None:
    table = Table()
    with TemporaryDirectory() as name:
        directory = Path(name)
        large, pod = workload(directory, "realistic 1000"), eight_gpu_pod(directory / "pod.json")
        commands(table, workload(directory, "realistic 100"), large)
        base, cost = in_turns(asking("plan", 1, large, pod), asking("plan --make-room", 0, large, pod))
        cpu(table, "plan --make-room for an 8-GPU pod against plan", cost, base, 2)
        indented = workload(directory, "indented 1000")
        base, cost = in_turns(loading(indented), asking("plan", 1, indented))
        cpu(table, "plan, indented 1000 against json.load", cost, base, 1.5)
        memory(table, "  its memory", cost, base, 40)
    table.finish()


if __name__ == "__main__":
    main()
