"""`kubedevice credentials`: `check`, `get` and `records`, with their results as text."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import asdict
from typing import Any, BinaryIO

import click

from kubedevice.cli.command_options import (
    CredentialsCheckOptions,
    CredentialsGetOptions,
    CredentialsRecordsOptions,
    ProviderOptions,
)
from kubedevice.cli.render import show, warn
from kubedevice.cli.render.formats import show_document
from kubedevice.cli.signals import run_until_interrupted
from kubedevice.credentials.checking import Trial, try_provider
from kubedevice.credentials.config import LoadedConfig, read_config
from kubedevice.credentials.images import parse_image
from kubedevice.credentials.plugin import Provider
from kubedevice.credentials.pods import Pod, ServiceAccount
from kubedevice.credentials.reports import list_records, look_up
from kubedevice.manifests.files import decode_file
from kubedevice.manifests.findings import Diagnostic
from kubedevice.model.meta import Json
from kubedevice.model.phrases import counted
from kubedevice.model.releases import PROVIDER_TOKENS, parse_release
from kubedevice.system.text import printable

_LONGEST_TOKEN = 1 << 16
_SHARED = {"Node": "for every pod", "ServiceAccount": "per service account", "Token": "per token, so per pod"}


def check(options: CredentialsCheckOptions) -> int:
    providers, given = options.providers, [parse_image(each) for each in options.images]
    reading = _read(providers)
    usable = [] if reading.mistakes else reading.providers
    attributes = (each.token_attributes for each in usable if each.token_attributes)
    pod = _pod(providers, assumed=[key for each in attributes for key in each.required_service_account_annotation_keys])
    for image in given:
        if usable and not any(Provider(each, providers.bin_dir).matches(image) for each in usable):
            raise click.BadParameter(f"no provider matches {image.name}; `get` says why", param_hint="--image")

    async def try_all() -> list[Trial]:
        return [
            trial
            for each in usable
            for trial in await try_provider(each, providers.bin_dir, providers.timeout, pod, given)
        ]

    trials = run_until_interrupted(try_all())
    passed = not reading.mistakes and not any(each.failure for each in trials)
    report = {"passed": passed, "findings": list(map(asdict, reading.mistakes)), "trials": list(map(asdict, trials))}
    _show(report, options.output, lambda _: _check_lines(reading.mistakes, trials))
    return int(not passed)


def get(options: CredentialsGetOptions) -> int:
    given = options.providers
    reading = _read(given)
    reading.require_valid()
    providers = [Provider(each, given.bin_dir, given.timeout) for each in reading.providers]
    report = run_until_interrupted(look_up(providers, parse_image(options.image), _pod(given), options.show_secrets))
    _show(report, options.output, _lookup_lines)
    return int(not report["credentials"])


def records(options: CredentialsRecordsOptions) -> int:
    report = list_records(options.directory)
    _show(report, options.output, _record_lines)
    return int(bool(report["corrupt"]))


def _read(given: ProviderOptions) -> LoadedConfig:

    target = parse_release(given.release)
    reading = read_config(given.config, given.bin_dir, target, token_gate=True)
    warn(*map(str, reading.warnings))
    is_off = target.has(PROVIDER_TOKENS) and not target.enables(PROVIDER_TOKENS)
    if is_off and any(each.token_attributes for each in reading.providers):
        warn(f"tokenAttributes {target.why_off(PROVIDER_TOKENS)}")
    return reading


def _pod(given: ProviderOptions, assumed: Iterable[str] = ()) -> Pod:
    """The `assumed` annotations get a made-up value unless they are given."""

    namespace, account, annotations = given.namespace, given.service_account, given.annotations
    if not all(each.find("=") > 0 for each in annotations):
        raise click.BadParameter("must be of the form KEY=VALUE", param_hint="--annotation")
    if not account:
        if annotations or given.token_file:
            raise click.UsageError("--annotation and --token-file need a service account")
        return Pod(namespace, "sample")
    values = dict.fromkeys(assumed, "sample") | dict(each.split("=", 1) for each in annotations)
    token = _read_token(given.token_file) if given.token_file else ""

    async def given_token(_audience: str) -> str:
        return token

    return Pod(namespace, "sample", account=ServiceAccount(account, "", values, given_token if token else None))


def _read_token(file: BinaryIO) -> str:

    content = file.read(_LONGEST_TOKEN + 1)
    words = decode_file("", content).text.split()
    if len(content) > _LONGEST_TOKEN or len(words) != 1:
        raise click.BadParameter("must hold one token, as `kubectl create token` prints it", param_hint="--token-file")
    return words[0]


def _show(report: dict[str, Any], output: str, lines: Callable[[dict[str, Any]], Iterable[str]]) -> None:

    if output == "text":
        show("\n".join(printable(each, indent="      ") for each in lines(report)))
    else:
        show_document(report, output)


def _stderr_lines(stderr: str) -> Iterator[str]:
    return (f"    | {each}" for each in stderr.split("\n") if stderr)


def _check_lines(mistakes: Sequence[Diagnostic], trials: Sequence[Trial]) -> Iterator[str]:
    if mistakes:
        yield from map(str, mistakes)
        yield f"{counted(len(mistakes), 'mistake')}: the kubelet would not start"
        return
    for trial in trials:
        yield f"{'FAIL' if trial.failure else 'ok  '}  {trial.provider}  {trial.image}".rstrip()
        if trial.failure:
            yield f"    {trial.failure}"
            yield from _stderr_lines(trial.stderr)
        yield from (f"    warning: {each}" for each in trial.warnings)
    providers, failed = {each.provider for each in trials}, {each.provider for each in trials if each.failure}
    yield f"the config is valid; {len(providers - failed)} of {counted(len(providers), 'provider')} passed"


def _lookup_lines(report: Json) -> Iterator[str]:
    for provider in report["providers"]:
        yield from _provider_lines(provider)
    if report["credentials"]:
        yield f"{report['image']} would be pulled with:"
        yield from (f"  {n}. {each['provider']}: {_login(each)}" for n, each in enumerate(report["credentials"], 1))
    else:
        matched = any(each["matches"] for each in report["providers"])
        yield f"{'no credentials for' if matched else 'no provider matches'} {report['image']}"


def _provider_lines(provider: Json) -> Iterator[str]:
    patterns = provider["matchImages"]
    if not provider["matches"]:
        yield f"{provider['name']}: does not match"
        yield from (f"  {each['pattern']}: {each['reason']}" for each in patterns)
        return
    yield f"{provider['name']}: matches {', '.join(each['pattern'] for each in patterns if each['matches'])}"
    if "auth" in provider:
        for each in provider["auth"]:
            yield f"  answered {_login(each)}" + ("" if each["matches"] else f"; not used: {each['reason']}")
        if not provider["auth"]:
            yield "  answered with no credentials"
        yield f"  {_caching(provider['cache'])}"
    else:
        yield f"  skipped: {provider['skipped']}" if "skipped" in provider else f"  failed: {provider['error']}"
    if "stderr" in provider:
        yield "  standard error:"
        yield from _stderr_lines(provider["stderr"])


def _login(login: Json) -> str:
    return f"{login['pattern']} (username {login['username'] or 'empty'}, password {login['password'] or 'empty'})"


def _caching(cache: Json) -> str:
    default = " (the config's default)" if cache["isDefaultDuration"] else ""
    if cache["duration"] == "0s":
        return f"not cached{default}"
    key = "for all images" if cache["keyType"] == "Global" else f"by {cache['keyType'].lower()} {cache['key']}"
    return f"cached for {cache['duration']}{default} {key}, {_SHARED[cache['per']]}"


def _record_lines(report: Json) -> Iterator[str]:
    for image in report["images"]:
        yield f"{image['name'] or '(name unknown)'}  {image['imageRef']}"
        users = ["every pod on the node"] if image["nodePodsAccessible"] else []
        for key, kind in (("secrets", "secret"), ("serviceAccounts", "service account")):
            users += [f"pods with the {kind} {each['namespace']}/{each['name']}" for each in image[key]]
        yield from (f"  {each}" for each in users or ["no pod, until it has pulled the image again"])
    yield from (f"{each}  is being pulled, or its pull was cut short" for each in report["pulling"])
    yield from (
        f"{each['file']}  is corrupt, so its image is verified again: {each['message']}" for each in report["corrupt"]
    )
    if not any(report.values()):
        yield "no image has a record"
