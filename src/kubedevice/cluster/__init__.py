"""Wires the API server, controllers, kubelets and drivers into a cluster on one machine."""
