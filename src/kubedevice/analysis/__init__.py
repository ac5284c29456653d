"""Answers `plan`, `why` and `lint`, from input to result. It starts nothing and prints nothing.

`inputs` gathers objects from files and, through `live`, from a cluster. `planning` has `simulation` place the pods, and
squares the result with what the cluster has recorded (`pod_events`, `stuck`) and with what the account may not see
(`permissions`). `answers` holds the public result types, and `api` is `kubedevice.plan`.
"""
