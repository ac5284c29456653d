"""The kubelet's side of the device plugin API."""

from kubedevice.kubelet.devices.manager import DeviceManager, PluginError, Rejected

__all__ = ["DeviceManager", "PluginError", "Rejected"]
