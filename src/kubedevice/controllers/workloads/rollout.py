"""The next step from a Deployment's old ReplicaSets to its current one."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from kubedevice.model.meta import Excerpt


class RollingUpdate(Excerpt, frozen=True):
    max_surge: int | str = "25%"
    max_unavailable: int | str = "25%"


class Strategy(Excerpt, frozen=True):
    type: str = "RollingUpdate"
    rolling_update: RollingUpdate = RollingUpdate()


class DeploymentSpec(Excerpt, frozen=True):
    replicas: int = 1
    paused: bool = False
    strategy: Strategy = Strategy()
    revision_history_limit: int = 10

    @property
    def surge(self) -> int:
        return math.ceil(self._amount(self.strategy.rolling_update.max_surge))

    @property
    def least_available(self) -> int:
        if self.strategy.type == "Recreate":
            return self.replicas
        unavailable = math.floor(self._amount(self.strategy.rolling_update.max_unavailable))
        return max(0, self.replicas - (unavailable or int(not self.surge)))

    def _amount(self, value: int | str) -> float:
        if isinstance(value, int):
            return value
        percent = value.removesuffix("%")
        return self.replicas * int(percent) / 100 if percent.isdecimal() else 0


class Size(NamedTuple):
    """Of a ReplicaSet."""

    wanted: int
    ready: int
    present: int
    """Also those that are still terminating."""


def next_sizes(spec: DeploymentSpec, current: Size, old: Sequence[Size]) -> list[int]:
    """The replicas for each of the old sets, oldest first, and then for the current one."""
    old_wanted = sum(each.wanted for each in old)
    if spec.paused:
        return [*(each.wanted for each in old), max(0, spec.replicas - old_wanted)]
    if spec.strategy.type == "Recreate":
        blocked = any(each.wanted or each.present for each in old)
        return [*[0] * len(old), min(current.wanted, spec.replicas) if blocked else spec.replicas]
    sizes = [each.wanted for each in old]
    spare = old_wanted + min(current.ready, current.wanted, spec.replicas) - spec.least_available
    for floors in ([each.ready for each in old], [0] * len(old)):  # those that are not ready go first
        for index, floor in enumerate(floors):
            cut = max(0, min(spare, sizes[index] - floor))
            sizes[index] -= cut
            spare -= cut
    return [*sizes, min(spec.replicas, max(current.wanted, spec.replicas + spec.surge - old_wanted))]
