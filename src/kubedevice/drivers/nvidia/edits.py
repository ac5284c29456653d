"""What a container gets for a device: the first of the node's CDI specs that fits it, or advice."""

from collections.abc import Set
from dataclasses import replace
from pathlib import Path

from kubedevice.drivers.nvidia.capabilities import Capabilities
from kubedevice.drivers.nvidia.cdi_ids import cdi_id
from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.nvidia.management import edits_from_management
from kubedevice.drivers.nvidia.naming import name_of
from kubedevice.drivers.nvidia.specs import KINDS, MANAGEMENT_KIND, OPERATOR_DRIVER_ROOT, Specs, StaleSpec, UnusableSpec
from kubedevice.sdk.api.edits import Edits
from kubedevice.sdk.api.errors import DriverError

# CUDA images set this to "all", on which NVIDIA's runtime would add the node's other GPUs.
_NO_OTHERS = {"NVIDIA_VISIBLE_DEVICES": "void"}
_ON_OPERATOR_NODES = (
    "With the GPU Operator, set cdi.enabled in its ClusterPolicy, and wait for its toolkit pod, "
    "which writes a spec at each boot"
)


def edits_for(part: Part, specs: Specs, other_minors: Set[int | None], capabilities: Capabilities) -> Edits:
    """Raises DriverError."""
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
            edits = edits_from_management(part, specs.entry(MANAGEMENT_KIND, "all"), capabilities)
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
    if error.entry.path.parent != (lasting := specs.directories[0]):
        advice += f". Unless nvidia-cdi-refresh.service writes that file at each boot, then move it to {lasting}"
    return advice


def _generate(path: Path) -> str:
    return f"`nvidia-ctk cdi generate --output={path}`"
