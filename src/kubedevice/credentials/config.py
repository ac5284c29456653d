"""Reads a CredentialProviderConfig from a file or a directory, and refuses what the kubelet would."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from operator import attrgetter
from pathlib import Path
from typing import Any

from kubedevice.credentials.keyring import never_matches, parse_pattern
from kubedevice.credentials.provider import PROTOCOL_VERSIONS
from kubedevice.manifests.documents import ConfigSyntaxError, load_config
from kubedevice.manifests.files import InputFile, read_config_file
from kubedevice.manifests.findings import Diagnostic, capped
from kubedevice.model import names
from kubedevice.model.codec import check_json
from kubedevice.model.meta import StrictStruct
from kubedevice.model.problems import (
    ErrorType,
    InputError,
    Problem,
    duplicate,
    forbidden,
    invalid,
    quoted,
    required,
    unsupported,
)
from kubedevice.model.releases import DEFAULT_RELEASE, PROVIDER_TOKENS, Release
from kubedevice.system.clock import SECOND, nanos_of

HOW_TO_WRITE = "must be a duration such as 0s, 10m or 1h30m"


def parse_duration(text: str) -> float | None:
    """Reads a duration as Go writes it, such as `1h30m`, in seconds. None if Go would refuse it."""
    return None if (nanos := nanos_of(text)) is None else nanos / SECOND


def duration_text(seconds: float) -> str:
    """Writes seconds as a Go duration."""
    minutes, rest = divmod(seconds, 60)
    parts = zip((*divmod(minutes, 60), rest), "hms", strict=True)
    return "".join(f"{round(number, 3):.10g}{unit}" for number, unit in parts if number) or "0s"


CONFIG_VERSIONS = tuple(f"kubelet.config.k8s.io/{each}" for each in ("v1", "v1beta1", "v1alpha1"))
CONFIG_KIND = "CredentialProviderConfig"
_CACHE_TYPES = ("Token", "ServiceAccount")
_REQUIRED_KEYS, _OPTIONAL_KEYS = "requiredServiceAccountAnnotationKeys", "optionalServiceAccountAnnotationKeys"


class Variable(StrictStruct, frozen=True):
    name: str = ""
    value: str = ""

    def __repr__(self) -> str:
        return f"Variable({self.name!r})"


class TokenAttributes(StrictStruct, frozen=True):
    service_account_token_audience: str = ""
    cache_type: str | None = None
    require_service_account: bool | None = None
    required_service_account_annotation_keys: tuple[str, ...] = ()
    optional_service_account_annotation_keys: tuple[str, ...] = ()


class ProviderConfig(StrictStruct, frozen=True):
    """One entry of `providers` in a CredentialProviderConfig."""

    name: str = ""
    match_images: tuple[str, ...] = ()
    default_cache_duration: str | None = None
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    token_attributes: TokenAttributes | None = None

    def __repr__(self) -> str:
        return f"ProviderConfig({self.name!r})"  # arguments may hold secrets


def _one_of(key: str, value: str | None, choices: tuple[str, ...]) -> Iterator[Problem]:
    if not value:
        yield required((key,), " or ".join(choices))
    elif value not in choices:
        yield unsupported((key,), value, choices)


def _provider_problems(
    provider: ProviderConfig, file_version: str, release: Release, tokens: bool
) -> Iterator[Problem]:
    """`tokens` is whether the feature gate is on."""
    if not provider.name:
        yield required(("name",), "the executable's file name")
    elif provider.name in (".", "..") or "/" in provider.name or " " in provider.name:
        yield invalid(("name",), provider.name, "must be a file name, without '/' or spaces")
    yield from _one_of("apiVersion", provider.api_version, PROTOCOL_VERSIONS)
    if not provider.match_images:
        yield required(("matchImages",), "at least one pattern")
    for index, pattern in enumerate(provider.match_images):
        try:
            parse_pattern(pattern)
        except ValueError as error:
            yield invalid(("matchImages", index), pattern, str(error))
    if (duration := provider.default_cache_duration) is None:
        yield required(("defaultCacheDuration",), "such as 10m, or 0s for no caching")
    elif (seconds := parse_duration(duration)) is None or seconds < 0:
        yield invalid(("defaultCacheDuration",), duration, HOW_TO_WRITE if seconds is None else "must not be negative")
    if provider.token_attributes is not None:
        if lacking := _lacking_for_tokens(provider, file_version, release, tokens):
            yield forbidden(("tokenAttributes",), f"needs {lacking}")
        yield from (each.under("tokenAttributes") for each in _token_problems(provider.token_attributes, release))


def _lacking_for_tokens(provider: ProviderConfig, file_version: str, release: Release, tokens: bool) -> str:
    if not release.has(PROVIDER_TOKENS):
        return "Kubernetes 1.33 or later"
    if file_version != CONFIG_VERSIONS[0]:
        return f"the file's apiVersion to be {CONFIG_VERSIONS[0]}"
    if provider.api_version != PROTOCOL_VERSIONS[0]:
        return f"the provider's apiVersion to be {PROTOCOL_VERSIONS[0]}"
    return "" if tokens else f"the feature gate {PROVIDER_TOKENS.name}"


def _token_problems(attributes: TokenAttributes, release: Release) -> Iterator[Problem]:
    needed = attributes.required_service_account_annotation_keys
    optional = attributes.optional_service_account_annotation_keys
    if not attributes.service_account_token_audience:
        yield required(("serviceAccountTokenAudience",))
    if release.has_token_cache_type:
        yield from _one_of("cacheType", attributes.cache_type, _CACHE_TYPES)
    elif attributes.cache_type is not None:
        yield forbidden(("cacheType",), "needs Kubernetes 1.34 or later")
    if attributes.require_service_account is None:
        yield required(("requireServiceAccount",), "true or false")
    elif needed and not attributes.require_service_account:
        yield forbidden((_REQUIRED_KEYS,), "needs requireServiceAccount to be true")
    seen: set[str] = set()
    for name, keys in ((_REQUIRED_KEYS, needed), (_OPTIONAL_KEYS, optional)):
        for index, key in enumerate(keys):
            if problem := names.label_key(key.lower()):
                yield invalid((name, index), key, problem)
            elif key in seen:
                yield duplicate((name, index), key)
            seen.add(key)


_SUFFIXES = (".json", ".yaml", ".yml")


class _ConfigDocument(StrictStruct, frozen=True):
    api_version: str = ""
    kind: str = ""
    providers: tuple[Any, ...] = ()


@dataclass
class LoadedConfig:
    """The providers of a config, with all that is wrong in it."""

    providers: list[ProviderConfig] = field(default_factory=list)
    mistakes: list[Diagnostic] = field(default_factory=list)
    """With any of these the kubelet does not start."""
    warnings: list[Diagnostic] = field(default_factory=list)

    def require_valid(self) -> None:
        if self.mistakes:
            raise InputError("\n".join(capped(self.mistakes)))


def read_config(
    path: Path, bin_dir: Path, release: Release = DEFAULT_RELEASE, token_gate: bool | None = None
) -> LoadedConfig:
    """Reads and checks a config file, or a directory of them.

    Raises InputError only if something cannot be read at all. The gate is by default as in that release.
    """
    if not os.path.isdir(bin_dir):
        raise InputError(f"{bin_dir}: the directory of the providers' executables does not exist")
    reader = _Reader(bin_dir, release, release.enables(PROVIDER_TOKENS) if token_gate is None else token_gate)
    for each in _paths(path, release):
        reader.read(read_config_file(each))
    loaded = reader.loaded
    if not loaded.providers and not loaded.mistakes:
        problem = required(("providers",), "at least one provider")
        loaded.mistakes.append(Diagnostic(str(path), 0, problem.field, problem.message))
    return loaded


def _paths(path: Path, release: Release) -> list[Path]:
    if not os.path.isdir(path):
        return [path]
    if not release.reads_provider_config_directory:
        raise InputError(f"{path}: a directory of configs needs Kubernetes 1.34 or later")
    # Unlike `-f`, and like the kubelet: hidden files count, and `.YAML` does not.
    paths = [each for each in sorted(path.iterdir()) if each.name.endswith(_SUFFIXES) and not each.is_dir()]
    if not paths:
        raise InputError(f"{path}: the directory holds no {', '.join(_SUFFIXES)} file")
    return paths


class _Reader:
    def __init__(self, bin_dir: Path, release: Release, tokens: bool) -> None:
        self.loaded = LoadedConfig()
        self._bin_dir, self._release, self._tokens = bin_dir, release, tokens
        self._names: set[str] = set()

    def read(self, file: InputFile) -> None:
        mistakes = self.loaded.mistakes
        if file.has_invalid_bytes:
            line = file.text.count("\n", 0, file.text.find("\ufffd")) + 1
            mistakes.append(Diagnostic(file.name, line, "", "holds bytes that are not UTF-8 text"))
            return
        try:
            config = load_config(file, self._refuse_repeated_key, strict=True)
        except ConfigSyntaxError as error:
            mistakes.append(error.diagnostic)
            return
        if not config.documents or not isinstance(config.documents[0], dict):
            expected = "expected a mapping with apiVersion, kind and providers, as the file's first document"
            mistakes.append(Diagnostic(file.name, 1, "", expected))
            return
        known, by_line = len(self.loaded.providers), attrgetter("line")
        mistakes += sorted(config.locate(list(self._problems(config.documents[0])), 0), key=by_line)
        if not mistakes:
            self.loaded.warnings += sorted(
                config.locate(list(_warnings(self.loaded.providers[known:])), 0), key=by_line
            )
        if any(config.documents[1:]):
            self.loaded.warnings.append(Diagnostic(file.name, 0, "", "the kubelet reads only the first document"))

    def _refuse_repeated_key(self, warning: Diagnostic) -> None:
        self.loaded.mistakes.append(replace(warning, message=warning.message.partition("; the later")[0]))

    def _problems(self, raw: dict[str, Any]) -> Iterator[Problem]:
        document, problems = check_json(_ConfigDocument, raw)
        yield from problems
        if document is None:
            return
        yield from _one_of("apiVersion", document.api_version, CONFIG_VERSIONS)
        yield from _one_of("kind", document.kind, (CONFIG_KIND,))
        for index, item in enumerate(document.providers):
            yield from (each.under("providers", index) for each in self._add(item, document.api_version))

    def _add(self, raw: Any, file_version: str) -> Iterator[Problem]:
        provider, problems = check_json(ProviderConfig, raw)
        yield from map(_without_secrets, problems)
        if provider is None:
            return
        self.loaded.providers.append(provider)
        problems = list(_provider_problems(provider, file_version, self._release, self._tokens))
        yield from problems
        if provider.name in self._names:
            yield duplicate(("name",), provider.name)
        elif all(each.path != ("name",) for each in problems) and (
            lack := _executable_problem(self._bin_dir / provider.name)
        ):
            yield invalid(("name",), provider.name, lack)
        self._names.add(provider.name)


def _without_secrets(problem: Problem) -> Problem:
    if problem.reason is ErrorType.WRONG_TYPE and problem.path[:1] in (("env",), ("args",)):
        hint = "; put it in quotes" if problem.message.endswith("in quotes") else ""
        return problem._replace(message=problem.message.partition(", got ")[0] + hint)
    return problem


def _executable_problem(executable: Path) -> str:
    if not os.path.isfile(executable):
        return f"there is no file {executable}"
    return "" if os.access(executable, os.X_OK) else f"{executable} is not executable; run chmod +x on it"


def _warnings(providers: list[ProviderConfig]) -> Iterator[Problem]:
    for index, provider in enumerate(providers):
        for place, pattern in enumerate(provider.match_images):
            if why := never_matches(pattern):
                path = ("providers", index, "matchImages", place)
                yield Problem(path, ErrorType.INVALID, f"{quoted(pattern)} matches no image: {why}")
