"""How long the small jobs take, start to exit."""

import sys

from bench.measure import KUBEDEVICE, Table, median

PODS = ("-f", "examples/gpu-pods.yaml")


def main() -> None:
    table = Table()
    python = median(sys.executable, "-c", "pass", runs=15).seconds
    table.row("python -c pass", python * 1000, "ms")
    for what, arguments, bar in (
        ("--help", ["--help"], 150),
        ("plan, two nodes and two pods", ["plan", "-f", "examples/gpu-nodes.yaml", *PODS], None),
        ("run --driver fake, one node and two pods", ["run", "--driver", "fake", *PODS], 1500),
    ):
        seconds = median(KUBEDEVICE, *arguments, runs=9).seconds
        table.row(what, seconds * 1000, "ms", bar, f"{seconds / python:.0f} x python")
    table.finish()


if __name__ == "__main__":
    main()
