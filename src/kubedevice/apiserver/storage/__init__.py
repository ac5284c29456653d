"""What etcd and the watch cache are to kube-apiserver.

`store` holds the objects and their recent changes in memory, `disk` keeps a copy in a data directory, and
`selection` reads the selectors by which both lists and watches choose.
"""
