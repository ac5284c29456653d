"""Runs a driver on a node.

`plugin` starts the SDK's parts in order and stops them again. `serve` makes that the whole job of a process, with
`probes` for the kubelet and Prometheus, and a `watchdog` for signals and for a driver that blocks the event loop.
"""
