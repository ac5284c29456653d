"""Which id in NVIDIA's CDI specs is a device's. A spec is a snapshot, and an old one can name another pod's GPU."""

import re
from collections.abc import Set

from kubedevice.drivers.nvidia.capabilities import CAPABILITY_NODE, Capabilities
from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.nvidia.naming import name_of
from kubedevice.drivers.nvidia.specs import Entry, Specs, StaleSpec, other_driver

_GPU_NODE = re.compile(r"/dev/nvidia([0-9]+)")
_WSL_NODE = "/dev/dxg"
_UUID = re.compile(r"(GPU|MIG)-.*|[0-9a-f]{8}(-[0-9a-f]+){4}")  # Orin's have no prefix


def cdi_id(part: Part, kind: str, specs: Specs, other_minors: Set[int | None], capabilities: Capabilities) -> str:
    """In the specs of one kind, which must exist. Raises UnusableSpec."""
    names = specs.names(kind)
    name = next((each for each in _candidates(part, names, is_alone=not other_minors) if each in names), None)
    if name is None:
        raise StaleSpec(specs.entry(kind, names[0]), f"it has no device for {part.uuid or name_of(part)}")
    entry = specs.entry(kind, name)
    if mismatch := _other_hardware(part, entry, other_minors, capabilities) or other_driver(entry, part.gpu):
        raise StaleSpec(entry, f"{kind}={name} {mismatch}")
    return f"{kind}={name}"


def _candidates(part: Part, names: list[str], is_alone: bool) -> list[str]:
    if part.uuid and any(map(_UUID.fullmatch, names)):
        return [part.uuid]  # if it is not among them, its index was another device's
    if names == ["all"]:  # as on WSL
        return names if is_alone and not part.mig else []
    prefix, index = ("mig", f"{part.gpu.index}:{part.mig.index}") if part.mig else ("gpu", str(part.gpu.index))
    return [index, prefix + index]


def _other_hardware(part: Part, entry: Entry, other_minors: Set[int | None], capabilities: Capabilities) -> str:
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
