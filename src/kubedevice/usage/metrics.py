"""A node's devices as Prometheus series, labelled as dcgm-exporter labels its own so that the two join."""

import re
from collections.abc import Sequence

from kubedevice.system.telemetry.metrics import Metric, labelled_gauge
from kubedevice.usage.devices import DeviceUse, Holder, State
from kubedevice.usage.node import attribute

_NVIDIA = "gpu.nvidia.com"


def device_metrics(devices: Sequence[DeviceUse]) -> list[Metric]:
    states, holdings = [], []
    for device in devices:
        labels = _device_labels(device)
        states.append((labels | {"state": device.state}, 1))
        holdings += [(labels | _holder_labels(each), 1) for each in device.holders]
        if not device.holders and device.state is not State.UNKNOWN:
            holdings.append((labels, 0))
    return [
        labelled_gauge("kubedevice_device_info", "One series for each device, with its state.", states),
        labelled_gauge("kubedevice_device_held", "1 for each container that holds a device; 0 if none does.", holdings),
    ]


def _device_labels(device: DeviceUse) -> dict[str, str]:
    # dcgm-exporter renamed the first to the second.
    labels = {"Hostname": device.node, "hostname": device.node, "resource": device.resource}
    if not device.driver:
        labels["device_id"] = device.name
        if device.name.startswith("GPU-"):
            labels["UUID"] = device.name
        elif named := re.fullmatch("(nvidia[0-9]+)(?:/gi([0-9]+))?", device.name):
            labels |= {"device": named[1], "GPU_I_ID": named[2] or ""}
        return labels
    uuid, parent = attribute(device, "uuid"), attribute(device, "parentUUID")
    labels |= {
        "UUID": parent or uuid,
        "modelName": attribute(device, "productName") or attribute(device, "model"),
        "pci_bus_id": _as_nvml(attribute(device, "resource.kubernetes.io/pciBusID")),
        "dra_driver_name": device.driver,
        "dra_pool_name": device.pool,
        "dra_device_name": device.name,
    }
    if device.driver == _NVIDIA and (minor := re.match("gpu-([0-9]+)", device.name)):
        labels["device"] = f"nvidia{minor[1]}"
    if parent:
        profile = attribute(device, "profile")
        labels |= {"GPU_I_PROFILE": profile, "dra_mig_profile": profile, "dra_mig_device_uuid": uuid}
    return labels


def _holder_labels(holder: Holder) -> dict[str, str]:
    labels = {"pod": holder.pods[0], "namespace": holder.namespace, "container": holder.container}
    claim = {"dra_claim_name": holder.claim, "dra_claim_namespace": holder.namespace} if holder.claim else {}
    return labels | claim | {"vgpu": holder.replica}


def _as_nvml(bus_id: str) -> str:
    """0000:3b:00.0 is 00000000:3B:00.0 there."""
    return bus_id and bus_id.upper().zfill(16)
