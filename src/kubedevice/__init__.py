"""Kubernetes' device layer in Python."""
