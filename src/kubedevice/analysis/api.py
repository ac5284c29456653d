"""`kubedevice.plan`."""

import os
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import cast

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.analysis.answers import Plan
from kubedevice.analysis.inputs import LiveCluster, gather
from kubedevice.analysis.planning import answer
from kubedevice.analysis.question import Policy, Question, kubectl_for
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.sources import Source, files_of
from kubedevice.model.problems import InputError
from kubedevice.model.releases import parse_release
from kubedevice.simulation.what_if import WhatIf


def plan(
    *sources: Source,
    namespace: str | None = None,
    live: bool = False,
    kubeconfig: str | os.PathLike[str] | None = None,
    context: str | None = None,
    release: str | None = None,
    feature_gates: str | Mapping[str, bool] = "",
    budget: int = DEFAULT_BUDGET,
    explain: bool = False,
    headroom: bool = False,
    add_nodes: Mapping[str, int] | None = None,
    without: str | Iterable[str] = (),
    scheduler_config: Source | None = None,
    gang: bool = False,
    within: str | None = None,
    policy: Policy = "default",
    nodes_needed: str | None = None,
    make_room: bool = False,
    force: bool = False,
    delete_emptydir_data: bool = False,
) -> Plan:
    """Which pod gets which devices, as `kubedevice plan` answers it; with `explain`, as `kubedevice why` does.

    A source is the path of a file or directory, a manifest as a dict or as text, or a list of those. The
    keywords are the commands' flags, and `scheduler_config` is one source. `feature_gates` may be a dict.
    It prints nothing, and raises InputError for bad input.
    """
    is_several = isinstance(without, Iterable) and not isinstance(without, str | Mapping)
    what_if = WhatIf(add_nodes or {}, tuple(without) if is_several else (cast(str, without),))
    if not isinstance(feature_gates, str):
        feature_gates = ",".join(f"{name}={is_on}" for name, is_on in feature_gates.items())
    question = Question(
        None if release is None else parse_release(str(release)),
        budget,
        explain,
        headroom=headroom,
        what_if=what_if,
        feature_gates=feature_gates,
        scheduler_config=None if scheduler_config is None else _one_file(scheduler_config),
        gang=gang,
        within=within,
        policy=policy,
        nodes_needed=nodes_needed,
        make_room=make_room,
        force=force,
        delete_emptydir_data=delete_emptydir_data,
        kubectl=kubectl_for(kubeconfig, context),
    )
    if (kubeconfig or context) and not live:
        raise InputError("kubeconfig and context need live=True")
    cluster = LiveCluster(Path(kubeconfig) if kubeconfig else None, context) if live else None
    files = list(files_of(sources))
    # Reading a cluster runs an event loop, and the caller's thread may have one already.
    with ThreadPoolExecutor(1) as pool:
        inputs = pool.submit(gather, files, namespace, cluster).result() if live else gather(files, namespace, None)
    return answer(inputs, question, lambda *_: None)


def _one_file(source: Source) -> InputFile:
    files = list(files_of([source]))
    if len(files) != 1:
        raise InputError(f"scheduler_config must be one file, and names {len(files)}")
    return files[0]
