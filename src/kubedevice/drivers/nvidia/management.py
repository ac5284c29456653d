"""One device's edits, made from the GPU Operator's management spec, which itself gives every GPU."""

from collections.abc import Sequence

from kubedevice.cdi import spec as cdi
from kubedevice.drivers.nvidia.capabilities import CAPABILITY_NODE, Capabilities
from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.nvidia.specs import Entry, StaleSpec, UnusableSpec, other_driver
from kubedevice.sdk.api.edits import DeviceNode, Edits, Hook, Mount

_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
_GPU_MAJOR = 195


def edits_from_management(part: Part, entry: Entry, capabilities: Capabilities) -> Edits:
    """The spec's libraries, hooks and control nodes, with the device's own nodes. Raises UnusableSpec."""
    if mismatch := other_driver(entry, part.gpu):
        raise StaleSpec(entry, f"it {mismatch}")
    listed = {node.path: node for node in (*entry.shared.device_nodes, *entry.edits.device_nodes)}
    if _CONTROL_NODES[0] not in listed:
        raise StaleSpec(entry, f"it lacks {_CONTROL_NODES[0]}")
    nodes = [_device_node(listed[path]) for path in _CONTROL_NODES if path in listed]
    for path, (major, minor) in _own_nodes(part, entry, capabilities).items():
        # Nodes of MIG devices that were made after the spec may not be on the host; the runtime makes them by number.
        by_number = DeviceNode(path, type="c", major=major, minor=minor, mode=0o666)
        nodes.append(_device_node(listed[path]) if path in listed else by_number)
    return Edits(
        env=_variables(entry.shared.env),
        device_nodes=nodes,
        mounts=[
            Mount(each.container_path, host_path=each.host_path, type=each.type, options=each.options)
            for each in entry.shared.mounts
        ],
        hooks=list(map(_hook, entry.shared.hooks)),
        groups=(*entry.shared.additional_gids, *entry.edits.additional_gids),
    )


def _own_nodes(part: Part, entry: Entry, capabilities: Capabilities) -> dict[str, tuple[int, int]]:
    """With their major and minor numbers."""
    if part.gpu.minor is None:
        raise UnusableSpec(f"{entry.path} gives every GPU, and NVML does not say which device node is this one's")
    nodes = {f"/dev/nvidia{part.gpu.minor}": (_GPU_MAJOR, part.gpu.minor)}
    if part.mig:
        if capabilities.major is None or not (minors := capabilities.minors_of(part)):
            raise UnusableSpec("its capabilities are not in /proc/devices and /proc/driver/nvidia-caps/mig-minors")
        nodes |= {f"{CAPABILITY_NODE}{minor}": (capabilities.major, minor) for minor in minors}
    return nodes


def _device_node(node: cdi.DeviceNode) -> DeviceNode:
    return DeviceNode(
        node.path,
        host_path=node.host_path or None,
        permissions=node.permissions,
        mode=node.file_mode,
        uid=node.uid,
        gid=node.gid,
        type="c" if node.type else "",
        major=node.major,
        minor=node.minor,
    )


def _hook(hook: cdi.Hook) -> Hook:
    name = hook.hook_name  # checked when the spec was read
    return Hook(name, path=hook.path, args=hook.args, env=_variables(hook.env), timeout=hook.timeout)  # type: ignore[arg-type]


def _variables(entries: Sequence[str]) -> dict[str, str]:
    return dict(each.split("=", 1) for each in entries)
