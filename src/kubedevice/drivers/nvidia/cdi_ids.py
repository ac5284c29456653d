"""Which id in NVIDIA's CDI specs is a device's. A spec is a snapshot, and an old one can name another pod's GPU."""

import re
from collections.abc import Mapping

from kubedevice.driver.errors import DriverError
from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.nvidia.naming import name_of
from kubedevice.drivers.nvidia.specs import KINDS, Entry, Specs

_GPU_NODE = re.compile(r"/dev/nvidia[0-9]+")
_CAPABILITY_NODE = "/dev/nvidia-caps/nvidia-cap"
_LIBRARY = re.compile(r".*/lib(?:cuda|nvidia-ml)\.so\.([0-9]+\.[0-9.]+)")


def cdi_id(part: Part, specs: Specs, mig_minors: Mapping[str, str]) -> str:
    """`mig_minors` is the kernel's table of MIG capabilities, or empty. Raises DriverError."""
    problems = []
    for kind in KINDS:
        entries = {each: found for each, found in specs.entries.items() if each.startswith(f"{kind}=")}
        if not entries:
            continue
        device_id = next((each for each in _candidates(part, kind, entries) if each in entries), None)
        if device_id is None:
            problems.append(_stale(next(iter(entries.values()))[0], f"it has no device for {part.uuid}"))
        elif len(found := entries[device_id]) > 1:
            problems.append(f"{device_id} is in both {found[0].path} and {found[1].path}. Remove one of them")
        elif mismatch := _other_hardware(part, found[0], mig_minors) or _other_driver(part, found[0]):
            problems.append(_stale(found[0], f"{device_id} {mismatch}"))
        else:
            return device_id
    if not problems:
        searched = " or ".join(map(str, specs.directories))
        problems.append(f"there is no NVIDIA CDI spec in {searched}. {_advice(specs.directories[-1] / 'nvidia.yaml')}")
    raise DriverError(f"cannot give out {name_of(part)}: {'; '.join([problems[0], *specs.problems])}")


def _candidates(part: Part, kind: str, entries: Mapping[str, object]) -> list[str]:
    """Where a spec has UUIDs but not this one, the index was another device's."""
    if any(each.startswith((f"{kind}=GPU-", f"{kind}=MIG-")) for each in entries):
        return [f"{kind}={part.uuid}"]
    prefix, index = ("mig", f"{part.gpu.index}:{part.mig.index}") if part.mig else ("gpu", str(part.gpu.index))
    return [f"{kind}={index}", f"{kind}={prefix}{index}"]


def _other_hardware(part: Part, entry: Entry, mig_minors: Mapping[str, str]) -> str:
    paths = [node.path for node in entry.edits.device_nodes]
    given, own = set(filter(_GPU_NODE.fullmatch, paths)), {f"/dev/nvidia{part.gpu.minor}"}
    if mig := part.mig:
        instance = f"gpu{part.gpu.minor}/gi{mig.gpu_instance}"
        capabilities = (f"{instance}/access", f"{instance}/ci{mig.compute_instance}/access")
        if all(each in mig_minors for each in capabilities):
            given |= {each for each in paths if each.startswith(_CAPABILITY_NODE)}
            own |= {_CAPABILITY_NODE + mig_minors[each] for each in capabilities}
    return f"gives {', '.join(sorted(given))} rather than {', '.join(sorted(own))}" if given and given != own else ""


def _other_driver(part: Part, entry: Entry) -> str:
    running = part.gpu.driver_version
    mounts = (*entry.shared.mounts, *entry.edits.mounts)
    versions = {match[1] for each in mounts if (match := _LIBRARY.fullmatch(each.host_path))}
    if versions and running not in versions:
        return f"has the libraries of driver {min(versions)}, but the node runs {running}"
    return ""


def _stale(entry: Entry, reason: str) -> str:
    return f"{entry.path} is out of date: {reason}. {_advice(entry.path)}"


def _advice(path: object) -> str:
    return f"On the node, run `nvidia-ctk cdi generate --output={path}`"
