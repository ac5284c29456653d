"""A control-plane controller for dice.py, for the classic DRA of Kubernetes 1.30 and 1.31.

Run one in the cluster: `python dice_controller.py`. It uses internal modules, which may change.
"""

import asyncio
from collections.abc import Sequence

from kubedevice.kube import connect
from kubedevice.model.claims import Allocation, DeviceAllocation, DeviceResult, ResourceClaim
from kubedevice.model.selectors import only_node
from kubedevice.sdk.legacy.controller import Allocator, running_control_plane

DICE = [f"die-{i}" for i in range(4)]


class DiceAllocator(Allocator):
    """Every node has the same dice. They are given out from the last, where the scheduler would take the first."""

    name = "dice.example.com"

    async def choose(self, claim: ResourceClaim, node: str, taken: Sequence[Allocation]) -> Allocation | None:
        used = {each.device for allocation in taken for each in allocation.devices.results if each.pool == node}
        free = [die for die in DICE if die not in used]
        results = []
        for request in claim.spec.devices.requests:
            count = (request.exactly.count if request.exactly else 0) or len(DICE)
            if count > len(free):
                return None
            results += [DeviceResult(request.name, self.name, node, free.pop()) for _ in range(count)]
        return Allocation(DeviceAllocation(tuple(results)), only_node(node))


async def main() -> None:
    async with connect() as client, running_control_plane(client, DiceAllocator()):
        await asyncio.Event().wait()


if __name__ == "__main__":
    asyncio.run(main())
