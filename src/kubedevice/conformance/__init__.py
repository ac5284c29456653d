"""`kubedevice check`: judges a driver through its sockets, its files and the API server alone.

`rig` is the node around the driver, with `dra_side` and `plugin_side` in the kubelet's place. Each of the `rules`
provokes one thing on it. `suite` runs them, and keeps one's failure from the next.
"""
