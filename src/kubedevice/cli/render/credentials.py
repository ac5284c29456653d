"""The results of `kubedevice credentials`, for people."""

from collections.abc import Iterator, Sequence

from kubedevice.credentials.checking import Trial
from kubedevice.manifests.findings import Diagnostic
from kubedevice.model.meta import Json
from kubedevice.model.phrases import counted

_SHARED = {"Node": "for every pod", "ServiceAccount": "per service account", "Token": "per token, so per pod"}


def _stderr_lines(stderr: str) -> Iterator[str]:
    return (f"    | {each}" for each in stderr.split("\n") if stderr)


def check_lines(mistakes: Sequence[Diagnostic], trials: Sequence[Trial]) -> Iterator[str]:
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


def lookup_lines(report: Json) -> Iterator[str]:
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


def record_lines(report: Json) -> Iterator[str]:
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
