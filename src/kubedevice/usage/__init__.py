"""Shows who holds which device: in a cluster, after a plan, or on one node.

Every answer is a list of `devices.DeviceUse`. `cluster` makes it from files or the API server. `node` makes it from
what `sources` gets from a kubelet and the API server. Both use `published` for the devices in slices. `exporter` shows
it as metrics. `report` selects devices and adds them up, with what `fragmentation` has found that each node can still
take. `tables` and `page` show a report to people.

A device is free only on positive evidence. If anything that could hold it cannot be seen, its state is unknown.
"""
