"""What a workload keeps of its stored values where the manifest that is applied leaves a field out.

Applying takes away a field that the manifest before it had set, and keeps one that came from elsewhere.
"""

import msgspec
from msgspec.structs import replace

from kubedevice.model.meta import LAST_APPLIED, Json
from kubedevice.model.workloads import Deployment, RollingUpdate, StatefulSet, Strategy, Workload
from kubedevice.simulation.rollout.edits import RESTARTED_AT

APPLIED_FIELDS = "kubedevice.io/last-applied-fields"
"""The annotation that stands for `LAST_APPLIED` in a dump."""

_FIELDS = ("paused", "replicas", "strategy", "updateStrategy")


class _Manifest(msgspec.Struct):
    spec: Json


def last_applied_fields(stored: Workload) -> list[str] | None:
    """Which of `_FIELDS` the last `kubectl apply` has set. None if the workload has no record of one."""
    annotations = stored.metadata.annotations
    if APPLIED_FIELDS in annotations:
        return annotations[APPLIED_FIELDS].split()
    try:
        spec = msgspec.json.decode(annotations.get(LAST_APPLIED, ""), type=_Manifest).spec
    except (msgspec.DecodeError, RecursionError):
        return None
    return [name for name in _FIELDS if spec.get(name) not in (None, {})]


def as_applied(written: Workload, stored: Workload) -> Workload:
    """The manifest with what the cluster keeps: `replicas`, a pause, the strategy, a restart and the status."""
    spec, before, applied = written.spec, stored.spec, last_applied_fields(stored)
    if spec.stated_replicas is None and "replicas" not in (applied or ()):
        spec = replace(spec, stated_replicas=before.replicas)
    if spec.paused is None and "paused" not in (applied or ()):
        spec = replace(spec, paused=before.paused)
    if applied is not None and strategy_of(written) == Strategy() and not {"strategy", "updateStrategy"} & {*applied}:
        spec = replace(spec, strategy=before.strategy, update_strategy=before.update_strategy)
    if restart := before.template.metadata.annotations.get(RESTARTED_AT):
        meta = spec.template.metadata
        meta = replace(meta, annotations={RESTARTED_AT: restart} | meta.annotations)
        spec = replace(spec, template=replace(spec.template, metadata=meta))
    return replace(written, spec=spec, status=stored.status)


def strategy_of(workload: Workload) -> Strategy:
    return workload.spec.strategy if isinstance(workload, Deployment) else workload.spec.update_strategy


def kept_strategy(applied: Workload, stored: Workload) -> Strategy | None:
    """The strategy with the stored amounts that the manifest leaves out, if those differ and might stay."""
    strategy, before = strategy_of(applied), strategy_of(stored).rolling_update
    if not before or strategy.type not in ("", "RollingUpdate"):
        return None
    if strategy == Strategy() and last_applied_fields(stored) is not None:
        return None
    kept = given = strategy.rolling_update or RollingUpdate()
    if isinstance(applied, StatefulSet):
        kept = given if strategy.rolling_update else replace(given, partition=before.partition)
    else:
        surge, unavailable = ("25%", "25%") if isinstance(applied, Deployment) else (0, 1)
        if given.max_surge is None and before.max_surge != surge:
            kept = replace(kept, max_surge=before.max_surge)
        if given.max_unavailable is None and before.max_unavailable != unavailable:
            kept = replace(kept, max_unavailable=before.max_unavailable)
    return None if kept == given else replace(strategy, rolling_update=kept)
