"""Builds the manifests that run our daemons in a cluster, as plain JSON values.

`drivers` builds a driver's DaemonSet from what `needs` finds that it requires, and `controller` the Deployment of its
controller. `faults` and `usage` build the two other daemons. All take their parts from `pods`, `mounts` and `rbac`.
`conversion` instead edits a DaemonSet of generic-device-plugin, which `originals` reads. Only `leftovers` talks to a
cluster, to find what earlier manifests left there.

`config_policy` writes a driver's `config_type` in CEL, with `config_values` and `patterns`. `pod_monitors` adds a
PodMonitor to whatever the others have built.
"""
