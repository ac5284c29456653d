"""Which idle claims kube-scheduler deallocates for a pod that they keep from every node."""

from collections.abc import Mapping

from msgspec.structs import replace

from kubedevice.model.claims import ClaimStatus, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName
from kubedevice.scheduling.framework import Framework

_MOST_STATES = 64
_Keys = frozenset[NamespacedName]


class Deallocation:
    """Plays DynamicResources' PostFilter, which after each refusal deallocates one claim that was in the way.

    It draws that claim at random, so every order is tried. The snapshot is left as it is.
    """

    def __init__(
        self, framework: Framework, pod: Pod, claims: Mapping[str, ResourceClaim], idle: set[NamespacedName]
    ) -> None:
        """`claims` are by the pod's name for each. `idle` are the allocated ones that no other pod has reserved."""
        self._framework, self._pod, self._given, self._idle = framework, pod, claims, idle
        self._seen: set[_Keys] = set()
        self._ends: dict[_Keys, bool] = {}
        """Each set of claims with which it may stop, and whether the pod then has a node."""
        self._explore(frozenset())
        first = next(iter(self._ends), frozenset())
        self.keys, self.claims = tuple(sorted(first)), self._without(first)
        is_open = len(set(self._ends.values())) > 1 or len(self._seen) > _MOST_STATES
        self.doubt = is_open * "kube-scheduler deallocates the pod's idle claims in a random order, which may decide"

    def _without(self, keys: _Keys) -> dict[str, ResourceClaim]:
        return {entry: replace(x, status=ClaimStatus()) if x.key in keys else x for entry, x in self._given.items()}

    def _explore(self, keys: _Keys) -> None:
        if keys in self._seen or len(self._seen) > _MOST_STATES:
            return
        self._seen.add(keys)
        framework, claims = self._framework, self._without(keys)
        with framework.snapshot.transaction():
            for key in keys:
                framework.snapshot.set_allocation(key, None)
            outcome = framework.schedule_pod(self._pod, claims)
            is_refused = outcome.misses and not outcome.node
            in_the_way = framework.unavailable_claims(self._pod, claims) & self._idle if is_refused else set()
        if not in_the_way:
            self._ends[keys] = bool(outcome.node)
        for key in sorted(in_the_way):
            self._explore(keys | {key})
