"""From hardware to devices, with the names and attributes of NVIDIA's DRA driver and device plugin."""

import re
from pathlib import Path

from kubedevice.drivers.nvidia.hardware import Part
from kubedevice.drivers.sysfs import numa_nodes_of, pci_attributes
from kubedevice.model.quantity import Quantity
from kubedevice.model.semver import Version
from kubedevice.sdk.api.devices import Amount, Device

DRIVER = "gpu.nvidia.com"
GPU_RESOURCE = "nvidia.com/gpu"
GPU_CLASS = "gpu.nvidia.com"
SINGLE_CLASS = "single.gpu.nvidia.com"
"""Whole GPUs and MIG devices alike, for the MIG strategy `single`."""
CLASSES = {
    f"{kind}.nvidia.com": f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == '{kind}'"
    for kind in ("gpu", "mig")
}


def name_of(part: Part) -> str:
    name = f"gpu-{part.gpu.number}"
    if mig := part.mig:
        profile = re.sub("[^a-z0-9]", "-", mig.profile.lower().replace(".", ""))
        name += f"-mig-{profile}-{mig.profile_id}-{mig.slices.start}"
        if not mig.is_whole_instance:  # NVIDIA's scheme has no names for these
            name += f"-ci{mig.compute_instance}"
    return name


def device_of(part: Part, sys_root: Path, *, resource_per_profile: bool) -> Device:
    gpu, mig = part.gpu, part.mig
    attributes: dict[str, str | int | Version | None] = {
        "type": "mig" if mig else "gpu",
        "uuid": part.uuid,
        "productName": gpu.product,
        "brand": gpu.brand,
        "architecture": gpu.architecture,
        "cudaComputeCapability": _version(gpu.compute_capability),
        "driverVersion": _version(gpu.driver_version),
        "cudaDriverVersion": _version(gpu.cuda_version),
        "addressingMode": gpu.addressing_mode,
        **({"parentUUID": gpu.uuid, "profile": mig.profile} if mig else {}),
        **pci_attributes(gpu.bus_id or "", sys_root),
    }
    memory = (mig or gpu).memory
    capacity: dict[str, Amount] = {"memory": _in_binary_units(memory)} if memory else {}
    if mig:
        capacity |= {**mig.engines, **{f"memorySlice{each}": 1 for each in mig.slices}}
    return Device(
        name_of(part),
        attributes={name: value for name, value in attributes.items() if value is not None},
        capacity=capacity,
        numa_nodes=numa_nodes_of(gpu.bus_id or "", sys_root),
        resource=f"nvidia.com/mig-{mig.profile.replace('+', '.')}" if mig and resource_per_profile else GPU_RESOURCE,
        plugin_id=part.uuid or "",
        # MIG mode can change under a pod. A MIG device's pod has its GPU's node, so neither is given beside the other.
        hardware=[mig.uuid, gpu.key] if mig else [gpu.key],
        shares_hardware=mig is not None,
    )


def _version(text: str | None) -> Version | None:
    """A semantic version has three numbers and no leading zeros, unlike 535.104.05 or 12.4."""
    numbers = [*map(int, re.findall("[0-9]+", text or ""))]
    return Version(".".join(map(str, [*numbers, 0, 0][:3]))) if numbers else None


def _in_binary_units(size: int) -> Quantity:
    return Quantity.parse(f"{size >> 10}Ki" if size % 1024 == 0 else str(size))
