"""Says why a pod has no node, and what would give it one.

`node_misses` asks the scheduler's plugins and the allocator what stops the pod on each node, and `explainer` groups
that into reasons. `fixes` tries the changes that the plugins, `claim_fixes` and `holders` propose, and keeps those
with which the pod passes admission and fits. `objections`, `deletions` and `gates` rule out what no colleague would
advise, and `other_classes` and `replicas` say what a fix loses and whom it serves.
`policies` names the quota, limit range or class behind a reason.
`device_plugins` says what a node offers in place of the devices that it lacks, with `hardware` and `daemon_sets`.
`gangs` does the like for pods that start together.
`timeouts` is for pods that fit, but not within the time that kube-scheduler allows.
"""
