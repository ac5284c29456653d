"""The kubelet's gRPC protocols, both sides of each. Plain values go in and out; versions end here.

`paths` and `values` do not load grpcio.
"""
