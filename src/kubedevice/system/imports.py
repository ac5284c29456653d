"""Imports a user's code without leaving `__pycache__` beside it."""

import importlib
import importlib.util
import os
import sys
from importlib import machinery
from pathlib import Path
from types import ModuleType
from typing import Any


class _ReadOnlyLoader(machinery.SourceFileLoader):
    def set_data(self, *_: object, **__: object) -> None:
        """This is how the import system saves bytecode."""


_find_read_only = machinery.FileFinder.path_hook(
    (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES), (_ReadOnlyLoader, machinery.SOURCE_SUFFIXES)
)


def make_importable(directory: Path) -> None:
    """Puts a directory last on the path, so that a stray `queue.py` in it cannot break a library that we load later."""
    root = str(directory)

    def hook(entry: str) -> Any:
        if entry != root and not entry.startswith(root + os.sep):
            raise ImportError
        return _find_read_only(entry)

    if root not in sys.path:
        sys.path.append(root)
        sys.path_hooks.insert(0, hook)
        sys.path_importer_cache.pop(root, None)
    importlib.invalidate_caches()


def file_spec(path: Path, name: str) -> machinery.ModuleSpec:
    spec = machinery.ModuleSpec(name, _ReadOnlyLoader(name, str(path)), origin=str(path))
    spec.has_location = True
    return spec


def import_file(path: Path, name: str) -> ModuleType:
    """Run the file as the module `name`, with its siblings importable. Raises whatever it raises."""
    make_importable(path.parent)
    spec = file_spec(path, name)
    code = compile(path.read_bytes(), path, "exec", dont_inherit=True)
    module = sys.modules[name] = importlib.util.module_from_spec(spec)  # dataclasses look their module up there
    exec(code, vars(module))
    return module
