"""The kubelet's waits that tests shorten."""

from dataclasses import dataclass


@dataclass(kw_only=True, slots=True)
class Timings:
    """A kubelet's waits, in seconds. Each is read whenever it is needed."""

    news: float = 30.0
    """For news of something that the caller has done already, such as binding or deleting a pod."""
    slow_start: float = 0.5
    """A start that takes longer shows as ContainerCreating meanwhile."""
    longest_pod_retry: float = 90.0
    registration_retry: float = 0.5
    slice_grace: float = 30.0
    """From 1.33, how long a driver may be away before its slices are deleted."""
    health_fresh: float = 30.0
    """For how long a driver's word on a device holds, unless the driver gives a time."""
    health_reopen: float = 5.0
    plugin_dial: float = 10.0
    plugin_forget: float = 300.0
    """How long a device plugin may be away before its resource has no capacity."""
