"""Says why a pod has no node, and what would give it one.

`obstacles` finds what stops the pod on each node, and `explainer` words it. `proposals` gathers edits, and `fixes`
keeps those with which a `candidate` of the pod fits.
`timeouts` is for pods that fit, but not within kube-scheduler's patience.
"""
