"""A driver for the node's own devices, described in a file. It can take generic-device-plugin's place."""

from kubedevice.drivers.host.driver import HostDevices
from kubedevice.drivers.host.flags import PluginOptions, from_plugin_flags

__all__ = ["HostDevices", "PluginOptions", "from_plugin_flags"]
