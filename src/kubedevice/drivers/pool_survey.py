"""One look at a controller's pools with no cluster."""

from typing import Any

from kubedevice.model.codec import to_json
from kubedevice.model.core import NodeSelectorTerm, Requirement
from kubedevice.sdk.api.controller import Controller
from kubedevice.sdk.controller.pools import PoolInventory, Reach


async def survey_pools(controller: Controller) -> list[dict[str, Any]]:
    """Lists each valid device as a slice would hold it, with its pool and its nodes. Raises DriverError."""
    await (inventory := PoolInventory(controller)).scan()
    return [
        {
            **to_json(device.entry),
            "health": {"state": "unknown", "message": ""},
            "pool": pool_name,
            "nodes": _requirements(pool.reaches[name]),
        }
        for pool_name, pool in (inventory.pools or {}).items()
        for name, device in pool.devices.items()
    ]


def _requirements(reach: Reach) -> Any:
    """What a node must match, in the shape of a node selector's term. It is empty for all nodes."""
    named = () if reach.names is None else (Requirement("metadata.name", "In", reach.names),)
    return to_json(NodeSelectorTerm(reach.labels, named))
