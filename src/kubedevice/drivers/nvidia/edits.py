"""Finds what a container gets for a device in the node's NVIDIA CDI specs, or says how to mend them.

A spec is a snapshot, and an old one can name another pod's GPU. So each is held against the hardware before use.
"""

import os
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence, Set
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from msgspec import Struct

from kubedevice.cdi import spec as cdi
from kubedevice.cdi.files import SUFFIXES, read_spec
from kubedevice.cdi.spec import CdiError, ContainerEdits, Spec
from kubedevice.drivers.nvidia.devices import DRIVER, Gpu, Part, name_of
from kubedevice.drivers.sysfs import read_value
from kubedevice.sdk.api.edits import DeviceNode, Edits, Hook, Mount
from kubedevice.sdk.api.errors import DriverError
from kubedevice.sdk.state.cdi_edits import cdi_file_prefix

CAPABILITY_NODE = "/dev/nvidia-caps/nvidia-cap"
"""Followed by the minor number."""


class MigCapabilities(Struct, frozen=True):
    """The device nodes through which NVIDIA's kernel module grants MIG devices."""

    major: int | None = None
    minors: Mapping[str, str] = {}

    def minors_of(self, part: Part) -> list[int]:
        """Of a MIG device's GPU instance and compute instance. Empty for a whole GPU, or if they are not known."""
        if not (mig := part.mig):
            return []
        instance = f"gpu{part.gpu.minor}/gi{mig.gpu_instance}"
        names = (f"{instance}/access", f"{instance}/ci{mig.compute_instance}/access")
        return [int(self.minors[each]) for each in names] if all(each in self.minors for each in names) else []


def read_capabilities(proc: Path) -> MigCapabilities:
    """Reads the numbers of those device nodes from /proc."""
    major = re.search(r"^ *([0-9]+) nvidia-caps$", read_value(proc / "devices"), re.MULTILINE)
    table = read_value(proc / "driver/nvidia-caps/mig-minors").split()
    return MigCapabilities(int(major[1]) if major else None, dict(zip(table[::2], table[1::2], strict=False)))


KINDS = ("nvidia.com/gpu", "k8s.device-plugin.nvidia.com/gpu")
"""The container toolkit's, and the one that NVIDIA's device plugin leaves."""
MANAGEMENT_KIND = "management.nvidia.com/gpu"
"""The GPU Operator's, for its own pods. Its one device, `all`, has every GPU."""
OPERATOR_DRIVER_ROOT = "/run/nvidia/driver"
_OUR_CLAIMS = cdi_file_prefix(DRIVER)
# Tegra's and WSL's libcuda.so.1.1 is named for no driver version.
_LIBRARY = re.compile(r".*/lib(?:cuda|nvidia-ml)\.so\.([0-9]{3,}\.[0-9.]+)")


class SpecDevice(Struct, frozen=True):
    """A device in a CDI spec: its own edits, and those that all the spec's devices share."""

    path: Path
    edits: ContainerEdits
    shared: ContainerEdits


class UnusableSpec(Exception):
    """A spec cannot give one device."""


class StaleSpec(UnusableSpec):
    """A spec is out of date, so writing it anew would help."""

    def __init__(self, entry: SpecDevice, reason: str) -> None:
        super().__init__(f"{entry.path} is out of date: {reason}")
        self.entry = entry


class Specs(Struct, frozen=True):
    """The node's NVIDIA CDI specs, as a runtime would find them."""

    directories: Sequence[Path]
    entries: dict[str, list[SpecDevice]]
    """By CDI id. A runtime refuses an id that has several."""
    problems: list[str]

    def names(self, kind: str) -> list[str]:
        return [each.removeprefix(f"{kind}=") for each in self.entries if each.startswith(f"{kind}=")]

    def entry(self, kind: str, name: str) -> SpecDevice:
        """Raises UnusableSpec."""
        first, *others = self.entries[f"{kind}={name}"]
        if others:
            raise UnusableSpec(f"{kind}={name} is in both {first.path} and {others[0].path}. Remove one of them")
        return first


def _other_driver(entry: SpecDevice, gpu: Gpu) -> str:
    """How the entry's libraries differ from the running driver, if both are known and they do."""
    mounts = (*entry.shared.mounts, *entry.edits.mounts)
    versions = {match[1] for each in mounts if (match := _LIBRARY.fullmatch(each.host_path))}
    if versions and gpu.driver_version and gpu.driver_version not in versions:
        return f"has the libraries of driver {min(versions)}, but the node runs {gpu.driver_version}"
    return ""


def read_specs(directories: Sequence[Path]) -> Specs:
    """Reads the specs. One in a later directory replaces those in earlier ones."""
    specs = Specs(directories, {}, [])
    for directory in directories:
        found = defaultdict(list)
        for path in _spec_files(directory):
            try:
                status = path.stat()
                spec = _read(path, (status.st_ino, status.st_ctime_ns, status.st_size))
            except (CdiError, OSError) as error:
                if isinstance(error, CdiError) or "nvidia" in path.name:
                    specs.problems.append(f"{path} cannot be used: {error}")
                continue
            if spec and spec.kind in (*KINDS, MANAGEMENT_KIND):
                for device in spec.devices:
                    found[spec.id_of(device)].append(SpecDevice(path, device.container_edits, spec.container_edits))
        specs.entries.update(found)
    return specs


def _spec_files(directory: Path) -> list[Path]:
    with suppress(OSError):
        paths = (directory / name for name in os.listdir(directory) if not name.startswith(_OUR_CLAIMS))
        return sorted(path for path in paths if path.suffix in SUFFIXES)
    return []


@lru_cache(maxsize=1024)
def _read(path: Path, _stamp: tuple[int, int, int]) -> Spec | None:
    """Most files are those of other drivers' claims, and not worth parsing."""
    return read_spec(path) if KINDS[0].encode() in path.read_bytes() else None


_GPU_NODE = re.compile(r"/dev/nvidia([0-9]+)")
_WSL_NODE = "/dev/dxg"
_UUID = re.compile(r"(GPU|MIG)-.*|[0-9a-f]{8}(-[0-9a-f]+){4}")  # Orin's have no prefix


def cdi_id(part: Part, kind: str, specs: Specs, other_minors: Set[int | None], capabilities: MigCapabilities) -> str:
    """Finds the device's id in the specs of one kind, which must exist. Raises UnusableSpec."""
    names = specs.names(kind)
    name = next((each for each in _candidates(part, names, is_alone=not other_minors) if each in names), None)
    if name is None:
        raise StaleSpec(specs.entry(kind, names[0]), f"it has no device for {part.uuid or name_of(part)}")
    entry = specs.entry(kind, name)
    if mismatch := _other_hardware(part, entry, other_minors, capabilities) or _other_driver(entry, part.gpu):
        raise StaleSpec(entry, f"{kind}={name} {mismatch}")
    return f"{kind}={name}"


def _candidates(part: Part, names: list[str], is_alone: bool) -> list[str]:
    if part.uuid and any(map(_UUID.fullmatch, names)):
        return [part.uuid]  # if it is not among them, its index was another device's
    if names == ["all"]:  # as on WSL
        return names if is_alone and not part.mig else []
    prefix, index = ("mig", f"{part.gpu.index}:{part.mig.index}") if part.mig else ("gpu", str(part.gpu.index))
    return [index, prefix + index]


def _other_hardware(part: Part, entry: SpecDevice, other_minors: Set[int | None], capabilities: MigCapabilities) -> str:
    paths = {node.path for node in (*entry.shared.device_nodes, *entry.edits.device_nodes)}
    if _WSL_NODE in paths and other_minors:
        return f"gives {_WSL_NODE}, and so every GPU"
    minors = {int(match[1]) for match in map(_GPU_NODE.fullmatch, paths) if match}
    own = set() if part.gpu.minor is None else {part.gpu.minor}
    if minors and not own <= minors:
        return f"gives {_nodes(minors)} rather than {_nodes(own)}"
    # Tegra's display engine has a node of this form too, so a further one is harmless if no other GPU can own it.
    if foreign := minors - own if None in other_minors else (minors - own) & other_minors:
        return f"gives {_nodes(foreign)}, which may be another GPU"
    given = {each for each in paths if each.startswith(CAPABILITY_NODE)}
    wanted = {f"{CAPABILITY_NODE}{each}" for each in capabilities.minors_of(part)}
    if wanted and (minors or given) and given != wanted:
        return f"gives {', '.join(sorted(given)) or 'no capability'} rather than {', '.join(sorted(wanted))}"
    return ""


def _nodes(minors: Set[int]) -> str:
    return ", ".join(f"/dev/nvidia{each}" for each in sorted(minors))


_CONTROL_NODES = ("/dev/nvidiactl", "/dev/nvidia-uvm", "/dev/nvidia-uvm-tools", "/dev/nvidia-modeset")
_GPU_MAJOR = 195


def _edits_from_management(part: Part, entry: SpecDevice, capabilities: MigCapabilities) -> Edits:
    """Makes one device's edits from the GPU Operator's management spec, which itself gives every GPU.

    They are the spec's libraries, hooks and control nodes, with the device's own nodes. Raises UnusableSpec.
    """
    if mismatch := _other_driver(entry, part.gpu):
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


def _own_nodes(part: Part, entry: SpecDevice, capabilities: MigCapabilities) -> dict[str, tuple[int, int]]:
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


# CUDA images set this to "all", on which NVIDIA's runtime would add the node's other GPUs.
_NO_OTHERS = {"NVIDIA_VISIBLE_DEVICES": "void"}
_ON_OPERATOR_NODES = (
    "With the GPU Operator, set cdi.enabled in its ClusterPolicy, and wait for its toolkit pod, "
    "which writes a spec at each boot"
)


def edits_for(part: Part, specs: Specs, other_minors: Set[int | None], capabilities: MigCapabilities) -> Edits:
    """Returns the edits from the first spec that fits the device. Raises DriverError, with advice."""
    problems = []
    for kind in filter(specs.names, KINDS):
        try:
            edits = Edits(cdi_devices=[cdi_id(part, kind, specs, other_minors, capabilities)], env=_NO_OTHERS)
        except UnusableSpec as error:
            problems.append(_with_advice(error, kind, specs))
            continue
        # Where the spec cannot single the GPU out, CUDA at least uses the one that was allocated.
        if specs.names(kind) == ["all"] and part.uuid and part.uuid.startswith("GPU-"):
            return replace(edits, env=_NO_OTHERS | {"CUDA_VISIBLE_DEVICES": part.uuid})
        return edits
    if "all" in specs.names(MANAGEMENT_KIND):
        try:
            edits = _edits_from_management(part, specs.entry(MANAGEMENT_KIND, "all"), capabilities)
            return replace(edits, env={**edits.env, **_NO_OTHERS})
        except UnusableSpec as error:
            problems.insert(0, _with_advice(error, MANAGEMENT_KIND, specs))
    if not problems:
        searched = " or ".join(map(str, specs.directories))
        problems.append(
            f"there is no NVIDIA CDI spec in {searched}. {_ON_OPERATOR_NODES}. "
            f"Otherwise run {_generate(specs.directories[0] / 'nvidia.yaml')} on the node"
        )
    raise DriverError(f"cannot give out {name_of(part)}: {'; '.join([problems[0], *specs.problems])}")


def _with_advice(error: UnusableSpec, kind: str, specs: Specs) -> str:
    if not isinstance(error, StaleSpec):
        return str(error)
    if kind == MANAGEMENT_KIND:
        return f"{error}. Delete this node's nvidia-container-toolkit-daemonset pod, whose successor writes it anew"
    if any(f"{OPERATOR_DRIVER_ROOT}/" in each.host_path for each in error.entry.shared.mounts):
        return f"{error}. Remove it. {_ON_OPERATOR_NODES}"
    advice = f"{error}. On the node, run {_generate(error.entry.path)}"
    # The first directory, /etc/cdi, outlasts a boot.
    if error.entry.path.parent != (persistent := specs.directories[0]):
        advice += f". Unless nvidia-cdi-refresh.service writes that file at each boot, then move it to {persistent}"
    return advice


def _generate(path: Path) -> str:
    return f"`nvidia-ctk cdi generate --output={path}`"
