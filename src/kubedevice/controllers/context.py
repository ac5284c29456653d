"""What the controllers are told.

One watch for each kind, shared by all controllers.
"""

from collections import defaultdict
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any, TypeVar

from kubedevice.kube import ApiError, Client, Informer, NoResourceMatch
from kubedevice.model.claims import ResourceClaim, ResourceClaimTemplate
from kubedevice.model.configuration import Configuration
from kubedevice.model.core import Node, Pod
from kubedevice.model.meta import NamespacedName, Object
from kubedevice.model.releases import CONTROL_PLANE_CONTROLLER, Gate
from kubedevice.model.slices import DeviceClass, DeviceTaintRule, ResourceSlice


@dataclass(frozen=True, slots=True)
class Settings:
    configuration: Configuration
    budget: int
    as_planned: bool
    binding_timeout: float
    expected_pods: frozenset[tuple[str, str]]

    def has(self, *gates: Gate) -> bool:
        return all(self.configuration.is_on(gate.name) for gate in gates)

    @property
    def has_classic_dra(self) -> bool:
        return self.configuration.release.has_v1alpha2 or self.has(CONTROL_PLANE_CONTROLLER)

    @property
    def workers(self) -> int:
        """How many objects a controller writes at once. With one, names and order repeat from run to run."""
        return 1 if self.as_planned else 8


T = TypeVar("T", bound=Object)
OnStuck = Callable[[NamespacedName, ApiError], None]
"""Hears of a pod that cannot get further, because the API server refuses a write for it."""


class Informers:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._informers: dict[type[Object], Informer[Any]] = {}
        self._subscribers: dict[type[Object], list[Callable[[Any, Any], None]]] = defaultdict(list)
        self._users: dict[NamespacedName, set[NamespacedName]] = defaultdict(set)
        self.nodes = self.informer(Node)
        self.slices = self.informer(ResourceSlice)
        self.classes = self.informer(DeviceClass)
        self.rules = self.informer(DeviceTaintRule)
        self.templates = self.informer(ResourceClaimTemplate)
        self.claims = self.informer(ResourceClaim)
        self.pods = self.informer(Pod)
        self.subscribe(Pod, self._index_pod)

    def informer(self, kind: type[T]) -> Informer[T]:
        """Call it before `following`. A kind that the server does not serve has no objects."""

        def tell_subscribers(old: T | None, new: T | None) -> None:
            for subscriber in self._subscribers[kind]:
                subscriber(old, new)

        return self._informers.setdefault(kind, Informer(self._client, kind, on_change=tell_subscribers))

    def subscribe(self, kind: type[T], on_change: Callable[[T | None, T | None], None]) -> None:
        """Call it before `following`, which reports what exists as new."""
        self._subscribers[kind].append(on_change)

    @asynccontextmanager
    async def following(self) -> AsyncIterator[None]:
        async with AsyncExitStack() as stack:
            for informer in self._informers.values():
                with suppress(NoResourceMatch):
                    await stack.enter_async_context(informer)
            yield

    def pods_naming(self, claim_or_template: NamespacedName) -> set[NamespacedName]:
        return self._users.get(claim_or_template, set())

    def _index_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            for key in references(old):
                self._users[key].discard(old.key)
                if not self._users[key]:
                    del self._users[key]
        if new:
            for key in references(new):
                self._users[key].add(new.key)


def references(pod: Pod) -> set[NamespacedName]:
    """The claims and templates that a pod names."""
    names = {entry.resource_claim_name or entry.resource_claim_template_name for entry in pod.spec.resource_claims}
    names |= {status.resource_claim_name for status in pod.status.resource_claim_statuses}
    if extended := pod.status.extended_resource_claim_status:
        names.add(extended.resource_claim_name)
    return {(pod.namespace, name) for name in names if name}
