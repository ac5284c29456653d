"""The kinds of Kubernetes 1.30 and 1.31 that later releases withdrew. They are loaded only where one is met.

`v1alpha2` has the types, and `validation` the API server's rules for them. The allocator and the controllers know
only the modern types, so `translation` converts claims and classes, and `named_resources` devices and slices.
"""
