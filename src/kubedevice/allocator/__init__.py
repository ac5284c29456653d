"""Chooses devices for a pod's claims on one node, as kube-scheduler would. No I/O.

`inventory` keeps what is published and what is held. `demand` compiles claims. `translate` reduces a demand and
a node to a `problem` of bitmasks and integers, `search` solves it, and `results` turns the picks into allocations.
"""
