"""Plays the update of a workload that has pods already, as its controller would.

`merging` fills in what a manifest leaves to the cluster, `edits` tells whether a template has changed, and `revisions`
sorts a workload's pods into a `Rollout`. A `controller` then says, step by step, which pods to delete and to create:
there is one for each kind. `playing` has them all, and the scheduling queue carries their steps out.
"""
