"""Who holds what: pods use claims, and claims hold devices."""

from collections.abc import Iterable, Mapping, Sequence

from kubedevice.model.claims import DeviceResult, ResourceClaim
from kubedevice.model.core import Pod
from kubedevice.model.meta import NamespacedName


class HolderIndex:
    """Finds the devices of a pod or a claim, and the pods of a claim. It reads a claim only when asked about it."""

    def __init__(
        self,
        claims: Mapping[NamespacedName, ResourceClaim],
        pods: Iterable[Pod] = (),
        reserved: Mapping[NamespacedName, Sequence[str]] = {},
    ) -> None:
        """`pods` are bound or done. `reserved` has each claim's `reservedFor` as it was before a simulation began."""
        self._claims, self._reserved = claims, reserved
        self._bound: dict[NamespacedName, list[str]] = {}
        self._done: set[NamespacedName] = set()
        for pod in pods:
            if pod.is_done:
                self._done.add(pod.key)
            else:
                for key in pod.claim_keys():
                    self._bound.setdefault(key, []).append(pod.name)

    def devices_of(self, *keys: NamespacedName) -> list[DeviceResult]:
        """The devices that are allocated to these claims. An unknown claim has none."""
        allocations = (self._claims[key].status.allocation for key in keys if key in self._claims)
        return [result for each in allocations if each for result in each.devices.results]

    def reserved_for(self, key: NamespacedName) -> Sequence[str]:
        """The names of the pods that the claim is reserved for, or was if it now is for none."""
        return [each.name for each in self._claims[key].status.reserved_for] or self._reserved.get(key, ())

    def pods_of(self, key: NamespacedName) -> tuple[str, ...]:
        """The names of all pods that use the claim: those it is or was reserved for, and bound ones that name it."""
        names = (*self._reserved.get(key, ()), *self.reserved_for(key))
        return tuple(dict.fromkeys([*(n for n in names if (key[0], n) not in self._done), *self._bound.get(key, ())]))
