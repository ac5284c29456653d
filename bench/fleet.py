"""How long `plan` takes as clusters grow, beside kube-scheduler (`--real`), or beside a bare Go loop (`--peer`)."""

import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from bench.measure import KUBEDEVICE, ROOT, Cost, Table, median, once
from kubedevice.manifests.yaml_writer import dump_yaml

GATES = "DRAPartitionableDevices=true,DRADeviceTaints=true"
PLAN = KUBEDEVICE, "plan", "--release", "1.34", "--feature-gates", GATES, "-o", "json", "-f"
"""As the cluster that it is compared with."""
FIRST_FIT = ROOT / "build/first-fit/first-fit"


def workload(directory: Path, name: str) -> Path:
    path = directory / f"{name.replace(' ', '-')}.json"
    with path.open("w") as file:
        subprocess.run([sys.executable, ROOT / "tools/make-workload", *name.split()], stdout=file, check=True)
    return path


def plan(path: Path, runs: int = 5) -> Cost:
    return median(*PLAN, path, runs=runs)


def scheduler_seconds(path: Path) -> tuple[float, str]:
    """Its time, and a note if it was stopped before it had placed every pod, so that its whole time is longer."""
    timer = [sys.executable, ROOT / "tools/time-scheduler", path]
    command = [ROOT / "tools/realcluster", "--no-node", "--gates", GATES, "--", *timer]
    figures = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout.splitlines()[-1])
    stopped = f", stopped after {figures['bound']} of {figures['pods']} pods"
    return figures["algorithm_s"], stopped if figures["bound"] < figures["pods"] else ""


def scaling(directory: Path, table: Table) -> None:
    small = workload(directory, "fleet 1000")
    base, large = plan(small), plan(workload(directory, "fleet 5000"), runs=3)
    (as_yaml := small.with_suffix(".yaml")).write_text(dump_yaml(json.loads(small.read_text())))
    table.row("plan, fleet 1000", base.seconds, "s")
    table.row("plan, fleet 5000 against fleet 1000", large.seconds / base.seconds, "x", 6, f"{large.seconds:.2f} s")
    table.row("plan, fleet 5000", large.megabytes, "MB", 500)
    table.row("plan, fleet 1000 as YAML, beyond JSON", plan(as_yaml, runs=3).seconds - base.seconds, "s", 2)
    base, large = plan(workload(directory, "crowded 1000")), plan(workload(directory, "crowded 10000"), runs=3)
    table.row("plan, crowded 1000", base.seconds, "s")
    table.row("plan, crowded 10000 against 1000", large.seconds / base.seconds, "x", 12, f"{large.seconds:.1f} s")


def beside_the_scheduler(directory: Path, table: Table) -> None:
    for name, factor in (("fleet 1000", 100), ("mig 200", 50), ("mixed 1000", 20), ("crowded 1000", 20)):
        path = workload(directory, name)
        (theirs, stopped), ours = scheduler_seconds(path), plan(path).seconds
        note = f"{ours:.2f} s against {theirs:.0f} s{stopped}: 1/{theirs / ours:.0f}"
        table.row(f"plan against kube-scheduler, {name}", 100 * ours / theirs, "%", 100 / factor, note)


def placed(command: tuple[object, ...]) -> int:
    output = subprocess.run([str(word) for word in command], stdout=subprocess.PIPE, check=True).stdout
    return sum(bool(pod.get("node")) for pod in json.loads(output)["pods"])


def beside_first_fit(directory: Path, table: Table) -> None:
    """The two take turns, so that a change in the machine's speed falls on both."""
    for name, bar in (("fleet 1000", None), ("fleet 5000", 2.5), ("mixed 1000", None), ("mig 200", None)):
        path = workload(directory, name)
        commands = (*PLAN, path), (FIRST_FIT, path)
        pods, their_pods = map(placed, commands)
        if pods != their_pods:
            sys.exit(f"{name}: plan places {pods} pods, and the Go loop {their_pods}")
        turns = [[once(*command) for command in commands] for _ in range(5)]
        ours, theirs = (Cost(*map(statistics.median, zip(*each, strict=True))) for each in zip(*turns, strict=True))
        note = f"{ours.seconds:.2f} s against {theirs.seconds:.2f} s for {pods} pods"
        note += f"; CPU {ours.cpu_seconds:.2f} s against {theirs.cpu_seconds:.2f} s"
        table.row(f"plan against the Go loop, {name}", ours.seconds / theirs.seconds, "x", bar, note)


def main() -> None:
    table, comparisons = Table(), {"--real": beside_the_scheduler, "--peer": beside_first_fit}
    with tempfile.TemporaryDirectory() as directory:
        for measure in [comparisons[flag] for flag in sys.argv[1:]] or [scaling]:
            measure(Path(directory), table)
    table.finish()


if __name__ == "__main__":
    main()
