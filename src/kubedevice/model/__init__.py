"""Kubernetes objects as typed values: versions, defaults, validation and reading manifests."""
