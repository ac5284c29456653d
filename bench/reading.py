"""How soon, and in how much memory, `plan` refuses input that is past a limit."""

import json
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

from bench.measure import KUBEDEVICE, ROOT, Table, median

LARGE, DEEP = "larger than the limit", "nested deeper than the limit"
FILE = '"$0" plan -f "$1"'
# Short enough to pass the estimate, which loses track of the list's size.
LONG_LIST = f"dyn(['{'a' * 3000}']).join().split('', 1 + 3000) + ['']"


def selecting(expression: str) -> str:
    """The example, with this selector in its DeviceClass."""
    examples = [(ROOT / "examples" / name).read_text() for name in ("gpu-nodes.yaml", "gpu-pods.yaml")]
    device_class = {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "DeviceClass",
        "metadata": {"name": "gpu.example.com"},
        "spec": {"selectors": [{"cel": {"expression": expression}}]},
    }
    return "\n---\n".join([*examples, json.dumps(device_class)])


def doubling(shape: str) -> str:
    return "a0: &a0 {k: v}\n" + "".join(f"a{n + 1}: &a{n + 1} {shape.format(n)}\n" for n in range(60))


def cases() -> list[tuple[str, str, str | list[str] | int, str, int]]:
    """What it is, the command, the file's text or size, and the message and exit status that must result."""
    deep = '{"a":' * 101 + "1" + "}" * 101
    # In pieces, because a child's peak memory starts from ours.
    filler = ['{"apiVersion": "v1", "kind": "ConfigMap", "data": {"a": "b"}},\n' * 250] * 1000
    deep_list = ['{"apiVersion": "v1", "kind": "List", "items": [', *filler, deep, "]}"]
    loops = "[0, 1, 2, 3, 4, 5, 6, 7, 8, 9].all(x, " * 12 + "true" + ")" * 12
    hidden_loops = f"cel.bind(x, {LONG_LIST}, x.all(a, x.all(b, x.all(c, true))))"
    return [
        ("a file of more than 1 GiB", FILE, 2**30 + 1, LARGE, 2),
        ("an endless pipe", 'yes "# comment" | "$0" plan -f -', "", LARGE, 2),
        ("/dev/zero", '"$0" plan -f /dev/zero', "", "not YAML or JSON text", 2),
        ("YAML nested a million deep", FILE, "- " * 10**6, DEEP, 2),
        ("JSON nested a million deep", FILE, "[" * 10**6 + "]" * 10**6, DEEP, 2),
        ("JSON too deep after 16 MB", FILE, deep_list, DEEP, 2),
        ("aliases that double 60 times", FILE, doubling("[*a{0}, *a{0}]"), "aliases expand", 2),
        ("merges that double 60 times", FILE, doubling("{{<<: [*a{0}, *a{0}]}}"), "aliases expand", 2),
        ("an alias cycle", FILE, "a: &a [*a]", "no complete anchor", 2),
        ("a selector of 10^12 steps", FILE, selecting(loops), "too complex", 2),
        ("a selector that hides its cost", FILE, selecting(hidden_loops), "cost limit exceeded", 1),
    ]


def main() -> None:
    table = Table()
    with TemporaryDirectory() as directory:
        path, output = Path(directory, "input"), Path(directory, "output")
        for what, command, content, message, status in cases():
            with path.open("w") as stream:
                if isinstance(content, int):
                    stream.truncate(content)
                else:
                    stream.writelines(content)
            cost = median("sh", "-c", f'{command} >"$2" 2>&1', KUBEDEVICE, path, output, runs=3, status=status)
            if message not in output.read_text():
                sys.exit(f"{what} was refused for another reason: {output.read_text()}")
            table.row(what, cost.seconds, "s", 2)
            table.row("", cost.megabytes, "MB", 300)
    table.finish()


if __name__ == "__main__":
    main()
