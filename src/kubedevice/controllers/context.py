"""What all controllers share: a client, one informer for each kind, and the profile."""

import asyncio
from collections import defaultdict
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from kubedevice.allocator import DEFAULT_BUDGET
from kubedevice.kube import ApiError, Client, Informer, NoResourceMatch
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.configuration import DEFAULT, Configuration
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.releases import TAINT_RULES, TAINTS, Gate
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice
from kubedevice.scheduling.listers import Listers

T = TypeVar("T", bound=Object)

WORKERS = 8
"""How many objects a controller writes at once."""


class Informers:
    """One informer for each kind, as in a SharedInformerFactory, with an index of pods by the claims that they name."""

    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[type[Object], Informer[Any]] = {}
        self._subscribers: dict[type[Object], list[Callable[[Any, Any], None]]] = defaultdict(list)
        self._pods_by_reference: dict[NamespacedName, set[NamespacedName]] = defaultdict(set)
        self.nodes = self.informer(Node)
        self.slices = self.informer(ResourceSlice)
        self.classes = self.informer(DeviceClass)
        self.rules = self.informer(DeviceTaintRule)
        self.templates = self.informer(ResourceClaimTemplate)
        self.claims = self.informer(ResourceClaim)
        self.pods = self.informer(Pod)
        self.subscribe(Pod, self._index_pod)

    def informer(self, kind: type[T]) -> Informer[T]:
        """Returns the kind's informer. Call it before `running`. A kind that is not served has no objects."""

        def tell_subscribers(old: T | None, new: T | None) -> None:
            for subscriber in self._subscribers[kind]:
                subscriber(old, new)

        return self._informers.setdefault(kind, Informer(self._client, kind, on_change=tell_subscribers))

    def subscribe(self, kind: type[T], on_change: Callable[[T | None, T | None], None]) -> None:
        """Adds an event handler. Call it before `running`, which reports what exists as new."""
        self._subscribers[kind].append(on_change)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for informer in self._informers.values():
                with suppress(NoResourceMatch):
                    await stack.enter_async_context(informer)
            yield

    def pods_naming(self, claim_or_template: NamespacedName) -> set[NamespacedName]:
        return self._pods_by_reference.get(claim_or_template, set())

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            for key in references(old):
                self._pods_by_reference[key].discard(old.key)
                if not self._pods_by_reference[key]:
                    del self._pods_by_reference[key]
        if new:
            for key in references(new):
                self._pods_by_reference[key].add(new.key)


def references(pod: Pod) -> set[NamespacedName]:
    """Returns the claims and templates that a pod names."""
    templates = (each.resource_claim_template_name for each in pod.spec.resource_claims)
    return {*pod.claim_keys(), *((pod.namespace, name) for name in templates if name)}


class Controller(Protocol):
    """A loop that runs until it is cancelled. It adds its event handlers when it is made."""

    async def run(self) -> None: ...


@dataclass(frozen=True)
class Profile:
    """Which controllers run, and how the scheduler behaves. The defaults are Kubernetes' behaviour."""

    controllers: tuple[Callable[["ControllerContext"], Controller], ...]
    takes_every_pod: bool = False
    """Whether the scheduler also answers for pods that have scheduling gates or name another scheduler.

    It then binds an undecided pod too, if that fits as far as was evaluated.
    """
    follows_updates: bool = True
    """Whether the scheduler watches bound pods and the listers' kinds, and writes volume bindings.

    Otherwise it goes by the input, and by what its cache is told.
    """
    nominates: bool = True
    """Whether a pod that preempts is scheduled anew once its victims have gone, or gets its node and devices first."""
    awaits_binding_conditions: bool = True
    runs_post_filter: bool = True
    """Whether an allocated claim that keeps its pod from the nodes is deallocated, to be allocated anew."""
    uses_upstream_messages: bool = True
    """Whether a refusal is worded as kube-scheduler would, rather than as `plan` does."""
    records_events: bool = True
    names_claims: bool = False
    """Whether a claim from a template gets the name that `plan` gives it, rather than one that the server picks."""


@dataclass
class ControllerContext:
    """All that a controller is made from."""

    client: Client
    profile: Profile
    configuration: Configuration = DEFAULT
    budget: int = DEFAULT_BUDGET
    expected_pods: Mapping[NamespacedName, Pod] = field(default_factory=dict)
    """The pods of the input, which are yet to be loaded. They keep their claims and their nominations meanwhile."""
    listers: Listers = field(default_factory=Listers)
    """The scheduler adds the stored objects to these, which may begin with the input's workloads."""
    scheduler_configuration: Configuration | None = None
    """Whose kube-scheduler to follow, where that differs from the API server's."""
    binding_timeout: float = 600.0
    stuck_pods: dict[NamespacedName, ApiError] = field(default_factory=dict)
    """The pods that cannot get further, each with the write for it that the API server refuses."""
    scheduling_cycle: asyncio.Lock = field(default_factory=asyncio.Lock)
    """Held while the scheduler searches, and until its cache has the answer."""

    def __post_init__(self) -> None:
        self.informers = Informers(self.client)

    def has(self, *gates: Gate) -> bool:
        return all(self.configuration.is_on(gate.name) for gate in gates)

    @property
    def follows_taint_rules(self) -> bool:
        """Whether DeviceTaintRules are served, and the gates that they need are on."""
        gates = (TAINTS, TAINT_RULES) if self.configuration.release.has(TAINT_RULES) else (TAINTS,)
        return self.has(*gates) and self.configuration.serves("devicetaintrules")

    def taint_rules(self) -> list[DeviceTaintRule]:
        """Those that have an effect."""
        return list(self.informers.rules.objects.values()) if self.follows_taint_rules else []
