"""A controller for the SDK's tests, and the scheduler's part in its claims."""

from contextlib import asynccontextmanager

from kubedevice import Controller, Device, Pool
from kubedevice.model.claims import ResourceClaim
from kubedevice.model.codec import to_json
from kubedevice.model.core import Lease, Node
from kubedevice.model.meta import ObjectMeta
from kubedevice.model.selectors import only_node
from kubedevice.sdk.controller.manager import ControllerManager
from kubedevice.sdk.state.attachments import DRIVER_LABEL
from tests.support.node import NODE
from tests.support.waiting import eventually

POOL = "fabric"


def bound_device(name, **fields):
    return Device(name, binding_conditions=["Up"], binding_failure_conditions=["Down"], **fields)


class Fabric(Controller):
    """Notes each call, fails those in `failing`, and holds those in `gates` until their event is set."""

    name = "test.example.com"

    def __init__(self, *pools):
        self.pools = list(pools) or [Pool(POOL, [bound_device("a", attributes={"model": "x"}), bound_device("b")])]
        self.calls, self.grants, self.failing, self.gates = [], [], set(), {}

    async def discover(self):
        if isinstance(self.pools, Exception):
            raise self.pools
        return self.pools

    async def note(self, verb, grant, node):
        self.calls.append(call := f"{verb} {grant.device.name} {node}")
        self.grants.append(grant)
        if call in self.gates:
            await self.gates[call].wait()
        if call in self.failing:
            raise RuntimeError(f"cannot {call}")

    async def bind(self, grant, node):
        await self.note("bind", grant, node)
        return {"lun": 7}

    async def unbind(self, grant, node):
        await self.note("unbind", grant, node)

    async def has_made(self, *calls):
        await eventually(lambda: len(self.calls) >= len(calls))
        assert self.calls == list(calls)


@asynccontextmanager
async def controlling(node, controller, identity="only", **options):
    if not await node.client.list(Node):
        await node.client.create(Node(ObjectMeta(NODE)))
    async with ControllerManager(controller, node.client, identity=identity, **options) as manager:
        yield manager


def waiting(device, **fields):
    return {"pool": POOL, "device": device, "bindingConditions": ["Up"], "bindingFailureConditions": ["Down"], **fields}


def allocation(node, on, *results, config=()):
    """A claim's `status`, as a scheduler with the gate for binding conditions writes it."""
    results = [{"request": "main", "driver": node.driver_name, "pool": NODE} | each for each in results]
    devices = {"results": results, "config": list(config)}
    return {"allocation": {"devices": devices, "nodeSelector": to_json(only_node(on))}}


def allocate(node, name, *results, on=NODE, config=()):
    return node.claim(name, *results, status=allocation(node, on, *results, config=config))


async def set_status(node, name, status):
    await node.client.patch(ResourceClaim, name, {"status": status}, "default", status=True)


async def deallocate(node, name):
    await set_status(node, name, {"allocation": None, "reservedFor": None, "devices": None})


async def conditions(node, name):
    claim = await node.client.get(ResourceClaim, name, "default")
    return [each.type for device in claim.status.devices for each in device.conditions]


async def records(node):
    return await node.client.list(Lease, label_selector=DRIVER_LABEL)
