"""From a driver's `Edits` to checked values, and from those to a CDI spec and the kubelet's answer."""

import json
import os
from collections.abc import Mapping
from typing import Any, TypeVar

from kubedevice.cdi import spec as cdi
from kubedevice.cdi.validation import edit_problems, is_device_id, make_spec
from kubedevice.model import meta
from kubedevice.model.claims import DeviceStatus, NetworkData
from kubedevice.sdk.api.edits import Condition, DeviceNode, Edits, Hook, Mount, Status
from kubedevice.sdk.api.validation import absolute_path, entries, expect, items, list_of, text, texts
from kubedevice.sdk.state.prepared import PreparedClaim, PrepareResult, safe_token
from kubedevice.wire.values import ResponseDevice

E = TypeVar("E", DeviceNode, Mount)

# A device's first CDI ID must be its own, or the kubelet reports health under a repeated ID and the pod's status is
# refused. CDI has no device without edits, so one that only refers to other vendors' devices gets this.
_PLACEHOLDER = cdi.ContainerEdits(env=("KUBEDEVICE=1",))


def prepare_result(edits: Edits) -> PrepareResult:
    """Checks and converts what `prepare` returned. Raises ValueError, naming the field at fault."""
    converted = cdi.ContainerEdits(
        env=_variables(edits.env, "env"),
        device_nodes=tuple(map(_device_node, _full_entries(edits.device_nodes, DeviceNode, "device_nodes"))),
        mounts=tuple(map(_mount, _full_entries(edits.mounts, Mount, "mounts"))),
        hooks=tuple(map(_hook, list_of(edits.hooks, Hook, "hooks"))),
        additional_gids=tuple(map(int, list_of(edits.groups, int, "groups"))),
        net_devices=_network_devices(edits.network_devices),
    )
    if problems := list(edit_problems(converted)):
        raise ValueError("; ".join(problems))
    foreign_ids = texts(edits.cdi_devices, "cdi_devices")
    for each in foreign_ids:
        if not is_device_id(each):
            raise ValueError(f"cdi_devices: {each!r} is not of the form vendor/class=name")
    return PrepareResult(converted, foreign_ids, device_status(edits.status))


def cdi_file_prefix(driver: str) -> str:
    """How the names of a driver's CDI files begin."""
    return f"{_cdi_kind(driver).replace('/', '-')}_"


def cdi_file_name(driver: str, uid: str) -> str:
    """The name of a claim's CDI file."""
    return f"{cdi_file_prefix(driver)}{safe_token(uid)}.json"


def cdi_spec(driver: str, prepared: PreparedClaim) -> cdi.Spec | None:
    """The claim's CDI spec, or None if its containers get nothing."""
    devices = [cdi.Device(each.grant.id, edits) for each in prepared.devices if (edits := _own_edits(each.result))]
    return make_spec(_cdi_kind(driver), devices) if devices else None


def prepared_devices(driver: str, prepared: PreparedClaim) -> tuple[ResponseDevice, ...]:
    """The claim's devices with their CDI ids, as the kubelet is told of them."""
    return tuple(
        ResponseDevice(
            pool=each.grant.published_pool or each.grant.pool,
            device=each.grant.device.name,
            requests=(each.grant.request.partition("/")[0],),
            cdi_ids=(f"{_cdi_kind(driver)}={each.grant.id}", *each.result.foreign_ids)
            if _own_edits(each.result)
            else (),
            share_id=each.grant.share_id or "",
        )
        for each in prepared.devices
    )


def _cdi_kind(driver: str) -> str:
    """The prefix is customary, and lets a driver's name begin with a digit, which a vendor's may not."""
    return f"k8s.{driver}/claim"


def _own_edits(result: PrepareResult) -> cdi.ContainerEdits | None:
    if result.edits != cdi.NO_EDITS:
        return result.edits
    return _PLACEHOLDER if result.foreign_ids else None


def as_json(value: object, what: str) -> Any:
    """The value as it will be after being saved and read back, so that a restart changes nothing."""
    try:
        return json.loads(json.dumps(value, allow_nan=False, ensure_ascii=False).encode())
    except (TypeError, ValueError) as error:
        raise ValueError(f"{what} must be a JSON value: {error}") from None


def _variables(env: object, what: str) -> tuple[str, ...]:
    variables = entries(env, what)
    for name, _ in variables:
        if not name or "=" in name:
            raise ValueError(f"{what}: {name!r} cannot be the name of a variable")
    return tuple(f"{name}={text(value, f'{what}[{name!r}]')}" for name, value in variables)


def _full_entries(given: object, kind: type[E], what: str) -> list[E]:
    if isinstance(given, Mapping):
        return [
            kind(absolute_path(path, f"a key of {what}"), host_path=absolute_path(host_path, f"{what}[{path!r}]"))
            for path, host_path in given.items()
        ]
    return [
        kind(absolute_path(each, f"{what}[{index}]"))
        if isinstance(each, str | os.PathLike)
        else expect(each, kind, f"{what}[{index}]")
        for index, each in enumerate(items(given, what))
    ]


def _number(value: object, what: str) -> int | None:
    return None if value is None else int(expect(value, int, what))


def _device_node(node: DeviceNode) -> cdi.DeviceNode:
    path = absolute_path(node.path, "DeviceNode.path")
    host_path = absolute_path(node.host_path or path, "DeviceNode.host_path")
    return cdi.DeviceNode(
        path=path,
        host_path="" if host_path == path else host_path,
        type=text(node.type, "DeviceNode.type"),
        major=_number(node.major, "DeviceNode.major") or 0,
        minor=_number(node.minor, "DeviceNode.minor") or 0,
        file_mode=_number(node.mode, "DeviceNode.mode"),
        permissions=text(node.permissions, "DeviceNode.permissions"),
        uid=_number(node.uid, "DeviceNode.uid"),
        gid=_number(node.gid, "DeviceNode.gid"),
    )


def _mount(mount: Mount) -> cdi.Mount:
    path = absolute_path(mount.path, "Mount.path")
    kind = text(mount.type, "Mount.type")
    options = texts(mount.options, "Mount.options")
    if kind in ("", "bind"):
        source = absolute_path(mount.host_path or path, "Mount.host_path")
        options = options if {"bind", "rbind"} & set(options) else ("rbind", *options)
    else:
        source = absolute_path(mount.host_path, "Mount.host_path") if mount.host_path else kind
    return cdi.Mount(source, path, (*options, "ro") if mount.read_only else options, kind)


def _hook(hook: Hook) -> cdi.Hook:
    return cdi.Hook(
        hook_name=text(hook.name, "Hook.name"),
        path=absolute_path(hook.path, "Hook.path"),
        args=texts(hook.args, "Hook.args"),
        env=_variables(hook.env, "Hook.env"),
        timeout=_number(hook.timeout, "Hook.timeout"),
    )


def _network_devices(given: object) -> tuple[cdi.NetDevice, ...]:
    what = "network_devices"
    pairs = entries(given, what) if isinstance(given, Mapping) else [(name, name) for name in texts(given, what)]
    return tuple(cdi.NetDevice(text(host_name, f"{what}[{name!r}]"), name) for name, host_name in pairs)


def device_status(status: Status | None) -> DeviceStatus | None:
    """Checks and converts a driver's `Status`. Raises ValueError."""
    if status is None:
        return None
    expect(status, Status, "status")
    network = NetworkData(
        interface_name=text(status.interface, "Status.interface"),
        ips=texts(status.ips, "Status.ips"),
        hardware_address=text(status.hardware_address, "Status.hardware_address"),
    )
    data = None if status.data is None else as_json(dict(entries(status.data, "Status.data")), "Status.data")
    conditions = tuple(map(_condition, list_of(status.conditions, Condition, "Status.conditions")))
    return DeviceStatus(conditions=conditions, data=data, network_data=None if network == NetworkData() else network)


def _condition(condition: Condition) -> meta.Condition:
    return meta.Condition(
        type=text(condition.type, "Condition.type"),
        status="Unknown" if condition.status is None else str(expect(condition.status, bool, "Condition.status")),
        reason=text(condition.reason, "Condition.reason"),
        message=text(condition.message, "Condition.message"),
    )
