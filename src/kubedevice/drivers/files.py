"""Driver files as submodules of this one, so that a process that `multiprocessing` spawns can import them too.

A file does not go under its own name, which may be that of the very library that it imports.
"""

import hashlib
import sys
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType

from kubedevice.system.imports import file_spec, import_file

__path__: list[str] = []


def import_driver_file(path: Path) -> ModuleType:
    return import_file(path, _module_name(path))


def _module_name(path: Path) -> str:
    return f"{__name__}.file_{hashlib.sha256(bytes(path)).hexdigest()[:8]}"


class _Finder:
    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        """A spawned process inherits `sys.path`, which has the file's directory."""
        if not name.startswith(f"{__name__}."):
            return None
        files = (file for directory in reversed(sys.path) for file in Path(directory).glob("*.py"))
        return next((file_spec(file, name) for file in files if _module_name(file) == name), None)


sys.meta_path.append(_Finder())
