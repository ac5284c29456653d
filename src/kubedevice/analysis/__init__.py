"""Answers `plan`, `why` and `lint`, from input to result. It starts nothing and prints nothing.

`inputs` gathers objects from files and, through `live`, from a cluster. `planning` decides which passes over the pods
a question takes. In each, `answering` has `simulation` place them, and squares the result with what the cluster has
recorded (`pod_events`, `stuck`) and with what the account may not see (`permissions`).
`answers` holds the public result types, and `api` is `kubedevice.plan`.
"""
