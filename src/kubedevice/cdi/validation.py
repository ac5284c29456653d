"""What makes a spec valid, and which version it needs."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from kubedevice.cdi.spec import NO_EDITS, CdiError, ContainerEdits, Device, Spec

VERSIONS = ("0.3.0", "0.4.0", "0.5.0", "0.6.0", "0.7.0", "0.8.0", "1.0.0", "1.1.0")
HOOK_NAMES = ("prestart", "createRuntime", "createContainer", "startContainer", "poststart", "poststop")

_WORD = r"[A-Za-z](?:[A-Za-z0-9_.-]*[A-Za-z0-9])?"
_KIND = re.compile(f"{_WORD}/{_WORD}")
_NAME = re.compile(r"[A-Za-z0-9](?:[A-Za-z0-9_.:-]*[A-Za-z0-9])?")
_UINT32 = range(2**32)


def is_device_id(text: str) -> bool:
    """Whether `text` has the form `vendor/class=name`."""
    kind, _, name = text.partition("=")
    return bool(_KIND.fullmatch(kind) and _NAME.fullmatch(name))


def make_spec(kind: str, devices: Sequence[Device], shared: ContainerEdits = NO_EDITS) -> Spec:
    """A spec that claims the lowest version possible, since a runtime discards one newer than itself."""
    spec = Spec(VERSIONS[0], kind, tuple(devices), shared)
    return msgspec.structs.replace(spec, cdi_version=lowest_version(spec))


def lowest_version(spec: Spec) -> str:
    edits = _all_edits(spec)
    rdts = [each.intel_rdt for each in edits if each.intel_rdt]
    if any(each.net_devices for each in edits) or any(rdt.schemata or rdt.enable_monitoring for rdt in rdts):
        return "1.1.0"
    if rdts or any(each.additional_gids for each in edits):
        return "0.7.0"
    if spec.annotations or any(device.annotations for device in spec.devices) or "." in spec.kind.partition("/")[2]:
        return "0.6.0"
    if any(device.name[:1].isdigit() for device in spec.devices):
        return "0.5.0"
    if any(node.host_path for each in edits for node in each.device_nodes):
        return "0.5.0"
    if any(mount.type for each in edits for mount in each.mounts):
        return "0.4.0"
    return "0.3.0"


def validate(spec: Spec) -> None:
    """Raises CdiError with every reason for which a runtime would discard the spec."""
    if problems := list(_spec_problems(spec)):
        raise CdiError("; ".join(problems))


def _all_edits(spec: Spec) -> list[ContainerEdits]:
    return [spec.container_edits, *(device.container_edits for device in spec.devices)]


def _spec_problems(spec: Spec) -> Iterator[str]:
    if spec.cdi_version not in VERSIONS:
        yield f"cdiVersion {spec.cdi_version!r} is not one of {', '.join(VERSIONS)}"
    elif VERSIONS.index(spec.cdi_version) < VERSIONS.index(needed := lowest_version(spec)):
        yield f"cdiVersion is {spec.cdi_version}, but the content needs {needed}"
    rdts = [each.intel_rdt for each in _all_edits(spec) if each.intel_rdt]
    if spec.cdi_version == "1.1.0" and any(rdt.enable_cmt or rdt.enable_mbm for rdt in rdts):
        yield "cdiVersion 1.1.0 has enableMonitoring in place of enableCMT and enableMBM"
    if not _KIND.fullmatch(spec.kind):
        yield f"the kind {spec.kind!r} is not of the form vendor/class"
    if not spec.devices:
        yield "there are no devices"
    for name in _repeated(device.name for device in spec.devices):
        yield f"the device {name!r} is defined twice"
    yield from edit_problems(spec.container_edits)
    for device in spec.devices:
        if not _NAME.fullmatch(device.name):
            yield f"the device name {device.name!r} must be alphanumeric, with only _ . : - inside"
        if device.container_edits == NO_EDITS:
            yield f"the device {device.name!r} has no edits"
        yield from (f"device {device.name!r}: {problem}" for problem in edit_problems(device.container_edits))


def edit_problems(edits: ContainerEdits) -> Iterator[str]:
    for entry in (*edits.env, *(entry for hook in edits.hooks for entry in hook.env)):
        if entry.find("=") < 1:
            yield f"the variable {entry!r} is not of the form NAME=value"
    for node in edits.device_nodes:
        if not node.path:
            yield "a device node has no path"
        if node.type not in ("", "b", "c", "u", "p"):
            yield f"the device node {node.path} has the type {node.type!r}, not one of b, c, u, p"
        if node.permissions != "none" and set(node.permissions) - set("rwm"):
            yield f"the device node {node.path} has the permissions {node.permissions!r}, not letters of rwm"
        if any(number is not None and number not in _UINT32 for number in (node.uid, node.gid, node.file_mode)):
            yield f"the device node {node.path} has a uid, gid or mode that is negative or too large"
    for mount in edits.mounts:
        if not mount.host_path or not mount.container_path:
            yield "a mount needs both a host path and a container path"
    for hook in edits.hooks:
        if hook.hook_name not in HOOK_NAMES:
            yield f"the hook {hook.hook_name!r} is not one of {', '.join(HOOK_NAMES)}"
        if not hook.path:
            yield f"the hook {hook.hook_name} has no path"
    for gid in edits.additional_gids:
        if gid not in _UINT32:
            yield f"the group {gid} is negative or too large"
    if edits.intel_rdt and (edits.intel_rdt.clos_id in (".", "..") or set(edits.intel_rdt.clos_id) & set("/\n")):
        yield f"the closID {edits.intel_rdt.clos_id!r} is not a file name"
    host_names = [each.host_interface_name for each in edits.net_devices]
    names = [each.name for each in edits.net_devices]
    if not all(host_names + names):
        yield "a network device needs both its name on the host and its name in the container"
    for name in sorted({*_repeated(host_names), *_repeated(names)}):
        yield f"the network interface {name!r} is named twice"


def _repeated(names: Iterable[str]) -> list[str]:
    return [name for name, count in Counter(names).items() if count > 1]
