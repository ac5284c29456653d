"""What rules begin with where the driver has a Controller: pools that the node reaches, and claims for them."""

import time
import uuid

from msgspec.structs import replace

from kubedevice.conformance.claims import Claim, ClaimAllocator
from kubedevice.conformance.controller import ServedController
from kubedevice.conformance.failures import Blocked, Broken, Skip
from kubedevice.conformance.harness import Harness
from kubedevice.model.configuration import UNNAMED
from kubedevice.model.core import Node, NodeSelector
from kubedevice.model.problems import InputError
from kubedevice.model.selectors import selects
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.resourceslice.publisher import bound_names


async def publishing_controller(harness: Harness) -> ServedController:
    """Starts the controller, and gives the node the labels that its pools ask for. Raises Skip and Blocked."""
    if not (controller := harness.controller):
        raise Skip("the driver has no Controller")

    async def publish() -> None:
        try:
            slices = await controller.published()
        except Broken as error:
            if controller.process and str(error).endswith("status 2"):
                raise InputError("\n".join(controller.process.last_output()).removeprefix("error: ")) from None
            raise Blocked("publishes-pools", str(error)) from None
        reaches = [it.node_selector or each.spec.node_selector for each in slices for it in each.spec.devices]
        if not (node := next(filter(None, (_reaching(each, harness.node) for each in reaches)), None)):
            raise Blocked("publishes-pools", f"no device can be reached from a node that is named {harness.node.name}")
        harness.node = await harness.client.patch(Node, node.name, {"metadata": {"labels": node.metadata.labels}})

    if not controller.slices or "pools" in harness.obstacles:
        await harness.once("pools", publish)
    return controller


def _reaching(selector: NodeSelector | None, node: Node) -> Node | None:
    """The node with the labels that the selector asks for, unless it needs another name."""
    if not selector:
        return node
    wanted = (each for term in selector.node_selector_terms for each in term.match_expressions)
    labels = {each.key: each.values[0] if each.values else "" for each in wanted if each.operator in ("In", "Exists")}
    labelled = replace(node, metadata=replace(node.metadata, labels=labels | node.metadata.labels))
    return labelled if selects(selector, labelled) else None


async def binding_controller(harness: Harness) -> ServedController:
    """Raises Blocked unless the controller can bind and unbind a device, and Skip if it has none to bind."""

    async def try_once() -> None:
        try:
            claim, started = claim_to_bind(harness, controller), time.monotonic()
            await controller.bound(claim)
            controller.bind_seconds = time.monotonic() - started
            await harness.claims.delete(claim)
            await controller.unbound()
        except Broken as error:
            raise Blocked("bind-and-unbind", str(error)) from None

    controller = await publishing_controller(harness)
    if not controller.bind_seconds or "bind" in harness.obstacles:
        await harness.once("bind", try_once)
    return controller


def pool_allocator(harness: Harness, controller: ServedController, only_bound: bool = False) -> ClaimAllocator:
    """An allocator that sees only the controller's devices."""

    def narrowed(published: ResourceSlice) -> ResourceSlice:
        devices = tuple(each for each in published.spec.devices if each.name in bound_names(published))
        return replace(published, spec=replace(published.spec, devices=devices)) if only_bound else published

    tested, slices = harness.tested, list(map(narrowed, controller.slices))
    configuration = tested.configuration if tested.configuration.is_named else UNNAMED
    return ClaimAllocator(slices[0].spec.driver, harness.node, slices, tested.objects.classes, configuration)


def claim_to_bind(harness: Harness, controller: ServedController) -> Claim:
    """Creates a claim for a device that needs `bind`, always the same one. No driver will prepare it."""
    allocator = pool_allocator(harness, controller, only_bound=True)
    if not (found := allocator.allocate([spec := allocator.one_device()], [str(uuid.uuid4())], [])):
        raise Skip("the node can get no device with binding conditions from the controller")
    harness.claims.live.remove(claim := harness.claims.create(spec, found[0]))
    controller.own_claims.append(claim)
    return claim
