"""Works out which release and feature gates an answer is for, and what that API server makes of the input."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from msgspec import structs

from kubedevice.analysis.inputs import Inputs, is_from_reports
from kubedevice.cel import check_selector
from kubedevice.manifests.codes import Code
from kubedevice.manifests.findings import Finding, describe
from kubedevice.manifests.loader import Manifest
from kubedevice.model import gating
from kubedevice.model.codec import decode, encode
from kubedevice.model.configuration import Configuration, ReleaseSource, configuration_of, parse_gates, unnamed
from kubedevice.model.core import Node
from kubedevice.model.gated_fields import gated_name, gates_shown, missing_gates
from kubedevice.model.kinds import RESOURCE_GROUP, kind_of
from kubedevice.model.meta import Object
from kubedevice.model.problems import ErrorType, FieldPath, InputError, Problem, invalid, unknown_field
from kubedevice.model.release_fields import absent_fields
from kubedevice.model.releases import (
    DEFAULT_RELEASE,
    DRA,
    GANG_SCHEDULING,
    GATES,
    GENERIC_WORKLOAD,
    MAX_UNAVAILABLE,
    Gate,
    Release,
    newest_of,
    release_of,
)
from kubedevice.model.slices import DeviceTaintRule, ResourceSlice
from kubedevice.model.unknown_fields import with_unknown_fields
from kubedevice.model.validation.objects import validate
from kubedevice.model.workloads import StatefulSet, Workload

T = TypeVar("T", bound=Object)


def in_release(inputs: Inputs, given: Release | None = None, feature_gates: str = "") -> Inputs:
    """The input as the API server of its release would store it, with that configuration. Raises InputError."""
    configuration = _configuration(inputs, given, feature_gates)
    items = inputs.manifests.items
    new = [each for each in items if _is_new(each)]
    warnings = [*newer_release_note(configuration.release), *_assumptions(inputs, new, configuration, feature_gates)]
    lacks = list(missing_gates([each.object for each in items], configuration.gates_off(), once=False))
    if configuration.is_named:
        too_new = _too_new(((items[index], gate, path) for index, gate, path in lacks), configuration)
        refused = [*_unserved(inputs, configuration), *_refused(inputs, configuration), *too_new]
        if refused:
            raise InputError(describe(refused[:1])[0])
    server = _Server(configuration, inputs.manifests.replaced)
    for index, gate, path in lacks:
        server.meet(index, items[index], gate, path)
    for index, each in enumerate(items):
        if type(each.object) is DeviceTaintRule:
            server.meet_rule(index, each)
    kept = filter(None, (server.changed.get(index, each) for index, each in enumerate(items)))
    return replace(
        inputs,
        manifests=replace(inputs.manifests, items=list(kept)) if server.changed else inputs.manifests,
        owners=[_as_heeded(each, configuration) if isinstance(each, StatefulSet) else each for each in inputs.owners],
        configuration=configuration,
        gates_lacked=server.lacked,
        warnings=[*warnings, *describe(server.warnings)],
    )


def _configuration(inputs: Inputs, given: Release | None, feature_gates: str) -> Configuration:
    objects = (each.object for each in inputs.manifests.items)
    kubelets = {each.status.node_info.kubelet_version for each in objects if type(each) is Node}
    named = (
        (given, ReleaseSource.OPTION),
        (release_of(inputs.server_version), ReleaseSource.SERVER),
        (newest_of(kubelets), ReleaseSource.NODES),
    )
    for release, source in named:
        if release:
            # Whoever asks about DRA objects in a release before 1.34 has turned DRA on, as `cluster` does.
            found = configuration_of(release, feature_gates, assumed=(DRA, *_shown(inputs, release)))
            return replace(found, source=source)
    return unnamed(feature_gates)


def _shown(inputs: Inputs, release: Release) -> frozenset[Gate]:
    """The gates that stored objects show to be on. Fault reports count, since their taints are to be heeded."""
    stored = [x.object for x in inputs.manifests.items if x.object.metadata.resource_version or is_from_reports(x)]
    shown = gates_shown([*stored, *inputs.manifests.replaced, *inputs.owners], release)
    # No object shows the scheduler's own gate, and there is little use in the one without the other.
    return shown | {GANG_SCHEDULING} if GENERIC_WORKLOAD in shown else shown


def _is_new(manifest: Manifest) -> bool:
    """An object that is translated from v1alpha2 has no gated fields, whatever stands for it."""
    if manifest.object.metadata.resource_version:
        return False
    return not is_from_reports(manifest) and not manifest.api_version.endswith("v1alpha2")


def newer_release_note(release: Release) -> Iterator[str]:
    if known := release.stand_in():
        yield f"Kubernetes {release} is newer than we know: treating it as {known}"


def _assumptions(inputs: Inputs, new: list[Manifest], configuration: Configuration, feature_gates: str) -> list[str]:
    """Warnings of what the new objects need, and we grant though nothing says that the cluster has it."""
    release = configuration.release if configuration.is_named else DEFAULT_RELEASE
    chosen = parse_gates(feature_gates)
    by_group = release.resolve(GATES, chosen)
    granted = [
        gate
        for gate in release.gates_off_by_default()
        if configuration.enables(gate) and not (gate.name in chosen or gate.name in by_group)
    ]
    if configuration.is_named:
        granted = [DRA] if DRA in granted and not _shown(inputs, release) & {DRA} else []
    found = list(gate_findings(new, granted, release, once=True))
    if not configuration.is_named and not inputs.untranslated:
        found += _refused(inputs, configuration_of(release))[:1]
    return describe(found)


def lacks_of(inputs: Inputs, configuration: Configuration) -> list[str]:
    """Warnings of what that cluster would drop from the new objects or refuse, for whoever stores them regardless."""
    new = list(filter(_is_new, inputs.manifests.items))
    found = gate_findings(new, configuration.gates_off(), configuration.release, once=True)
    return describe([*found, *([] if inputs.untranslated else _refused(inputs, configuration)[:1])])


def _refused(inputs: Inputs, configuration: Configuration) -> list[Finding]:
    return inputs.manifests.refused_by(configuration, check_selector)


def _too_new(lacks: Iterable[tuple[Manifest, Gate, FieldPath]], configuration: Configuration) -> Iterator[Finding]:
    """The fields whose gate came after the release. kubectl has the server refuse a field that it does not know."""
    release = configuration.release
    if configuration.source is ReleaseSource.NODES:  # kubelets may be older than their server
        return
    for manifest, gate, path in lacks:
        if _is_new(manifest) and _is_unknown(manifest, gate, path, release):
            yield _gate_finding(manifest, gate, path, release)


def _is_unknown(manifest: Manifest, gate: Gate, path: FieldPath, release: Release) -> bool:
    """A kind, a selector or a resource's name may need a gate too, and 1.31 has `adminAccess` without one."""
    is_field = manifest.api_version.startswith(RESOURCE_GROUP) and path[-1] not in ("kind", "expression", "adminAccess")
    return is_field and release.precedes(gate)


def _gate_finding(manifest: Manifest, gate: Gate, path: FieldPath, release: Release) -> Finding:
    why = release.why_off(gate)
    is_unknown = _is_unknown(manifest, gate, path, release)
    problem = unknown_field(path, f"; it {why}") if is_unknown else Problem(path, ErrorType.FORBIDDEN, why)
    # Without that gate, a StatefulSet only rolls out more slowly.
    return manifest.finding(problem, gate is not MAX_UNAVAILABLE, Code.FEATURE_GATE)


def _unserved(inputs: Inputs, configuration: Configuration) -> Iterator[Finding]:
    """The new objects whose API the release lacks. One that only has to be turned on is taken to be."""
    release = configuration.release
    is_certain = configuration.source is not ReleaseSource.NODES  # kubelets may be older than their server
    for each in inputs.untranslated or inputs.manifests.items:
        group, _, version = each.api_version.rpartition("/")
        if group != RESOURCE_GROUP or each.object.metadata.resource_version or is_from_reports(each):
            continue
        if not configuration.enables(DRA):
            yield each.finding(Problem(("kind",), ErrorType.FORBIDDEN, release.why_off(DRA)))
        elif is_certain and version not in (versions := release.versions_of(kind_of(type(each.object)).plural)):
            instead = f"; it has {', '.join(versions)}" if versions else ""
            detail = f"Kubernetes {release} does not have it{instead}"
            yield each.finding(invalid(("apiVersion",), each.api_version, detail))


def gate_findings(
    manifests: Sequence[Manifest], off: Sequence[Gate], release: Release, once: bool = False
) -> Iterator[Finding]:
    """For each gate that is off, the first field that needs it: in each object, or `once` in all."""
    for index, gate, path in missing_gates([each.object for each in manifests], off, once):
        yield _gate_finding(manifests[index], gate, path, release)


def _without_gated_fields(obj: T, old: Object | None, configuration: Configuration) -> T:
    kind = gated_name(type(obj))
    raw = gating.remove_unknown(kind, configuration, sent := encode(obj))[0]
    raw = gating.drop_disabled(kind, configuration, raw, encode(old) if old else None)
    if raw is sent:
        return obj
    stored = decode(type(obj), raw)
    if (
        isinstance(obj, Workload)
        and isinstance(stored, Workload)
        and stored.spec.template.spec == obj.spec.template.spec
    ):
        # Encoding loses the fields that we do not model, by which an edit is found.
        return structs.replace(stored, spec=structs.replace(stored.spec, template=obj.spec.template))
    return stored


def _as_heeded(obj: T, configuration: Configuration) -> T:
    """A stored object keeps the fields that its release has. A StatefulSet's controller passes over them."""
    return _without_gated_fields(obj, None if isinstance(obj, StatefulSet) else obj, configuration)


class _Server:
    """Drops the fields of the gates that are off, and refuses the objects that cannot do without them."""

    def __init__(self, configuration: Configuration, replaced: Sequence[Object]) -> None:
        self._configuration = configuration
        self._never_dropped = gating.never_dropped(configuration.release)
        self._replaced = {(type(each), each.key): each for each in replaced}
        self._told: set[tuple[Gate, str]] = set()
        self.changed: dict[int, Manifest | None] = {}
        """By position, what is stored in the place of a manifest."""
        self.lacked: dict[Gate, str] = {}
        self.warnings: list[Finding] = []

    def _is_server_newer(self, gate: Gate) -> bool:
        """Whether a stored use of the gate belies the release that the kubelets name."""
        return self._configuration.source is ReleaseSource.NODES and self._configuration.release.precedes(gate)

    def meet_rule(self, index: int, manifest: Manifest) -> None:
        """A rule that another release stored loses the selectors that this one lacks, and then taints more devices."""
        kept, configuration = self.changed.get(index, manifest), self._configuration
        if kept and configuration.is_named and (lost := next(absent_fields(kept.object, configuration.release), None)):
            raw = gating.remove_absent("DeviceTaintRule", configuration, encode(kept.object))[0]
            self.changed[index] = kept._replace(object=decode(DeviceTaintRule, raw))
            problem = lost._replace(message=f"{lost.message}, so the rule selects without this field")
            self.warnings.append(manifest.finding(problem, False, Code.UNKNOWN_FIELD))

    def meet(self, index: int, manifest: Manifest, gate: Gate, path: FieldPath) -> None:
        """Deals with a field that needs a gate which is off."""
        obj, fate = manifest.object, "it has no effect"
        if manifest.api_version.endswith("v1alpha2"):
            return
        stored: Object | None
        if obj.metadata.resource_version and self._is_server_newer(gate):
            so_far = (self.changed.get(index) or manifest).object
            unknown = unknown_field(("spec", "taint") if isinstance(obj, DeviceTaintRule) else path, "")
            stored = with_unknown_fields(_as_heeded(so_far, self._configuration), [unknown])
            fate = "so the API server is newer than the kubelets: name its release with --release"
        elif obj.metadata.resource_version or is_from_reports(manifest):
            stored = None if path == ("kind",) else _as_heeded(obj, self._configuration)
            if isinstance(obj, ResourceSlice):
                fate = "the scheduler passes over the field, or the devices that depend on it"
        else:
            old = self._replaced.get((type(obj), obj.key))
            stored = _without_gated_fields(obj, old, self._configuration)
            needs_gate_to_exist = path == ("kind",) or path[-1] == "expression"
            if needs_gate_to_exist or (stored is not obj and validate(stored, check_selector)):
                stored, fate = old, "the API server would refuse the object"
            elif path[-1] in self._never_dropped:
                fate = "this release heeds the field all the same, and later ones do not"
            elif stored is not obj:
                fate = "the API server would drop the field"
        if self.changed.get(index, manifest):
            self.changed[index] = manifest._replace(object=stored) if stored else None
        if (gate, fate) not in self._told:
            self._told.add((gate, fate))
            problem = Problem(path, ErrorType.FORBIDDEN, f"{self._configuration.release.why_off(gate)}; {fate}")
            self.warnings.append(finding := manifest.finding(problem, False, Code.FEATURE_GATE))
            self.lacked.setdefault(gate, finding.message)
