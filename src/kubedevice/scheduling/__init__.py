"""Decides where a pod can run, in the manner of kube-scheduler's framework. It does no I/O.

A `Snapshot` holds each node's `NodeInfo` and the devices. `Framework.schedule_pod` runs the `plugins` over it and
returns an `Outcome`. `interface` says what a plugin is, and `ranking` spares most nodes from being tried.
`plan`, `why`, `run` and `cluster` all decide here. docs/internals/scheduler.md shows how to add a filter.
"""
