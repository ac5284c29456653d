"""Plays out what a cluster would do with some manifests, in memory and with no I/O.

`scenario` makes the input a consistent cluster: `workloads` expands Deployments and their like to pods, `dumps` mends
a partial dump, and `what_if` adds or removes nodes. The `planner` then takes each pod through `creation`, which
applies `admission`, and through `scheduling`. `applying` finds the workloads that are edited, and `rollout` plays
their updates. `why` explains the pods that do not fit, and `headroom` counts how many more would.
"""
