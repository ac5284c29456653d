"""The kubelet's gRPC protocols, both sides of each. Plain values go in and out; versions end here.

For each protocol, a function turns a handler into services that `rpc.serving` puts on a socket, and a subclass of
`rpc.Connection` calls them. The messages come from the .proto files here. `paths` and `values` do not load grpcio.
"""
