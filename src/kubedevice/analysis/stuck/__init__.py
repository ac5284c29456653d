"""Reads what a cluster has recorded of stuck pods and workloads, in their statuses and events. It never asks the time.

`pods` says which record counts for a pod, and takes the words from `kubelet`, `dra` and `terminating`. `workloads` does
the same for a controller that cannot create its pods. `redaction` keeps secrets out of the messages that they quote.
"""
