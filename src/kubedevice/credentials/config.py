"""CredentialProviderConfig, and what the kubelet demands of it."""

from collections.abc import Iterator

from kubedevice.credentials.durations import HOW_TO_WRITE, parse_duration
from kubedevice.credentials.patterns import parse_pattern
from kubedevice.credentials.provider import PROTOCOL_VERSIONS
from kubedevice.model import names
from kubedevice.model.meta import StrictStruct
from kubedevice.model.problems import Problem, duplicate, forbidden, invalid, required, unsupported
from kubedevice.model.releases import PROVIDER_TOKENS, Release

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
    name: str = ""
    match_images: tuple[str, ...] = ()
    default_cache_duration: str | None = None
    api_version: str = ""
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    token_attributes: TokenAttributes | None = None

    def __repr__(self) -> str:
        return f"ProviderConfig({self.name!r})"  # arguments may hold secrets


def header_problems(api_version: str, kind: str) -> Iterator[Problem]:
    yield from _one_of("apiVersion", api_version, CONFIG_VERSIONS)
    yield from _one_of("kind", kind, (CONFIG_KIND,))


def _one_of(key: str, value: str | None, choices: tuple[str, ...]) -> Iterator[Problem]:
    if not value:
        yield required((key,), " or ".join(choices))
    elif value not in choices:
        yield unsupported((key,), value, choices)


def provider_problems(provider: ProviderConfig, file_version: str, release: Release, tokens: bool) -> Iterator[Problem]:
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
    for field, keys in ((_REQUIRED_KEYS, needed), (_OPTIONAL_KEYS, optional)):
        for index, key in enumerate(keys):
            if problem := names.label_key(key.lower()):
                yield invalid((field, index), key, problem)
            elif key in seen:
                yield duplicate((field, index), key)
            seen.add(key)
