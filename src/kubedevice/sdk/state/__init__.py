"""Keeps track of who holds which device on this node, across crashes, reboots and rolling updates.

`prepared` has the record of a claim and the table of its life cycle. `manager` takes a claim through that table: it
asks `exclusivity` whether the devices are free, writes the `checkpoint`, calls the driver with the claim's `grants`,
and turns the answer into `cdi_edits`, if the `container_runtime` will apply them, and into `metadata_files`. `gc`
repairs what is left behind.
"""
