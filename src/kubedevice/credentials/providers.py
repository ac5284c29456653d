"""The kubelet's side of a provider: when it is asked, with what, and for how long its answer is kept."""

import asyncio
import hashlib
import time
from collections import deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from pathlib import Path

from kubedevice.credentials.answers import Answer, judge
from kubedevice.credentials.config import ProviderConfig
from kubedevice.credentials.durations import parse_duration
from kubedevice.credentials.execution import TIMEOUT_SECONDS, run_provider
from kubedevice.credentials.images import Image
from kubedevice.credentials.patterns import mismatch
from kubedevice.credentials.pods import Pod, token_of
from kubedevice.credentials.protocol import Request, Response
from kubedevice.credentials.reading import read_config
from kubedevice.model.releases import DEFAULT_RELEASE, Release

_REMEMBERED_PASSWORDS = 64


@dataclass(frozen=True)
class Consultation:
    """Of a provider that matches the image."""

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
class _Flight:
    task: asyncio.Task[Answer]
    waiting: int = 0


class Provider:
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
        self._flights: dict[Request, _Flight] = {}
        self._passwords: deque[str] = deque(maxlen=_REMEMBERED_PASSWORDS)

    def matches(self, image: Image) -> bool:
        return any(not mismatch(each, image.name) for each in self.config.match_images)

    def cache_seconds(self, response: Response) -> float:
        default = parse_duration(self.config.default_cache_duration or "0") or 0
        return max(0, default if response.cache_seconds is None else response.cache_seconds)

    async def consult(self, image: Image, pod: Pod) -> Consultation:
        if lack := self._lack(pod):
            return Consultation(self.config.name, Answer(None, lack), skipped=True)
        request, holder = await self._request(image, pod)
        keys = {"Image": (image.name, holder), "Registry": (image.registry, holder), "Global": ("", holder)}
        for key in keys.values():
            if key in self._cache and self._clock() < self._cache[key][0]:
                return Consultation(self.config.name, self._cache[key][1], for_account=bool(holder))
        ran = request not in self._flights
        answer = await self._shared_run(request)
        if answer.response and (seconds := self.cache_seconds(answer.response)):
            now = self._clock()
            self._cache = {key: entry for key, entry in self._cache.items() if now < entry[0]}
            self._cache[keys[answer.response.cache_key_type]] = now + seconds, replace(answer, stderr="")
        return Consultation(self.config.name, answer, ran=ran, for_account=bool(holder))

    def _lack(self, pod: Pod) -> str:
        if (attributes := self.config.token_attributes) is None:
            return ""
        if pod.account is None:
            return "it requires a service account, and the pod has none" if attributes.require_service_account else ""
        absent = [
            key for key in attributes.required_service_account_annotation_keys if key not in pod.account.annotations
        ]
        return f"the service account {pod.account.name} lacks the annotation {', '.join(absent)}" if absent else ""

    async def _request(self, image: Image, pod: Pod) -> tuple[Request, tuple[Hashable, ...]]:
        """With the part of the cache key that tells whose answer it is."""
        attributes, account = self.config.token_attributes, pod.account
        if attributes is None or account is None:
            return Request(self.config.api_version, image.name), ()
        keys = attributes.required_service_account_annotation_keys + attributes.optional_service_account_annotation_keys
        annotations = tuple((key, account.annotations[key]) for key in sorted(keys) if key in account.annotations)
        token = await token_of(pod, account, attributes.service_account_token_audience)
        digest = hashlib.sha256(token.encode()).digest() if attributes.cache_type == "Token" else b""
        holder = (pod.namespace, account.name, account.uid, annotations, digest)
        return Request(self.config.api_version, image.name, token, annotations), holder

    async def _shared_run(self, request: Request) -> Answer:
        """The run belongs to all who wait for it, and is ended when the last of them gives up."""
        if request not in self._flights:
            self._flights[request] = _Flight(asyncio.create_task(self._run(request)))
        flight = self._flights[request]
        flight.waiting += 1
        try:
            return await asyncio.shield(flight.task)
        finally:
            flight.waiting -= 1
            if not flight.waiting:
                del self._flights[request]
                if flight.task.cancel():
                    await asyncio.wait([flight.task])

    async def _run(self, request: Request) -> Answer:
        variables = {each.name: each.value for each in self.config.env}
        run = await run_provider(self._command, variables, request.encode(), self._timeout)
        answer = judge(self.config, request, run, self._passwords)
        self._passwords.extend(each.password for each in answer.logins)
        return answer


def load_providers(
    config: Path, bin_dir: Path, release: Release = DEFAULT_RELEASE, token_gate: bool | None = None
) -> list[Provider]:
    """From the kubelet's two flags. Raises InputError. A provider holds its cache, so each node needs its own."""
    reading = read_config(config, bin_dir, release, token_gate)
    reading.require_valid()
    return [Provider(each, bin_dir) for each in reading.providers]
