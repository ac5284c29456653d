"""The pages of `plan` at 5,000 nodes and of `usage` on a realistic dump. It needs what `make test-browser` does."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.fleet import workload
from bench.measure import KUBEDEVICE, Table
from tests.support.browser import chromium

PAINTED = "() => new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
PAGES = (
    ("plan", "fleet 5000", ("gpu", "4999", "held gpu-7")),
    ("usage", "realistic 1000", ("gpu", "node-00999")),
)
SEARCH = """(words) => {
    const box = document.getElementById("search");
    box.value = words;
    box.dispatchEvent(new Event("input"));
}"""


def milliseconds(page, act, *arguments) -> float:
    """Of CPU time on the page's own thread until it has painted, so that other processes do not count."""
    taken = []
    for _ in range(3):
        session = page.context.new_cdp_session(page)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})
        act(*arguments)
        page.evaluate(PAINTED)
        taken += (m["value"] for m in session.send("Performance.getMetrics")["metrics"] if m["name"] == "TaskDuration")
        session.detach()
    return 1000 * statistics.median(taken)


def main() -> None:
    table = Table()
    with tempfile.TemporaryDirectory() as directory:
        for name, size, searches in PAGES:
            path = Path(directory, f"{name}.html")
            command = [KUBEDEVICE, name, "-o", "html", "-f", workload(Path(directory), size)]
            path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
            table.row(f"the page of {name} on {size}", path.stat().st_size / 1e6, "MB")
            with chromium() as browser:
                page = browser.new_page()
                took = milliseconds(page, page.goto, path.as_uri())
                table.row("load", took, "ms", 1000, page.inner_text("#summary"))
                for words in searches:
                    took = milliseconds(page, page.evaluate, SEARCH, words)
                    table.row(f"search for {words!r}", took, "ms", 200, page.inner_text("#summary"))
    table.finish()


if __name__ == "__main__":
    main()
