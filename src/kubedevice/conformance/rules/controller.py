"""A Controller's pools, and its `bind` and `unbind` through kills.

No kill can be timed to the moment before or after a call, so those rules put the record back to what it then says.
"""

import asyncio
import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from kubedevice.conformance.claims import Claim
from kubedevice.conformance.controller import ServedController
from kubedevice.conformance.failures import Broken, Skip
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.pools import binding_controller, claim_to_bind, publishing_controller
from kubedevice.conformance.rule import Judge, Rule, Stage, dra_rule
from kubedevice.model.slices import ResourceSlice
from kubedevice.sdk.state.attachments import Attachment, AttachmentPhase

_LOST = "After one crash of the controller the device is never given to a pod again"
_SHORTEST_BIND_SECONDS = 0.25


def _rule(name: str, requirement: str, consequence: str) -> Callable[[Judge], Rule]:
    return dra_rule(name, requirement, consequence, Stage.CONTROLLER)


@_rule(
    "publishes-pools",
    "The controller publishes a device that the node reaches, and the same pools and names after a restart",
    "Pods stay Pending, or a restart of the controller offers devices that are in use under new names",
)
async def publishes_pools(harness: Harness) -> None:
    def names(slices: list[ResourceSlice]) -> set[str]:
        return {f"{each.spec.pool.name}/{device.name}" for each in slices for device in each.spec.devices}

    controller = await publishing_controller(harness)
    before = await controller.published()
    controller.kill()
    for each in before:
        await harness.client.delete(ResourceSlice, each.name)
    await controller.published()

    async def are_back() -> bool:
        return names(before) <= names(await controller.published())

    if not await harness.happens(are_back, harness.timeouts.brief):
        raise Broken(f"after a restart {min(names(before) - names(controller.slices))} is no longer published")


@_rule(
    "bind-and-unbind",
    "A device is bound for a claim, unbound when that goes, and can then be bound for the next",
    "Pods stay Pending, or the device serves only one",
)
async def bind_and_unbind(harness: Harness) -> None:
    await _require_free(harness, await binding_controller(harness), "for a second claim")


@_rule(
    "bind-repeatable",
    "A new process can bind a device again for the same claim, and returns the same attributes",
    "After a crash of the controller the pod is scheduled anew, or its device is attached twice",
)
async def bind_repeatable(harness: Harness) -> None:
    controller = await binding_controller(harness)
    [first] = await controller.bound(claim := claim_to_bind(harness, controller))
    await controller.rewind(claim.results[0].driver, _before_bind(controller, first))
    [second] = await controller.bound(claim, "again after a restart")
    if (before := dict(first.grant.device.attributes)) != (after := dict(second.grant.device.attributes)):
        name = min(each for each in before | after if before.get(each) != after.get(each))
        raise Broken(
            f"bind() returned {name}={before.get(name)!r} and then {after.get(name)!r}, and unbind() gets only the last"
        )


@_rule("unbind-repeatable", "A new process can unbind a device that is unbound already", _LOST)
async def unbind_repeatable(harness: Harness) -> None:
    controller, claim, attachment = await _after_one_use(harness)
    await _require_harmless(controller, claim, replace(attachment, phase=AttachmentPhase.UNBINDING), "a second time")


@_rule(
    "unbind-without-bind",
    "Unbind succeeds for a device that was never bound, and so has none of the attributes that bind returns",
    "After one failed bind, or a crash just before one, the device is never given to a pod again",
)
async def unbind_without_bind(harness: Harness) -> None:
    controller, _, attachment = await _after_one_use(harness)
    controller.kill()
    await harness.claims.delete(claim := claim_to_bind(harness, controller))
    holder = dataclasses.replace(attachment.claim, uid=claim.ref.uid, name=claim.ref.name, pods=(claim.ref.name,))
    grant = _before_bind(controller, attachment).grant
    grant = dataclasses.replace(grant, id=grant.id.replace(attachment.claim.uid, holder.uid), claim=holder)
    await _require_harmless(controller, claim, Attachment(holder, grant, attachment.node), "before any bind")


@_rule(
    "unbind-after-restart",
    "A device that was bound before the controller was killed can be unbound afterwards, and bound for the next claim",
    "Each restart or change of leader leaks the attachments of the pods that were running",
)
async def unbind_after_restart(harness: Harness) -> None:
    controller = await binding_controller(harness)
    await controller.bound(claim := claim_to_bind(harness, controller))
    controller.kill()
    await harness.claims.delete(claim)
    await controller.unbound("after a restart")
    await _require_free(harness, controller, "for the next claim, after a new process had unbound it")


@_rule("crash-while-binding", "A bind that was killed halfway can be finished, and can be undone", _LOST)
async def crash_while_binding(harness: Harness) -> None:
    controller = await binding_controller(harness)
    if controller.bind_seconds < _SHORTEST_BIND_SECONDS:
        raise Skip("bind() returns too soon to be killed halfway")
    for is_finished in (True, False):
        claim = claim_to_bind(harness, controller)
        await controller.reaches(claim, [AttachmentPhase.BINDING, AttachmentPhase.BOUND])
        await asyncio.sleep(controller.bind_seconds / 2)
        controller.kill()
        if (found := await controller.record(claim.results[0])) and found.phase is AttachmentPhase.BOUND:
            raise Skip("bind() returns too soon to be killed halfway")
        if is_finished:
            await controller.bound(claim, "again after a kill halfway through")
        await harness.claims.delete(claim)
        await controller.unbound("after a kill halfway through bind()")
    await _require_free(harness, controller, "for the next claim, after a killed bind() was undone")


async def _after_one_use(harness: Harness) -> tuple[ServedController, Claim, Attachment]:
    """A device is bound and unbound. Returns its claim, and the record that it had."""
    controller = await binding_controller(harness)
    [attachment] = await controller.bound(claim := claim_to_bind(harness, controller))
    await harness.claims.delete(claim)
    await controller.unbound()
    return controller, claim, attachment


async def _require_harmless(controller: ServedController, claim: Claim, attachment: Attachment, when: str) -> None:
    """Has a device unbound that is not attached."""
    await controller.rewind(claim.results[0].driver, attachment)
    try:
        await controller.unbound(when)
    except Broken:
        await controller.forget()
        raise


async def _require_free(harness: Harness, controller: ServedController, when: str) -> None:
    await controller.bound(claim := claim_to_bind(harness, controller), when)
    await harness.claims.delete(claim)
    await controller.unbound(when)


def _before_bind(controller: ServedController, bound: Attachment) -> Attachment:
    """The record without the attributes that `bind` has added."""
    grant, device = bound.grant, bound.grant.device
    pool = grant.published_pool or grant.pool
    entries = (it for each in controller.slices if each.spec.pool.name == pool for it in each.spec.devices)
    published = next(each.attributes for each in entries if each.name == device.name)
    device = dataclasses.replace(device, attributes={k: v for k, v in device.attributes.items() if k in published})
    return Attachment(bound.claim, dataclasses.replace(grant, device=device), bound.node)
