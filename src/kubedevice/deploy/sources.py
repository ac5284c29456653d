"""A driver's own files, carried to the nodes in a ConfigMap."""

import ast
import base64
import hashlib
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError

MOUNT = "/etc/kubedevice"
MOST_BYTES = 1 << 20

Files = Mapping[str, bytes]
"""By path below `MOUNT`."""


def driver_files(path: Path) -> Files:
    """The file, and for Python the modules and packages beside it that its import statements reach."""
    found: dict[str, bytes] = {}
    pending, room = [path], MOST_BYTES
    while pending:
        file = pending.pop()
        if (name := file.relative_to(path.parent).as_posix()) in found:
            continue
        room -= len(name) + file.stat().st_size
        if room < 0:
            raise InputError(
                f"{path}: the driver is larger than the 1 MiB that a ConfigMap holds: "
                "install it in an image of your own, and pass --image and --driver module:Class"
            )
        found[name] = file.read_bytes()
        if file.suffix == ".py":
            pending += _imported_files(found[name], path.parent)
    return dict(sorted(found.items()))


def _imported_files(source: bytes, directory: Path) -> Iterator[Path]:
    with suppress(SyntaxError, ValueError):  # in a module that the driver did not need to load
        for node in ast.walk(ast.parse(source)):
            modules = [each.name for each in node.names] if isinstance(node, ast.Import) else []
            if isinstance(node, ast.ImportFrom) and node.module and not node.level:
                modules = [node.module]
            for top in {each.partition(".")[0] for each in modules} - {"kubedevice"}:
                yield from directory.glob(f"{top}.py")
                yield from directory.glob(f"{top}/**/*.py")


def config_map(metadata: Json, files: Files) -> Json:
    """Named by its content, so that each revision of the DaemonSet keeps its own, and a change replaces the pods."""
    digest = hashlib.sha256(repr(sorted(files.items())).encode()).hexdigest()
    metadata = metadata | {"name": f"{metadata['name']}-{digest[:10]}"}
    result: Json = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "immutable": True}
    for name, content in files.items():
        try:
            field, value = "data", content.decode()
        except UnicodeDecodeError:
            field, value = "binaryData", base64.b64encode(content).decode()
        result.setdefault(field, {})[_key(name)] = value
    return result


def volume_source(name: str, files: Files) -> Json:
    return {"configMap": {"name": name, "items": [{"key": _key(each), "path": each} for each in files]}}


def _key(name: str) -> str:
    safe = re.sub(r"[^-.\w]", "_", name, flags=re.ASCII)[-200:]
    return name if safe == name else f"{hashlib.sha256(name.encode()).hexdigest()[:8]}-{safe}"
