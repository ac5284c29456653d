"""Reads a KubeletConfiguration, and refuses what the kubelet would in the fields that we use."""

import difflib
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path
from typing import Any

from kubedevice.credentials.records import Verification
from kubedevice.manifests.documents import load_config
from kubedevice.manifests.files import InputFile, read_files
from kubedevice.manifests.findings import MOST_SHOWN, Diagnostic
from kubedevice.model.codec import check_json
from kubedevice.model.meta import PartialStruct
from kubedevice.model.problems import InputError, Problem, forbidden, invalid, quoted, unknown_field, unsupported
from kubedevice.model.releases import (
    DEFAULT_RELEASE,
    DRA,
    GATE_GROUPS,
    KUBELET_GATES,
    TRACING,
    VERIFICATION,
    Gate,
    Release,
)
from kubedevice.wire.traces import MILLION, Destination

API_VERSION, KIND = "kubelet.config.k8s.io/v1beta1", "KubeletConfiguration"
DEFAULT_ENDPOINT = "localhost:4317"
_GATES = {each.name: each for each in KUBELET_GATES}
_POLICY, _ALLOWLIST = "imagePullCredentialsVerificationPolicy", "preloadedImagesVerificationAllowlist"
_HOST_AND_PORT = re.compile(r"(\[[^\]\s]*\]|[^\s/?#\[\]\\^`{|}]*?)(:[0-9]*)?")
_MOST_SPELLED = 1000


class _Tracing(PartialStruct, frozen=True):
    endpoint: str | None = None
    sampling_rate_per_million: int | None = None


class _Document(PartialStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    feature_gates: dict[str, bool | None] | None = None
    image_pull_credentials_verification_policy: str | None = None
    preloaded_images_verification_allowlist: tuple[str, ...] | None = None
    tracing: _Tracing | None = None


@dataclass(frozen=True)
class KubeletConfig:
    """What we use of a KubeletConfiguration, with its feature gates resolved for one release."""

    release: Release = DEFAULT_RELEASE
    gates: Mapping[str, bool] = field(default_factory=dict)
    """Of the gates that we know, those that the file sets, by name or through AllAlpha and AllBeta."""
    verification: Verification = field(default_factory=Verification)
    tracing: Destination | None = None
    warnings: tuple[str, ...] = ()

    def is_on(self, gate: Gate) -> bool:
        return self.gates.get(gate.name, self.release.enables(gate))

    @property
    def gates_off(self) -> frozenset[str]:
        return frozenset(name for name, is_on in self.gates.items() if not is_on)


def read_kubelet_config(path: Path, release: Release) -> KubeletConfig:
    """Reads a KubeletConfiguration file. Raises InputError, with file and line."""
    if path.is_dir():
        raise InputError(f"{path}: is a directory; name one {KIND} file")
    return parse_kubelet_config(next(read_files([path])), release)


def parse_kubelet_config(file: InputFile, release: Release) -> KubeletConfig:
    """Checks the text of a KubeletConfiguration. Raises InputError, with file and line."""
    warnings: list[Diagnostic] = []
    parsed = load_config(file, warnings.append)
    # kubeadm's files have it among other documents.
    mappings = [(index, each) for index, each in enumerate(parsed.documents) if isinstance(each, dict)]
    if not mappings:
        raise InputError(f"{file.name}:1: expected a mapping with apiVersion: {API_VERSION} and kind: {KIND}")
    index, raw = next((each for each in mappings if each[1].get("kind") == KIND), mappings[0])

    def located(problems: list[Problem]) -> list[str]:
        return list(map(str, parsed.locate(problems[:MOST_SHOWN], index)))

    document, problems = check_json(_Document, raw)
    if document is None:
        raise InputError("\n".join(located(problems)))
    config = _config_of(document, release)
    typos = list(_typos(raw, document))
    if problems := list(_problems(document, config)):
        # A misspelt gate is often why another field is refused.
        raise InputError("\n".join(located(problems + typos)))
    return replace(config, warnings=(*map(str, warnings), *located([*typos, *_warnings(document, config)])))


def _config_of(document: _Document, release: Release) -> KubeletConfig:
    switches = {name: bool(is_on) for name, is_on in (document.feature_gates or {}).items()}
    policy = document.image_pull_credentials_verification_policy or Verification.policy
    tracing = document.tracing
    return KubeletConfig(
        release,
        release.resolve(KUBELET_GATES, switches),
        Verification(policy, document.preloaded_images_verification_allowlist or ()),
        Destination(tracing.endpoint or DEFAULT_ENDPOINT, tracing.sampling_rate_per_million or 0) if tracing else None,
    )


def _problems(document: _Document, config: KubeletConfig) -> Iterator[Problem]:
    for key, found, wanted in (("apiVersion", document.api_version, API_VERSION), ("kind", document.kind, KIND)):
        if found != wanted:
            yield unsupported((key,), found, [wanted])
    release = config.release
    for name, is_on in (document.feature_gates or {}).items():
        if name in _GATES and not release.has(_GATES[name]):
            yield forbidden(("featureGates", name), f"Kubernetes {release} does not have this gate")
        elif name in _GATES and not is_on and release.locks(_GATES[name]):
            yield forbidden(("featureGates", name), f"is locked to true in Kubernetes {release}")
    if config.is_on(VERIFICATION):
        yield from config.verification.problems()
    elif release.has(VERIFICATION):
        needs = f"needs the feature gate {VERIFICATION.name} to be on"
        yield from (forbidden((key,), needs) for key in _verification_keys(document))
    if config.tracing:
        yield from (each.under("tracing") for each in _tracing_problems(config.tracing, config.is_on(TRACING)))


def _verification_keys(document: _Document) -> list[str]:
    has_policy = bool(document.image_pull_credentials_verification_policy)
    return [_POLICY] * has_policy + [_ALLOWLIST] * bool(document.preloaded_images_verification_allowlist)


def _tracing_problems(tracing: Destination, has_gate: bool) -> Iterator[Problem]:
    if not has_gate:
        yield forbidden((), f"needs the feature gate {TRACING.name} to be on")
    if not 0 <= (tracing.rate_per_million or 0) <= MILLION:
        yield invalid(("samplingRatePerMillion",), tracing.rate_per_million, f"must be from 0 to {MILLION}")
    scheme, _, rest = (tracing.endpoint if "//" in tracing.endpoint else f"dns://{tracing.endpoint}").partition("://")
    host = rest.partition("/")[0]
    if scheme.lower() not in ("dns", "unix", "unix-abstract"):
        yield invalid(("endpoint",), tracing.endpoint, "write HOST:PORT, or use the scheme dns, unix or unix-abstract")
    elif not _HOST_AND_PORT.fullmatch(host) or not re.search(r"^[^:]*$|:[0-9]*$|\]$", host):
        yield invalid(("endpoint",), tracing.endpoint, "must be of the form HOST:PORT")


def _typos(raw: dict[str, Any], document: _Document) -> Iterator[Problem]:
    """We know only our own fields and gates, so all that we can spot is a typo in one of those."""
    for path, given, known in (
        ((), raw, ("featureGates", "tracing", _POLICY, _ALLOWLIST)),
        (("tracing",), raw.get("tracing") or (), ("endpoint", "samplingRatePerMillion")),
    ):
        for key, meant in _misspelt(given, known, {}):
            yield unknown_field((*path, key), f", ignored; did you mean {quoted(meant)}?")
    short_names = {name.removeprefix("Kubelet"): name for name in _GATES} | {"DRA": DRA.name}
    for key, meant in _misspelt(document.feature_gates or (), (*_GATES, *GATE_GROUPS), short_names):
        note = f"ignored here, but a kubelet refuses a gate that it does not know; did you mean {quoted(meant)}?"
        yield unknown_field(("featureGates", key))._replace(message=note)


def _misspelt(given: Iterable[Any], known: Sequence[str], aliases: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """Each key with what it may stand for. One may still have its `=true` from the command line."""
    spellings = {each.lower(): each for each in known} | {alias.lower(): each for alias, each in aliases.items()}
    for key in (str(each) for each in islice(given, _MOST_SPELLED) if each not in known):
        letters = re.sub(r"=.*|[\W_]", "", key[:256].lower())
        if close := difflib.get_close_matches(letters, spellings, n=1, cutoff=0.9):
            yield key, spellings[close[0]]


def _warnings(document: _Document, config: KubeletConfig) -> Iterator[Problem]:
    if not config.release.has(VERIFICATION):
        ignored = f" in Kubernetes {config.release}, ignored"
        yield from (unknown_field((key,), ignored) for key in _verification_keys(document))
    if document.tracing and document.tracing.sampling_rate_per_million is None:
        note = "without samplingRatePerMillion no trace is begun; 1000000 traces every pod"
        yield unknown_field(("tracing",))._replace(message=note)
    if DRA.name in config.gates_off:
        yield unknown_field(("featureGates",))._replace(message=f"with {DRA.name} off, pods start without their claims")
