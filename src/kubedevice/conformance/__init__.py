"""`kubedevice check`: judges a driver through its sockets, its files and the API server alone.

`harness` is a node with the driver on it: a `fake_kubelet` calls the driver, `claims` plays the control plane, and
`disk` is the node's files. Each of the `rules` provokes one thing there, with the help of `steps` or, for NRI, of
`pods`, and fails by raising one of `failures`. `suite` runs them, keeps one's failure from the next, and reports the
results. A driver's `controller` runs beside the node, and its rules begin with `pools`.
"""
