"""The kubelet's side of a credential provider: it runs the executable, checks its answer and caches it.

A run is limited in time and output, and its secrets are kept out of all text.
"""

import asyncio
import errno
import hashlib
import os
import signal
import time
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise
from pathlib import Path
from typing import cast

from kubedevice.credentials.config import ProviderConfig, parse_duration
from kubedevice.credentials.images import Image
from kubedevice.credentials.keyring import Login, mismatch
from kubedevice.credentials.pods import Pod, token_of
from kubedevice.credentials.protocol import BadAnswer, Request, Response, decode_response
from kubedevice.credentials.redaction import Redactor, is_secret_name, labelled_secrets, possible_secrets
from kubedevice.system.processes import marked_processes

TIMEOUT_SECONDS = 60.0
MOST_OUTPUT_BYTES = 1 << 20
_MARK = "KUBEDEVICE_PROVIDER_RUN"
_STREAMS = {1: "standard output", 2: "standard error"}
_START_HINTS = {
    errno.ENOEXEC: "; a script needs a #! line",
    errno.ENOENT: "; does its #! line name a missing program, or end in CRLF?",
}


@dataclass(frozen=True)
class Run:
    """How one execution of a provider ended, and what it printed."""

    failure: str
    """Empty if it exited with status 0."""
    stdout: bytes = field(default=b"", repr=False)
    stderr: bytes = field(default=b"", repr=False)


class _Collector(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.output = {each: bytearray() for each in _STREAMS}
        self.flooded = ""
        self.exited, self.over = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes) -> None:
        if not self.flooded:
            self.output[fd] += data
            if len(self.output[fd]) > MOST_OUTPUT_BYTES:
                self.flooded = _STREAMS[fd]
                self.over.set()

    def process_exited(self) -> None:
        self.exited.set()

    def connection_lost(self, exc: Exception | None) -> None:
        self.over.set()


async def _run_provider(command: Sequence[str], variables: Mapping[str, str], request: bytes, timeout: float) -> Run:
    """Runs a provider once. Unless it succeeds it is ended with all that it started, also when this is cancelled."""
    mark = os.urandom(8).hex()
    try:
        # The config is UTF-8, whatever the locale.
        arguments = [each.encode() for each in command[1:]]
        environment = os.environb | {k.encode(): v.encode() for k, v in {**variables, _MARK: mark}.items()}
        transport, collector = await asyncio.get_running_loop().subprocess_exec(
            _Collector, command[0], *arguments, env=environment, start_new_session=True
        )
    except OSError as error:
        return Run(f"cannot be started: {error.strerror}{_START_HINTS.get(error.errno or 0, '')}")
    except ValueError:
        return Run("cannot be started: args or env hold a NUL, or a variable's name holds '='")
    failure = "was interrupted"
    try:
        stdin = cast(asyncio.WriteTransport, transport.get_pipe_transport(0))
        stdin.write(request)
        stdin.close()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                await collector.over.wait()
        failure = _failure(collector, transport.get_returncode(), timeout)
    finally:
        try:
            if failure:
                _kill(transport.get_pid(), mark)
                await collector.exited.wait()
        finally:
            transport.close()
    return Run(failure, bytes(collector.output[1]), bytes(collector.output[2]))


def _failure(collector: _Collector, status: int | None, timeout: float) -> str:
    if collector.flooded:
        return f"wrote more than {MOST_OUTPUT_BYTES >> 20} MiB to {collector.flooded}, and was ended"
    if status is None:
        return f"did not finish within {timeout:g} s, and was ended"
    if status < 0:
        return f"was ended by {next((each.name for each in signal.Signals if each == -status), f'signal {-status}')}"
    if status:
        return f"exited with status {status}"
    return "" if collector.over.is_set() else f"exited, but a child held its output open for {timeout:g} s"


def _kill(group: int, mark: str) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(group, signal.SIGKILL)
    for each in marked_processes(_MARK, mark):
        with suppress(ProcessLookupError, PermissionError):
            os.kill(each, signal.SIGKILL)


_SHOWN_CHARACTERS = 2000


@dataclass(frozen=True)
class Answer:
    """What came of running a provider: its response, or why there is none."""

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


def _answer_from(config: ProviderConfig, request: Request, run: Run, earlier_passwords: Iterable[str] = ()) -> Answer:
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


_REMEMBERED_PASSWORDS = 64


@dataclass(frozen=True)
class ProviderResult:
    """What a provider that matches an image gave for a pod."""

    provider: str
    answer: Answer
    ran: bool = False
    """False if the answer came from the cache, or from a run that another request began."""
    skipped: bool = False
    """The pod lacks what the provider requires, which `answer.failure` names."""
    for_account: bool = False
    """The answer is for this pod's service account, not for the whole node."""

    @property
    def complaint(self) -> str:
        said = f"; its standard error:\n{self.answer.stderr}" if self.answer.stderr else ""
        return self.answer.failure and f"the provider {self.provider} gave no credentials: {self.answer.failure}{said}"


@dataclass
class _SharedRun:
    task: asyncio.Task[Answer]
    waiting: int = 0


class Provider:
    """One configured provider with its cache of answers, so each node needs its own."""

    def __init__(
        self,
        config: ProviderConfig,
        bin_dir: Path,
        timeout: float = TIMEOUT_SECONDS,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self.config, self._timeout, self._clock = config, timeout, clock
        self._command = (str(bin_dir.absolute() / config.name), *config.args)
        self._cache: dict[Hashable, tuple[float, Answer]] = {}
        self._runs: dict[Request, _SharedRun] = {}
        self._passwords: deque[str] = deque(maxlen=_REMEMBERED_PASSWORDS)

    def matches(self, image: Image) -> bool:
        return any(not mismatch(each, image.name) for each in self.config.match_images)

    def cache_seconds(self, response: Response) -> float:
        default = parse_duration(self.config.default_cache_duration or "0") or 0
        return max(0, default if response.cache_seconds is None else response.cache_seconds)

    async def consult(self, image: Image, pod: Pod) -> ProviderResult:
        """Gets the answer for an image from the cache, or by running the provider."""
        if unmet := self._unmet_requirement(pod):
            return ProviderResult(self.config.name, Answer(None, unmet), skipped=True)
        request, account_key = await self._request(image, pod)
        keys = {
            "Image": (image.name, account_key),
            "Registry": (image.registry, account_key),
            "Global": ("", account_key),
        }
        for key in keys.values():
            if key in self._cache and self._clock() < self._cache[key][0]:
                return ProviderResult(self.config.name, self._cache[key][1], for_account=bool(account_key))
        ran = request not in self._runs
        answer = await self._shared_run(request)
        if answer.response and (seconds := self.cache_seconds(answer.response)):
            now = self._clock()
            self._cache = {key: entry for key, entry in self._cache.items() if now < entry[0]}
            self._cache[keys[answer.response.cache_key_type]] = now + seconds, replace(answer, stderr="")
        return ProviderResult(self.config.name, answer, ran=ran, for_account=bool(account_key))

    def _unmet_requirement(self, pod: Pod) -> str:
        if (attributes := self.config.token_attributes) is None:
            return ""
        if pod.account is None:
            return "it requires a service account, and the pod has none" if attributes.require_service_account else ""
        absent = [
            key for key in attributes.required_service_account_annotation_keys if key not in pod.account.annotations
        ]
        return f"the service account {pod.account.name} lacks the annotation {', '.join(absent)}" if absent else ""

    async def _request(self, image: Image, pod: Pod) -> tuple[Request, tuple[Hashable, ...]]:
        """Builds the request, and the part of the cache key that tells whose answer it is."""
        attributes, account = self.config.token_attributes, pod.account
        if attributes is None or account is None:
            return Request(self.config.api_version, image.name), ()
        keys = attributes.required_service_account_annotation_keys + attributes.optional_service_account_annotation_keys
        annotations = tuple((key, account.annotations[key]) for key in sorted(keys) if key in account.annotations)
        token = await token_of(pod, account, attributes.service_account_token_audience)
        digest = hashlib.sha256(token.encode()).digest() if attributes.cache_type == "Token" else b""
        account_key = (pod.namespace, account.name, account.uid, annotations, digest)
        return Request(self.config.api_version, image.name, token, annotations), account_key

    async def _shared_run(self, request: Request) -> Answer:
        """The run belongs to all who wait for it, and is ended when the last of them gives up."""
        if request not in self._runs:
            self._runs[request] = _SharedRun(asyncio.create_task(self._run(request)))
        shared = self._runs[request]
        shared.waiting += 1
        try:
            return await asyncio.shield(shared.task)
        finally:
            shared.waiting -= 1
            if not shared.waiting:
                del self._runs[request]
                if shared.task.cancel():
                    await asyncio.wait([shared.task])

    async def _run(self, request: Request) -> Answer:
        variables = {each.name: each.value for each in self.config.env}
        run = await _run_provider(self._command, variables, request.encode(), self._timeout)
        answer = _answer_from(self.config, request, run, self._passwords)
        self._passwords.extend(each.password for each in answer.logins)
        return answer
