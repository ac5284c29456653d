"""The device plugin API."""

import os
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from kubedevice.cdi.spec import CdiError
from kubedevice.conformance.disk import sockets_under
from kubedevice.conformance.failures import Advice, Blocked, Broken, Skip
from kubedevice.conformance.fake_kubelet.device_plugin import Resource
from kubedevice.conformance.harness import Harness
from kubedevice.conformance.rule import Stage, plugin_rule
from kubedevice.conformance.rules.restarts import broken_by_reboot
from kubedevice.model import names
from kubedevice.model.phrases import counted, some
from kubedevice.wire.device_plugin import HEALTHY, UNHEALTHY, VERSIONS, Allocated
from kubedevice.wire.values import WireError

_LONGEST_ID = 63
_MOST_CANDIDATES = 16
_NO_CAPACITY = "The node's allocatable count of the resource is 0, and pods stay Pending"
_NOT_ADMITTED = "The pod fails with UnexpectedAdmissionError"


async def _listed(harness: Harness) -> list[Resource]:
    """Those with devices: a plugin may well register a resource of which this machine has none."""

    async def wait() -> None:
        def have_answered(rule: Callable[..., bool]) -> bool:
            return rule(each.devices or each.stream_ending for each in resources)

        await harness.happens(lambda: have_answered(any), harness.timeouts.step)
        await harness.happens(lambda: have_answered(all), harness.timeouts.quiet)
        for each in resources:
            if each.stream_ending and each.stream_ending.code == "RESOURCE_EXHAUSTED":
                raise Blocked("list-size", f"the list of {each.name} is too large: {each.stream_ending}")
        if not any(each.devices for each in resources):
            why = next((f": {each.stream_ending}" for each in resources if each.stream_ending), "")
            raise Blocked(
                "lists-devices", f"the plugin has listed no device{why or f' within {harness.timeouts.step:g} s'}"
            )

    resources = await harness.resources()
    await harness.once("list", wait)
    for each in resources:
        each.note_list()
    return [each for each in resources if each.devices]


async def _usable(harness: Harness) -> list[Resource]:
    if usable := [each for each in await _listed(harness) if each.healthy_ids()]:
        return usable
    raise Skip("no device is Healthy")


async def _allocated(resource: Resource, ids: list[str]) -> Allocated:
    if len(answers := await resource.allocate(ids)) != 1:
        raise Broken(f"Allocate for one container gave {counted(len(answers), 'response')}")
    return answers[0]


async def _one_device(harness: Harness, resource: Resource) -> tuple[list[str], Allocated]:
    """For a rule that builds on Allocate."""

    async def allocate() -> Allocated:
        try:
            return await _allocated(resource, ids)
        except (Broken, WireError) as error:
            raise Blocked("allocate-repeatable", str(error)) from None

    ids = resource.healthy_ids()[:1]
    return ids, await harness.once("allocate", allocate)


async def _one_device_of_each(harness: Harness) -> dict[Resource, tuple[list[str], Allocated]]:
    """Resources may stand for the same hardware. One whose device an earlier one has used up is left out."""
    found: dict[Resource, tuple[list[str], Allocated]] = {}
    for resource in await _usable(harness):
        if not (found and await _is_used_up(resource)):
            found[resource] = await _one_device(harness, resource)
    return found


async def _is_used_up(resource: Resource) -> bool:
    try:
        if ids := resource.healthy_ids()[:1]:
            await resource.allocate(ids)
    except WireError as error:
        return error.code == "RESOURCE_EXHAUSTED"
    return not ids


@plugin_rule(
    "serves-before-register",
    "The plugin's socket answers GetDevicePluginOptions before Register returns",
    f"Register fails. {_NO_CAPACITY}",
)
async def serves_before_register(harness: Harness) -> None:
    for each in await harness.resources():
        if each.dial_back_failure:
            raise Broken(f"while {each.name} was registering, {each.dial_back_failure}")


@plugin_rule(
    "register-request",
    "Register has the version v1beta1, a valid resource name, and a bare file name as its endpoint",
    f"The kubelet refuses the plugin. {_NO_CAPACITY}",
)
async def register_request(harness: Harness) -> None:
    for version, endpoint, name in (each.registration for each in await harness.resources()):
        harness.transcript.note(f"the plugin called Register({version}, {endpoint}, {name})")
        if version != VERSIONS[0]:
            raise Broken(f"{name} has the version {version!r}, and kubelets take only {VERSIONS[0]}")
        if "/" not in name or "kubernetes.io/" in name or name.startswith("requests."):
            raise Broken(f"{name!r} must be domain/name, outside kubernetes.io and not starting with `requests.`")
        if problem := names.label_key(f"requests.{name}"):
            raise Broken(f"the resource name {name!r} {problem}")
        if Path(os.path.normpath(f"/{endpoint}")).parent != Path("/"):
            raise Broken(f"the endpoint {endpoint!r} is a path, which the kubelet would join to its own directory")


@plugin_rule(
    "registers-again",
    "The plugin waits for a kubelet that is not there yet, and registers again after each of its restarts",
    "After a reboot or a kubelet restart the node has none of the resource, and pods stay Pending",
    Stage.ALLOCATIONS,
)
async def registers_again(harness: Harness) -> None:
    async def restart_kubelet(when: str, pause: float | None = None) -> None:
        await harness.manager.start()
        harness.transcript.note(f"started the kubelet {when}, deleting the plugins' sockets")
        try:
            await (harness.resources() if pause is None else harness.watch_for(pause))
        except Broken as error:
            if not harness.processes[0].ending():
                raise Broken(f"when the kubelet started {when}, {error}") from None
            exits.append(str(error))  # its DaemonSet would start it again
            harness.kill()
            await harness.resources()

    if not all(each.called_register for each in await harness.resources()):
        raise Skip("the plugin registers through the plugin watcher, which finds it again by itself")
    exits: list[str] = []
    harness.kill()
    await harness.manager.stop()
    harness.transcript.note("stopped the kubelet")
    harness.start()
    with suppress(Broken):
        ample = harness.timeouts.quiet + 5 * harness.startup_seconds  # it may not serve until a kubelet is there
        await harness.happens(lambda: sockets_under(harness.disk.paths.device_plugins), ample)
        await harness.watch_for(max(harness.timeouts.quiet / 4, harness.startup_seconds / 2))
    await restart_kubelet("late")
    await restart_kubelet("again", pause=harness.timeouts.quiet / 10)
    await restart_kubelet("twice in a row")
    if exits:
        raise Advice(f"{exits[0]} instead of waiting, so each time costs a container restart and its back-off")


@plugin_rule(
    "lists-devices",
    "ListAndWatch sends the whole list at once, and stays open",
    "The kubelet takes each message as the whole list, and marks all devices unhealthy when the stream ends",
)
async def lists_devices(harness: Harness) -> None:
    resources = await _listed(harness)
    left = max((each.since for each in resources), default=0) + 2 * harness.timeouts.quiet - time.monotonic()
    await harness.happens(lambda: any(each.stream_ending for each in resources), max(left, harness.timeouts.quiet / 5))
    for each in resources:
        if each.stream_ending:
            raise Broken(f"the stream of {each.name} did not stay open: {each.stream_ending}")
        if each.devices and {device.id for device in each.first_list}.isdisjoint(it.id for it in each.devices):
            raise Broken(f"the messages of {each.name} have no device in common: each must list them all")


@plugin_rule(
    "device-ids",
    "Device IDs are unique, short and the same after a restart, and health is Healthy or Unhealthy",
    "Devices go uncounted, or after a reboot running pods fail with UnexpectedAdmissionError",
    Stage.ALLOCATIONS,
)
async def device_ids(harness: Harness) -> None:
    before = {each.name: [device.id for device in each.devices] for each in await _listed(harness)}
    for each in await _listed(harness):
        if repeated := [id for id, count in Counter(before[each.name]).items() if count > 1]:
            raise Broken(f"{each.name} lists {some(repeated)} more than once")
        if odd := {device.health for device in each.devices} - {HEALTHY, UNHEALTHY}:
            raise Broken(f"{each.name} gives the health {min(odd)!r}, which the kubelet takes as unhealthy")

    def missing() -> list[str]:
        now = {(each.name, device.id) for each in resources for device in each.devices}
        return [id for name, ids in before.items() for id in ids if (name, id) not in now]

    harness.kill()
    resources = await harness.resources()
    if not await harness.happens(lambda: not missing(), harness.timeouts.brief):
        raise Broken(f"after a restart the plugin no longer lists {some(missing())}")
    if long := [id for ids in before.values() for id in ids if len(id) > _LONGEST_ID]:
        raise Advice(f"the ID {long[0]} is longer than {_LONGEST_ID} characters")


@plugin_rule("list-size", "The list of devices stays under gRPC's 4 MiB", f"The stream dies. {_NO_CAPACITY}")
async def list_size(harness: Harness) -> str:
    return f"judged on {counted(max(len(each.devices) for each in await _listed(harness)), 'device')}"


@plugin_rule(
    "allocate-repeatable",
    "Allocate answers in time with one response, and again for the same devices",
    f"{_NOT_ADMITTED}, or the kubelet admits no pod while it waits",
    Stage.ALLOCATIONS,
)
async def allocate_repeatable(harness: Harness) -> None:
    for each, (ids, _) in (await _one_device_of_each(harness)).items():
        await _allocated(each, ids)


@plugin_rule(
    "allocate-unknown-id",
    "Allocate refuses an ID that the plugin never listed, and lives on",
    "When a device has just gone, the container starts without one",
    Stage.ALLOCATIONS,
    advice=True,
)
async def allocate_unknown_id(harness: Harness) -> None:
    for each in await _listed(harness):
        try:
            await each.allocate(["no-such-device"])
        except WireError as error:
            if error.code == "DEADLINE_EXCEEDED":
                raise
            await harness.watch_for(harness.timeouts.quiet if error.code == "UNAVAILABLE" else 0)
        else:
            raise Broken(f"{each.name} allocated the device no-such-device")


@plugin_rule(
    "allocation-after-reboot",
    "The paths and CDI IDs of a response work, also after a reboot and without another Allocate",
    "The kubelet uses the response that it saved, and the container cannot start",
    Stage.ALLOCATIONS,
)
async def allocation_after_reboot(harness: Harness) -> None:
    async def require_usable(when: str, failure: Callable[[str], Exception]) -> None:
        for each in await harness.resources():
            if each.name in saved and each.options.pre_start:
                with suppress(WireError):  # that is for advertised-options to judge
                    await each.pre_start(saved[each.name][0])
        if not await harness.happens(lambda: not obstacles(), harness.timeouts.brief):
            raise failure(f"{when}, {obstacles()[0]}")

    def obstacles() -> list[str]:
        return [found for _, answer in saved.values() if (found := _obstacle(harness, answer))]

    saved = {each.name: allocation for each, allocation in (await _one_device_of_each(harness)).items()}
    if not any(answer.mounts or answer.nodes or _cdi_ids(answer) for _, answer in saved.values()):
        raise Skip("the responses name no path and no CDI ID")
    await require_usable("right after Allocate", Broken)
    harness.reboot()
    await require_usable("after a reboot", lambda message: broken_by_reboot(harness, message))


def _cdi_ids(answer: Allocated) -> list[str]:
    listed = (value for key, value in answer.annotations.items() if key.startswith("cdi.k8s.io/"))
    return [*answer.cdi_ids, *(each for value in listed for each in value.split(","))]


def _obstacle(harness: Harness, answer: Allocated) -> str:
    for path in [*(each.host_path for each in answer.mounts), *(each.host_path for each in answer.nodes)]:
        if not os.path.exists(path):
            return f"{path} does not exist"
    try:
        harness.disk.create_container(_cdi_ids(answer))
    except CdiError as error:
        return str(error)
    return ""


@plugin_rule(
    "advertised-options",
    "A preference has the size asked for, from the candidates, with those it must include; pre-start can be repeated",
    f"{_NOT_ADMITTED}, gets other devices than the plugin meant, or cannot start its container",
    Stage.ALLOCATIONS,
)
async def advertised_options(harness: Harness) -> None:
    if not (resources := [each for each in await _usable(harness) if any(each.options)]):
        raise Skip("the plugin advertises neither preferred allocation nor pre-start")
    for each in resources:
        candidates = each.healthy_ids()[-_MOST_CANDIDATES:]
        candidates = candidates[len(candidates) > 2 :]
        questions: list[tuple[list[str], int]] = [([], 1), (candidates[-1:], min(2, len(candidates)))]
        for chosen, count in questions if each.options.preference and candidates else ():
            preferred = await each.prefer(candidates, chosen, count)
            if len(set(preferred)) != count or not set(chosen) <= set(preferred) <= set(candidates):
                raise Broken(f"asked for {count} of {candidates} including {chosen}, {each.name} prefers {preferred}")
        if each.options.pre_start and each.healthy_ids():
            ids, _ = await _one_device(harness, each)
            await each.pre_start(ids)
            await each.pre_start(ids)
