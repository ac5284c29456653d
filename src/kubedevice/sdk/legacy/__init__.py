"""What a driver needs only on Kubernetes 1.30 and 1.31.

In 1.30 the kubelet asks for the devices and publishes them itself (`named_resources`). In the classic DRA of both
releases, a driver allocates its own claims in a `controller`.
"""
