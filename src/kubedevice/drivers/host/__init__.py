"""A driver for the node's own devices, described in a file. It can take generic-device-plugin's place.

`config` reads the file, and `flags` that plugin's flags and variables. `scan` matches the config against the node's
files (`machine`) and sysfs (`hardware`), which gives units: hardware that is handed out as a whole. `driver` offers
each unit `count` times and scans again when something changes, and `edits` says what a container gets.
`suggest` goes the other way, from the machine to a first config, and only `kubedevice discover` loads it.
"""

from kubedevice.drivers.host.driver import HostDevices
from kubedevice.drivers.host.flags import PluginOptions, from_plugin_flags

__all__ = ["HostDevices", "PluginOptions", "from_plugin_flags"]
