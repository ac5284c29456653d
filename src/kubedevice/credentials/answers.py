"""What came of running a provider, with its secrets kept out of all text."""

import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import pairwise

from kubedevice.credentials.config import ProviderConfig
from kubedevice.credentials.execution import MOST_OUTPUT_BYTES, Run
from kubedevice.credentials.keyring import Login
from kubedevice.credentials.protocol import BadAnswer, Request, Response, decode_response
from kubedevice.credentials.redaction import Redactor, is_secret_name, labelled_secrets, possible_secrets

_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Answer:
    response: Response | None
    failure: str = ""
    """Why there is no response."""
    stderr: str = ""
    leaks: bool = False
    """Whether its standard error had the token or a password in it."""
    redactor: Redactor = field(default_factory=Redactor, repr=False)
    """For showing patterns and user names, in which a provider may have put a secret."""

    @property
    def logins(self) -> tuple[Login, ...]:
        return self.response.logins if self.response else ()


def judge(config: ProviderConfig, request: Request, run: Run, earlier_passwords: Iterable[str] = ()) -> Answer:
    secrets = [request.token, *request.token.split(".")[1:], *_configured_secrets(config), *earlier_passwords]
    response, failure = None, run.failure
    try:
        response = decode_response(run.stdout, request.api_version)
    except BadAnswer as error:
        failure = failure or f"its answer {error}"
    stdout, said = run.stdout.decode(errors="replace"), run.stderr.decode(errors="replace")
    passwords = [each.password for each in response.logins] if response else labelled_secrets(stdout)
    attributes = config.token_attributes
    if not failure and attributes and attributes.cache_type == "ServiceAccount" and request.token in passwords:
        failure = request.token and "its answer has the token as a password, which needs cacheType Token"
    redactor = Redactor([*secrets, *passwords])
    guesses = [] if response or not said else possible_secrets(stdout, said)
    stderr = _shown_stderr(run.stderr, None if guesses is None else [*secrets, *passwords, *_unlike(request, guesses)])
    leaks = any(len(each) > 3 and each in said for each in {request.token, *passwords})
    failure = failure if run.failure else redactor.hide(failure)
    return Answer(None if failure else response, failure, stderr, leaks, redactor)


def _configured_secrets(config: ProviderConfig) -> Iterator[str]:
    variables = [*os.environ.items(), *((each.name, each.value) for each in config.env)]
    flags = [*pairwise(config.args), *(each.partition("=")[::2] for each in config.args)]
    yield from (value for name, value in variables if is_secret_name(name) and name not in ("PWD", "OLDPWD"))
    yield from (value for name, value in flags if name.startswith("-") and is_secret_name(name))


def _unlike(request: Request, guesses: list[str]) -> list[str]:
    """What the provider was told is no secret of its own."""
    return [each for each in guesses if each not in (request.image, request.api_version)]


def _shown_stderr(stderr: bytes, secrets: list[str] | None) -> str:
    """Secrets go before it is shortened, since half of one would not be recognised."""
    text = stderr.decode(errors="replace").strip()
    if text and secrets is None:
        return "(not shown, since it may repeat secrets from an answer too long to search)"
    text = Redactor(secrets or ()).scrub(text)
    if len(stderr) > MOST_OUTPUT_BYTES:
        return f"{text[:_SHOWN_CHARACTERS]} [...]"
    half = _SHOWN_CHARACTERS // 2
    return text if len(text) <= _SHOWN_CHARACTERS else f"{text[:half]} [...] {text[-half:]}"
