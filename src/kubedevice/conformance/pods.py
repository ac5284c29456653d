"""What the NRI rules begin with: pods in the runtime, and what can be seen of the driver's work on them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import NamedTuple
from weakref import WeakKeyDictionary

from kubedevice.cdi.spec import CdiError
from kubedevice.conformance import steps
from kubedevice.conformance.claims import NAMESPACE, Claim
from kubedevice.conformance.failures import Blocked, Broken, Skip
from kubedevice.conformance.fake_kubelet.dra import Devices
from kubedevice.conformance.harness import Harness
from kubedevice.kubelet.nri.adaptation import NriError
from kubedevice.kubelet.nri.netns import link_names
from kubedevice.kubelet.nri.runtime import NO_NETNS
from kubedevice.kubelet.runtime import container_spec
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.phrases import counted
from kubedevice.sdk.dra.nri.adjustments import parse_cpu_list

MAIN = "main"


class Setup(NamedTuple):
    """How much a pod has of each thing. A driver may choose other links, addresses and CPUs each time."""

    links: int = 0
    addresses: int = 0
    """In its claim's status."""
    cpus: int = 0
    memory_nodes: int = 0

    def __str__(self) -> str:
        nouns = "link", "reported IP", "CPU", "memory node"
        parts = [counted(count, noun) for count, noun in zip(self, nouns, strict=True) if count]
        return ", ".join(parts) or "nothing from the driver"


@dataclass(frozen=True)
class PodUnderTest:
    """A pod with one container, and perhaps with a claim that is prepared."""

    harness: Harness
    pod: Pod
    claim: Claim | None = None
    devices: Devices = ()

    @property
    def uid(self) -> str:
        return self.pod.metadata.uid

    async def start(self, when: str = "") -> None:
        """Does what is still missing, as a kubelet's next try would. Raises Broken."""
        runtime, devices = self.harness.runtime, {str(self.claim): self.devices}
        try:
            await runtime.run_sandbox(self.pod)
            spec = container_spec(self.pod, self.pod.spec.containers[0], devices, self.harness.disk.resolver(), {})
            await runtime.start_container(self.uid, spec)
        except (NriError, CdiError) as error:
            raise Broken(f"{when}{when and ', '}the pod {self.pod.name} cannot start: {error}") from None

    async def starts(self) -> bool:
        try:
            await self.start()
        except Broken as error:
            self.harness.transcript.note(str(error))
            return False
        return True

    async def setup(self) -> Setup:
        runtime, addresses = self.harness.runtime, 0
        if self.claim:
            status = (await self.harness.client.get(ResourceClaim, self.claim.ref.name, NAMESPACE)).status
            addresses = sum(len(each.network_data.ips) for each in status.devices if each.network_data)
        netns, cpuset = runtime.sandboxes[self.uid].netns, runtime.cpuset_of(self.uid, MAIN)
        try:
            sizes = [len(parse_cpu_list(each)) for each in (cpuset.cpus, cpuset.mems)]
        except ValueError:
            raise Broken(
                f"the pod {self.pod.name} has the CPUs {cpuset.cpus!r} and the memory nodes {cpuset.mems!r}"
            ) from None
        return Setup(len(netns.added_links()) if netns else 0, addresses, *sizes)

    async def require(self, usual: Setup, when: str) -> None:
        async def has_it() -> bool:
            return await self.setup() == usual

        if not await self.harness.happens(has_it, self.harness.timeouts.brief):
            whose = "a pod with a claim" if self.claim else "a pod without a claim"
            raise Broken(f"{when}, {whose} has {await self.setup()}, where it usually has {usual}")


def claimless_pod(harness: Harness, host_network: bool = False) -> PodUnderTest:
    return PodUnderTest(harness, harness.claims.create_pod(host_network=host_network))


async def prepared_pod(harness: Harness, claim: Claim | None = None) -> PodUnderTest:
    claim = claim or await steps.new_claim(harness)
    devices = await (await harness.dra()).prepared(claim)
    return PodUnderTest(harness, await harness.client.get(Pod, claim.ref.name, NAMESPACE), claim, devices)


class Usual(NamedTuple):
    """What the driver does when nothing goes wrong."""

    holder: Setup
    """For a pod with a claim."""
    neighbour: Setup
    """For one without, meanwhile."""
    takes_cpus: bool
    """Whether that is less than the neighbour has otherwise."""
    sandbox_seconds: float
    was_slow: bool
    """Whether the container had to wait for the driver."""


_USUAL = WeakKeyDictionary[Harness, Usual]()


class Scene:
    """A pod with a claim beside one without, on a driver that is connected to the runtime."""

    def __init__(self, harness: Harness, neighbour: PodUnderTest, holder: PodUnderTest, usual: Usual) -> None:
        self._harness, self.neighbour, self.holder, self.usual = harness, neighbour, holder, usual
        self._host_links, self._taken = link_names(), set[str]()

    async def start(self, when: str) -> None:
        await self.holder.start(when)
        await self.require_usual(when)

    async def require_usual(self, when: str) -> None:
        await self.holder.require(self.usual.holder, when)
        await self.neighbour.require(self.usual.neighbour, when)
        self.note_taken_links()

    def note_taken_links(self) -> None:
        self._taken |= self._host_links - link_names()

    async def finish(self, when: str) -> None:
        """Ends the pod, and checks that all is back and that the next pod gets as much. Raises Broken."""
        harness, holder, usual = self._harness, self.holder, self.usual
        assert holder.claim
        await harness.runtime.stop_sandbox(holder.uid)
        await (await harness.dra()).unprepared(holder.claim, when)
        await harness.runtime.remove_sandbox(holder.uid)

        def are_links_back() -> bool:
            """Others may have deleted links of their own meanwhile."""
            return len(self._taken & link_names()) >= min(len(self._taken), usual.holder.links)

        async def are_cpus_back() -> bool:
            return not usual.takes_cpus or await self.neighbour.setup() != usual.neighbour

        if not await harness.happens(are_links_back, harness.timeouts.brief):
            lost = ", ".join(sorted(self._taken - link_names()))
            raise Broken(f"the link {lost} is not back on the host once the claim is unprepared {when}")
        if not await harness.happens(are_cpus_back, harness.timeouts.brief):
            raise Broken(f"other pods are still kept off the claim's CPUs once it is unprepared {when}")
        self.holder = await prepared_pod(harness, await steps.successor(harness, holder.claim))
        await self.start(f"on the device that was given back {when}")
        require_answers(harness)


def require_answers(harness: Harness) -> None:
    """Raises Broken if a call has failed, also one whose failure a runtime only logs."""
    for call in harness.nri_calls:
        if call.error and not call.is_put_off:
            raise Broken(f"{call} failed: {call.error}")


async def connected(harness: Harness, when: str) -> None:
    """Waits for the driver, which is started if need be. Calls that have failed until then are forgiven."""
    await harness.dra()
    if not await harness.happens(harness.runtime.plugin_names, harness.timeouts.step):
        failure = next((f": {each.error}" for each in harness.nri_calls[::-1] if each.error), "")
        raise Broken(f"{when}, the driver did not connect to NRI within {harness.timeouts.step:g} s{failure}")
    harness.nri_calls.clear()


async def usual_work(harness: Harness) -> Usual:
    """Raises Skip for a driver without NRI, and Blocked unless pods can start and end."""
    await harness.once("nri", harness.require_nri)
    await steps.working_allocator(harness)
    if harness not in _USUAL:
        _USUAL[harness] = await harness.once("pods", lambda: _try_pods(harness))
    return _USUAL[harness]


async def scene(harness: Harness) -> Scene:
    """The neighbour runs, and the other pod's claim is prepared."""
    usual = await usual_work(harness)
    await connected(harness, "after a restart")
    await (neighbour := claimless_pod(harness)).start()
    return Scene(harness, neighbour, await prepared_pod(harness), usual)


async def _try_pods(harness: Harness) -> Usual:
    with _blaming(harness, "nri-pod-starts"):
        await connected(harness, "at its start")
    with _blaming(harness, "nri-other-pods"):
        await (neighbour := claimless_pod(harness)).start()
        alone = await neighbour.setup()
        require_answers(harness)
    with _blaming(harness, "nri-pod-starts"):
        holder = await prepared_pod(harness)
        first = Scene(harness, neighbour, holder, Usual(Setup(), Setup(), False, 0, False))
        try:
            await holder.start()
        except Broken as error:
            if NO_NETNS in str(error):
                raise Skip(str(error)) from None
            raise
        await harness.watch_for(harness.timeouts.quiet / 2)  # for a status or an update that follows
        beside, calls = await neighbour.setup(), harness.nri_calls
        seconds = max((each.seconds for each in calls if each.name == "RunPodSandbox"), default=0)
        was_slow = any(each.is_put_off for each in calls)
        first.usual = Usual(await holder.setup(), beside, beside.cpus != alone.cpus, seconds, was_slow)
        first.note_taken_links()
        require_answers(harness)
    with _blaming(harness, "nri-gives-back"):
        await first.finish("after its pod's end")
        await harness.release_claims()
        require_answers(harness)
    return first.usual


@contextmanager
def _blaming(harness: Harness, rule: str) -> Iterator[None]:
    """A runtime drops a plugin that is late, which then is the cause of whatever else goes wrong."""
    try:
        yield
    except Broken as error:
        late = next((each for each in harness.nri_calls if each.is_late), None)
        raise (Blocked("nri-in-time", f"{late}: {late.error}") if late else Blocked(rule, str(error))) from None
