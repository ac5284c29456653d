"""The page of `plan -o html` at 5,000 nodes. It needs what `make test-browser` does."""

import statistics
import subprocess
import tempfile
from pathlib import Path

from bench.fleet import workload
from bench.measure import KUBEDEVICE, Table
from tests.support.browser import chromium

PAINTED = "await new Promise(done => requestAnimationFrame(() => setTimeout(done)))"
LOAD = f"async () => {{ {PAINTED}; return performance.now() }}"
SEARCH = f"""async (words) => {{
    const began = performance.now(), box = document.getElementById("search");
    box.value = words;
    box.dispatchEvent(new Event("input"));
    {PAINTED};
    return performance.now() - began;
}}"""


def main() -> None:
    table = Table()
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "plan.html")
        command = [KUBEDEVICE, "plan", "-o", "html", "-f", workload(Path(directory), "fleet 5000")]
        path.write_bytes(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        table.row("the page of fleet 5000", path.stat().st_size / 1e6, "MB")
        with chromium() as browser:
            page, loads = browser.new_page(), []
            for _ in range(3):
                page.goto(path.as_uri())
                loads.append(page.evaluate(LOAD))
            table.row("load, until painted", statistics.median(loads), "ms", 2000, page.inner_text("#summary"))
            for words in ("gpu", "4999", "held gpu-7"):
                took = statistics.median(page.evaluate(SEARCH, words) for _ in range(3))
                table.row(f"search for {words!r}, until painted", took, "ms", 500, page.inner_text("#summary"))
    table.finish()


if __name__ == "__main__":
    main()
