"""Input that a program gives us, and objects as their input had them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from kubedevice.manifests.documents import load_documents
from kubedevice.manifests.files import InputFile, decode_file
from kubedevice.manifests.loader import Manifest
from kubedevice.manifests.selection import read_inputs
from kubedevice.model.meta import Json
from kubedevice.model.problems import InputError

_One = str | os.PathLike[str] | Mapping[str, Any]
Source = _One | Iterable[_One]
"""A path, YAML or JSON text of several lines, a manifest as a dict, or a list of those."""


def files_of(sources: Iterable[Source]) -> Iterator[InputFile]:
    """Turns paths, text and dicts into input files. Raises InputError."""
    flat = (each for s in sources for each in ((s,) if isinstance(s, str | os.PathLike | Mapping) else s))
    for index, source in enumerate(flat):
        if isinstance(source, str) and "\n" in source:
            yield decode_file(f"<source {index}>", source.encode(errors="replace"))
        elif isinstance(source, str | os.PathLike):
            yield from read_inputs([source])
        elif source is not None:  # as a YAML loader gives for an empty document
            try:
                yield InputFile(f"<source {index}>", msgspec.json.encode(source).decode())
            except (TypeError, ValueError, RecursionError) as error:
                raise InputError(f"<source {index}>: not a path or a manifest: {error}") from None


def as_written(manifests: Iterable[Manifest]) -> Iterator[tuple[Manifest, Json]]:
    """Gives each manifest with its JSON as the file has it. Those that came from no file are left out."""
    loaded: dict[InputFile, list[Any]] = {}
    for manifest in (each for each in manifests if each.origin.path):
        file = manifest.origin.file
        if file not in loaded:
            loaded[file] = load_documents(file, lambda *_: None)[0]
        value: Any = loaded[file]
        for step in manifest.origin.path:
            value = value[step]
            value = msgspec.json.decode(value) if isinstance(value, msgspec.Raw) else value
        yield manifest, value
