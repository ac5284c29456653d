"""Reads from a kustomization which files are not manifests, and what building it would add or change."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from kubedevice.manifests.documents import load_documents
from kubedevice.manifests.files import SyntaxProblem, read_config_file
from kubedevice.model.problems import InputError

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")

_RESOURCES = ("resources", "bases", "components")
_PATCHES = ("patches", "patchesStrategicMerge", "patchesJson6902", "replacements")
_PLUGINS = ("transformers", "generators", "helmCharts", "helmChartInflationGenerator", "vars")
REWRITES = (*_PATCHES, *_PLUGINS)
LABELS = ("labels", "commonLabels")
_DATA = ("configMapGenerator", "secretGenerator")
_SETTINGS = ("configurations", "crds", "validators")
# With the resources, all that bears neither on admission nor on placement.
_HARMLESS = {"apiVersion", "kind", "metadata", "images", "generatorOptions", "sortOptions", *_DATA, *_SETTINGS}


class Kustomization(NamedTuple):
    """A kustomization. Its paths are absolute."""

    file: Path
    resources: dict[str, Path]
    """By how they are written. A URL gives a path that does not exist."""
    patches: set[Path]
    own_files: set[Path]
    """The data of its generators, and the settings of its plugins."""
    rewrites: list[str]
    """Its fields that can put anything into an object, such as `patches`."""
    changes: list[str]
    """Those, and the other fields that can change where a pod goes, such as `namespace` and `replicas`."""
    is_component: bool
    """It changes the objects of the kustomization that includes it, and cannot be built alone."""


def kustomization_in(directory: Path) -> Kustomization | None:
    """The directory's own. One that cannot be parsed is left to the reader, which reports it like any other file."""
    file = next((directory / name for name in FILE_NAMES if os.path.isfile(directory / name)), None)
    if file is None:
        return None
    try:
        documents, _ = load_documents(read_config_file(file), lambda *_: None)
    except (InputError, SyntaxProblem):
        return None
    fields = next((each for each in documents if isinstance(each, dict)), {})
    # Flux has an ordinary object of the same name.
    if not str(fields.get("apiVersion", "kustomize.config.k8s.io")).startswith("kustomize.config.k8s.io"):
        return None

    def paths(*keys: str) -> dict[str, Path]:
        names = (name for key in keys for name in _file_names(fields.get(key)))
        return {name: Path(os.path.normpath(directory / name)) for name in names}

    used = [key for key, value in fields.items() if value]
    return Kustomization(
        file,
        resources=paths(*_RESOURCES),
        patches=set(paths(*_PATCHES).values()),
        own_files={file, *paths(*_PLUGINS, *_DATA, *_SETTINGS).values()},
        rewrites=[key for key in used if key in REWRITES],
        changes=[key for key in used if key not in _HARMLESS and key not in _RESOURCES],
        is_component=fields.get("kind") == "Component",
    )


def changes_by_resource(kustomizations: Iterable[Kustomization]) -> dict[Path, set[str]]:
    """For each file or directory that they include, the `changes` of every overlay and component that reaches it."""
    by_directory = {each.file.parent: each for each in kustomizations}
    reaching: dict[Path, set[str]] = defaultdict(set)
    pending = list(by_directory.values())
    while pending:
        overlay = pending.pop()
        included = [by_directory[path] for path in overlay.resources.values() if path in by_directory]
        of_components = (key for each in included if each.is_component for key in each.changes)
        changes = {*overlay.changes, *of_components, *reaching[overlay.file.parent]}
        pending += (each for each in included if not changes <= reaching[each.file.parent])
        for path in overlay.resources.values():
            reaching[path] |= changes
    return reaching


def _file_names(entries: Any) -> Iterator[str]:
    for entry in entries if isinstance(entries, list) else ():
        if isinstance(entry, str):
            yield entry
        elif isinstance(entry, dict):
            yield from _file_names([entry.get("path"), entry.get("valuesFile")])
            # A generator's file may be written as `key=path`.
            yield from (each.rpartition("=")[2] for each in _file_names(entry.get("files")))
