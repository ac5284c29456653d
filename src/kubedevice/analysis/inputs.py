"""Gathers the objects of files and of a live cluster."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubedevice.analysis.permissions import Gap, gaps_for, permission_reason
from kubedevice.cel import check_selector
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.manifests.loader import Manifest, Manifests, read_manifests
from kubedevice.model import names
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.core import Namespace, Node, Pod
from kubedevice.model.gated_fields import missing_gates
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import ErrorType, InputError, Problem
from kubedevice.model.releases import Release
from kubedevice.model.workloads import Workload
from kubedevice.simulation.scenario import Scenario, build_scenario
from kubedevice.simulation.what_if import WhatIf

_FROM_CLUSTER = Origin(InputFile("<cluster>", ""), False, ())
_FROM_REPORTS = Origin(InputFile("<fault reports>", ""), False, ())


@dataclass(frozen=True)
class LiveCluster:
    """Which running cluster to read."""

    kubeconfig: Path | None = None
    context: str | None = None


@dataclass
class Inputs:
    """The objects that a question is about, from files and perhaps from a live cluster."""

    manifests: Manifests
    namespace: str
    is_namespace_chosen: bool
    is_live: bool = False
    gaps: list[Gap] = field(default_factory=list)
    untranslated: list[Manifest] = field(default_factory=list)
    """The input as it was, if it is in an alpha version. `manifests` then has its translation."""

    def written(self) -> list[Manifest]:
        return [
            each
            for each in self.manifests.items
            if each.origin is not _FROM_CLUSTER and each.origin is not _FROM_REPORTS
        ]

    def written_pods(self) -> list[Pod | Workload]:
        return [each.object for each in self.written() if isinstance(each.object, Pod | Workload)]

    def live_pods(self) -> set[tuple[str, str]]:
        live = (each.object for each in self.manifests.items if each.origin is _FROM_CLUSTER)
        return {each.key for each in live if isinstance(each, Pod)}

    def refuse_gaps(self) -> None:
        if hidden := gaps_for(Pod(), self.gaps):
            raise InputError(f"cannot copy the cluster: {permission_reason(hidden).message}")

    def scenario(
        self, release: Release, extra_nodes: Sequence[str] = (), what_if: WhatIf | None = None, needs_pods: bool = True
    ) -> Scenario:
        """Builds the scenario, with warnings of the gates that the files need. Raises InputError."""
        scenario = build_scenario(self.manifests, extra_nodes, what_if, Gap(Node) not in self.gaps)
        written = self.written()
        if needs_pods and not self.written_pods() and not self.is_live:
            raise InputError("\n".join(["the input has no pod, nor a workload that makes one", *scenario.warnings]))
        written = [each for each in written if not each.api_version.endswith("v1alpha2")]  # it has no gated fields
        scenario.warnings += describe(list(gate_findings(written, release, once=True)))
        return scenario


def checked_namespace(namespace: str) -> str:
    if problem := names.dns_label(namespace):
        raise InputError(f"the namespace {namespace!r} {problem}")
    return namespace


def gather(
    files: Iterable[InputFile], namespace: str | None, live: LiveCluster | None, heeds_reports: bool = True
) -> Inputs:
    """Reads the files and the live cluster, where a file's object replaces the cluster's. Raises InputError."""
    default = "default"
    if live:
        from kubedevice.kube.kubeconfig import find_target

        default = find_target(live.kubeconfig, live.context).namespace
    default = checked_namespace(default if namespace is None else namespace)
    inputs = Inputs(read_manifests(files, check_selector, default), default, namespace is not None, bool(live))
    inputs.manifests.raise_first_error()
    if live:
        _add_cluster(inputs, live)
    if uses_alpha(inputs.manifests.items):
        from kubedevice.simulation.legacy import translated

        inputs.untranslated = inputs.manifests.items
        inputs.manifests.items = translated(inputs.untranslated)
    if heeds_reports and inputs.manifests.config_maps:
        _add_reports(inputs.manifests)
    return inputs


def uses_alpha(manifests: Iterable[Manifest]) -> bool:
    return any(each.api_version.endswith(("v1alpha2", "v1alpha3")) or _is_classic(each.object) for each in manifests)


def _is_classic(obj: Object) -> bool:
    """What a live cluster gave does not tell its version."""
    if isinstance(obj, ResourceClaimTemplate):
        return bool(obj.spec.spec.controller)
    return isinstance(obj, ResourceClaim) and bool(obj.spec.controller)


def _add_cluster(inputs: Inputs, live: LiveCluster) -> None:
    from kubedevice.analysis.live import read_cluster

    written = inputs.manifests.items
    own = {inputs.namespace, *(each.object.namespace for each in written)} - {""}
    snapshot = read_cluster(live.kubeconfig, live.context, own)
    objects = snapshot.objects
    if Gap(Namespace) in snapshot.gaps:
        # They exist, and whatever is stored in them has passed the check of this label.
        in_use = sorted({each.namespace for each in objects} - {""})
        objects += [Namespace(ObjectMeta(name, labels={ADMIN_ACCESS_LABEL: "true"})) for name in in_use]
    replaced = {_identity(each.object) for each in written}
    written[:0] = [
        Manifest(each, _FROM_CLUSTER, kind_of(type(each)).api_version())
        for each in objects
        if _identity(each) not in replaced
    ]
    inputs.gaps = snapshot.gaps


def _add_reports(manifests: Manifests) -> None:
    from kubedevice.analysis.fault_reports import objects_from_reports

    given = [each.object for each in manifests.items]
    objects, findings = objects_from_reports(manifests.config_maps, given)
    known = set(map(_identity, given))
    manifests.findings += findings
    manifests.items += (
        Manifest(each, _FROM_REPORTS, kind_of(type(each)).api_version())
        for each in objects
        if _identity(each) not in known
    )


def _identity(obj: Object) -> tuple[type, tuple[str, str]]:
    return type(obj), obj.key


def gate_findings(manifests: Sequence[Manifest], release: Release, once: bool = False) -> Iterator[Finding]:
    """For each gate that is off, the first field that needs it: in each object, or `once` in all."""
    for index, gate, path in missing_gates([each.object for each in manifests], release, once):
        yield manifests[index].finding(Problem(path, ErrorType.FORBIDDEN, release.why_off(gate)))
