"""The kubelet's side of the device plugin API.

`endpoints` registers the plugins and follows their lists. `manager` picks and allocates each container's devices,
and keeps the answers in the `checkpoint`.
"""

from kubedevice.kubelet.devices.manager import DeviceManager, PluginError, Rejected

__all__ = ["DeviceManager", "PluginError", "Rejected"]
