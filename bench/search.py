"""Times the search alone on hard problems, in CPU time."""

import statistics
import sys
import time

from bench.measure import Table
from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.allocator.search.solving import traced
from kubedevice.allocator.search.steps import Steps
from tests.support.hard_problems import hard_problems


def main() -> None:
    table = Table()
    for name, problem, verdict in hard_problems():
        times = []
        for _ in range(3):
            steps, started = Steps(DEFAULT_BUDGET), time.process_time()
            answer, _ = traced(problem, steps)
            times.append(time.process_time() - started)
        if not isinstance(answer, verdict) or not getattr(answer, "first", True):
            sys.exit(f"{name}: expected {verdict.__name__}, got {answer}")
        note = f"{verdict.__name__}, {DEFAULT_BUDGET - steps.left} steps"
        table.row(name, 1000 * statistics.median(times), "ms", 100, note)
    table.finish()


if __name__ == "__main__":
    main()
