"""From prepared grants to the answer to Allocate."""

from collections.abc import Iterator

from kubedevice.cdi.spec import ContainerEdits
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.api.settings import Settings
from kubedevice.sdk.state.prepared import PreparedClaim, prepared_devices
from kubedevice.wire.device_plugin import Allocated, MountSpec, NodeSpec, can_carry_cdi

_PLAIN_MOUNT_OPTIONS = {"bind", "rbind", "ro", "rw"}


def _beyond_plain(edits: ContainerEdits) -> Iterator[str]:
    if edits.hooks:
        yield "hooks"
    if edits.additional_gids:
        yield "groups"
    if edits.net_devices:
        yield "network devices"
    if any(each.type not in ("", "bind") or set(each.options) - _PLAIN_MOUNT_OPTIONS for each in edits.mounts):
        yield "mount types or options"
    if any(each.type or (each.file_mode, each.uid, each.gid) != (None, None, None) for each in edits.device_nodes):
        yield "a device node's type, mode or owner"


def _cdi_only_parts(holding: PreparedClaim) -> list[str]:
    return sorted({part for each in holding.held for part in _beyond_plain(each.outcome.edits)})


def _forbids_cdi(settings: Settings) -> bool:
    return settings.plugin_response == "plain" or not can_carry_cdi(settings.plugin_version)


def uses_cdi(settings: Settings, holding: PreparedClaim) -> bool:
    return not _forbids_cdi(settings) and (settings.plugin_response == "cdi" or bool(_cdi_only_parts(holding)))


def response_for(settings: Settings, driver: str, holding: PreparedClaim) -> Allocated:
    """Raises DriverError rather than leave out an edit."""
    if uses_cdi(settings, holding):
        ids = (each for device in prepared_devices(driver, holding) for each in device.cdi_ids)
        return Allocated(cdi_ids=tuple(dict.fromkeys(ids)))
    foreign = tuple(dict.fromkeys(each for held in holding.held for each in held.outcome.foreign_ids))
    if lost := _cdi_only_parts(holding) + ["cdi_devices"] * bool(foreign and _forbids_cdi(settings)):
        raise DriverError(f"a response without CDI cannot carry {', '.join(lost)}")
    edits = [each.outcome.edits for each in holding.held]
    # Where two devices set one variable or path the later wins, as in CDI.
    nodes = {node.path: node for each in edits for node in each.device_nodes}
    mounts = {mount.container_path: mount for each in edits for mount in each.mounts}
    return Allocated(
        env=dict(variable.split("=", 1) for each in edits for variable in each.env),
        mounts=tuple(MountSpec(path, each.host_path, "ro" in each.options) for path, each in mounts.items()),
        nodes=tuple(NodeSpec(path, each.host_path or path, each.permissions or "rwm") for path, each in nodes.items()),
        cdi_ids=foreign,
    )
