"""`kubedevice.plan`."""

import os
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec

from kubedevice.allocator.search import DEFAULT_BUDGET
from kubedevice.model.features import DEFAULT_RELEASE, parse_release
from kubedevice.model.problems import InputError
from kubedevice.model.reading.files import InputFile, read_files
from kubedevice.placement.what_if import WhatIf
from kubedevice.questions.answers import Plan
from kubedevice.questions.inputs import LiveCluster, gather
from kubedevice.questions.planning import Question, answer

Source = str | os.PathLike[str] | Mapping[str, Any]


def plan(
    *sources: Source | Iterable[Source],
    namespace: str | None = None,
    live: bool = False,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    release: str = DEFAULT_RELEASE,
    budget: int = DEFAULT_BUDGET,
    explain: bool = False,
    headroom: bool = False,
    add_nodes: Mapping[str, int] | None = None,
    without: str | Iterable[str] = (),
) -> Plan:
    """Which pod gets which devices, as `kubedevice plan` answers it; with `explain`, as `kubedevice why` does.

    A source is the path of a file or directory, a manifest as a dict, or a list of those. The keywords are the
    commands' flags. It prints nothing, and raises InputError for bad input.
    """
    what_if = WhatIf(add_nodes or {}, (without,) if isinstance(without, str) else tuple(without))
    question = Question(parse_release(str(release)), budget, explain, headroom=headroom, what_if=what_if)
    if (kubeconfig or context) and not live:
        raise InputError("kubeconfig and context need live=True")
    cluster = LiveCluster(Path(kubeconfig) if kubeconfig else None, context) if live else None
    files = list(_files(sources))
    # Reading a cluster runs an event loop, and the caller's thread may have one already.
    with ThreadPoolExecutor(1) as pool:
        inputs = pool.submit(gather, files, namespace, cluster).result() if live else gather(files, namespace, None)
    return answer(inputs, question, lambda *_: None)


def _files(sources: Iterable[Source | Iterable[Source]]) -> Iterator[InputFile]:
    flat = (each for s in sources for each in ((s,) if isinstance(s, str | os.PathLike | Mapping) else s))
    for index, source in enumerate(flat):
        if isinstance(source, str | os.PathLike):
            yield from read_files([source])
        elif source is not None:  # as a YAML loader gives for an empty document
            try:
                yield InputFile(f"<source {index}>", msgspec.json.encode(source).decode())
            except (TypeError, ValueError, RecursionError) as error:
                raise InputError(f"<source {index}>: not a path or a manifest: {error}") from None
