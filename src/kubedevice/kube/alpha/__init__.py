"""Kubernetes 1.30 seen through the modern types, so that controllers, kubelet and drivers need not know its API.

A claim whose class has no structured parameters shows with `spec.controller`, as in 1.31.
"""
