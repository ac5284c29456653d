"""Puts a provider through the protocol: once for each pattern of its config, with no cache."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from kubedevice.credentials.config import ProviderConfig
from kubedevice.credentials.images import Image, parse_image
from kubedevice.credentials.keyring import logins_for, lookup_key, never_matches, sample_image
from kubedevice.credentials.plugin import Provider, ProviderResult
from kubedevice.credentials.pods import Pod
from kubedevice.model.problems import InputError


@dataclass(frozen=True)
class Trial:
    """The result of running one provider for one image."""

    provider: str
    image: str
    failure: str
    stderr: str = ""
    warnings: tuple[str, ...] = ()


async def try_provider(
    config: ProviderConfig, bin_dir: Path, timeout: float, pod: Pod, given: Sequence[Image]
) -> list[Trial]:
    """Runs a provider, and says what is wrong with its answers.

    With those of the given images that it matches, or else with made-up ones. Stops at the first failure.
    """
    matches = Provider(config, bin_dir).matches
    images = list(filter(matches, given)) or list(filter(matches, _samples(config)))
    trials = []
    for image in {each.name: each for each in images}.values():
        asked = await Provider(config, bin_dir, timeout).consult(image, pod)
        failure = f"was not run: {asked.answer.failure}" if asked.skipped else asked.answer.failure
        trials.append(Trial(config.name, image.name, failure, asked.answer.stderr, tuple(_warnings(asked, image))))
        if failure:
            break
    return trials or [Trial(config.name, "", "was not run: no image was found that its patterns match")]


def _samples(config: ProviderConfig) -> Iterator[Image]:
    for pattern in config.match_images:
        try:
            if not never_matches(pattern):
                yield parse_image(sample_image(pattern))
        except InputError:
            continue


def _warnings(asked: ProviderResult, image: Image) -> Iterator[str]:
    """What the kubelet accepts, but is hardly meant."""
    response = asked.answer.response
    if response is None:
        return
    for login in response.logins:
        shown = asked.answer.redactor.scrub(login.pattern)
        try:
            if why := never_matches(lookup_key(login.pattern)):
                yield f"the auth key {shown} matches no image: {why}"
        except ValueError as error:
            yield f"the auth key {shown} is ignored: {error}"
    if not response.logins:
        yield "it has no credentials for this image"
    elif not logins_for(image, ((None, each) for each in response.logins)):
        yield "none of its auth keys matches this image"
    if (response.cache_seconds or 0) < 0:
        yield "its cacheDuration is negative, so nothing is cached"
    if asked.answer.leaks:
        yield "it writes a secret to standard error, which reaches the kubelet's log when it fails"
