"""A cluster on one machine: the API server, the controllers, a kubelet for each node, and the user's drivers.

`embedded` wires them together, with `contents` for what is stored at the start and `nodes` for the kubelets.
`supervisor` keeps the drivers running, each through one of the `runners`. On top of that, `run` is `kubedevice run`,
and `session` is `kubedevice cluster` and the cluster that tests get, which `restarts` can disturb.
"""
