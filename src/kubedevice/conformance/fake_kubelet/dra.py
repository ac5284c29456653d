"""The kubelet's part towards a DRA driver: the plugin watcher, and the calls to each registered process."""

import asyncio
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import aclosing, suppress
from pathlib import Path

from kubedevice.conformance.claims import Claim
from kubedevice.conformance.disk import is_listening, sockets_under
from kubedevice.conformance.failures import Blocked, Broken, Transcript
from kubedevice.conformance.fake_kubelet import POLL_SECONDS, Timeouts
from kubedevice.model.releases import DEFAULT_RELEASE, RELEASES, Release
from kubedevice.system.tasks import Background
from kubedevice.wire.dra import HEALTH_VERSIONS, DraClient, HealthClient, RegistrationClient, choose_version
from kubedevice.wire.paths import MAX_SOCKET_PATH, fits_socket
from kubedevice.wire.values import DRA_PLUGIN, ClaimResult, DeviceHealth, PluginInfo, ResponseDevice, WireError

_CACHE_LAG_SECONDS = 0.3

Answers = Mapping[str, ClaimResult]
Devices = tuple[ResponseDevice, ...]


def cdi_ids(devices: Iterable[ResponseDevice]) -> list[str]:
    return [each for device in devices for each in device.cdi_ids]


def newest_release(versions: Sequence[str]) -> Release | None:
    """The newest release whose kubelet takes a driver that advertises these versions."""
    for release in reversed(RELEASES.values()):
        if release.dra_service == "v1beta1" and "v1alpha3.NodeService" not in versions:  # it would take any name
            continue
        with suppress(WireError):
            choose_version(versions, release)
            return release
    return None


class Instance:
    """One registered process of the driver. Each call has a connection of its own, and raises WireError."""

    def __init__(
        self, socket: Path, info: PluginInfo, transcript: Transcript, timeouts: Timeouts, release: Release | None
    ) -> None:
        """`release` is the kubelet's. Without one, it speaks the newest versions that the driver has."""
        self.release = release
        self.socket, self.info, self._transcript, self._timeouts = socket, info, transcript, timeouts
        self.endpoint = Path(info.endpoint) if info.endpoint else socket
        self.was_serving = is_listening(self.endpoint)
        """When it answered GetInfo."""
        self.health_version = next((each for each in HEALTH_VERSIONS if each in info.supported_versions), "")
        """The newest that it advertises."""
        knows_v1 = not release or release.has_health_v1
        self.health_service = (self.health_version if knows_v1 else "") or HEALTH_VERSIONS[-1]
        """The one that the kubelet calls."""
        self.health_opened = time.monotonic()
        self.health_reports: list[tuple[float, set[tuple[str, str]]]] = []
        self.health_timeouts: dict[tuple[str, str], int] = {}
        """The seconds for which a device's health holds, where the driver says so and the kubelet heeds that."""
        self.longest_health_message = ""
        self.health_ending = ""

    def version_problem(self) -> str:
        """Why the kubelet would refuse the driver, or nothing."""
        versions = self.info.supported_versions
        if not self.release:
            return "" if newest_release(versions) else f"no kubelet since 1.31 knows any of the versions {[*versions]}"
        try:
            choose_version(versions, self.release)
        except WireError as error:
            return f"a kubelet of Kubernetes {self.release} refuses it: {error}"
        return ""

    async def get_info(self, timeout: float = 1, authority: str = "localhost") -> PluginInfo:
        return await get_info(self.socket, self._transcript, timeout, authority)

    async def notify(self, refusal: str | None = None) -> None:
        request = f"NotifyRegistrationStatus({'registered' if refusal is None else 'refused'})"
        async with RegistrationClient(self.socket) as client:
            await self._transcript.call(request, client.notify(refusal))

    async def prepare(self, *claims: Claim) -> Answers:
        async with self._client(self.info.supported_versions) as client:
            answer = client.prepare([each.ref for each in claims], self._timeouts.step)
            return await self._transcript.call(_request("Prepare", claims), answer, _describer(claims))

    async def unprepare(self, *claims: Claim, version: str = "") -> Answers:
        async with self._client([version] if version else self.info.supported_versions) as client:
            answer = client.unprepare([each.ref for each in claims], self._timeouts.step)
            request = f"{version} {_request('Unprepare', claims)}".lstrip()
            return await self._transcript.call(request, answer, _describer(claims))

    async def prepared(self, claim: Claim, when: str = "") -> Devices:
        """Prepares a claim, or raises Broken. A driver that reads claims from a cache may need the second try."""
        answer = (await self.prepare(claim)).get(claim.ref.uid)
        if answer and answer.error:
            await asyncio.sleep(_CACHE_LAG_SECONDS)
            answer = (await self.prepare(claim)).get(claim.ref.uid)
        return _succeeded(answer, f"preparing {claim} {when}".rstrip()).devices

    async def unprepared(self, claim: Claim, when: str = "") -> None:
        _succeeded((await self.unprepare(claim)).get(claim.ref.uid), f"unpreparing {claim} {when}".rstrip())

    async def refuses(self, claim: Claim) -> bool:
        """Whether a prepare fails, for the one claim or as a whole."""
        try:
            answer = (await self.prepare(claim)).get(claim.ref.uid)
        except WireError as error:
            if error.code == "DEADLINE_EXCEEDED" or not is_listening(self.endpoint):
                raise
            return True
        return answer is None or bool(answer.error)

    async def follow_health(self) -> None:
        """The kubelet opens the stream whether it is advertised or not."""
        self.health_opened = time.monotonic()
        try:
            async with (
                HealthClient(self.endpoint) as client,
                aclosing(client.watch_timed(self.health_service)) as stream,
            ):
                async for report in stream:
                    self._note_health(report)
            self.health_ending = "the driver ended it"
        except WireError as error:
            self.health_ending = str(error)

    def _note_health(self, report: Sequence[tuple[DeviceHealth, int]]) -> None:
        seconds = {(each.pool, each.device): timeout for each, timeout in report}
        self.health_reports.append((time.monotonic(), set(seconds)))
        del self.health_reports[1000:-1000]
        if self.release and self.release.reads_health_timeout:
            self.health_timeouts |= {key: each for key, each in seconds.items() if each > 0}
        messages = (self.longest_health_message, *(each.message for each, _ in report))
        self.longest_health_message = max(messages, key=lambda each: len(each.encode()))

    def _client(self, versions: Sequence[str]) -> DraClient:
        return DraClient(self.endpoint, versions, newest_release(versions) or DEFAULT_RELEASE)


def _succeeded(answer: ClaimResult | None, action: str) -> ClaimResult:
    if answer is None:
        raise Broken(f"{action} gave no answer under its uid")
    if answer.error:
        raise Broken(f"{action} failed: {answer.error}")
    return answer


def _request(verb: str, claims: Sequence[Claim]) -> str:
    return f"Node{verb}Resources({', '.join(map(str, claims))})"


def _describer(claims: Sequence[Claim]) -> Callable[[Answers], str]:
    names = {each.ref.uid: str(each) for each in claims}

    def answer(result: ClaimResult) -> str:
        return f"error {result.error!r}" if result.error else describe_devices(result.devices) or "ok"

    return lambda answers: (
        "; ".join(f"{names.get(uid, f'uid {uid!r}')}: {answer(each)}" for uid, each in answers.items()) or "no entries"
    )


def describe_devices(devices: Iterable[ResponseDevice]) -> str:
    return ", ".join(f"{each.pool}/{each.device} for {[*each.requests]} as {[*each.cdi_ids]}" for each in devices)


async def get_info(socket: Path, transcript: Transcript, timeout: float, authority: str = "localhost") -> PluginInfo:
    def describe(info: PluginInfo) -> str:
        return f"{info.type} {info.name} at {info.endpoint!r}, {[*info.supported_versions]}"

    request = "GetInfo()" if authority == "localhost" else f"GetInfo() with the :authority {authority}"
    async with RegistrationClient(socket, authority=authority) as client:
        return await transcript.call(request, client.get_info(timeout), describe)


class PluginWatcher:
    """Registers each socket that appears in the plugin registry, and notes why one fails to."""

    def __init__(
        self,
        directory: Path,
        transcript: Transcript,
        timeouts: Timeouts,
        background: Background,
        on_device_plugin: Callable[[PluginInfo, Path], None],
        release: Release | None,
    ) -> None:
        self._release = release
        self._directory, self._transcript, self._timeouts = directory, transcript, timeouts
        self._background, self._on_device_plugin = background, on_device_plugin
        self._handshakes: dict[tuple[Path, int, int], asyncio.Task[None]] = {}
        self.instances: dict[Path, Instance] = {}
        """Oldest first."""
        self.obstacle: Blocked | None = None
        """What is wrong with the last socket that did not register."""
        self._obstacle_since = 0.0
        background.start(self._watch())

    def is_hopeless(self) -> bool:
        return bool(self.obstacle) and time.monotonic() - self._obstacle_since > self._timeouts.brief

    def _blame(self, rule: str, message: str) -> None:
        if not self.obstacle or self.obstacle.culprit != rule:
            self._obstacle_since = time.monotonic()
        self.obstacle = Blocked(rule, message)

    def forget(self) -> None:
        for each in self._handshakes.values():
            each.cancel()
        self._handshakes, self.instances, self.obstacle = {}, {}, None

    async def _watch(self) -> None:
        while True:
            for path in sockets_under(self._directory):
                with suppress(FileNotFoundError):
                    key = path, (found := path.stat()).st_ino, found.st_mtime_ns
                    if key not in self._handshakes and self._is_usable(path):
                        self._handshakes[key] = self._background.start(self._register(path))
            await asyncio.sleep(POLL_SECONDS)

    def _is_usable(self, path: Path) -> bool:
        if any(each.startswith(".") for each in path.relative_to(self._directory).parts):
            problem = "the kubelet skips names that start with a dot"
        elif not fits_socket(path):
            problem = f"its path is longer than {MAX_SOCKET_PATH} bytes"
        else:
            return is_listening(path)
        if not self.obstacle:
            self._blame("registration-socket", f"{path} is no use: {problem}")
        return False

    async def _register(self, socket: Path) -> None:
        self._blame("get-info-in-time", f"{socket} does not answer GetInfo")
        while True:
            try:
                info = await get_info(socket, self._transcript, self._timeouts.step)
                break
            except WireError as error:
                self._blame("get-info-in-time", str(error))
                await asyncio.sleep(0.5)
        instance = Instance(socket, info, self._transcript, self._timeouts, self._release)
        if info.type not in (DRA_PLUGIN, "DevicePlugin"):
            self._blame("plugin-info", f"the type {info.type!r} is neither DRAPlugin nor DevicePlugin")
            return
        if not instance.endpoint.is_absolute():
            self._blame("plugin-info", f"the endpoint {info.endpoint!r} is not an absolute path")
            return
        self._blame("plugin-info", f"nothing listens on the endpoint {instance.endpoint}")
        while not is_listening(instance.endpoint):
            await asyncio.sleep(POLL_SECONDS)
        self.obstacle = None
        with suppress(WireError):
            await instance.notify()
        if info.type == DRA_PLUGIN:
            self.instances.pop(socket, None)
            self.instances[socket] = instance
            await instance.follow_health()
        else:
            self._on_device_plugin(info, instance.endpoint)
