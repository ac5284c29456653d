"""Turns files into typed, validated objects, and collects everything that is wrong on the way."""

import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain, islice
from os.path import dirname
from typing import Any, NamedTuple

from msgspec import DecodeError, Raw, json, structs

from kubedevice.manifests.codes import Code
from kubedevice.manifests.documents import load_documents
from kubedevice.manifests.files import InputFile, SyntaxProblem
from kubedevice.manifests.findings import Finding, Origin, describe
from kubedevice.manifests.json_items import Envelope, JsonItemReader, decode_envelopes
from kubedevice.manifests.large_list import LargeList, NeedsWholeText
from kubedevice.manifests.pod_fields import UnknownField, unknown_pod_fields
from kubedevice.manifests.pod_templates import BUILT_IN_KINDS, is_placeholder, read_pod_templates
from kubedevice.manifests.skipped import Complaint, Skip, Skipped, looks_like_manifest, reason_not_to_parse, summarize
from kubedevice.model import codec
from kubedevice.model.configuration import Configuration
from kubedevice.model.core import Event, PodSpec
from kubedevice.model.custom_kinds import CustomObject
from kubedevice.model.kinds import RESOURCE_GROUP, SERVED, Kind, find_custom_kind, find_kind, legacy_kinds
from kubedevice.model.meta import Json, NamespacedName, Object
from kubedevice.model.names import dns_label, is_extended_resource
from kubedevice.model.phrases import some
from kubedevice.model.problems import ErrorType, FieldPath, InputError, Problem, did_you_mean, invalid, quoted
from kubedevice.model.release_fields import absent_fields
from kubedevice.model.unknown_fields import unknown_fields, with_unknown_fields
from kubedevice.model.validation import written
from kubedevice.model.validation.by_release import release_problems
from kubedevice.model.validation.objects import (
    MOST_PROBLEMS,
    is_validly_named,
    metadata_problems,
    new_metadata_problems,
    validate,
)
from kubedevice.model.validation.rules import SelectorCheck
from kubedevice.model.versions import written_path

_REPLACEMENT = "\ufffd"
_NOT_UTF8 = "holds bytes that are not valid in the file's encoding; save the file as UTF-8"


def _damaged_values(value: Any, path: FieldPath = ()) -> Iterator[Problem]:
    """Finds the values that a file's invalid bytes have changed."""
    if isinstance(value, dict):
        for key, item in value.items():
            yield from _damaged_values(key, (*path, key))
            yield from _damaged_values(item, (*path, key))
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _damaged_values(item, (*path, index))
    elif isinstance(value, str) and _REPLACEMENT in value:
        yield invalid(path, value, _NOT_UTF8)


_KINDS = {kind.name: kind for kind in SERVED.values()}
_OUR_GROUPS = {kind.group for kind in _KINDS.values()}
DUMP_KIND = "ClusterDump"
# Kinds that hold a pod template only to keep it.
_MAKE_NO_PODS = ("ControllerRevision", "PodTemplate")
_NAME_KEY = re.compile(r"(gpu|device|accelerator)?(resource)?(name|type|vendor|key)?", re.IGNORECASE)
_AMOUNT_KEY = re.compile(r"(gpu|device|accelerator)?(quantity|count|amount|num|number|limit)|gpus", re.IGNORECASE)
_SPARK_AMOUNT = re.compile(r"spark\.(driver|executor)\.resource\.[^.]+\.amount")
_RESOURCE = re.compile(r"[a-z0-9-]+(\.[a-z0-9-]+)+/[\w.-]+")
_POSITIVE = re.compile(r"[1-9][0-9]*")
_HELM_VALUES = ("values", "valuesObject")
_INDEXES = re.compile(r"\[[^]]*\]")


class Manifest(NamedTuple):
    """An object from the input, with where it stood and the apiVersion that it was written in."""

    object: Object
    origin: Origin
    api_version: str

    def finding(self, problem: Problem, is_error: bool = True, code: Code = Code.INVALID) -> Finding:
        """Places a problem that shows only beside other objects."""
        return self.findings([problem], is_error, code)[0]

    def findings(self, problems: list[Problem], is_error: bool = True, code: Code = Code.INVALID) -> list[Finding]:
        if not problems:
            return []
        header = {"apiVersion": self.api_version, "kind": type(self.object).__name__}
        raw = codec.encode(self.object, self.api_version.rpartition("/")[2]) | header
        return [_finding(raw, self.origin, each, is_error, code) for each in problems]


class EmbeddedPod(NamedTuple):
    """A pod's spec inside a new object of a custom kind."""

    spec: PodSpec
    path: FieldPath
    namespace: str
    holder: Json
    origin: Origin

    def finding(self, problem: Problem, is_error: bool, code: Code) -> Finding:
        return _finding(self.holder, self.origin, problem, is_error, code)


@dataclass
class Manifests:
    """All that the input holds. `items` has its objects in order, less those with errors."""

    items: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    invalid: list[Manifest] = field(default_factory=list)
    """Those left out that still have the shape of their kind."""
    unreadable: list[tuple[str, str, str]] = field(default_factory=list)
    """The kind, namespace and name of the others."""
    config_maps: list[tuple[Json, Origin]] = field(default_factory=list)
    """As they were written, each version of one included: some are fault reports."""
    credentials: list[tuple[Json, Origin]] = field(default_factory=list, repr=False)
    """Secrets and ServiceAccounts as they were written, unchecked."""
    admission: list[tuple[Json, Origin]] = field(default_factory=list)
    """Webhook configurations, admission policies and their bindings as they were written, unchecked."""
    scheduler_configs: list[Origin] = field(default_factory=list)
    """Where there is a KubeSchedulerConfiguration."""
    dumps: list[tuple[Json, Origin]] = field(default_factory=list)
    """The headers that `kubedevice dump` writes, unchecked."""
    replaced: list[Object] = field(default_factory=list)
    """The stored objects whose place a later one of the same name has taken."""
    unexpanded: dict[tuple[str, str, str], bool] = field(default_factory=dict)
    """The kind, namespace and name of each workload that we cannot expand, and whether a server has stored it."""
    superseded: list[Manifest] = field(default_factory=list)
    """Each object that is not in `items` because a later one has its name."""
    foreign: list[tuple[Json, Origin]] = field(default_factory=list)
    """The objects of kinds that we do not read, as they were written."""
    embedded: list[EmbeddedPod] = field(default_factory=list)
    """The pod specs in those, and in the custom kinds that we read."""
    release_bound: list[tuple[Finding, Callable[[Configuration], bool]]] = field(default_factory=list)
    """What only some releases take in a pod, and whether a release with its gates is one of them."""
    new_device_objects: list[Manifest] = field(default_factory=list)
    """Each valid object of resource.k8s.io that no server has stored, as it was written."""
    repeated: list[Finding] = field(default_factory=list)
    """The warnings that `findings` has already for an earlier file."""
    skipped: list[Skipped] = field(default_factory=list)
    object_counts: dict[InputFile, int] = field(default_factory=dict)
    """Each file that was read as manifests, and how many objects of any kind it holds."""

    def refused_by(self, configuration: Configuration, check_selector: SelectorCheck) -> list[Finding]:
        """The errors in the input for that release and its gates alone, apart from the need for a gate."""
        found = [finding for finding, is_taken in self.release_bound if not is_taken(configuration)]
        for each in self.new_device_objects:
            unknown = absent_fields(each.object, configuration.release)
            problems = chain(unknown, release_problems(each.object, configuration, check_selector))
            found += each.findings(list(islice(problems, MOST_PROBLEMS)))
        return found

    def is_dumped(self, origin: Origin) -> bool:
        """Whether that place is in the List of the last dump so far."""
        if not self.dumps:
            return False
        header = self.dumps[-1][1]
        return origin.file is header.file and origin.path[0] == header.path[0]

    def warn_of_skipped(self) -> None:
        """Adds a warning of the files that could be taken for manifests. Raises InputError if there are no others."""
        if self.skipped and not self.object_counts:
            raise InputError("\n".join(["the files hold no manifest", *summarize(self.skipped)]))
        for reason in (Skip.CHART, Skip.NOT_A_MANIFEST, Skip.VENDORED):
            if paths := [each.path for each in self.skipped if each.reason is reason]:
                origin = Origin(InputFile(some(paths), ""), False, ())
                self.findings.append(Finding(origin, f"skipped as {reason.phrase}", is_error=False, line=0))

    def raise_first_error(self) -> None:
        errors = [finding for finding in self.findings if finding.is_error]
        if errors:
            more = f"\n({len(errors) - 1} more after this one)" if len(errors) > 1 else ""
            raise InputError(describe(errors[:1])[0] + more)


def service_account_names(credentials: Iterable[tuple[Json, Origin]], namespace: str) -> list[NamespacedName]:
    """Those among `Manifests.credentials`. `namespace` is for the ones that name none."""
    found = (raw.get("metadata") for raw, _ in credentials if raw["kind"] == "ServiceAccount")
    return [(str(x.get("namespace") or namespace), str(x.get("name"))) for x in found if isinstance(x, dict)]


def namespace_of_large_dump(file: InputFile) -> str:
    """The namespace in its header, or nothing if the file is no large dump."""
    with suppress(NeedsWholeText, DecodeError):
        match file.large_list and json.decode(next(file.large_list.read(lambda _: None))):
            case {"apiVersion": str(version), "kind": str(kind), "namespace": str(name)} if _is_dump(version, kind):
                return "" if dns_label(name) else name
    return ""


def _is_dump(api_version: str, kind: str) -> bool:
    return kind == DUMP_KIND and api_version.startswith("kubedevice.io/")


def read_manifests(files: Iterable[InputFile], check_selector: SelectorCheck, namespace: str = "default") -> Manifests:
    """Reads and validates every object of the files. Errors are collected in the result, not raised."""
    reader, files = _Reader(check_selector, namespace), list(files)
    try:
        for file in files:
            reader.read(file)
    except NeedsWholeText:
        return read_manifests([each.with_text() for each in files], check_selector, namespace)
    reader.result.items = list(reader.objects.values())
    return reader.result


class _Reader:
    def __init__(self, check_selector: SelectorCheck, namespace: str) -> None:
        self.objects: dict[tuple[type, str, str, bool], Manifest] = {}
        self.result = Manifests()
        self.findings = self.result.findings
        self._check_selector = check_selector
        self._json_items = JsonItemReader(check_selector)
        self._namespace = namespace
        self._generated: Counter[tuple[type, str, str]] = Counter()
        self._warned: dict[tuple[str, str], InputFile] = {}

    def read(self, file: InputFile) -> None:
        if file.skipped:
            self._skip(file, file.skipped)
            return
        whole, repeated_keys = Origin(file, False, ()), []
        self._json_items = JsonItemReader(self._check_selector)
        try:
            documents, is_json = load_documents(file, lambda line, text: repeated_keys.append((line, text)))
        except SyntaxProblem as problem:
            self._unparsed(file, problem)
            return
        if file.found_in and not any(map(looks_like_manifest, documents)):
            is_empty = all(each is None for each in documents)
            self._skip(file, Skipped(file.name, Skip.EMPTY if is_empty else Skip.NOT_A_MANIFEST))
            return
        self.result.object_counts[file] = 0
        if file.is_unlisted:
            message = "the kustomization beside it does not list it in `resources`, so it would not be applied"
            self.findings.append(Finding(whole, message, line=0, code=Code.KUSTOMIZATION))
        self.findings += (Finding(whole, text, False, line, Code.DUPLICATE_KEY) for line, text in repeated_keys)
        for index, document in enumerate(documents):
            if document is not None:
                self._document(document, Origin(file, is_json, (index,)))

    def _skip(self, file: InputFile, skipped: Skipped) -> None:
        self.result.skipped.append(skipped)
        if skipped.complaint:
            code, message, is_error, line = skipped.complaint
            self.findings.append(Finding(Origin(file, False, ()), message, is_error, line, code))

    def _unparsed(self, file: InputFile, problem: SyntaxProblem) -> None:
        reason = reason_not_to_parse(file.text, problem.line) if file.found_in else None
        if reason is Skip.TEMPLATE:
            message = "this looks like a template, and was not read; render it first"
            self._skip(file, Skipped(file.name, reason, Complaint(Code.UNRENDERED, message, line=problem.line)))
        elif reason:
            self._skip(file, Skipped(file.name, reason))
        else:
            self.result.object_counts[file] = 0
            self.findings.append(Finding(Origin(file, False, ()), str(problem), line=problem.line))

    def _document(self, raw: Any, origin: Origin) -> None:
        if problem := _header_problem(raw):
            self.findings.append(Finding(origin, problem))
        elif raw["kind"].endswith("List") and ("items" in raw or raw["kind"] == "List"):
            self._list(raw, origin)
        else:
            self.result.object_counts[origin.file] += 1
            self._any_object(raw, origin)

    def _any_object(self, raw: Json, origin: Origin) -> None:
        if kind := find_kind(raw["apiVersion"], raw["kind"]):
            self._object(kind, raw, origin)
        elif kind := find_custom_kind(raw["apiVersion"], raw["kind"]):
            self._custom(kind, raw, origin)
        elif (raw["apiVersion"], raw["kind"]) == ("v1", "ConfigMap"):
            self.result.config_maps.append((raw, origin))
        elif raw["apiVersion"] == "v1" and raw["kind"] in ("Secret", "ServiceAccount"):
            self.result.credentials.append((raw, origin))
        elif _is_dump(raw["apiVersion"], raw["kind"]):
            self.result.dumps.append((raw, origin))
        elif raw["apiVersion"].startswith("admissionregistration.k8s.io/"):
            self.result.admission.append((raw, origin))
        elif raw["kind"] == "KubeSchedulerConfiguration":
            self.result.scheduler_configs.append(origin)
        elif mistake := _kind_problem(raw["apiVersion"], raw["kind"]):
            self.findings.append(Finding(origin.at(mistake[0]), f"{_subject(raw)}: {mistake[0]}: {mistake[1]}"))
        else:
            self._foreign(raw, origin)

    def _custom(self, kind: Kind, raw: Json, origin: Origin) -> None:
        if origin.file.has_invalid_bytes and (damage := next(_damaged_values(raw), None)):
            self.findings.append(Finding(origin.at(*damage.path), f"{_subject(raw)}: {damage}"))
            return
        meta = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
        obj, problems = codec.parse(kind.type, raw)
        reported = []
        if not meta.get("resourceVersion"):
            reported = self._pod_templates(raw, origin, str(meta.get("namespace") or self._namespace))
        elif obj:
            # What we do not know in a stored object is of a newer release.
            obj = with_unknown_fields(obj, problems)
            self._warn_of_unknown(raw, origin, (each for each in problems if each.path[:1] == ("spec",)))
            problems = []
        if obj and isinstance(obj := self._named(kind, obj), CustomObject):
            problems += metadata_problems(obj)
            if not obj.metadata.resource_version:
                found = islice(chain(new_metadata_problems(obj), obj.problems()), MOST_PROBLEMS)
                problems += [each for each in found if not _follows_from(each, problems)]
            (self.result.invalid.append if problems or reported else self._keep)(
                Manifest(obj, origin, raw["apiVersion"])
            )
        paths = {each.path for each in reported}
        self.findings += (_invalid_or_unrendered(raw, origin, each) for each in problems if each.path not in paths)

    def _foreign(self, raw: Json, origin: Origin) -> None:
        self.result.foreign.append((raw, origin))
        meta = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
        if not meta.get("resourceVersion"):
            self._pod_templates(raw, origin, str(meta.get("namespace") or self._namespace))
        if raw["kind"] not in _MAKE_NO_PODS and _may_make_pods(raw):
            message = f"{_subject(raw)}: we cannot expand it to pods"
            self._warn_once((raw["kind"], ""), origin, message, Code.UNKNOWN_WORKLOAD)
            name = str(meta.get("name") or meta.get("generateName") or "")
            identity = raw["kind"], str(meta.get("namespace") or self._namespace), name
            self.result.unexpanded[identity] = bool(meta.get("resourceVersion"))

    def _pod_templates(self, raw: Json, origin: Origin, namespace: str) -> list[Problem]:
        pods, problems = read_pod_templates(raw)
        unknown = [each for each in problems if each.reason is ErrorType.UNKNOWN_FIELD]
        self.findings += (_finding(raw, origin, each) for each in problems if not _follows_from(each, unknown))
        for pod in pods:
            self._note_release_bound(raw, origin, pod.written, pod.path)
            if pod.spec:
                self.result.embedded.append(EmbeddedPod(pod.spec, pod.path, namespace, raw, origin))
        return problems

    def _list(self, raw: Json, origin: Origin) -> None:
        items = raw.get("items") or []
        if not isinstance(items, list | LargeList):
            self.findings.append(Finding(origin.at("items"), f"{raw['kind']}: items: expected a list"))
            return
        # The items of a typed list, such as a PodList, may leave out what the list says.
        header = {"apiVersion": raw["apiVersion"], "kind": raw["kind"].removesuffix("List")}
        for index, item in enumerate(items if isinstance(items, list) else items.read(decode_envelopes)):
            here = Origin(origin.file, origin.is_json, (*origin.path, "items", index))
            if type(item) not in (Envelope, Raw):
                self._document(header | item if header["kind"] and type(item) is dict else item, here)
            elif not self._takes(item, here):
                self._declined(items[index], here)

    def _takes(self, item: Envelope | Raw, origin: Origin) -> bool:
        """Keeps an item of a JSON List if nothing is amiss with it."""
        if origin.file.has_invalid_bytes or not (found := self._json_items.read(item)):
            return False
        kind, api_version, obj = found
        meta = obj.metadata
        if not meta.name or bool(meta.namespace) != kind.namespaced:
            obj = self._named(kind, obj)
        if not is_validly_named(obj) or (not meta.resource_version and any(new_metadata_problems(obj))):
            return False
        self.result.object_counts[origin.file] += 1
        self._keep(Manifest(obj, origin, api_version))
        return True

    def _declined(self, item: Raw, origin: Origin) -> None:
        try:
            raw = json.decode(item)
        except DecodeError as error:
            self.findings.append(Finding(origin, f"invalid JSON: {error}"))
        else:
            self._document(raw, origin)

    def _object(self, kind: Kind, raw: Json, origin: Origin) -> None:
        if origin.file.has_invalid_bytes and (damage := next(_damaged_values(raw), None)):
            self.findings.append(Finding(origin.at(*damage.path), f"{_subject(raw)}: {damage}"))
            return
        obj, problems = codec.parse(kind.type, raw)
        if obj is None:
            meta = raw["metadata"] if isinstance(raw.get("metadata"), dict) else {}
            namespace = str(meta.get("namespace") or self._namespace) if kind.namespaced else ""
            self.result.unreadable.append((kind.name, namespace, str(meta.get("name"))))
        else:
            obj = self._named(kind, obj)
            if obj.metadata.resource_version:
                obj = with_unknown_fields(obj, problems)
            problems = self._refused_fields(raw, origin, problems, is_stored=bool(obj.metadata.resource_version))
            if not isinstance(obj, Event):
                found = validate(obj, self._check_selector)
                if not obj.metadata.resource_version:
                    found = self._unless_rendered(raw, origin, [*found, *written.new_object(raw)])
                    self._note_release_bound(raw, origin, raw, ())
                elif raw["apiVersion"].startswith(RESOURCE_GROUP):
                    obj, found = self._with_newer_values(obj, raw, origin, found)
                if obj.metadata.resource_version and unknown_fields(obj):
                    # One of those may be what stands for a field that seems to be missing.
                    found = [each for each in found if each.reason is not ErrorType.REQUIRED]
                problems += [each for each in found if not _is_trimmed_uid(each) and not _follows_from(each, problems)]
            (self.result.invalid.append if problems else self._keep)(Manifest(obj, origin, raw["apiVersion"]))
        self.findings += (_invalid_or_unrendered(raw, origin, problem) for problem in problems)

    def _with_newer_values(
        self, obj: Object, raw: Json, origin: Origin, problems: list[Problem]
    ) -> tuple[Object, list[Problem]]:
        """A newer server may store a value that we do not know, such as a taint's effect. That is no mistake."""
        newer = [each for each in problems if each.reason is ErrorType.UNSUPPORTED]
        for problem in newer:
            finding = _finding(raw, origin, problem)
            topic = raw["kind"], _INDEXES.sub("", problem.field)
            self._warn_once(topic, finding.origin, finding.message, Code.UNKNOWN_FIELD)
        return with_unknown_fields(obj, newer), [each for each in problems if each.reason is not ErrorType.UNSUPPORTED]

    def _unless_rendered(self, raw: Json, origin: Origin, problems: list[Problem]) -> list[Problem]:
        """Only warns of a missing selector or image in a file to which a kustomization may add them."""
        missing = {each.path for each in problems if each.reason is ErrorType.REQUIRED}
        file = origin.file
        added = {path for path in missing if path[-1] == "image" and file.may_be_patched}
        if file.may_be_patched or file.labels_may_change:
            added |= missing & {("spec", "selector")}
        if not added:
            return problems
        self.findings += (_finding(raw, origin, x, False, Code.KUSTOMIZATION) for x in problems if x.path in added)
        if ("spec", "selector") in added:
            added.add(("spec", "template", "metadata", "labels"))
        return [each for each in problems if each.path not in added]

    def _note_release_bound(self, raw: Json, origin: Origin, part: Json, path: FieldPath) -> None:
        if not raw["apiVersion"].startswith(RESOURCE_GROUP):
            for problem, is_taken in written.release_bound(part, path):
                self.result.release_bound.append((_finding(raw, origin, problem), is_taken))

    def _keep(self, manifest: Manifest) -> None:
        obj, meta = manifest.object, manifest.object.metadata
        if not meta.resource_version and manifest.api_version.startswith(RESOURCE_GROUP):
            self.result.new_device_objects.append(manifest)
        key = (type(obj), meta.namespace, meta.name, self.result.is_dumped(manifest.origin))
        if earlier := self.objects.get(key):
            self.result.superseded.append(earlier)
        if earlier and earlier.object != obj:
            kind = type(obj).__name__
            text = f"{kind} {quoted(obj.name)} replaces the one of that name in {earlier.origin.file.name}"
            self._warn_once((kind, "again"), manifest.origin, text, Code.DUPLICATE_OBJECT)
            if earlier.object.metadata.resource_version and not obj.metadata.resource_version:
                self.result.replaced.append(earlier.object)
            elif _are_alternatives(earlier.origin.file, manifest.origin.file):
                text = (
                    f"{kind} {quoted(obj.name)} differs from the one in {earlier.origin.file.name}; name one directory"
                )
                self.findings.append(Finding(manifest.origin, text, code=Code.DUPLICATE_OBJECT))
        self.objects[key] = manifest

    def _named(self, kind: Kind, obj: Object) -> Object:
        """The object with a name and a namespace, and without its managed fields, which nothing reads."""
        meta = obj.metadata
        name, namespace = meta.name, (meta.namespace or self._namespace) if kind.namespaced else ""
        if not name and meta.generate_name:
            series = (kind.type, namespace, meta.generate_name)
            while (
                kind.type,
                namespace,
                name := f"{meta.generate_name}{self._generated[series]}",
                False,
            ) in self.objects:
                self._generated[series] += 1
        if name == meta.name and namespace == meta.namespace and not meta.managed_fields:
            return obj
        return structs.replace(obj, metadata=structs.replace(meta, name=name, namespace=namespace, managed_fields=()))

    def _refused_fields(self, raw: Json, origin: Origin, unknown: list[Problem], is_stored: bool) -> list[Problem]:
        """Warns of the other unknown fields. An object that a server stored is of a newer release, not mistyped."""
        reported = {problem.path for problem in unknown}
        fields = [UnknownField(problem, is_mistake=True) for problem in unknown]
        fields += (each for each in unknown_pod_fields(raw) if each.problem.path not in reported)
        self._warn_of_unknown(raw, origin, (problem for problem, is_mistake in fields if is_stored or not is_mistake))
        if is_stored and raw["kind"] == "Pod":
            self._json_items.pass_over(each.problem.path for each in fields[len(unknown) :])
        return [problem for problem, is_mistake in fields if is_mistake and not is_stored]

    def _warn_of_unknown(self, raw: Json, origin: Origin, unknown: Iterable[Problem]) -> None:
        for problem in unknown:
            finding = _finding(raw, origin, problem._replace(message="unknown field, ignored"))
            topic = raw["kind"], _INDEXES.sub("", problem.field)
            self._warn_once(topic, finding.origin, finding.message, Code.UNKNOWN_FIELD)

    def _warn_once(self, topic: tuple[str, str], origin: Origin, message: str, code: Code) -> None:
        last_file = self._warned.get(topic)
        if last_file is not origin.file:
            self._warned[topic] = origin.file
            warnings = self.findings if last_file is None else self.result.repeated
            warnings.append(Finding(origin, message, is_error=False, code=code))


def _finding(raw: Json, origin: Origin, problem: Problem, is_error: bool = True, code: Code = Code.INVALID) -> Finding:
    problem = problem._replace(path=written_path(raw, problem.path))
    return Finding(origin.at(*problem.path), f"{_subject(raw)}: {problem}", is_error, code=code)


def _invalid_or_unrendered(raw: Json, origin: Origin, problem: Problem) -> Finding:
    """A repository's files may go through Flux's substitution or envsubst before they are applied."""
    if origin.file.found_in and problem.reason is not ErrorType.UNKNOWN_FIELD and is_placeholder(raw, problem.path):
        message = "this looks like a placeholder, and was not checked; render the file first"
        return _finding(raw, origin, problem._replace(message=message), code=Code.UNRENDERED)
    return _finding(raw, origin, problem)


def _are_alternatives(one: InputFile, other: InputFile) -> bool:
    """Whether they are in two subdirectories, such as dev and prod, whose order the user did not choose."""
    return bool(one.found_in) and one.found_in == other.found_in and dirname(one.name) != dirname(other.name)


def _follows_from(problem: Problem, unknown_fields: list[Problem]) -> bool:
    """A mistyped field is also a missing one, which need not be said."""
    near = (problem.path, problem.path[:-1])
    return problem.reason is ErrorType.REQUIRED and any(each.path[:-1] in near for each in unknown_fields)


def _is_trimmed_uid(problem: Problem) -> bool:
    """People take uids out of dumps, and a consumer's name is enough for us."""
    return problem.path[:2] == ("status", "reservedFor") and problem.path[-1] == "uid"


def _subject(raw: Json) -> str:
    meta = raw.get("metadata")
    name = meta.get("name") or meta.get("generateName") if isinstance(meta, dict) else None
    return f"{raw['kind'][:100]} {quoted(name)}" if name else raw["kind"][:100]


def _header_problem(raw: Any) -> str:
    if not isinstance(raw, dict):
        found = "a list" if isinstance(raw, list) else quoted(raw)
        return f"expected a Kubernetes object with apiVersion and kind, got {found}"
    for name in ("apiVersion", "kind"):
        if not raw.get(name):
            near = next((key for key in raw if key != name and did_you_mean(key, [name])), None)
            return f"{name}: Required value" + (f"; found {quoted(near)} instead" if near else "")
        if not isinstance(raw[name], str):
            return f"{name}: expected a string, got {quoted(raw[name])}"
    return ""


def _kind_problem(api_version: str, name: str) -> tuple[str, str] | None:
    """The field at fault and why, unless this is simply somebody else's kind."""
    group = api_version.rpartition("/")[0]
    kind = _KINDS.get(name)
    if kind and _is_meant_as(kind, group):
        versions = ", ".join(map(kind.api_version, kind.all_versions))
        return "apiVersion", f"{quoted(api_version)} is not supported; use {versions}"
    if group == RESOURCE_GROUP:
        if versions := ", ".join(version for version, each in legacy_kinds() if each == name):
            return "apiVersion", f"{quoted(api_version)} has no such kind; only {versions} has"
        known = [*(each for version, each in legacy_kinds() if version == api_version), *_KINDS]
        return "kind", f"not a supported kind of {api_version}{did_you_mean(name, known)}"
    if group in _OUR_GROUPS and name not in BUILT_IN_KINDS and (hint := did_you_mean(name, [*_KINDS, "ConfigMap"])):
        return "kind", f"unknown kind{hint}"
    return None


def _is_meant_as(kind: Kind, group: str) -> bool:
    """Whether an object with this kind's name, in that group, is no custom resource. Theirs always have a dot."""
    if "." not in group or group in _OUR_GROUPS or group == f"{kind.group or 'core'}.k8s.io":
        return True
    return kind.group == RESOURCE_GROUP and bool(did_you_mean(group, [RESOURCE_GROUP]))


def _may_make_pods(raw: Json) -> bool:
    return _holds_pod_template(raw) or _asks_for_devices(raw.get("spec")) or _counts_devices(raw.get("spec"))


def _counts_devices(value: Any) -> bool:
    """Whether it has an amount beside a resource's name, as `{name: nvidia.com/gpu, quantity: 8}`, or as Spark does."""
    if isinstance(value, list):
        return any(map(_counts_devices, value))
    if not isinstance(value, dict):
        return False
    amounts = [
        str(key) for key, item in value.items() if isinstance(item, int | str) and _POSITIVE.fullmatch(str(item))
    ]
    names = (item for key, item in value.items() if isinstance(item, str) and _NAME_KEY.fullmatch(str(key)))
    return (
        any(map(_SPARK_AMOUNT.fullmatch, amounts))
        or (
            any(map(_AMOUNT_KEY.fullmatch, amounts))
            and any(_RESOURCE.fullmatch(x) and is_extended_resource(x) for x in names)
        )
        or any(_counts_devices(item) for key, item in value.items() if key not in _HELM_VALUES)
    )


def _holds_pod_template(value: Any) -> bool:
    if isinstance(value, dict):
        spec = value.get("spec")
        has_containers = isinstance(spec, dict) and isinstance(spec.get("containers"), list)
        return has_containers or any(map(_holds_pod_template, value.values()))
    return isinstance(value, list) and any(map(_holds_pod_template, value))


def _asks_for_devices(value: Any, key: str = "") -> bool:
    """Whether it names a claim, or has an extended resource under a key such as `resources` or `resourcesPerNode`."""
    if isinstance(value, list):
        return any(_asks_for_devices(each, key) for each in value)
    if not isinstance(value, dict):
        return False
    amounts = [value.get("limits"), value.get("requests")] if "resources" in key.lower() else []
    return (
        any(isinstance(value.get(each), str) for each in ("resourceClaimName", "resourceClaimTemplateName"))
        or any(is_extended_resource(str(name)) for each in amounts if isinstance(each, dict) for name in each)
        or any(_asks_for_devices(item, str(name)) for name, item in value.items())
    )
