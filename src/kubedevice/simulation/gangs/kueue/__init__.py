"""Kueue: whether a queue admits a job, in which flavors, and on which nodes.

`jobs` finds what is queued, and `scheduler` decides on each. It asks `queues` for the queue's objects, `requests` and
`quota` for what the job costs and what is left, `flavors` for the flavors, and `topology` for the nodes.
"""
