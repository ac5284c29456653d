"""Kubernetes objects as typed values, and the rules that hold for them in each release. Nothing here does I/O.

The types are frozen msgspec structs in the shape of the newest API version: `meta`, `core`, `workloads`, `slices` and
`claims`. Each says which Kubernetes type it is. `kinds` says where the API serves them.

An object that a user wrote goes through `codec.parse`, which converts it from its version (`versions`), decodes it and
fills in defaults, and then through `validation`. Both report what is wrong as `problems`.

`releases` has all that differs between releases. `features` finds the gates that an object needs, and `configuration`
works out a cluster's gates and API versions from kube-apiserver's flags. The kinds of 1.30 and 1.31 are in `legacy`.
"""
