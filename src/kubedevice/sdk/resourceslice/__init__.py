"""Publishes a driver's devices as ResourceSlices.

`devices` validates each device and makes its entry. `desired` decides what is safe to publish with the cluster's
feature gates, and divides it among slices; `alpha_fields` does so for the fields that few drivers have. `publisher`
compares that with what the server has, and writes.
"""
