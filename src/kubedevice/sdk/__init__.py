"""The driver SDK: everything between a driver's few methods and Kubernetes.

A driver extends `api.driver.Driver`. `daemon` runs it on a node: `inventory` and `health` ask it about its devices,
and `dra` and `device_plugin` offer those to the kubelet, over either API or both. Both take devices through `state`,
which checkpoints each claim and gives no device out twice. `resourceslice` publishes the devices for the scheduler.
`context` holds what these parts share, and `legacy` what only Kubernetes 1.30 and 1.31 need.
"""
