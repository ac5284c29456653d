"""Gathers the objects of files and of a live cluster."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from kubedevice.analysis.listing import Listing
from kubedevice.analysis.permissions import Gap, device_gaps, permission_reason
from kubedevice.cel import check_selector
from kubedevice.manifests.files import InputFile
from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.manifests.loader import (
    Manifest,
    Manifests,
    namespace_of_large_dump,
    read_manifests,
    service_account_names,
)
from kubedevice.model import names
from kubedevice.model.claims import ADMIN_ACCESS_LABEL, ResourceClaim, ResourceClaimTemplate
from kubedevice.model.configuration import UNNAMED, Configuration
from kubedevice.model.core import Event, Namespace, Node, Pod, ServiceAccount
from kubedevice.model.custom_kinds import CustomWorkload
from kubedevice.model.kinds import kind_of
from kubedevice.model.meta import Object, ObjectMeta
from kubedevice.model.problems import InputError
from kubedevice.model.releases import Gate
from kubedevice.model.workloads import Workload
from kubedevice.simulation.admission import service_account
from kubedevice.simulation.admission.dynamic import read_controllers
from kubedevice.simulation.scenario import Scenario, build_scenario
from kubedevice.simulation.what_if import WhatIf

_WORKLOADS = (Workload, CustomWorkload)
_MAKES_PODS = (Pod, Workload, CustomWorkload)
_FROM_CLUSTER = Origin(InputFile("<cluster>", ""), False, ())
_FROM_REPORTS = Origin(InputFile("<fault reports>", ""), False, ())


@dataclass(frozen=True)
class LiveCluster:
    """Which running cluster to read."""

    kubeconfig: Path | None = None
    context: str | None = None
    yields_to_dump: bool = False
    """Whether a dump among the files is read in its place, since nobody asked for the cluster in so many words."""


@dataclass
class Inputs:
    """The objects that a question is about, from files and perhaps from a live cluster."""

    manifests: Manifests
    namespace: str
    is_namespace_chosen: bool
    is_live: bool = False
    """It is also true of a dump."""
    server_version: str = ""
    gaps: list[Gap] = field(default_factory=list)
    listed: set[type[Object]] = field(default_factory=set)
    """The kinds that were listed in the cluster."""
    unlisted: dict[tuple[str, str], str] | None = None
    """For a cluster, the lists of custom kinds that were not read: see `Listing.unlisted`."""
    owners: list[Workload | CustomWorkload] = field(default_factory=list)
    """The cluster's workloads. They are apart from the manifests, since their controllers make their pods."""
    service_accounts: list[ServiceAccount] = field(default_factory=list)
    """Those of the cluster and of the files, in the namespaces where the cluster's were listed."""
    changed_kinds: set[type[Object]] = field(default_factory=set)
    """The kinds of the objects that do more to the stored ones than add pods and their claims."""
    untranslated: list[Manifest] = field(default_factory=list)
    """The input as it was, if it is in an alpha version. `manifests` then has its translation."""
    configuration: Configuration = UNNAMED
    """This and the rest are what `release.in_release` finds."""
    gates_lacked: dict[Gate, str] = field(default_factory=dict)
    """The gates that are off though the input needs them, each with a message about the first field that does."""
    warnings: list[str] = field(default_factory=list)

    def written(self) -> list[Manifest]:
        return [
            each
            for each in self.manifests.items
            if each.origin is not _FROM_CLUSTER and each.origin is not _FROM_REPORTS
        ]

    def written_pods(self) -> list[Pod | Workload | CustomWorkload]:
        return [each.object for each in self.written() if isinstance(each.object, _MAKES_PODS)]

    def written_workloads(self) -> list[Workload | CustomWorkload]:
        others = (x for x in self.manifests.items if type(x.object) is not Pod and x.origin is not _FROM_CLUSTER)
        return [x.object for x in others if isinstance(x.object, _WORKLOADS)]

    def live_pods(self) -> set[tuple[str, str]]:
        live = (each.object for each in self.manifests.items if each.origin is _FROM_CLUSTER)
        return {each.key for each in live if isinstance(each, Pod)}

    def shows(self, namespace: str) -> bool:
        """Whether a live cluster's objects in that namespace are reported."""
        return namespace == self.namespace or not self.is_namespace_chosen or not self.is_live

    def refuse_gaps(self) -> None:
        if hidden := device_gaps(self.gaps):
            raise InputError(f"cannot copy the cluster: {permission_reason(hidden).message}")

    def refuse_scheduler_configs(self) -> None:
        if found := self.manifests.scheduler_configs:
            message = "a KubeSchedulerConfiguration is no object of the cluster: give it with --scheduler-config"
            raise InputError(describe([Finding(found[0], message)])[0])

    def scenario(
        self, extra_nodes: Sequence[str] = (), what_if: WhatIf | None = None, needs_pods: bool = True
    ) -> Scenario:
        """Builds the scenario. Raises InputError."""
        sees_nodes = Gap(Node) not in self.gaps
        scenario = build_scenario(
            self.manifests,
            extra_nodes,
            what_if,
            sees_nodes,
            self.listed,
            self.owners,
            self.unlisted,
            self.configuration,
        )
        scenario.warnings += self.warnings
        scenario.others += (*self.service_accounts, *read_controllers(self.manifests.admission))
        if self.manifests.config_maps:
            from kubedevice.analysis.kueue_config import kueue_configurations

            scenario.others += kueue_configurations(raw for raw, _ in self.manifests.config_maps)
        if needs_pods and not self.is_live and not scenario.pods and not self.written_pods():
            raise InputError("\n".join(["the input has no pod, nor a workload that makes one", *scenario.warnings]))
        return scenario


def is_from_reports(manifest: Manifest) -> bool:
    """Whether we made the object, to stand for a fault report."""
    return manifest.origin is _FROM_REPORTS


def checked_namespace(namespace: str) -> str:
    if problem := names.dns_label(namespace):
        raise InputError(f"the namespace {namespace!r} {problem}")
    return namespace


def default_namespace(given: str | None, live: LiveCluster | None) -> str:
    """The one given, or else the context's. Raises InputError."""
    if given is None and live:
        from kubedevice.kube.kubeconfig import find_target

        given = find_target(live.kubeconfig, live.context).namespace
    return checked_namespace("default" if given is None else given)


def gather(
    files: Iterable[InputFile], namespace: str | None, live: LiveCluster | None, heeds_reports: bool = True
) -> Inputs:
    """Reads the files, and a cluster or its dump, where a file's object replaces the cluster's. Raises InputError."""
    assumed = default = default_namespace(namespace, None)
    files = list(files)
    if namespace is None:  # so that a large dump need not be read twice
        default = next(filter(None, map(namespace_of_large_dump, files)), default)
    manifests = read_manifests(files, check_selector, default)
    manifests.raise_first_error()
    listing = None
    if manifests.dumps:
        from kubedevice.analysis.dump import read_header, take_objects

        if live and not live.yields_to_dump:
            raise InputError(f"{manifests.dumps[0][1].file.name} is a dump of a cluster: give either it or --live")
        listing = read_header(manifests)
        if namespace is None and listing.namespace != default:  # it stands for the context's, but is known only now
            manifests = read_manifests(files, check_selector, default := listing.namespace)
        take_objects(manifests, listing)
    elif live:
        from kubedevice.analysis.live import read_cluster

        if (default := default_namespace(namespace, live)) != assumed:
            manifests = read_manifests(files, check_selector, default)
            manifests.raise_first_error()
        listing = read_cluster(live.kubeconfig, live.context, default, _namespaces(manifests))
    manifests.warn_of_skipped()
    inputs = Inputs(manifests, default, namespace is not None)
    if listing:
        _add_cluster(inputs, listing)
    elif stored := [each.object for each in manifests.items if each.object.metadata.resource_version]:
        written = [each.object for each in manifests.items if not each.object.metadata.resource_version]
        inputs.changed_kinds = _changed_kinds(written, [*stored, *manifests.replaced])
    if uses_legacy(inputs.manifests.items):
        from kubedevice.simulation.legacy import translated

        inputs.untranslated = inputs.manifests.items
        inputs.manifests.items = translated(inputs.untranslated)
    if heeds_reports and inputs.manifests.config_maps:
        _add_reports(inputs.manifests)
    return inputs


def uses_legacy(manifests: Sequence[Manifest]) -> bool:
    versions = {each.api_version for each in manifests}
    claims = (each.object for each in manifests if type(each.object) in (ResourceClaim, ResourceClaimTemplate))
    return any(each.endswith(("v1alpha2", "v1alpha3")) for each in versions) or any(map(_is_classic, claims))


def _is_classic(obj: Object) -> bool:
    """What a live cluster gave does not tell its version."""
    if isinstance(obj, ResourceClaimTemplate):
        return bool(obj.spec.spec.controller)
    return isinstance(obj, ResourceClaim) and bool(obj.spec.controller)


def _namespaces(manifests: Manifests) -> set[str]:
    return {each.object.namespace for each in manifests.items} - {""}


def _add_cluster(inputs: Inputs, listing: Listing) -> None:
    written, objects = inputs.manifests.items, listing.objects
    in_use = {inputs.namespace, *(each.metadata.namespace for each in objects)} - {""}
    inputs.gaps = list(listing.gaps(in_use | _namespaces(inputs.manifests)))
    inputs.unlisted = dict(listing.unlisted(in_use | _namespaces(inputs.manifests)))
    inputs.is_live, inputs.listed, inputs.server_version = True, listing.kinds(), listing.server_version
    inputs.service_accounts = _service_accounts(inputs, listing, in_use | _namespaces(inputs.manifests))
    inputs.manifests.admission[:0] = ((each, _FROM_CLUSTER) for each in listing.config_policies)
    if Gap(Namespace) in inputs.gaps:
        # They exist, and whatever is stored in them has passed the check of this label.
        objects = objects + [
            Namespace(ObjectMeta(name, labels={ADMIN_ACCESS_LABEL: "true"})) for name in sorted(in_use)
        ]
    if replaced := {_identity(each.object) for each in written}:
        named = {name for _, (_, name) in replaced}
        inputs.manifests.replaced += (x for x in objects if x.metadata.name in named and _identity(x) in replaced)
        objects = [x for x in objects if x.metadata.name not in named or _identity(x) not in replaced]
    kinds = {type(each) for each in objects}
    versions = {kind: kind_of(kind).api_version() for kind in kinds if not issubclass(kind, _WORKLOADS)}
    inputs.owners = [each for each in objects if type(each) not in versions and isinstance(each, _WORKLOADS)]
    inputs.changed_kinds = _changed_kinds([each.object for each in written], listing.objects)
    written[:0] = [Manifest(each, _FROM_CLUSTER, versions[type(each)]) for each in objects if type(each) in versions]


def _service_accounts(inputs: Inputs, listing: Listing, namespaces: set[str]) -> list[ServiceAccount]:
    known = set(filter(listing.has_service_accounts, namespaces))
    keys = [*listing.service_accounts, *service_account_names(inputs.manifests.credentials, inputs.namespace)]
    keys += ((namespace, service_account.DEFAULT) for namespace in sorted(known))
    return [ServiceAccount(ObjectMeta(name, namespace=namespace)) for namespace, name in keys if namespace in known]


def _changed_kinds(written: Sequence[Object], stored: Sequence[Object]) -> set[type[Object]]:
    """New pods change nothing, and nor do new claims that no stored pod waits for."""
    if not written:
        return set()
    named = {each.metadata.name for each in written}
    taken = {_identity(each) for each in stored if each.metadata.name in named}
    for pod in (each for each in stored if type(each) is Pod):
        for entry in pod.spec.resource_claims:
            taken.add((ResourceClaim, (pod.namespace, entry.resource_claim_name)))
            taken.add((ResourceClaimTemplate, (pod.namespace, entry.resource_claim_template_name)))
    addable = Pod | Workload | CustomWorkload | ResourceClaim | ResourceClaimTemplate | Event
    return {type(each) for each in written if _identity(each) in taken or not isinstance(each, addable)}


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
