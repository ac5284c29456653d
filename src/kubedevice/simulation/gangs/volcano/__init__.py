"""Volcano's scheduler, with the plugins of its default configuration and `network-topology-aware`."""
